"""Tests weft.activate() and weft.version(), in the Python that runs this file.

usage: activate.py WEFT

WEFT is the command of the installation whose module that Python imports. Small libraries stand for
NVIDIA's NCCL and for frameworks, and load it in the ways that those do.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import weft

OTHER_NCCL = 'const char *ncclGetErrorString(int result) { return "other"; }'
LINKED = """
const char *ncclGetErrorString(int result);
const char *ask(void) { return ncclGetErrorString(3); }
"""
OPENER = """
#include <dlfcn.h>
const char *ask(void)
{
    const char *(*describe)(int) = dlsym(dlopen("libnccl.so.2", RTLD_LAZY), "ncclGetErrorString");
    return describe(3);
}
"""

# Each script starts with this. use() prints which NCCL a framework's call has reached.
PRELUDE = """
import ctypes, multiprocessing, os, subprocess, sys, weft

def load(name, mode=os.RTLD_LOCAL):
    return ctypes.CDLL(os.path.abspath(name), mode)

def use(name):
    ask = load(name).ask
    ask.restype = ctypes.c_char_p
    print("weft" if b"Weft" in ask() else "other", flush=True)

def try_to_activate():
    before = dict(os.environ)
    try:
        weft.activate()
    except weft.ActivationError as error:
        assert before == os.environ
        print(error)
"""

FRAMEWORKS = {
    "PyTorch, by its run path": "use('linked.so')",
    "PyTorch and CuPy, by path first": "load('nvidia/libnccl.so.2'); use('linked.so')",
    "a global library by path": "load('nvidia/libnccl.so.2', os.RTLD_GLOBAL); use('linked.so')",
    "JAX, by path and then by name": "load('nvidia/libnccl.so.2'); use('opener.so')",
    "XLA and vLLM, by name": "use('opener.so')",
    "a wheel with a renamed copy": "use('vendored.so')",
}


def output_of(*command, **variables):
    result = subprocess.run(
        command, env={**os.environ, **variables}, capture_output=True, text=True, timeout=60
    )
    if result.returncode != 0:
        raise AssertionError(f"{command} gave status {result.returncode}:\n{result.stderr}")
    return result.stdout.splitlines()


def python(script, launcher=(), **variables):
    return output_of(*launcher, sys.executable, "-c", PRELUDE + script, **variables)


def compile_library(path, source, *flags):
    Path("source.c").write_text(source)
    output_of("cc", "-shared", "-fPIC", "source.c", "-o", path, *flags)


def setUpModule():
    os.mkdir("nvidia")
    search = ["-Lnvidia", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/nvidia"]
    for nccl, client in (("libnccl.so.2", "linked.so"), ("libnccl-0123abcd.so.2", "vendored.so")):
        compile_library(f"nvidia/{nccl}", OTHER_NCCL, f"-Wl,-soname,{nccl}")
        compile_library(client, LINKED, *search, f"-l:{nccl}")
    compile_library("opener.so", OPENER, *search, "-ldl")
    compile_library("libnccl-net.so", "int plugin;")


class Activate(unittest.TestCase):
    def test_before_a_framework(self):
        for name, script in FRAMEWORKS.items():
            with self.subTest(name):
                lines = python(f"weft.activate(); {script}; print(weft.version())")
                self.assertEqual(lines, ["weft", VERSION])

    def test_after_a_framework(self):
        for name, script in FRAMEWORKS.items():
            with self.subTest(name):
                used, refusal, version, mapped = python(
                    f"{script}; try_to_activate(); print(weft.version())\n"
                    "print(os.environ['LIBRARY'] in open('/proc/self/maps').read())",
                    LIBRARY=LIBRARY,
                )
                self.assertEqual((used, version, mapped), ("other", "None", "False"))
                self.assertRegex(refusal, "too late.*/nvidia/libnccl.*restart the kernel")

    def test_under_weft_run(self):
        for name, script in FRAMEWORKS.items():
            with self.subTest(name):
                lines = python(
                    f"{script}; print(weft.version()); weft.activate(); weft.activate()\n"
                    "print(os.environ['LD_PRELOAD'])",
                    launcher=(WEFT, "run"),
                )
                self.assertEqual(lines, ["weft", VERSION, LIBRARY])

    def test_importing_changes_nothing(self):
        lines = python("print(weft.version(), os.getenv('LD_PRELOAD')); use('linked.so')")
        self.assertEqual(lines, ["None None", "other"])

    def test_a_plugin_is_not_an_nccl(self):
        lines = python("load('libnccl-net.so'); weft.activate(); use('linked.so')")
        self.assertEqual(lines, ["weft"])

    def test_weft_loaded_too_late_is_not_in_use(self):
        script = "use('linked.so'); load(os.environ['LIBRARY'], os.RTLD_GLOBAL)\n"
        lines = python(script + "print(weft.version()); try_to_activate()", LIBRARY=LIBRARY)
        self.assertEqual(lines[:2], ["other", "None"])
        self.assertIn("too late", lines[2])

    def test_weft_behind_global_symbols_is_not_in_use(self):
        script = "load(os.environ['LIBRARY']); load('nvidia/libnccl.so.2', os.RTLD_GLOBAL)\n"
        lines = python(script + "use('linked.so'); print(weft.version())", LIBRARY=LIBRARY)
        self.assertEqual(lines, ["other", "None"])

    def test_child_processes(self):
        Path("parent.py").write_text(
            PRELUDE
            + """
if __name__ == "__main__":
    weft.activate()
    for method in ("fork", "spawn", "forkserver"):
        child = multiprocessing.get_context(method).Process(target=use, args=["linked.so"])
        child.start()
        child.join()
    subprocess.run([sys.executable, "-c", "import weft; print(weft.version())"])
"""
        )
        self.assertEqual(output_of(sys.executable, "parent.py"), ["weft"] * 3 + [VERSION])

    def test_preload_list_is_that_of_weft_run(self):
        tool, other = os.path.abspath("libnccl-net.so"), os.path.abspath("nvidia/libnccl.so.2")
        script = "os.environ['LD_PRELOAD'] = os.environ['OLD']; weft.activate()\n"
        for old in ("", tool, other, f"{tool}:{other}", f"{other}:{LIBRARY}", f"{tool} {LIBRARY}"):
            with self.subTest(old):
                self.assertEqual(
                    python(script + "print(os.environ['LD_PRELOAD'])", OLD=old),
                    output_of(WEFT, "run", "printenv", "LD_PRELOAD", LD_PRELOAD=old),
                )

    def test_another_copy_stays_in_use_after_its_file_is_gone(self):
        copy = os.path.realpath(shutil.copy(LIBRARY, tempfile.mkdtemp(dir=".")))
        lines = python(
            "weft.activate(); print(os.environ['LD_PRELOAD'])\n"
            "os.remove(os.environ['LD_PRELOAD']); print(weft.version())",
            LD_PRELOAD=copy,
        )
        self.assertEqual(lines, [copy, VERSION])

    def test_broken_installations(self):
        def refusal(site):
            (line,) = python("try_to_activate()", PYTHONPATH=os.path.abspath(site))
            return line

        shutil.copytree(Path(weft.__file__).parent, "site/weft")
        self.assertIn("cannot find", refusal("site"))
        os.makedirs("site/libexec/weft")
        Path("site/libexec/weft/libnccl.so.2").write_text("not a library")
        self.assertIn("cannot load", refusal("site"))
        shutil.copy(LIBRARY, "site/libexec/weft")
        os.rename("site", "a site")
        self.assertIn("a space or a colon", refusal("a site"))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    WEFT = os.path.abspath(sys.argv[1])
    LIBRARY = output_of(WEFT, "path")[0]
    VERSION = output_of(WEFT, "--version")[0].removeprefix("weft ")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        unittest.main(argv=sys.argv[:1])
