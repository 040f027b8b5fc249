"""One process of a job that `run` started: runs scenarios, and records how each went."""

import argparse
import faulthandler
import json
import os
import sys
import time
import traceback
from pathlib import Path

import evidence
import numpy


class Rank:
    def __init__(self):
        parser = argparse.ArgumentParser(description="One rank. test/clients/run starts these.")
        for name in ("index", "size", "hosts", "port"):
            parser.add_argument(name, type=int)
        parser.add_argument("watchdog", type=float)
        parser.add_argument("folder", type=Path)
        parser.add_argument("scenarios", nargs="+")
        parser.parse_args(namespace=self)
        self._log = Path(os.environ["NCCL_DEBUG_FILE"])
        self._log.touch()
        self._log_start = 0
        self._problems = []
        faulthandler.enable()

    def expect(self, condition, problem):
        """Does not raise, so that the ranks stay in step for the next scenario."""
        if not condition:
            self._problems.append(problem)

    def expect_equal(self, what, got, want, tolerance=0.0):
        """The tolerance is a fraction of the largest wanted value."""
        got, want = (numpy.asarray(array, dtype=numpy.float64) for array in (got, want))
        if got.shape != want.shape:
            self.expect(False, f"{what} has shape {got.shape}, not {want.shape}")
            return
        close = abs(got - want) <= tolerance * abs(want).max(initial=0)
        self.expect(close.all(), f"{what}: {close.size - close.sum()} of {close.size} are wrong")

    def forget_communicators(self):
        self._log_start = self._log.stat().st_size

    def expect_communicator(self, size):
        if size == 1:
            return  # It connects nothing, so Weft logs nothing.
        log = self._log.read_bytes()[self._log_start :].decode(errors="replace")
        is_whole = size == self.size
        transports = os.environ.get("EXPECTED_TRANSPORTS") if is_whole else None
        memory = "host" if os.environ.get("WEFT_DEVICE") == "host" else "GPU"
        problem = evidence.objection(log, size, self.hosts > 1 and is_whole, transports, memory)
        self.expect(problem is None, problem)

    def record(self, **fields):
        with (self.folder / f"{self.index}.results").open("a") as file:
            file.write(json.dumps(fields) + "\n")

    def run(self, scenarios, *arguments):
        """Runs the chosen scenario_* functions. An exception or a hang ends the process."""
        for name in self.scenarios:
            print(f"== {name}", flush=True)
            self._problems = []
            started = time.monotonic()
            faulthandler.dump_traceback_later(self.watchdog, exit=True)
            try:
                scenarios[f"scenario_{name}"](self, *arguments)
                self.expect_communicator(self.size)
            except Exception:
                traceback.print_exc()
                sys.stderr.flush()
                os._exit(1)  # A framework's own teardown might wait for the other ranks.
            self.record(seconds=time.monotonic() - started, problems=self._problems)
        print("== exit", flush=True)
        faulthandler.dump_traceback_later(self.watchdog, exit=True)


def pattern(rank, count):
    """Differs by rank and position, and is so small that sums are exact even in bfloat16."""
    return ((numpy.arange(count) * (2 * rank + 3) + 5 * rank) % 29).astype(numpy.float32)


def patterns(size, count):
    return numpy.stack([pattern(rank, count) for rank in range(size)])
