"""Usage: check_json.py FILE CLAIM. Fails unless FILE is strict JSON of which CLAIM is true."""

import json
import math
import statistics
import sys


def refuse(constant):
    raise ValueError(f"{constant} is not JSON")


with open(sys.argv[1], encoding="utf-8") as file:
    run = json.load(file, parse_constant=refuse)
rows = [row for sweep in run["sweeps"] for row in sweep["rows"]]
names = {
    "run": run,
    "rows": rows,
    "outs": [row.get("out_of_place") for row in rows],
    "near": lambda a, b: math.isclose(a, b, rel_tol=1e-5),
    "statistics": statistics,
}
if not eval(sys.argv[2], names):
    sys.exit(f"not true: {sys.argv[2]}")
