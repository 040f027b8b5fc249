"""Child processes that always end in time."""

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


def signal_group(child: subprocess.Popen[bytes], number: int) -> bool:
    """Returns whether any process of the child's group is left. Its ranks may outlive it."""
    child.poll()
    try:
        os.killpg(child.pid, number)
    except ProcessLookupError:
        return False
    return True


def end(children: list[subprocess.Popen[bytes]]) -> None:
    """Asks first, so that mpirun and `weft bench` can tidy up, and ranks can finish a turn."""
    children = [child for child in children if child.poll() != 0]
    for number in (signal.SIGTERM, signal.SIGKILL):
        children = [child for child in children if signal_group(child, number)]
        deadline = time.monotonic() + 3
        while children and time.monotonic() < deadline:
            time.sleep(0.03)
            children = [child for child in children if signal_group(child, 0)]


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
