"""Child processes that always end in time."""

import contextlib
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path


class Failure(Exception):
    """A row that gave no figures to trust."""


class Timeout(Failure):
    pass


class Skip(Exception):
    """A row that this machine cannot run."""


@dataclass(frozen=True)
class Command:
    words: list[str]
    variables: dict[str, str]


def end(children: list[subprocess.Popen[bytes]]) -> None:
    """Asks first, because only mpirun and `weft bench` can tidy up after their ranks."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        running = [child for child in children if child.poll() is None]
        for child in running:
            os.killpg(child.pid, number)
        deadline = time.monotonic() + 3
        for child in running:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(max(0, deadline - time.monotonic()))


def wait(children: list[subprocess.Popen[bytes]], seconds: float) -> int:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        statuses = [child.poll() for child in children]
        for status in filter(None, statuses):
            return status
        if None not in statuses:
            return 0
        time.sleep(0.03)
    raise Timeout(f"a step did not finish in {seconds:g} s")


def run(commands: list[Command], seconds: float, log: Path, output: Path | None = None) -> int:
    """Runs the commands side by side. Returns 0, or the status of the first to fail."""
    children: list[subprocess.Popen[bytes]] = []
    with log.open("a") as errors, (output or log).open("a") as results:
        try:
            for command in commands:
                print("$", *command.words, file=errors, flush=True)
                child = subprocess.Popen(
                    command.words,
                    env=os.environ | command.variables,
                    stdin=subprocess.DEVNULL,
                    stdout=results,
                    stderr=errors,
                    start_new_session=True,
                )
                children.append(child)
            return wait(children, seconds)
        except OSError as error:
            raise Failure(f"cannot start a step: {error}") from error
        finally:
            end(children)
