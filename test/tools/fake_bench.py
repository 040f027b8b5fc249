"""Stands in for `weft bench` on a GPU, with times that the test can work out.

Weft takes 10 us plus 1 us for each MiB. The rival takes FAKE_RATIO times that, or 2.5 times if it
has a block limit. FAKE_FAULT makes the run go wrong.
"""

import json
import os
import sys
import time

WORDS = sys.argv[1:]
FAULT = os.environ.get("FAKE_FAULT")


def value(flag: str) -> str:
    return WORDS[WORDS.index(flag) + 1]


def row(size: int) -> dict[str, object]:
    ours = (10 + size / 2**20) * (1.4 if "--misalign" in WORDS else 1)
    ratio = 2.5 if "--against-env" in WORDS else float(os.environ["FAKE_RATIO"])
    times = {"library": {"time_us": ours}}
    if "--against" in WORDS:
        times["against"] = {"time_us": ours * ratio}
    if "--beside-compute" in WORDS:
        # The rival adds least with 16 blocks.
        limit = int(value("--against-env").split("=")[1])
        times["library"] |= {"added_us": 800, "late": 1.01, "beside": 1.08, "outlasted": True}
        times["against"] |= {"added_us": 1000 + abs(limit - 16)}
    memory = {"gpu_bytes": size if FAULT == "leak" else 1, "resident_bytes": 1}
    return {"size": size, "count": size // 4, "out_of_place": times, **memory}


folder = os.environ["CUDA_MPS_PIPE_DIRECTORY"]
with open(os.environ["FAKE_JOURNAL"], "a") as journal:
    print(os.getpid(), *WORDS, file=journal)
if FAULT == "hang":
    time.sleep(60)
if FAULT == "crash":
    sys.exit("the fake has crashed")
rows = [row(int(size)) for size in value("--sizes").split(",")]
document: dict[str, object] = {
    "library": {"init_ms": 100},
    "device": "Fake GPU",
    "gpus": 1,
    "mps": os.path.exists(f"{folder}/running") and FAULT != "no-mps",
    "copy_bandwidth": 4000,
    "wrong": 3 if FAULT == "wrong" else 0,
    "sweeps": [
        {"collective": collective, "type": dtype, "rows": rows}
        for collective in WORDS[1].split(",")
        for dtype in value("-d").split(",")
    ],
}
if "--against" in WORDS:
    variables = [value("--against-env")] if "--against-env" in WORDS else []
    document["against"] = {"version": "2.0.0", "env": variables} | (
        {"init_ms": 600} if "--time-init" in WORDS else {}
    )
print(json.dumps(document))
