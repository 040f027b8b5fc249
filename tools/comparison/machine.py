"""The machine's GPUs, and how each setting puts ranks on them."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from .processes import Command, Failure, Skip, run
from .rows import Row

MPS_CONTROL = "nvidia-cuda-mps-control"

COUNT_GPUS = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(0)
driver.cuInit(0)
driver.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""


def busy_ticks(cores: set[int]) -> int:
    names = {f"cpu{core}" for core in cores}
    lines = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    return sum(int(ticks) for line in lines if line[0] in names for ticks in line[1:4])


def idle_cores() -> float:
    cores, seconds = os.sched_getaffinity(0), 0.3
    before = busy_ticks(cores)
    time.sleep(seconds)
    return len(cores) - (busy_ticks(cores) - before) / os.sysconf("SC_CLK_TCK") / seconds


class Machine:
    def __init__(self, scratch: Path) -> None:
        self._mps_folder = scratch / "mps"
        self._mps_running = False
        self._mps_folder.mkdir()
        # An empty folder keeps other settings away from any daemon that the machine runs.
        (scratch / "no-mps").mkdir()
        self._no_mps = {"CUDA_MPS_PIPE_DIRECTORY": str(scratch / "no-mps")}
        self.gpus = self._count_gpus()

    def _count_gpus(self) -> int:
        # In a child, so that this process never holds the driver.
        words = [sys.executable, "-c", COUNT_GPUS]
        probe = subprocess.run(
            words, env=os.environ | self._no_mps, capture_output=True, timeout=120
        )
        return int(probe.stdout or 0)

    def usual_settings(self) -> list[str]:
        on_gpus = [] if self.gpus == 0 else ["sliced", "mps"] if self.gpus == 1 else ["gpus"]
        return [*on_gpus, "mpi"]

    def _one_gpu(self, name: str | None = None) -> dict[str, str]:
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        return {"CUDA_VISIBLE_DEVICES": name or first} if self.gpus > 1 else {}

    def _mps_variables(self) -> dict[str, str]:
        folder = str(self._mps_folder)
        return {"CUDA_MPS_PIPE_DIRECTORY": folder, "CUDA_MPS_LOG_DIRECTORY": folder}

    def _start_mps(self, log: Path) -> None:
        if not shutil.which(MPS_CONTROL):
            raise Skip(f"there is no {MPS_CONTROL}")
        start = Command([MPS_CONTROL, "-d"], self._mps_variables() | self._one_gpu())
        if run([start], 20, log):
            raise Failure("the MPS daemon did not start")
        self._mps_running = True

    def stop_mps(self) -> None:
        if not self._mps_running:
            return
        self._mps_running = False
        variables = os.environ | self._mps_variables()
        try:
            subprocess.run(
                [MPS_CONTROL], input=b"quit -t 5\n", env=variables, timeout=20, check=True
            )
        except subprocess.SubprocessError as error:
            print(f"compare: the MPS daemon may still be running: {error}", file=sys.stderr)

    def prepare(self, row: Row, log: Path) -> dict[str, str]:
        """Starts or stops MPS as the row needs, and returns the variables for its ranks."""
        if row.setting != "mps":
            self.stop_mps()
        variables = self._no_mps | {"NCCL_SOCKET_IFNAME": "lo"}
        # Open MPI spins, so on busy cores it would lose a hundredfold.
        if row.setting == "mpi" and idle_cores() < row.ranks - 0.3:
            raise Skip(f"it needs {row.ranks} idle cores, and the machine is busy")
        if row.setting in ("host", "mpi"):
            return variables | {"WEFT_DEVICE": "host"}
        needed = row.ranks if row.setting == "gpus" else 1
        if self.gpus < needed:
            raise Skip(f"GPUs: {needed} needed, {self.gpus} found")
        if row.setting == "gpus":
            return variables
        variables["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"
        if row.setting == "sliced":
            return variables | self._one_gpu()
        if not self._mps_running:
            self._start_mps(log)
        # The daemon renumbers the GPUs that it serves.
        return variables | self._mps_variables() | self._one_gpu("0")
