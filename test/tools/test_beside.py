"""--beside-compute on timed_gpu.c, and --exec. Usage: test_beside.py WEFT GPU SHIM LIBRARY"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

TOOL, GPU, SHIM, LIBRARY = (str(Path(sys.argv.pop(1)).resolve()) for _ in range(4))
QUICK = "--sizes 4k --repeats 1 -n 2"


class Bench(unittest.TestCase):
    def bench(self, *words: str, status: int = 0, **variables: str) -> str:
        done = subprocess.run(
            [TOOL, "bench", *words],
            env=os.environ | {"NCCL_SOCKET_IFNAME": "lo"} | variables,
            capture_output=True,
            text=True,
            timeout=60,
        )
        self.errors = done.stderr
        self.assertEqual(done.returncode, status, done.stderr)
        return done.stdout

    def beside(self, flags: str, status: int = 0, fault: str = "") -> list[dict]:
        with tempfile.TemporaryDirectory() as folder:
            for name in ("libcuda.so.1", "libcublas.so.13", "libcupti.so.13"):
                Path(folder, name).symlink_to(GPU)
            Path(folder, "libnccl.so.2").symlink_to(LIBRARY)
            words = ["--beside-compute", "--json", "--library", GPU, *flags.split()]
            variables = {"LD_LIBRARY_PATH": folder, "SHIM_TARGET": GPU, "TIMED_FAULT": fault}
            output = self.bench(*words, status=status, WEFT_DEVICE="auto", **variables)
        rows = json.loads(output)["sweeps"][0]["rows"] if output else []
        return [row["out_of_place"] for row in rows]

    def assert_figures(self, result: dict) -> None:
        """The bounds leave room for a busy machine, and still tell the figures apart."""
        self.assertEqual((result["wrong"], result["sm_us"]), (0, 12000))
        self.assertEqual(result["iterations"], [4] * 5)
        for key, least, most in [
            ("products_us", 16000, 21000),
            ("calls_us", 8000, 14000),
            ("added_us", 3000, 14000),
            ("late", 1.5, 2.3),
            ("beside", 1.9, 2.9),
        ]:
            self.assertTrue(least <= result[key] <= most, f"{key} of {result}")
        self.assertGreater(result["beside"], result["late"])
        self.assertTrue(result["outlasted"])

    def test_two_libraries(self) -> None:
        (row,) = self.beside(f"--sizes 4k -n 4 --repeats 5 --max-time 60 --against {SHIM}")
        self.assert_figures(row["library"])
        self.assert_figures(row["against"])
        self.assertRegex(self.errors, r"4096 +out against +5 +4( +[\d.]+){5} +0\n")
        self.assertRegex(self.errors, r"4096 +out against +[\d.]+ +12000.0\n")

    def test_graphs_of_groups(self) -> None:
        flags = "--sizes 4k -G 1 -n 2 -m 2 --repeats 1 --max-time 60 --ranks 3"
        result = self.beside(flags, fault="graphs-only")[0]["library"]
        self.assertEqual((result["wrong"], result["sm_us"]), (0, 12000))
        self.assertAlmostEqual(result["calls_us"] / result["time_us"], 4, 4)

    def test_a_short_budget_and_a_grid_wider_than_the_gpu(self) -> None:
        rows = self.beside("--sizes 4k,8k --max-time 0.01", fault="wide")
        figures = [(row["library"]["iterations"], row["library"]["sm_us"]) for row in rows]
        self.assertEqual(figures, [([1] * 3, 132 * 2000)] * 2)

    def test_results_are_checked_beside_the_products(self) -> None:
        self.assertEqual(self.beside(QUICK, 1, "wrong-when-busy")[0]["library"]["wrong"], 1)

    def test_sm_time_is_left_out_if_unknown(self) -> None:
        for fault, note in ("cupti", "left out: CUPTI refused"), ("untimed", "N/A"):
            self.assertNotIn("sm_us", self.beside(QUICK, fault=fault)[0]["library"])
            self.assertIn(note, self.errors)

    def test_refusals(self) -> None:
        self.beside(QUICK, 1, "cublas")
        self.assertIn("cublasCreate_v2 failed", self.errors)
        self.bench("--beside-compute", status=2, WEFT_DEVICE="host")
        self.assertIn("--beside-compute needs a GPU", self.errors)

    def test_exec(self) -> None:
        output = self.bench("--hosts", "2,1", "--exec", "echo $RANK/$WORLD_SIZE $NCCL_HOSTID")
        expected = [f"{rank}/3 weft-bench-host-{rank // 2}" for rank in range(3)]
        self.assertEqual(sorted(output.splitlines()), expected)
        self.bench("--exec", "[ $RANK = 0 ] || exit 7; exec sleep 100", status=1)
        self.assertIn("ended with status 7", self.errors)


if __name__ == "__main__":
    unittest.main()
