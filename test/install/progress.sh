#!/usr/bin/env bash
# Tests that a pip build reports on the terminal, and leaves its output and status as they are.
set -euo pipefail
# shellcheck source=test/expect.sh
source "$(dirname "$0")/../expect.sh"
PYTHONPATH=$(realpath "$(dirname "$0")/../../packaging")
export PYTHONPATH PYTHONDONTWRITEBYTECODE=1
cd "$scratch"

printf 'Message: for architecture 90\n[3/7] Compiling \377\nerror: it broke\n' >printed
cat >build.py <<'END'
import os, subprocess, time
from build_progress import progress_on_terminal

os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
with progress_on_terminal(interval=0.05):
    subprocess.run(["cat", "printed"])
    while not os.path.exists("seen"):
        time.sleep(0.01)
    raise SystemExit(3)
END
cat >terminal.py <<'END'
import os, pathlib, pty, sys

pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.executable, [sys.executable, "build.py"])
text = b""
while b"steps done" not in text:
    text += os.read(terminal, 1000)
pathlib.Path("seen").touch()
print(text.decode())
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
END

expect 3 python3 terminal.py
said "weft: building from source" "weft: for architecture 90" " s: compiling, 3 of 7 steps done"
never_said "it broke"
expect 0 cmp printed log

expect 3 setsid --wait python3 build.py
never_said weft
expect 0 cmp printed log
