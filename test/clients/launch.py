"""What the two runners share: options, the ranks' environment, child processes and the report."""

import argparse
import contextlib
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

SKIPPED = 77


@dataclass(frozen=True)
class Layout:
    ranks: int
    hosts: int
    machine: str = ""  # that the rig describes, or else the ranks share the real GPU

    def __str__(self):
        hosts = f"-on-{self.hosts}" if self.hosts > 1 else ""
        return f"{self.ranks}{hosts}" + (f"-{self.machine}" if self.machine else "")

    def settings(self, library, rank, folder):
        """The variables that put a rank on Weft, and keep its traffic on loopback."""
        return {
            "LD_PRELOAD": str(library),
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_FILE": str(folder / f"{rank}.weft"),
            "NCCL_HOSTID": f"host-{rank * self.hosts // self.ranks}",
            "NCCL_IB_DISABLE": "1",
            "NCCL_SOCKET_IFNAME": "lo",
        }


def numbers(text):
    return [int(word) for word in text.split(",")]


def make_parser(description):
    parser = argparse.ArgumentParser(
        description=description,
        epilog="Exit status: 0 if nothing failed, 1 if something did, 77 if all was skipped.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("build", type=Path, help="Weft's build folder")
    add("--ranks", type=numbers, metavar="LIST", help="ranks in a job (2,4)")
    add("--hosts", type=numbers, default=[1], metavar="LIST", help="pretend hosts, as in 1,2 (1)")
    add("--jobs", type=int, metavar="N", help="jobs to run at once")
    add("--watchdog", type=float, default=30, metavar="S", help="seconds for one step (30)")
    add("--timeout", type=float, default=600, metavar="S", help="seconds for everything (600)")
    add("--logs", type=Path, metavar="FOLDER", help="keep every job's output there")
    return parser


def read(path):
    return path.read_text(errors="replace") if path.exists() else ""


def has_gpu():
    # In a child, so that the runner never holds the driver.
    probe = "import ctypes; raise SystemExit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


class Run:
    """One invocation of a runner."""

    def __init__(self, parser, options):
        self.library = (options.build / "compat/libnccl.so.2").resolve()
        if not self.library.exists():
            parser.error(f"there is no {self.library}: build it, or name another build folder")
        self.has_default_ranks = not options.ranks
        options.ranks = options.ranks or [2, 4]
        if not set(options.ranks) <= {2, 4, 8}:
            parser.error("--ranks takes 2, 4 and 8")
        if not all(1 <= hosts <= min(options.ranks) for hosts in options.hosts):
            parser.error("--hosts takes numbers from 1 to that of the ranks")
        self.options = options
        self.layouts = [Layout(r, h) for h in options.hosts for r in options.ranks]
        self.started = time.monotonic()
        self._deadline = self.started + options.timeout
        self._scratch = tempfile.TemporaryDirectory(prefix="weft-")
        self._outcomes = Counter()
        self._lock = threading.Lock()
        # A rank that aborts would spend many seconds writing its core.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def is_over(self):
        return time.monotonic() > self._deadline

    def folder(self, name):
        """A new, empty folder for one job."""
        parent = (self.options.logs or Path(self._scratch.name)).resolve()
        parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f"{name}.", dir=parent))

    def report(self, outcome, name, detail, excerpt=()):
        with self._lock:
            self._outcomes[outcome] += 1
            print(f"{outcome:7} {name:38} {detail}")
            for line in excerpt:
                print("    |", line[:240])
            sys.stdout.flush()

    def give_up(self, *_):
        self._deadline = 0

    def side_by_side(self, jobs, at_once):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.give_up)
        with ThreadPoolExecutor(self.options.jobs or at_once) as pool:
            for future in [pool.submit(job) for job in jobs]:
                future.result()

    def finish(self):
        passed, failed, skipped = (self._outcomes[o] for o in ("passed", "FAILED", "skipped"))
        seconds = time.monotonic() - self.started
        print(f"{passed} passed, {failed} failed, {skipped} skipped in {seconds:.0f} s")
        self._scratch.cleanup()
        return 1 if failed else 0 if passed else SKIPPED

    def wait_until(self, condition, seconds):
        """Whether the condition came true in time."""
        limit = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > limit or self.is_over():
                return False
            time.sleep(0.02)
        return True


@contextlib.contextmanager
def child(command, settings, output):
    """Starts a process group, and leaves nothing of it behind."""
    with output.open("w") as file:
        process = subprocess.Popen(
            [str(word) for word in command],
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        # SIGTERM first, because only mpirun knows the groups of its ranks.
        for number in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(5)
