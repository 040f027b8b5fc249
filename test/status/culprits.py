#!/usr/bin/env python3
"""Runs seeded jobs with one rank stopped, late or out of order. The first line must name that rank.

Run it through test/tools/links.sh, which gives it a network namespace of its own.
"""

import argparse
import queue
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jobs import DATA_SUM, RECEIVE, SEND, TENSOR_SUM, WORLD_SUM, Job, shell

PHRASES = {
    "stop": "does not answer",
    "late": "waits for nobody",
    "sooner": "made its calls in another order",
    "later": "made its calls in another order",
}


def draw(build, seed, most_ranks):
    dice = random.Random(seed)
    job = Job(build, settings={"WEFT_STALL_REPORT": "3"})
    while not 16 <= job.size <= most_ranks:
        job.tensor, job.pipeline = dice.choice([2, 4, 8]), dice.randint(2, 4)
        job.data = dice.randint(2, 8)
    job.hosts = dice.choice([1, 1, 2, job.data])
    victim, fault = dice.randrange(job.size), list(PHRASES)[seed % 4]
    stage = victim // job.tensor % job.pipeline
    calls = [TENSOR_SUM, DATA_SUM] + [RECEIVE] * (stage > 0)
    # A small send ends without its receive, so making one early holds nobody up.
    calls += [SEND] * (stage < job.pipeline - 1 and fault != "later")
    if fault in ("stop", "late"):
        job.has_world = dice.random() < 0.7
        calls += [WORLD_SUM] * job.has_world
    job.faults = {victim: [fault, dice.choice(calls)]}
    return job, victim, fault


def run(build, seed, most_ranks):
    """Returns what is wrong, or None."""
    job, victim, fault = draw(build, seed, most_ranks)
    with job:
        job.await_lines("fault")
        lines = [job.line()]
        time.sleep(1.5)
        try:
            while True:
                lines.append(job.line(0))
        except queue.Empty:
            pass
    culprit = f"{job.name(victim)}, which"
    first = lines[0].partition(": rank ")[0]
    if not (first.startswith("weft: the job is stalled") and culprit in first):
        return f"the first line does not name rank {victim}: {lines[0]}\n{job}"
    if PHRASES[fault] not in first:
        return f"the first line has the wrong cause: {lines[0]}\n{job}"
    for line in lines[1:]:
        if "the job is stalled" in line or culprit not in line:
            return f"a later line repeats the first, or lacks the cause: {line}\n{job}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=2, help="runs at once")
    parser.add_argument("--most-ranks", type=int, default=64)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.runs)
    failures = 0

    shell("ip link set lo up")
    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(lambda seed: run(options.build, seed, options.most_ranks), seeds)
        for seed, wrong in zip(seeds, results, strict=True):
            if wrong:
                failures += 1
                print(f"seed {seed}: {wrong}", flush=True)
    print(f"{options.runs - failures} of {options.runs} jobs named the right process")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
