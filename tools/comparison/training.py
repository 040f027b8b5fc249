"""Runs the training row: two PyTorch jobs, each with one library preloaded, that take turns."""

import importlib.util
import json
import math
import re
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from .job import Job
from .processes import Command, Failure, Skip, run
from .results import ROLES, Document

# What shows in a rank's log that the library made a communicator.
SIGNATURES = {"library": "weft: rank", "against": "NCCL INFO"}


def command(job: Job, role: str, library: Path | None, rank: int) -> Command:
    script = Path(__file__).with_name("training_rank.py")
    arguments = (script, job.scratch, role, rank, job.row.ranks, job.repeats)
    variables = {
        "LD_PRELOAD": str(library),
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_FILE": str(job.scratch / f"{role}-{rank}.log"),
        "OMP_NUM_THREADS": "1",
    }
    return Command([sys.executable, *map(str, arguments)], job.variables | variables)


def check_library(path: Path, role: str, rank: int, version: str) -> None:
    """PyTorch maps its own NCCL too, so that a library was loaded proves nothing."""
    log = path.read_text(errors="replace") if path.exists() else ""
    if [name for name, signature in SIGNATURES.items() if signature in log] != [role]:
        expected = "Weft" if role == "library" else "NVIDIA's library"
        raise Failure(f"rank {rank} of the job that preloads {expected} did not run on it alone")
    if others := set(re.findall(r"NCCL version (\d+\.\d+\.\d+)", log)) - {version}:
        raise Failure(f"NCCL {version} was preloaded, but PyTorch ran on {others.pop()}")


def combine(ours: Document, theirs: Document) -> Document:
    """In the form of `weft bench --json`, with a sweep of one row for each way to train."""
    sweeps = []
    for pair in zip(ours["trials"], theirs["trials"]):
        way, dtype = pair[0]["way"], pair[0]["type"]
        norms = [trial["gradient_norm"] for trial in pair]
        if not math.isclose(norms[0], norms[1], rel_tol=0.02):
            raise Failure(f"the first {way} {dtype} gradients differ: their norms are {norms}")
        results = {
            role: {"time_us": statistics.median(trial["samples_us"]), **trial}
            for role, trial in zip(ROLES, pair)
        }
        row = {"size": pair[0]["bytes"], "count": 1, "out_of_place": results}
        sweeps.append({"collective": way, "type": dtype, "rows": [row]})
    about = {"device": ours["device"], "torch": ours["torch"]}
    return {**about, "against": {"version": theirs["version"]}, "sweeps": sweeps}


def run_jobs(job: Job) -> Iterator[Document]:
    if not importlib.util.find_spec("torch"):
        raise Skip(f"{sys.executable} has no PyTorch")
    libraries = dict(zip(ROLES, (job.library, job.rival)))
    members = [(role, rank) for role in ROLES for rank in range(job.row.ranks)]
    commands = [command(job, role, libraries[role], rank) for role, rank in members]
    if status := run(commands, job.timeout, job.log):
        raise Failure(f"a PyTorch rank ended with status {status}")
    records = {role: json.loads((job.scratch / f"{role}.json").read_text()) for role in ROLES}
    yield combine(*records.values())
    for role, rank in members:
        check_library(job.scratch / f"{role}-{rank}.log", role, rank, records[role]["version"])
