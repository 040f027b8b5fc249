"""`weft status`, and the commands of NCCL's ncclras, against running jobs.

Usage: links.sh python3 test_status.py BUILD
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import unittest
from pathlib import Path

from jobs import DATA_SUM, PATIENCE_S, TENSOR_SUM, Job, shell

SECRET = "a-secret-that-names-the-job"


def weft_status(*options):
    command = [BUILD / "tools/weft", "status", *options]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)


def until(look, is_wanted):
    """Returns the first result of `look` that is wanted, or the last one."""
    deadline = time.monotonic() + PATIENCE_S / 2
    while not is_wanted(seen := look()) and time.monotonic() < deadline:
        time.sleep(0.3)
    return seen


def listeners():
    output = subprocess.run(["ss", "-Hltn"], capture_output=True, text=True, check=True).stdout
    return [line.split()[3] for line in output.splitlines()]


def await_listeners(address, count):
    return until(lambda: listeners().count(address), lambda seen: seen == count)


def converse(commands, port=28028):
    with socket.create_connection(("127.0.0.1", port), timeout=PATIENCE_S) as client:
        client.sendall(commands)
        with client.makefile("rb") as answer:
            return answer.read()


class Healthy(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.job = Job(BUILD, tensor=2, data=2, hosts=2, settings={"WEFT_JOB": SECRET}).__enter__()
        cls.addClassCleanup(cls.job.__exit__)
        await_listeners("127.0.0.1:28028", 4)

    def test_the_job_is_told_once(self):
        result = weft_status("--timeout", "30")
        self.assertEqual((result.returncode, result.stderr), (0, ""))
        self.assertEqual(result.stdout.count("\nProcesses\n"), 1)
        for rank in range(4):
            self.assertIn(f"host n{rank // 2}, {self.job.name(rank)[:-1]}: ", result.stdout)

    def test_json_has_every_rank(self):
        picture = self.job.picture("--timeout", "30", rank=3)
        pids = [rank.pid for rank in self.job.ranks]
        groups = [
            (comm["name"], [rank["job_rank"] for rank in comm["ranks"]])
            for comm in picture["communicators"]
        ]
        self.assertEqual([process["pid"] for process in picture["processes"]], pids)
        self.assertCountEqual(
            groups,
            [
                ('world "€\U0001f680\ufffd\ufffd?', [0, 1, 2, 3]),
                ("tensor_parallel", [0, 1]),
                ("tensor_parallel", [2, 3]),
                ("data_parallel", [0, 2]),
                ("data_parallel", [1, 3]),
            ],
        )

    def test_the_commands_of_ncclras(self):
        answer = converse(b"CLIENT PROTOCOL 2\nTIMEOUT 30\nSET FORMAT json\nVERBOSE STATUS\n")
        *replies, picture = answer.splitlines()
        self.assertEqual(replies, [b"SERVER PROTOCOL 2", b"OK", b"OK"])
        self.assertEqual(json.loads(picture)["communicators_count"], 5)

    def test_commands_as_typed_into_telnet(self):
        answer = converse(b"\r\nstats\r\ntimeout  30\r\n  Status \r\n")
        self.assertRegex(answer, rb"^ERROR: unknown command; .*\nOK\n(.|\n)*\nProcesses\n")

    def test_no_answer_has_the_secret(self):
        for commands in (b"VERBOSE STATUS\n", b"SET FORMAT json\nLIST PROCESSES\nSTATUS\n"):
            answer = converse(commands)
            self.assertIn(b"data_parallel", answer)
            self.assertNotIn(SECRET.encode(), answer)

    def test_callers_that_say_nothing_or_too_much_hold_nobody_up(self):
        idle = [socket.create_connection(("127.0.0.1", 28028)) for _ in range(40)]
        self.assertEqual(len(self.job.picture("--timeout", "30")["processes"]), 4)
        for caller in idle:
            caller.close()
        self.assertEqual(converse(b"x" * 128), b"")
        self.assertIn(b"\nProcesses\n", converse(b"STATUS\n"))

    def test_bad_arguments_are_named(self):
        for options, status, words in (
            (["--timeout", "0"], 2, "from 1 to 60, not '0'"),
            (["12", "13"], 2, "at most one process ID"),
            ([str(os.getpid())], 1, "no process with that ID"),
        ):
            result = weft_status(*options)
            self.assertEqual((result.returncode, result.stdout), (status, ""))
            self.assertIn(words, result.stderr)


class Troubled(unittest.TestCase):
    def expect_findings(self, job, wanted):
        self.assertEqual(until(job.findings, lambda seen: seen == wanted), wanted)

    def test_a_late_rank_is_named_before_any_report(self):
        with Job(BUILD, tensor=2, data=2, faults={3: ["late", TENSOR_SUM]}) as job:
            self.expect_findings(job, [("stalled", 3)])
            self.assertIn(f"{job.name(3)}, which waits for nobody".encode(), job.status())

    def test_a_stopped_rank_is_named_until_it_goes_on(self):
        with Job(BUILD, tensor=2, data=2, faults={0: ["stop", DATA_SUM]}) as job:
            job.await_lines("fault")
            result = until(weft_status, lambda seen: seen.stdout.startswith("stalled: 3 ranks"))
            self.assertIn(f"{job.name(0)}, which does not answer", result.stdout)
            self.assertEqual(result.returncode, 0)
            job.ranks[0].send_signal(signal.SIGCONT)
            self.expect_findings(job, [])

    def test_a_slow_rank_is_named(self):
        with Job(BUILD, tensor=2, data=2, step_us=100000, slower={2: 3}) as job:
            self.expect_findings(job, [("slow", 2)])

    def test_a_slow_link_is_named(self):
        with Job(BUILD, data=3, floats=300000, rates=[40, 10, 40]) as job:
            self.expect_findings(job, [("slow_link", 1)])


class Settings(unittest.TestCase):
    def test_an_address_off_loopback_is_refused(self):
        with Job(BUILD, data=2, settings={"NCCL_RAS_ADDR": "0.0.0.0:28111"}) as job:
            self.assertEqual(await_listeners("127.0.0.1:28111", 2), 2)
            self.assertEqual([at for at in listeners() if not at.startswith("127.")], [])
            self.assertIn(b"\nProcesses\n", converse(b"STATUS\n", 28111))
            said = [line for line in job.passed if line != "ready"] or [job.line()]
            self.assertIn("NCCL_RAS_ADDR=0.0.0.0:28111 is not a loopback address", said[0])

    def test_it_can_be_turned_off(self):
        with Job(BUILD, data=2, step_us=200000, settings={"NCCL_RAS_ENABLE": "0"}):
            self.assertNotIn("127.0.0.1:28028", listeners())
            self.assertIn("NCCL_RAS_ENABLE", weft_status().stderr)


if __name__ == "__main__":
    BUILD = Path(sys.argv.pop(1)).resolve()
    shell("ip link set lo up")
    unittest.main()
