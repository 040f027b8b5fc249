"""Tells pip's user what the build is doing. pip hides a build's output unless it is given -v."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

MESON_MESSAGE = re.compile(r"Message: (.*)")
NINJA_STEP = re.compile(r"\[(\d+)/(\d+)\] ")
COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def say(text: str) -> None:
    """The build goes on if it has no terminal, or has lost it."""
    with suppress(OSError), open(os.open("/dev/tty", os.O_WRONLY), "w") as terminal:
        # The line is left open, because pip goes on to draw its spinner where the cursor is.
        terminal.write(f"\n  weft: {text}  ")


class Progress:
    def __init__(self) -> None:
        self.state = "configuring"
        self.finished = threading.Event()

    def follow(self, source: int, destination: int) -> None:
        """Passes the build's output on unchanged, and notes how far the build has come."""
        with open(source, "rb") as lines, open(destination, "wb") as output:
            for line in lines:
                output.write(line)
                output.flush()
                text = COLOUR.sub("", line.decode(errors="replace"))
                if message := MESON_MESSAGE.match(text):
                    say(message[1])
                elif step := NINJA_STEP.match(text):
                    self.state = f"compiling, {step[1]} of {step[2]} steps done"

    def report(self, interval: float) -> None:
        started = time.monotonic()
        while not self.finished.wait(interval):
            say(f"{time.monotonic() - started:.0f} s: {self.state}")


@contextmanager
def progress_on_terminal(interval: float = 15) -> Iterator[None]:
    """Follows what child processes write to stdout, and reports every `interval` seconds."""
    say("building from source. One step, the GPU kernels, takes minutes.")
    sys.stdout.flush()
    stdout = os.dup(1)
    reader, writer = os.pipe()
    os.dup2(writer, 1)
    os.close(writer)
    progress = Progress()
    threads = [
        threading.Thread(target=progress.follow, args=(reader, os.dup(stdout)), daemon=True),
        threading.Thread(target=progress.report, args=(interval,), daemon=True),
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)
        progress.finished.set()
        # A compiler cache's server may inherit the pipe, and keep it open after the build.
        for thread in threads:
            thread.join(timeout=5)
