"""Runs rows one after another, and saves each result as it comes."""

import hashlib
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from . import bench, training, workloads
from .job import Job
from .machine import Machine
from .processes import Failure, Skip, Timeout
from .results import Document, Result, Results
from .rows import Choices, Row, all_rows

LOG_LINES_SHOWN = 8


@dataclass(frozen=True)
class Plan:
    patterns: list[str]
    folder: Path
    tool: Path
    library: Path
    rival: Path | None
    repeats: int
    largest: int
    timeout: float
    budget: float
    again: bool
    choices: Choices


def matching_rows(patterns: list[str], choices: Choices) -> list[Row]:
    """A pattern is a glob for a row's name, or for its first words."""
    chosen: set[str] = set()
    for pattern in patterns:
        names = {row.name for row in all_rows() if fnmatchcase(f"{row.name}-", f"{pattern}-*")}
        if not names:
            raise ValueError(f"no row is named '{pattern}'; `tools/compare list` names them all")
        chosen |= names
    return [row for row in all_rows(choices) if row.name in chosen]


def conditions(plan: Plan, row: Row) -> dict[str, object]:
    variables = [f"{k}={v}" for k, v in os.environ.items() if k.startswith(("NCCL_", "WEFT_"))]
    return {
        "library": hashlib.sha256(plan.library.read_bytes()).hexdigest()[:12],
        "rival": str(plan.rival) if row.setting != "mpi" else None,
        "variables": sorted(variables),
        "repeats": plan.repeats,
        "steps": repr(row.workloads or row.steps),
    }


def documents_of(job: Job) -> Iterator[Document]:
    if job.row.workloads:
        return workloads.run_jobs(job, job.row.workloads)
    return bench.run_steps(job) if job.row.steps else training.run_jobs(job)


def run_row(plan: Plan, machine: Machine, row: Row, result: Result) -> bool:
    """Fills in the result. Returns False if the row hung."""
    log = plan.folder / f"{row.name}.log"
    log.write_text("")
    try:
        variables = machine.prepare(row, log)
        with tempfile.TemporaryDirectory(prefix="weft-row-") as scratch:
            job = Job(
                row,
                plan.tool,
                plan.library,
                plan.rival,
                variables,
                plan.repeats,
                plan.timeout,
                Path(scratch),
                log,
            )
            for document in documents_of(job):
                result.documents.append(document)
    except Skip as reason:
        result.outcome, result.reason = "skipped", str(reason)
    except Failure as reason:
        result.outcome, result.reason = "FAILED", str(reason)
        for line in log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]:
            print("    |", line[:200])
        # A client that ends with a kernel in flight leaves the MPS server in an undefined state.
        machine.stop_mps()
        return not isinstance(reason, Timeout)
    return True


def choose_rows(plan: Plan, machine: Machine) -> list[Row]:
    rows = matching_rows(plan.patterns or machine.usual_settings(), plan.choices)
    if not plan.patterns and not machine.gpus:
        print("There is no GPU, so only the row against Open MPI runs.")
    if not plan.rival and any(row.setting != "mpi" for row in rows):
        raise ValueError("give the path of NVIDIA's library: --against PATH/libnccl.so.2")
    return rows


def run_rows(plan: Plan, machine: Machine, results: Results) -> bool:
    """Adds to `results`. Returns whether no row failed or was left for another run."""
    deadline = time.monotonic() + plan.budget
    complete, mps_hung = True, False
    for whole in choose_rows(plan, machine):
        row = whole.up_to(plan.largest)
        result = Result(row.setting, row.work, row.ranks, conditions(plan, row), row != whole)
        saved, started = results.get(row.name), time.monotonic()
        if (
            saved
            and not plan.again
            and (saved.outcome, saved.conditions) == ("done", result.conditions)
        ):
            print(f"kept    {row.name}", flush=True)
        elif started > deadline or (mps_hung and row.setting == "mps"):
            why = "the time is spent" if started > deadline else "a row hung under MPS"
            print(f"left    {row.name:22} {why}", flush=True)
            complete = False
        else:
            mps_hung |= not run_row(plan, machine, row, result) and row.setting == "mps"
            result.seconds = round(time.monotonic() - started, 1)
            result.save(plan.folder)
            results[row.name] = result
            complete &= result.outcome != "FAILED"
            print(
                f"{result.outcome:7} {row.name:22} {result.seconds:5} s {result.reason}".rstrip(),
                flush=True,
            )
    return complete


def run(plan: Plan, results: Results) -> bool:
    # Not under TMPDIR, which may be too long a path for the MPS daemon's sockets.
    with tempfile.TemporaryDirectory(prefix="weft-", dir="/tmp") as scratch:
        machine = Machine(Path(scratch))
        try:
            return run_rows(plan, machine, results)
        finally:
            machine.stop_mps()
