#!/usr/bin/env python3
"""Chooses the GPU architectures that the kernels are compiled for.

usage: choose_archs.py NVCC [all | ARCH...]

It prints three lines: the architectures that get machine code, those that get PTX, and an
explanation for the user. Each architecture costs about a minute of CPU time, so with no argument
only this machine's GPUs get machine code. The driver compiles PTX for any GPU that is no older.
"""

# Meson runs a script that is not executable with its own Python, which may be as old as 3.7.
from __future__ import annotations

import subprocess
import sys

# Machine code for one architecture also runs on later ones of the same major number.
ALL = [75, 80, 90, 100, 120]
WITHOUT_A_GPU = 90


def known_to(nvcc: str) -> list[str]:
    names = subprocess.check_output([nvcc, "--list-gpu-arch"], text=True).split()
    return [name.replace("compute_", "") for name in names]


def gpus_here() -> set[int]:
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        text = subprocess.check_output(query, text=True, stderr=subprocess.DEVNULL, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return set()
    capabilities = (word.replace(".", "") for word in text.split())
    return {int(capability) for capability in capabilities if capability.isdecimal()}


def listed(archs: set[int]) -> str:
    return " ".join(map(str, sorted(archs)))


def for_this_machine(standard: list[int]) -> tuple[set[int], str]:
    """The architectures that get machine code when the user names none, and why."""
    gpus = gpus_here()
    too_old = {gpu for gpu in gpus if gpu < standard[0]}
    archs = {max(arch for arch in standard if arch <= gpu) for gpu in gpus - too_old}
    reason = "to suit this machine's GPUs" if archs else "as no usable GPU was found"
    if too_old:
        reason += f" (they cannot run on its GPUs of architecture {listed(too_old)})"
    return archs or {WITHOUT_A_GPU}, reason


def main(nvcc: str, asked: list[str]) -> None:
    known = known_to(nvcc)
    standard = [arch for arch in ALL if str(arch) in known]
    if not asked:
        archs, reason = for_this_machine(standard)
    elif asked == ["all"]:
        archs, reason = set(standard), "as -Dgpu_archs asks"
    elif set(asked) <= set(known):
        archs, reason = set(map(int, asked)), "as -Dgpu_archs asks"
    else:
        sys.exit(f"-Dgpu_archs={','.join(asked)} must be `all`, or some of {','.join(known)}")

    # The oldest PTX runs on the most GPUs, and the newest uses more features of later GPUs.
    oldest = min(archs) if asked else standard[0]
    explanation = f"Kernels get machine code for architecture {listed(archs)}, {reason}."
    if not archs >= set(standard):
        explanation += (
            f" On any other GPU from {oldest} on, the driver compiles them at first use."
            " -Dgpu_archs=all avoids that."
        )
    print(listed(archs), listed({oldest, max(archs)}), explanation, sep="\n")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
