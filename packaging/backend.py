"""pip's build backend: meson-python, with NVIDIA's packages for what the machine lacks.

The machine's own toolkit comes first, since it is known to suit the machine's driver.
"""

import os
import re
import shlex
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import mesonpy
from build_progress import progress_on_terminal
from mesonpy import build_sdist, get_requires_for_build_sdist

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

# NVIDIA publishes nvcc from CUDA 13 on. The first release suits every driver for CUDA 13.
TOOLKIT_PACKAGE = "cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]==13.0.*"
NCCL_PACKAGE = "nvidia-nccl-cu13>=2.27,<2.33"


def setup_args(settings: dict[str, Any] | None) -> list[str]:
    args = (settings or {}).get("setup-args", [])
    return [args] if isinstance(args, str) else list(args)


def option(settings: dict[str, Any] | None, name: str) -> Path | None:
    """The folder that the user gave as the Meson option `name`."""
    for arg in reversed(setup_args(settings)):
        if arg.startswith(f"-D{name}="):
            return Path(arg.partition("=")[2])
    return None


def is_usable(toolkit: Path) -> bool:
    try:
        text = subprocess.check_output([toolkit / "bin/nvcc", "--version"], text=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    release = re.search(r"release (\d+)", text)
    return release is not None and int(release[1]) >= 12


def find_toolkit(settings: dict[str, Any] | None) -> Path | None:
    nvcc = shutil.which("nvcc")
    folders = [os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1]]
    toolkits = [Path(folder) for folder in [*folders, "/usr/local/cuda"] if folder]
    return option(settings, "toolkit") or next(filter(is_usable, toolkits), None)


def find_nccl_include(settings: dict[str, Any] | None) -> Path | None:
    toolkit = find_toolkit(settings)
    folders = [toolkit / "include", *toolkit.glob("targets/*/include")] if toolkit else []
    folders += [Path("/usr/local/include"), Path("/usr/include")]
    holders = (folder for folder in folders if (folder / "nccl.h").is_file())
    return option(settings, "nccl_include") or next(holders, None)


def packaged(package: str, folder: str) -> Path:
    try:
        return Path(str(metadata.distribution(package).locate_file(folder)))
    except metadata.PackageNotFoundError:
        raise SystemExit(
            f"Weft needs {package}: leave build isolation on, "
            f"or first `pip install '{TOOLKIT_PACKAGE}' '{NCCL_PACKAGE}'`"
        ) from None


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    if not shutil.which(shlex.split(os.environ.get("CC") or "cc")[0]):
        raise SystemExit(
            "Weft needs a C compiler: `apt-get install g++ libibverbs-dev libssl-dev`, "
            "or `dnf install gcc-c++ rdma-core-devel openssl-devel`"
        )
    packages: list[str] = mesonpy.get_requires_for_build_wheel(config_settings)
    if not find_toolkit(config_settings):
        packages.append(TOOLKIT_PACKAGE)
    if not find_nccl_include(config_settings):
        packages.append(NCCL_PACKAGE)
    return packages


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    toolkit = find_toolkit(config_settings) or packaged("nvidia-cuda-nvcc", "nvidia/cu13")
    nccl = find_nccl_include(config_settings) or packaged("nvidia-nccl-cu13", "nvidia/nccl/include")
    args = [*setup_args(config_settings), f"-Dtoolkit={toolkit}", f"-Dnccl_include={nccl}"]
    settings = {**(config_settings or {}), "setup-args": args}
    with progress_on_terminal():
        return str(mesonpy.build_wheel(wheel_directory, settings, metadata_directory))
