"""Proof, from a rank's NCCL_DEBUG_FILE, that Weft was the library in use.

The frameworks map NVIDIA's library as well, so that Weft is loaded proves nothing.
"""

import re

COMMUNICATOR = re.compile(r"^weft: rank \d+: communicator of (\d+) ranks on (.*)$", re.MULTILINE)


def objection(log, size, between_hosts, transports=None, memory="GPU"):
    """Why the log does not show Weft serving a communicator of that size, or None if it does."""
    if "NCCL INFO" in log:
        return "NVIDIA's library wrote to the log"
    found = COMMUNICATOR.finditer(log)
    lines = [match[0] for match in found if int(match[1]) == size and match[2].startswith(memory)]
    if not lines:
        return f"Weft's log shows no communicator of {size} ranks on {memory} memory"
    if between_hosts and not any("tcp" in line.lower() for line in lines):
        return f"no communicator of {size} ranks used TCP between the pretend hosts"
    if transports and not any(line.endswith(f", transports {transports}") for line in lines):
        return f"the transports should be {transports}, but Weft logged: {lines[0]}"
    return None
