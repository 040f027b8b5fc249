"""Runs the rows of PyTorch workloads: a job on Weft, and one for each of NCCL's block limits."""

import importlib.util
import json
import math
import shlex
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from .job import Job
from .processes import Command, Failure, Skip, run
from .results import ROLES, Document
from .rows import Workloads
from .training import check_library

TOLERANCE = 0.02


def command(job: Job, workloads: Workloads, index: int) -> Command:
    """Job 0 runs on Weft. `weft bench` starts the ranks, and makes their hosts and links."""
    limit = [f"NCCL_MAX_CTAS={workloads.limits[index - 1]}"] if index else []
    words = [f"LD_PRELOAD={job.rival if index else job.library}", *limit, sys.executable]
    words += [str(Path(__file__).with_name("workloads_rank.py")), ",".join(workloads.names)]
    words += [*workloads.model.split(), "--repeats", str(job.repeats)]
    words += ["--turns", str(job.scratch), str(index), str(1 + len(workloads.limits))]
    log = shlex.quote(str(job.scratch / str(index))) + "-$RANK.log"
    line = f"exec env NCCL_DEBUG_FILE={log} {shlex.join(words)}"
    starter = [str(job.tool), "bench", "--ranks", str(job.row.ranks), *workloads.hosts.split()]
    variables = job.variables | {"NCCL_DEBUG": "INFO", "OMP_NUM_THREADS": "1"}
    return Command([*starter, "--library", str(job.library), "--exec", line], variables)


def summarise(ranks: list[Document], name: str) -> Document:
    """A turn takes as long as its slowest rank."""
    records = [rank["workloads"][name] for rank in ranks]
    samples = [max(turn) for turn in zip(*(record["samples_us"] for record in records))]
    outcomes = [record["outcome"] for record in records]
    return {"time_us": statistics.median(samples), "samples_us": samples, "outcomes": outcomes}


def combine(ours: list[Document], theirs: list[Document], limit: int) -> Document:
    """From each rank's record, in the form of `weft bench --json`, with a sweep for a workload."""
    sweeps = []
    for name in ours[0]["workloads"]:
        results = {role: summarise(ranks, name) for role, ranks in zip(ROLES, (ours, theirs))}
        row = {"size": 0, "count": 1, "out_of_place": results}
        sweeps.append({"collective": name, "type": "bfloat16", "rows": [row]})
    return {
        "device": ours[0]["device"],
        "torch": ours[0]["torch"],
        "mps": all(rank["mps"] for rank in ours + theirs),
        "against": {"version": theirs[0]["version"], "env": [f"NCCL_MAX_CTAS={limit}"]},
        "sweeps": sweeps,
    }


def check(document: Document) -> None:
    for sweep in document["sweeps"]:
        outcomes = [sweep["rows"][0]["out_of_place"][role]["outcomes"] for role in ROLES]
        for rank, (ours, theirs) in enumerate(zip(*outcomes)):
            for key, value in ours.items():
                if math.isinf(value) or not math.isclose(value, theirs[key], rel_tol=TOLERANCE):
                    raise Failure(
                        f"{sweep['collective']}: rank {rank}'s {key} is {value:g} on Weft "
                        f"and {theirs[key]:g} on NCCL"
                    )
    if not document["mps"]:
        raise Failure("the ranks ran without MPS")


def run_jobs(job: Job, workloads: Workloads) -> Iterator[Document]:
    """Yields every document before it judges one, so that a failed row keeps its evidence."""
    if not workloads.names:
        raise Skip("--workloads names none of its workloads")
    if not importlib.util.find_spec("torch"):
        raise Skip(f"{sys.executable} has no PyTorch")
    jobs, ranks = range(1 + len(workloads.limits)), range(job.row.ranks)
    if status := run([command(job, workloads, index) for index in jobs], job.timeout, job.log):
        raise Failure(f"a PyTorch job ended with status {status}")
    records = [
        [json.loads((job.scratch / f"{index}-{rank}.json").read_text()) for rank in ranks]
        for index in jobs
    ]
    documents = [combine(records[0], *rival) for rival in zip(records[1:], workloads.limits)]
    yield from documents
    for index in jobs:
        for rank in ranks:
            log = job.scratch / f"{index}-{rank}.log"
            check_library(log, ROLES[index > 0], rank, records[index][rank]["version"])
    for document in documents:
        check(document)
