"""Lets several jobs with equal numbers of ranks take turns on one GPU, through files."""

import contextlib
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path


class Turns:
    """Jobs go round in order, so every rank of every job must take the same number of turns.

    SIGTERM ends a rank only between turns, because an MPS client that ends with a kernel in flight
    can break the server for all others.
    """

    def __init__(self, folder: Path, job: int, jobs: int, rank: int, ranks: int) -> None:
        self._folder, self._job, self._jobs = folder, job, jobs
        self._rank, self._ranks = rank, ranks
        self._turn, self._is_stopped = job, False
        signal.signal(signal.SIGTERM, self._stop)

    def _stop(self, *_: object) -> None:
        self._is_stopped = True

    def _mark(self, event: object) -> None:
        (self._folder / f"turn-{event}.{self._rank}").touch()

    def _wait(self, event: object) -> None:
        for rank in range(self._ranks):
            while not self._is_stopped and not (self._folder / f"turn-{event}.{rank}").exists():
                time.sleep(0.01)
        if self._is_stopped:
            sys.exit(128 + signal.SIGTERM)

    def meet(self, name: str) -> None:
        """Waits for every rank of every job."""
        self._mark(f"{name}-{self._job}")
        for job in range(self._jobs):
            self._wait(f"{name}-{job}")

    @contextlib.contextmanager
    def take(self) -> Iterator[None]:
        """The body must leave nothing queued on the GPU."""
        if self._turn:
            self._wait(self._turn - 1)
        yield
        self._mark(self._turn)
        self._turn += self._jobs
