"""Weft, a drop-in replacement for NVIDIA's NCCL, for processes that `weft run` does not start.

Call weft.activate() before importing a framework. weft.version() tells whether Weft is in use.
"""

import contextlib
import ctypes
import os
import re
from pathlib import Path
from typing import NamedTuple

__all__ = ["ActivationError", "activate", "version"]

_SONAME = "libnccl.so.2"
# The second form is the name that auditwheel gives a library which it copies into a wheel.
_NCCL_FILE = re.compile(r"libnccl(-[0-9a-f]{8})?\.so(\.[0-9]+)*")
# Weft exports only NCCL's names, so it is known by this part of the line that it logs at init.
_VERSION_TEXT = re.compile(rb"\(Weft ([0-9][^,\0]*), a drop-in\)")
_NCCL_INTERNAL_ERROR = 3


class ActivationError(RuntimeError):
    """Weft cannot take NCCL's place in this process. The message says why, and what to do."""


class _Mapping(NamedTuple):
    start: int
    end: int
    is_code: bool
    path: str


class _Weft(NamedTuple):
    path: str
    version: str


def _mappings() -> list[_Mapping]:
    mappings = []
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, permissions, _, _, _, *name = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        path = os.fsdecode(b"".join(name)).removesuffix(" (deleted)")
        mappings.append(_Mapping(start, end, b"x" in permissions, path))
    return mappings


def _as_weft(library: ctypes.CDLL) -> _Weft | None:
    """Reads the library's memory, since an upgrade may have replaced its file."""
    error_string = library.ncclGetErrorString
    error_string.restype = ctypes.c_void_p
    address = error_string(_NCCL_INTERNAL_ERROR)
    if not address or b"Weft" not in ctypes.string_at(address):
        return None
    # All of the library's constant strings are in one mapping.
    strings = next(mapping for mapping in _mappings() if mapping.start <= address < mapping.end)
    found = _VERSION_TEXT.search(ctypes.string_at(strings.start, strings.end - strings.start))
    return _Weft(strings.path, found[1].decode()) if found else None


def _first_nccls() -> list[ctypes.CDLL]:
    """Where a call to NCCL goes: by the global symbols, and by the first library of that name."""
    libraries = [ctypes.CDLL(None)]
    with contextlib.suppress(OSError):
        libraries.append(ctypes.CDLL(_SONAME, mode=os.RTLD_NOLOAD))
    return [library for library in libraries if hasattr(library, "ncclGetErrorString")]


def _weft_in_use() -> _Weft | None:
    found = {_as_weft(library) for library in _first_nccls()}
    return found.pop() if len(found) == 1 else None


def _refuse_other_nccl() -> None:
    files = {mapping.path for mapping in _mappings() if mapping.is_code}
    loaded = sorted(path for path in files if _NCCL_FILE.fullmatch(os.path.basename(path)))
    if loaded or _first_nccls():
        raise ActivationError(
            "it is too late to activate Weft: this process has already loaded "
            f"{' and '.join(loaded) or 'another NCCL'}. Call weft.activate() before importing "
            "PyTorch, JAX, CuPy or anything that imports them (in a notebook, restart the kernel "
            "first), or start the process with `weft run`"
        )


def _installed_library() -> str:
    site = Path(__file__).resolve().parents[1]
    folders = [site / "libexec/weft", site.parent]  # `pip install --target`, and `meson install`
    if site.name in ("site-packages", "dist-packages"):
        prefix = site.parent.parent.parent
        folders += [prefix / "libexec/weft", prefix / "lib/weft"]  # pip, and conda
    for folder in folders:
        if folder.name == "weft" and (folder / _SONAME).is_file():
            return str((folder / _SONAME).resolve())
    raise ActivationError(f"cannot find Weft's {_SONAME} near {site}; install Weft again")


def _with_preload(old: str, library: str) -> str:
    """As in `weft run`, Weft goes after tools that wrap NCCL, but before any other NCCL."""
    entries = [entry for entry in re.split("[ :]", old) if entry]
    is_nccl = [os.path.basename(entry).startswith("libnccl.so") for entry in entries]
    place = [*is_nccl, True].index(True)
    if library in entries[place : place + 1]:
        return old
    return ":".join([*entries[:place], library, *entries[place:]])


def activate() -> None:
    """Makes Weft the NCCL of this process, and of the processes that it starts from now on.

    Call it before importing a framework. If the process is on Weft already, it stays on that copy.
    Raises ActivationError, and changes nothing, if another NCCL has been loaded.
    """
    in_use = _weft_in_use()
    if not in_use:
        _refuse_other_nccl()
    library = in_use.path if in_use else _installed_library()
    # The loader would only warn, and child processes would run on NVIDIA's library.
    if " " in library or ":" in library:
        raise ActivationError(
            f"cannot preload {library}, because LD_PRELOAD cannot hold a space or a colon; "
            "install Weft under a path that has neither"
        )
    try:
        # Global symbols come first even for a framework that opens its own NCCL by path.
        ctypes.CDLL(library, mode=os.RTLD_GLOBAL)
    except OSError as error:
        raise ActivationError(f"cannot load Weft: {error}; install it again") from error
    os.environ["LD_PRELOAD"] = _with_preload(os.environ.get("LD_PRELOAD", ""), library)


def version() -> str | None:
    """Weft's version if it is this process's NCCL. None if another is, or if none is loaded yet."""
    in_use = _weft_in_use()
    return in_use.version if in_use else None
