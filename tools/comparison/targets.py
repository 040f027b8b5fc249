"""The targets, and how each one's figure follows from the results."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import geometric_mean, median

from .results import ROLES, Document, Point, Result, Results, size_text, sweep_of
from .rows import GIB, HALVES, MIB, MPI_SIZES, OTHERS, OVERLAPPED, RANKS, TRAINING_WAYS, TYPES

LEAST_INIT_SAMPLES = 3


@dataclass(frozen=True)
class Figure:
    value: float
    note: str = ""


# The figure for a row and a datatype, or None if the row does not give one.
Measure = Callable[[Result, str], Figure | None]


@dataclass(frozen=True)
class Target:
    setting: str
    work: str
    text: str
    measure: Measure
    bounds: tuple[float, ...] = ()  # one, or one for each of RANKS; none for a mere figure
    at_most: bool = False
    types: tuple[str, ...] = TYPES
    unit: str = "x"
    ranks: tuple[int, ...] = RANKS

    def is_met(self, ranks: int, figure: Figure) -> bool:
        bound = self.bounds[RANKS.index(ranks) % len(self.bounds)]
        return figure.value <= bound if self.at_most else figure.value >= bound


def mean_ratio(collective: str) -> Measure:
    def measure(result: Result, dtype: str) -> Figure | None:
        points = result.points(collective, dtype)
        return Figure(geometric_mean(point.ratio for point in points)) if points else None

    return measure


def least_ratio(collective: str, smallest: int = 0, largest: int = 4 * GIB) -> Measure:
    def measure(result: Result, dtype: str) -> Figure | None:
        points = [p for p in result.points(collective, dtype) if smallest <= p.size <= largest]
        if not points:
            return None
        worst = min(points, key=lambda point: point.ratio)
        return Figure(worst.ratio, size_text(worst.size) if len(points) > 1 else "")

    return measure


def all_reduces(result: Result, dtype: str, step: int = 0) -> list[Point]:
    return sweep_of(result.documents[step], "all_reduce", dtype)


def over_memory_limit(result: Result, dtype: str) -> Figure:
    point = all_reduces(result, dtype)[0]
    bytes_per_us = result.documents[0]["copy_bandwidth"] * 1e3
    return Figure(point.ours / (2 * result.ranks * point.size / bytes_per_us))


def over_aligned(result: Result, dtype: str) -> Figure:
    return Figure(all_reduces(result, dtype, 1)[0].ours / all_reduces(result, dtype)[0].ours)


def over_floor(floors: dict[int, float]) -> Measure:
    def measure(result: Result, dtype: str) -> Figure | None:
        floor = floors.get(result.ranks)
        return Figure(all_reduces(result, dtype)[0].ours / floor) if floor else None

    return measure


def time_growth(result: Result, dtype: str) -> Figure:
    per_byte = [point.ours / point.size for point in all_reduces(result, dtype)]
    return Figure(max(per_byte[1:], default=per_byte[0]) / per_byte[0])


def memory_growth(result: Result, dtype: str) -> Figure:
    """The buffers are of the largest size from the start, so any growth is the library's."""
    rows = next(s["rows"] for s in result.documents[0]["sweeps"] if s["type"] == dtype)
    used = [row["gpu_bytes"] + row["resident_bytes"] for row in rows]
    return Figure((max(used) - used[0]) / MIB)


def init_ratio(results: Results) -> Measure:
    """A process starts only once, so each run of the setting gives one sample."""

    def measure(result: Result, dtype: str) -> Figure | None:
        runs = [
            document
            for other in results.values()
            if (other.setting, other.ranks, other.outcome) == (result.setting, result.ranks, "done")
            for document in other.documents
            if "init_ms" in document.get("against", {})
        ]
        if len(runs) < LEAST_INIT_SAMPLES:
            return None
        ours, theirs = (median(run[role]["init_ms"] for run in runs) for role in ROLES)
        return Figure(theirs / ours, f"{ours:.0f} ms")

    return measure


def best_rival(result: Result, collective: str, key: str) -> tuple[Document, Document, str] | None:
    """Both libraries' results in the run where the rival's `key` was least, and its setting."""
    runs = [
        (*(sweep["rows"][0]["out_of_place"][role] for role in ROLES), *document["against"]["env"])
        for document in result.documents
        for sweep in document["sweeps"]
        if sweep["collective"] == collective
    ]
    if not runs:
        return None
    ours, theirs, setting = min(runs, key=lambda run: run[1][key])
    return ours, theirs, f"{setting.split('=')[1]} blocks"


def times_text(ours: float, theirs: float, setting: str) -> str:
    scale, unit = (1e3, "ms") if theirs >= 100 else (1, "µs")
    return f"{ours / scale:.4g} against {theirs / scale:.4g} {unit} with {setting}"


def time_ratio(collective: str, key: str = "time_us", inverse: bool = False) -> Measure:
    def measure(result: Result, dtype: str) -> Figure | None:
        if not (best := best_rival(result, collective, key)) or best[1][key] <= 0:
            return None
        ours, theirs = best[0][key], best[1][key]
        return Figure(
            ours / theirs if inverse else theirs / ours, times_text(ours, theirs, best[2])
        )

    return measure


def worst_slowdown(key: str) -> Measure:
    """In percent. Weft runs once for each of the rival's settings, so it has several samples."""

    def measure(result: Result, dtype: str) -> Figure | None:
        samples: dict[str, list[float]] = {}
        for sweep in (sweep for document in result.documents for sweep in document["sweeps"]):
            ours = sweep["rows"][0]["out_of_place"]["library"]
            if key == "beside" and not ours["outlasted"]:
                return None
            samples.setdefault(sweep["collective"], []).append(ours[key])
        worst = max(samples, key=lambda name: median(samples[name]))
        return Figure(100 * (median(samples[worst]) - 1), worst)

    return measure


def beside_targets() -> list[Target]:
    def target(work: str, text: str, measure: Measure, *bounds: float) -> Target:
        return Target("mps", work, text, measure, bounds, True, ("bfloat16",))

    late = target("beside", "products' slowdown beside late peers", worst_slowdown("late"), 2)
    targets = [replace(late, unit="%")]
    for work, path in ("beside_hosts", "between hosts"), ("beside_shm", "through host memory"):
        text = f"products' slowdown beside calls {path}"
        targets.append(replace(target(work, text, worst_slowdown("beside"), 5), unit="%"))
        targets.append(target(work, f"64 MiB all_reduce {path}, alone", time_ratio("all_reduce")))
    for work, how, bound in [
        ("beside", "", 0.9),
        ("beside_registered", ", registered", 0.6),
        ("beside_graph", ", from a graph", 0.6),
    ]:
        for name in OVERLAPPED:
            text = f"time that {name} adds to products{how}: over the rival's"
            targets.append(target(work, text, time_ratio(name, "added_us", inverse=True), bound))
    text = "256 MiB from a graph: time over the memory limit"
    return [*targets, Target("mps", "large_graph", text, over_memory_limit, (1.25,), True)]


def torch_targets() -> list[Target]:
    def target(work: str, name: str, text: str, ranks: tuple[int, ...] = RANKS) -> Target:
        return Target("mps", work, text, time_ratio(name), (1,), types=("bfloat16",), ranks=ranks)

    return [
        *[target("torch", way, f"{way} step, one host") for way in TRAINING_WAYS],
        *[target("torch_hosts", way, f"{way} step, shaped hosts") for way in TRAINING_WAYS],
        target("torch", "pipeline", "1F1B pipeline step", (2,)),
        target("torch", "all_to_all", "16 uneven all_to_all_single", (2,)),
        target("torch", "replay", "replay of a graph of one small all_reduce", (2,)),
    ]


def mps_targets() -> list[Target]:
    mean, least = mean_ratio("all_reduce"), least_ratio("all_reduce")
    return [
        Target("mps", "all_reduce", "all_reduce, 8 B to 256 MiB: mean", mean, (2, 1.7, 1.5)),
        Target("mps", "all_reduce", "all_reduce: worst size", least, (1,)),
        Target("mps", "graph", "all_reduce from a graph: mean", mean, (1.4,)),
        Target(
            "mps",
            "registered",
            "registered 256 MiB: time over the memory limit",
            over_memory_limit,
            (1.25,),
            True,
        ),
        *[
            Target("mps", "others", f"{name}: mean", mean_ratio(name), (1.5,))
            for name in HALVES + OTHERS
        ],
        Target("mps", "blocks", "64 MiB, both held to 8 blocks", least, (1,)),
        Target(
            "mps", "misaligned", "misaligned 64 MiB: time over aligned", over_aligned, (1.3,), True
        ),
        Target("mps", "group", "100 small all_reduces in a group: worst size", least, (1,)),
    ]


def sliced_targets(floors: dict[int, float]) -> list[Target]:
    targets = []
    for name in ("all_reduce", *HALVES):
        work = "halves" if name in HALVES else name
        small, large = least_ratio(name, largest=MIB), least_ratio(name, smallest=256 * MIB)
        targets.append(Target("sliced", work, f"{name} up to 1 MiB: worst size", small, (20,)))
        targets.append(Target("sliced", work, f"{name}, 256 MiB", large, (1.3, 3, 3)))
    return [
        *targets,
        Target(
            "sliced",
            "all_reduce",
            "all_reduce, 8 B: time over the floor",
            over_floor(floors),
            (1.5,),
            True,
        ),
        *[
            Target("sliced", "others", f"{name}: worst size", least_ratio(name), (1,))
            for name in OTHERS
        ],
        *[
            Target("sliced", "training", f"{way} step", least_ratio(way), (2,))
            for way in TRAINING_WAYS
        ],
    ]


def figures_for(setting: str, models: list[Target]) -> list[Target]:
    """The targets are for ranks that share a GPU. Elsewhere the same figures are only shown."""
    figures = [replace(model, setting=setting, bounds=()) for model in models]
    registered = Target(setting, "registered", "registered 256 MiB", least_ratio("all_reduce"))
    return [registered if figure.work == "registered" else figure for figure in figures]


def common_targets(setting: str, results: Results) -> list[Target]:
    growth = "256 MiB to 4 GiB: growth of"
    return [
        Target(
            setting,
            "all_reduce",
            "init to first all_reduce",
            init_ratio(results),
            (5,),
            types=TYPES[:1],
        ),
        Target(setting, "growth", f"{growth} time per byte", time_growth, (1.1,), True),
        Target(setting, "growth", f"{growth} memory", memory_growth, (16,), True, unit=" MiB"),
    ]


def mpi_targets() -> list[Target]:
    return [
        Target(
            "mpi",
            "all_reduce",
            f"all_reduce, {size_text(size)}",
            least_ratio("all_reduce", size, size),
            (1 if size == 8 else 2,),
            types=TYPES[:1],
        )
        for size in MPI_SIZES
    ]


def all_targets(results: Results, floors: dict[int, float]) -> list[Target]:
    mps, sliced = mps_targets(), sliced_targets(floors)
    training = [target for target in sliced if target.work == "training"]
    by_setting = {
        "mps": mps + beside_targets() + torch_targets(),
        "sliced": sliced,
        "gpus": figures_for("gpus", mps + training),
        "host": figures_for("host", mps),
    }
    for setting, targets in by_setting.items():
        targets += common_targets(setting, results)
    return [target for targets in by_setting.values() for target in targets] + mpi_targets()
