"""Runs the rows that consist of runs of `weft bench`."""

import importlib.util
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from .job import Job
from .processes import Command, Failure, Skip, run
from .results import Document
from .rows import Step

# Unbound, as the ranks of every other row are.
MPIRUN = ["mpirun", "--oversubscribe", "--bind-to", "none"]
MPI_VARIABLES = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # Shared memory and loopback alone; and spinning, which --oversubscribe could turn off.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_plm_rsh_agent": "false",
    "OMPI_MCA_mpi_yield_when_idle": "0",
}


def against_mpi(job: Job) -> Job:
    if not shutil.which("mpicc") or not shutil.which("mpirun"):
        raise Skip("there is no mpicc and mpirun")
    probe = [
        "mpicc",
        "-E",
        "-include",
        "mpi.h",
        "-x",
        "c",
        "-o",
        str(job.scratch / "mpi.i"),
        os.devnull,
    ]
    if run([Command(probe, {})], job.timeout, job.log):
        raise Skip("mpicc has no mpi.h; on Debian, install libopenmpi-dev")
    source, adapter = Path(__file__).with_name("mpi_adapter.c"), job.scratch / "open-mpi.so"
    words = ["mpicc", "-O2", "-shared", "-fPIC", "-o", str(adapter), str(source)]
    if run([Command(words, {})], job.timeout, job.log):
        raise Failure(f"cannot build {source}")
    return replace(job, rival=adapter, variables=job.variables | MPI_VARIABLES)


def toolkit_path() -> dict[str, str]:
    """Lets `weft bench` find cuBLAS and CUPTI in the wheels that come with PyTorch."""
    wheels = importlib.util.find_spec("nvidia")
    folders = [
        str(library.parent)
        for root in (wheels and wheels.submodule_search_locations) or []
        for name in ("cublas", "cupti")
        for library in Path(root).glob(f"*/lib/lib{name}.so.*")
    ]
    path = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *dict.fromkeys(folders)]))
    return {"LD_LIBRARY_PATH": path} if path else {}


def command(job: Job, step: Step) -> Command:
    words = [str(job.tool), "bench", ",".join(step.collectives), "--ranks", str(job.row.ranks)]
    words += ["-d", ",".join(step.types), "--sizes", ",".join(map(str, step.sizes))]
    words += ["--placement", "out", "--repeats", str(job.repeats), "--json"]
    words += [*step.calls.split(), *step.flags.split(), "--library", str(job.library)]
    if step.compared:
        words += ["--against", str(job.rival)]
    if "--beside-compute" in words:
        return Command(words, job.variables | step.variables | toolkit_path())
    if job.row.setting == "mpi":
        words = [*MPIRUN, "-np", str(job.row.ranks), *words]
    elif step.compared and not step.variables:
        words.append("--time-init")
    return Command(words, job.variables | step.variables)


def check(job: Job, document: Document) -> None:
    """Figures count only if they are right, and come from the setting that they are filed under."""
    setting = job.row.setting
    if document["wrong"]:
        raise Failure(f"{document['wrong']} elements were wrong")
    gpus = {"mps": 1, "sliced": 1, "gpus": job.row.ranks}.get(setting, 0)
    if (document["gpus"], document["mps"]) != (gpus, setting == "mps"):
        mps = "with" if document["mps"] else "without"
        raise Failure(
            f"the ranks ran on {document['gpus']} GPUs {mps} MPS, which is not '{setting}'"
        )


def run_steps(job: Job) -> Iterator[Document]:
    """Yields each document before it judges it, so that a failed row keeps its evidence."""
    if job.row.setting == "mpi":
        job = against_mpi(job)
    for index, step in enumerate(job.row.steps):
        output = job.scratch / f"{index}.json"
        status = run([command(job, step)], job.timeout, job.log, output)
        try:
            document = json.loads(output.read_text())
        except ValueError:
            raise Failure(f"weft bench ended with status {status} and no results") from None
        yield document
        check(job, document)
        if status:
            raise Failure(f"weft bench ended with status {status}")
