"""tools/compare: for real on host memory, and on a pretend GPU. Usage: test_compare.py BUILD"""

import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from unittest import mock

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parents[1] / "tools"))

from comparison import cli, machine, results, training, workloads  # noqa: E402
from comparison.processes import Failure  # noqa: E402

MPS_CONTROL = """#!/bin/sh
echo "mps ${1:-quit}" >>"$FAKE_JOURNAL"
cd "$CUDA_MPS_PIPE_DIRECTORY" && if [ "$1" = -d ]; then touch running; else rm running; fi
"""


class Case(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="weft-compare-"))
        self.addCleanup(shutil.rmtree, self.folder)
        self.build, self.rival, self.output = BUILD, self.folder / "rival.so", ""

    def compare(self, line: str, status: int = 0, **variables: str) -> None:
        words = ["compare", *line.split(), "--results", str(self.folder / "results")]
        if line.startswith("run"):
            words += ["--build", str(self.build), "--against", str(self.rival)]
        output = io.StringIO()
        with (
            mock.patch.object(sys, "argv", words),
            mock.patch.dict(os.environ, variables),
            mock.patch.object(machine.Machine, "_count_gpus", return_value=1),
            contextlib.redirect_stdout(output),
            contextlib.redirect_stderr(output),
        ):
            got = cli.main()
        self.output = output.getvalue()
        self.assertEqual(got, status, self.output)

    def cells(self, work: str) -> list[str]:
        """For 2, 4 and 8 ranks."""
        line = next(line for line in self.output.splitlines() if line.startswith(f"| {work}"))
        return [cell.strip() for cell in line.split("|")[3:6]]


class OnHostMemory(Case):
    def test_rows_run_against_a_copy(self) -> None:
        shutil.copy(BUILD / "compat/libnccl.so.2", self.rival)
        self.compare("run host-all_reduce-2 host-misaligned-2 host-growth --max-size 1k --times")
        for work in ("all_reduce, 8 B", "misaligned", "256 MiB to 4 GiB"):
            self.assertRegex(self.cells(work)[0], r"^[\d.]+x / [\d.]+x$")
        self.assertRegex(self.output, r"\| 1 KiB \| [\d.,]+ / [\d.,]+ \|")
        self.assertIn("Targets: 0 met, 0 missed", self.output)


class OnAPretendGpu(Case):
    def setUp(self) -> None:
        super().setUp()
        self.build, self.journal = self.folder, self.folder / "journal"
        fake = f'#!/bin/sh\nexec "{sys.executable}" -S "{HERE}/fake_bench.py" "$@"\n'
        files = {"tools/weft": fake, "tools/" + machine.MPS_CONTROL: MPS_CONTROL}
        for name, text in (files | {"compat/libnccl.so.2": "1", "rival.so": ""}).items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o755)
        path = f"{self.folder}/tools:{os.environ['PATH']}"
        patch = mock.patch.dict(
            os.environ, PATH=path, FAKE_JOURNAL=str(self.journal), FAKE_RATIO="3"
        )
        patch.start()
        self.addCleanup(patch.stop)

    def events(self) -> list[str]:
        lines = self.journal.read_text().splitlines()
        return [line if line.startswith("mps") else "bench" for line in lines]

    def test_mps_targets(self) -> None:
        self.compare("run mps-[!t]*-2 mps-all_reduce-4", FAKE_RATIO="1.9")
        # On 2 ranks the rival is faster without its block limit, so that run counts.
        self.assertEqual(
            self.cells("all_reduce, 8 B"),
            ["1.90x / 1.90x: **missed**", "2.50x / 2.50x: met", "not measured"],
        )
        self.assertIn("--against-env NCCL_MAX_CTAS=32", self.journal.read_text())
        # 266 us, where 2 x 2 x 256 MiB at 4000 GB/s take 268.4.
        self.assertEqual(self.cells("registered")[0], "0.99x / 0.99x: met")
        self.assertEqual(self.cells("misaligned")[0], "1.40x / 1.40x: **missed**")
        self.assertEqual(self.cells("init")[:2], ["6.00x (100 ms): met", "not measured"])
        self.assertEqual(
            [each for each in self.events() if each != "bench"], ["mps -d", "mps quit"]
        )

    def test_targets_beside_compute(self) -> None:
        self.compare("run mps-beside-4 mps-beside_graph-2 mps-beside_hosts-2 --max-ctas 32,16,4")
        figure = "0.80x (0.8 against 1 ms with 16 blocks)"
        self.assertEqual(self.cells("time that all_gather adds")[1], f"{figure}: met")
        from_graph = self.cells("time that all_reduce adds to products, from a graph")
        self.assertEqual(from_graph[0], f"{figure}: **missed**")
        self.assertRegex(self.cells("products' slowdown beside late")[1], r"^1.00% .*: met")
        self.assertRegex(self.cells("products' slowdown beside calls")[0], r"^8.00% .*missed")
        self.assertIn("NCCL_MAX_CTAS=4 ", self.journal.read_text())

    def test_time_sliced_targets(self) -> None:
        self.compare("run sliced-all_reduce sliced-growth", FAKE_RATIO="2", FAKE_FAULT="leak")
        self.compare("report --floor 2=8,4=5")
        verdicts = [cell.split(": ")[1] for cell in self.cells("all_reduce, 256 MiB")]
        self.assertEqual(verdicts, ["met", "**missed**", "**missed**"])
        self.assertEqual(
            self.cells("all_reduce, 8 B"),
            ["1.25x / 1.25x: met", "2.00x / 2.00x: **missed**", "not measured"],
        )
        self.assertIn("3,840 MiB: **missed**", self.cells("256 MiB to 4 GiB: growth of memory")[0])
        self.assertNotIn("mps -d", self.events())

    def test_a_run_resumes_until_the_library_changes(self) -> None:
        self.compare("run sliced-halves-2")
        self.compare("run sliced-halves --budget 1e-9", 1)
        self.assertRegex(self.output, "kept +sliced-halves-2\nleft +sliced-halves-4")
        (self.folder / "compat/libnccl.so.2").write_text("2")
        self.compare("run sliced-halves-2")
        self.compare("run sliced-halves-2 --again")
        self.assertEqual(self.events(), ["bench"] * 3)

    def test_bad_figures_meet_no_target(self) -> None:
        faults = {"wrong": "3 elements were wrong", "no-mps": "without MPS", "crash": "has crashed"}
        for fault, message in faults.items():
            self.compare("run mps-graph-4", 1, FAKE_FAULT=fault)
            self.assertIn(message, self.output)
            self.assertEqual(self.cells("all_reduce from a graph")[1], "**failed**")

    def test_a_hang_ends_the_rows_under_mps(self) -> None:
        self.compare("run mps-blocks --timeout 2", 1, FAKE_FAULT="hang")
        self.assertRegex(self.output, "left +mps-blocks-8 +a row hung")
        self.assertEqual(self.events(), ["mps -d", "bench", "mps quit"])
        self.assertFalse(Path("/proc", self.journal.read_text().split()[2]).exists())

    def test_mistakes_and_missing_gpus(self) -> None:
        self.compare("report", 2)
        self.compare("run mps-alreduce", 2)
        self.assertIn("no row is named 'mps-alreduce'", self.output)
        self.compare("run gpus-group-8")
        self.assertRegex(self.output, "skipped gpus-group-8 .* 8 needed, 1 found")
        with mock.patch.object(machine, "idle_cores", return_value=1):
            self.compare("run mpi")
        self.assertRegex(self.output, "skipped mpi-all_reduce-2 .* the machine is busy")


class Training(Case):
    def test_the_gradients_must_agree(self) -> None:
        def record(norm: float, samples: list[int]) -> results.Document:
            trial = {"way": "DDP", "type": "float", "bytes": 8, "gradient_norm": norm}
            return dict.fromkeys(("device", "torch", "version"), "") | {
                "trials": [trial | {"samples_us": samples}]
            }

        document = training.combine(record(1, [9, 2, 1]), record(1.001, [6, 5, 7]))
        self.assertEqual(results.sweep_of(document, "DDP", "float")[0].ratio, 3)
        with self.assertRaisesRegex(Failure, "gradients differ"):
            training.combine(record(1, [1]), record(4, [1]))

    def test_the_log_must_show_the_preloaded_library(self) -> None:
        weft, nvidia = "weft: rank 0: communicator\n", "NCCL INFO NCCL version 2.32.3+cuda13\n"
        for role, log, accepted in [
            ("library", weft, True),
            ("library", weft + nvidia, False),
            ("library", "", False),
            ("against", nvidia, True),
            ("against", nvidia.replace("32", "28"), False),
            ("against", weft, False),
        ]:
            (self.folder / f"{role}-0.log").write_text(log)
            with contextlib.nullcontext() if accepted else self.assertRaises(Failure):
                training.check_library(self.folder / f"{role}-0.log", role, 0, "2.32.3")


TAKE_TURNS = """
import os, sys, time
from pathlib import Path
from comparison.turns import Turns
folder, job, rank = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
turns = Turns(folder, job, 3, rank, 2)
turns.meet("start")
for turn in range(3):
    with turns.take():
        if turn == 1:
            os.kill(os.getpid(), 15)
        time.sleep(0.03 * rank)
        with (folder / "order").open("a") as order:
            order.write(str(job))
"""


class Workloads(Case):
    def test_jobs_take_turns_and_stop_only_between_them(self) -> None:
        words = [sys.executable, "-B", "-c", TAKE_TURNS, str(self.folder)]
        ranks = [
            subprocess.Popen([*words, str(job), str(rank)], cwd=HERE.parents[1] / "tools")
            for job in (2, 1, 0)
            for rank in (0, 1)
        ]
        for rank in ranks:
            self.addCleanup(rank.kill)
        self.assertEqual({rank.wait(30) for rank in ranks}, {128 + signal.SIGTERM})
        self.assertEqual((self.folder / "order").read_text(), "001122" * 2)

    def test_the_slowest_rank_counts_and_losses_must_agree(self) -> None:
        def job(loss: float, *ranks: list[int]) -> list[results.Document]:
            about = dict.fromkeys(("device", "torch", "version", "mps"), "any")
            outcome = {"outcome": {"loss": loss}}
            return [about | {"workloads": {"DDP": outcome | {"samples_us": s}}} for s in ranks]

        ours = job(1, [1, 2, 9], [2, 1, 1])
        document = workloads.combine(ours, job(1.01, [6, 5, 7], [1, 1, 1]), 16)
        workloads.check(document)
        self.assertEqual(results.sweep_of(document, "DDP", "bfloat16")[0].ratio, 3)
        with self.assertRaisesRegex(Failure, "without MPS"):
            workloads.check(document | {"mps": False})
        for loss in (1.1, float("nan")):
            with self.assertRaisesRegex(Failure, "rank 0's loss is 1 on Weft"):
                workloads.check(workloads.combine(ours, job(loss, [1], [1]), 16))


if __name__ == "__main__":
    BUILD = Path(sys.argv.pop(1)).resolve()
    unittest.main()
