"""What running one row needs."""

from dataclasses import dataclass
from pathlib import Path

from .rows import Row


@dataclass(frozen=True)
class Job:
    row: Row
    tool: Path  # the weft command
    library: Path
    rival: Path | None
    variables: dict[str, str]
    repeats: int
    timeout: float  # for each step
    scratch: Path  # an empty folder
    log: Path
