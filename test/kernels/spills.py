"""Fails if a CUDA function spills more registers than the table below allows.

usage: spills.py ARCH [REPORT]...

A report is what src/kernels/cuda/run_nvcc.sh saved while the kernels were compiled. Spills differ
between compilers, so the test skips for a release or architecture that is not in the table.
"""

import re
import sys
from pathlib import Path

EXIT_SKIPPED = 77
KERNEL_PREFIX = "ncclDevKernel_"  # the table below leaves it out

# Bytes of (spill stores, spill loads), by nvcc release, architecture and function. A function that
# is not inlined is compiled anew for each kernel, and is listed as "kernel/function". Every
# function that is not listed must not spill at all.
ALLOWED = {
    "12.9.86": {
        "sm_75": {"weft_run": (144, 148), "weft_run/await_free_slots": (20, 52)},
        "sm_90": {
            "weft_run": (132, 136),
            "weft_run/await_free_slots": (20, 64),
            "weft_put": (4, 4),
        },
    },
    "13.0.88": {
        "sm_75": {"weft_run": (160, 176), "weft_run/await_free_slots": (20, 52)},
        "sm_80": {"weft_run": (160, 176), "weft_run/await_free_slots": (20, 52)},
        "sm_90": {
            "weft_run": (152, 156),
            "weft_run/await_free_slots": (20, 64),
            "weft_put": (4, 4),
        },
        "sm_100": {
            "weft_run": (140, 144),
            "weft_run/await_free_slots": (12, 36),
            "weft_run_ll": (72, 80),
            "weft_run_multihost": (68, 120),
        },
        "sm_120": {
            "weft_run": (112, 108),
            "weft_run/await_free_slots": (12, 36),
            "weft_run_ll": (8, 8),
            "weft_run_multihost": (16, 16),
        },
    },
}

RELEASE = re.compile(r"release [\d.]+, V([\d.]+)")
FIGURES = re.compile(
    r"Compiling entry function '(?P<kernel>\w+)' for '(?P<arch>\w+)'"
    r"|Function properties for (?P<symbol>\S+)\s+\d+ bytes stack frame,"
    r" (?P<stores>\d+) bytes spill stores, (?P<loads>\d+) bytes spill loads"
)


def plain_name(symbol):
    """The names in a mangled C++ symbol, without the per-file namespace of a static function."""
    names = []
    rest = re.sub(r"^_ZN?K?", "", symbol)
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        names.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(name for name in names if not name.startswith("_INTERNAL_")) or symbol


def read_spills(report, arch):
    """Lists (function, stores, loads) for every function that was compiled for `arch`."""
    matches = list(FIGURES.finditer(report))
    if sum(bool(match["symbol"]) for match in matches) != report.count("Function properties for"):
        sys.exit("cannot read all of ptxas's figures: has their format changed?")
    spills = []
    kernel = kernel_arch = ""
    for match in matches:
        if match["kernel"]:
            kernel, kernel_arch = match["kernel"], match["arch"]
        elif kernel_arch == arch:
            symbol = match["symbol"]
            short = kernel.removeprefix(KERNEL_PREFIX)
            name = short if symbol == kernel else f"{short}/{plain_name(symbol)}"
            spills.append((name, int(match["stores"]), int(match["loads"])))
    return spills


def check(path, arch):
    """Prints the report's spills, and returns the exit status that it deserves."""
    report = Path(path).read_text()
    release = RELEASE.search(report)
    spills = read_spills(report, arch)
    allowed = ALLOWED.get(release[1] if release else None, {}).get(arch)
    failed = False
    for name, stores, loads in spills:
        most_stores, most_loads = (allowed or {}).get(name, (0, 0))
        if stores or loads:
            print(f"{name}: {stores} bytes of spill stores, {loads} of loads")
        if allowed is not None and (stores > most_stores or loads > most_loads):
            print(f"FAILED: {name} may have only {most_stores} and {most_loads} on {arch}")
            failed = True
    if allowed is None:
        print(f"skipped: no figures for {arch} with nvcc {release[1] if release else 'unknown'}")
        return EXIT_SKIPPED
    if not spills:
        print(f"FAILED: {path} names no function for {arch}")
        return 1
    print(f"{Path(path).name}: checked {len(spills)} functions")
    return int(failed)


def main():
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    arch, *paths = sys.argv[1:]
    if not paths:
        print("skipped: the kernels were compiled by another build")
        return EXIT_SKIPPED
    statuses = [check(path, arch) for path in paths]
    return 1 if 1 in statuses else max(statuses)


if __name__ == "__main__":
    sys.exit(main())
