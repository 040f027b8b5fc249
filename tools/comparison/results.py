"""The results folder, which holds a JSON file for each row, and the figures in it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Document = dict[str, Any]  # as `weft bench --json` prints it
ROLES = ("library", "against")


@dataclass(frozen=True)
class Point:
    """Microseconds at one size."""

    size: int
    ours: float
    theirs: float  # NaN if Weft ran alone

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def sweep_of(document: Document, collective: str, dtype: str) -> list[Point]:
    """Leaves out sizes too small to give each rank a block, at which a call does nothing."""
    points = []
    for sweep in document["sweeps"]:
        if (sweep["collective"], sweep["type"]) != (collective, dtype):
            continue
        for row in filter(lambda row: row["count"], sweep["rows"]):
            times = [row["out_of_place"].get(role, {}).get("time_us", "nan") for role in ROLES]
            points.append(Point(row["size"], *map(float, times)))
    return points


@dataclass
class Result:
    setting: str
    work: str
    ranks: int
    conditions: dict[str, Any]  # a saved result stands for as long as these stay the same
    shortened: bool  # by --max-size, so that no target applies
    outcome: str = "done"  # or "FAILED", or "skipped"
    reason: str = ""
    seconds: float = 0
    documents: list[Document] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.setting}-{self.work}-{self.ranks}"

    def points(self, collective: str, dtype: str) -> list[Point]:
        """Where a sweep ran with several settings of the rival's, the one that suited it best."""
        by_sizes: dict[tuple[int, ...], list[list[Point]]] = {}
        for document in self.documents:
            if sweep := sweep_of(document, collective, dtype):
                by_sizes.setdefault(tuple(point.size for point in sweep), []).append(sweep)
        best = [
            min(sweeps, key=lambda sweep: geometric_mean(point.theirs for point in sweep))
            for sweeps in by_sizes.values()
        ]
        return [point for sweep in best for point in sweep]

    def save(self, folder: Path) -> None:
        """In one move, so that an interrupted run leaves no half file."""
        draft = folder / f"{self.name}.draft"
        draft.write_text(json.dumps(asdict(self)) + "\n")
        draft.replace(folder / f"{self.name}.json")


Results = dict[str, Result]


def load(folder: Path) -> Results:
    results = {}
    for path in sorted(folder.glob("*.json")):
        try:
            result = Result(**json.loads(path.read_text()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{path} is not the result of a row; move it away") from error
        results[result.name] = result
    return results


def size_text(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >= 1 << shift:
            return f"{size / (1 << shift):.3g} {unit}"
    return f"{size} B"
