#!/usr/bin/env python3
"""Measures how soon `weft status` names a slow rank or link, and how quickly it answers.

Run it through test/tools/links.sh, which gives it a network namespace, on an idle machine.
"""

import signal
import sys
import time
from pathlib import Path

from jobs import Job, shell

SHAPE = {"tensor": 2, "pipeline": 2, "data": 4, "hosts": 2, "step_us": 100000}
LINKS = {"data": 8, "floats": 500000, "rates": [100] * 8}


def report(what, figure, is_met):
    print(f"{'met   ' if is_met else 'MISSED'} {what}: {figure}", flush=True)
    return is_met


def watch(job, seconds):
    """Yields the time so far and the findings, twice a second."""
    start = time.monotonic()
    while time.monotonic() - start < seconds:
        findings = job.findings()
        yield time.monotonic() - start, findings
        time.sleep(0.5)


def names_only(what, job, wanted):
    seconds, findings = next((look for look in watch(job, 60) if look[1]), (60, []))
    return report(what, f"{findings} after {seconds:.0f} s", findings == [wanted] and seconds <= 30)


def names_nothing(what, job):
    looks = [findings for _, findings in watch(job, 40)]
    named = sum(map(bool, looks))
    return report(what, f"{named} of {len(looks)} answers name something", named == 0)


def measure(build):
    with Job(build, **SHAPE) as job:
        yield names_nothing("16 healthy ranks", job)
    with Job(build, **SHAPE, slower={11: 1.1}) as job:
        yield names_only("rank 11 is 10% slower", job, ("slow", 11))
    with Job(build, **LINKS) as job:
        yield names_nothing("8 healthy links", job)
        job.shape(5, 50, 50)
        yield names_only("the link of rank 5 drops to half speed", job, ("slow_link", 5))
    with Job(build, tensor=8, pipeline=4, data=8, hosts=8, step_us=1000000) as job:
        job.ranks[200].send_signal(signal.SIGSTOP)
        time.sleep(8)
        longest, is_right = 0, True
        for _ in range(5):
            start = time.monotonic()
            is_right &= job.findings() == [("stalled", 200)]
            longest = max(longest, time.monotonic() - start)
            time.sleep(1)
        figure = f"the slowest of 5 answers took {longest:.1f} s, and all were right: {is_right}"
        yield report("256 ranks, one of them stopped", figure, is_right and longest <= 2)


if __name__ == "__main__":
    shell("ip link set lo up")
    sys.exit(not all(list(measure(Path(sys.argv[1])))))
