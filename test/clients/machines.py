"""Runs jobs on the described machines of test/rig."""

import os
import shutil
import subprocess
import tempfile

from launch import Layout


def rig_of(run):
    return (run.options.build / "test/rig/rig").resolve()


def lines_of(command):
    words = [str(word) for word in command]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()


def layouts(parser, run):
    """A job has no more ranks than its machine has GPUs."""
    if not rig_of(run).exists():
        parser.error(f"there is no {rig_of(run)}: build it")
    if run.options.hosts != [1] or run.options.jobs:
        parser.error("--machine goes with neither --hosts nor --jobs")
    gpus = {line.split()[0]: int(line.split()[1]) for line in lines_of([rig_of(run), "--list"])}
    names = list(gpus) if run.options.machine == "all" else run.options.machine.split(",")
    if not set(names) <= set(gpus):
        parser.error(f"--machine takes all, or some of: {','.join(gpus)}")
    sizes = [4] if run.has_default_ranks else run.options.ranks
    return [
        Layout(ranks, 1, name)
        for name in names
        for ranks in sorted({min(size, gpus[name]) for size in sizes})
    ]


def on_rig(run, layout, *options):
    """The words that go before a command."""
    return [rig_of(run), "--ranks", layout.ranks, *options, layout.machine]


def transports(run, layout):
    """What each rank should log."""
    return lines_of(on_rig(run, layout, "--transports")) if layout.machine else None


def control_mps(*options, **arguments):
    return subprocess.run(["nvidia-cuda-mps-control", *options], timeout=20, **arguments).returncode


def run_in_turn(run, jobs, kills):
    """Each job needs all SMs. `kills` run without MPS, since they end a client in mid-kernel."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CUDA_MPS_PIPE_DIRECTORY"] = os.environ["CUDA_MPS_LOG_DIRECTORY"] = folder
        run.side_by_side(kills, at_once=1)
        if not jobs:
            return
        if not shutil.which("nvidia-cuda-mps-control"):
            run.report("skipped", "mps", "there is no nvidia-cuda-mps-control")
        elif control_mps("-d") != 0:
            run.report("FAILED", "mps", "the daemon did not start")
        else:
            try:
                run.side_by_side(jobs, at_once=1)
            finally:
                control_mps(input=b"quit -t 5\n")
