"""Draws time and ratio against size, for float32 all-reduce."""

import re
from io import StringIO
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator

from .results import Result, Results, size_text
from .rows import RANKS, SETTINGS

COLOURS = dict(zip(RANKS, ("#0072b2", "#d55e00", "#009e73")))
# Text stays text, and the same figures give the same file.
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "weft",
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Arial"],
}


def style_axes(axes: Axes, label: str, steps: tuple[int, ...]) -> None:
    axes.set(xscale="log", yscale="log", ylabel=label)
    sizes = [8 << power for power in range(0, 26, 5)]
    axes.set_xticks(sizes, [size_text(size) for size in sizes])
    axes.yaxis.set_major_locator(LogLocator(subs=steps))
    axes.yaxis.set_major_formatter("{x:,g}")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
    axes.tick_params(length=0)
    axes.grid(color="#e5e5e5")


def draw_setting(times: Axes, ratios: Axes, results: list[Result]) -> None:
    for result in results:
        points, colour = result.points("all_reduce", "float"), COLOURS[result.ranks]
        sizes = [point.size for point in points]
        times.plot(sizes, [point.ours for point in points], color=colour)
        times.plot(sizes, [point.theirs for point in points], "--", color=colour)
        ratios.plot(sizes, [point.ratio for point in points], color=colour)
    ratios.axhline(1, color="black", linewidth=0.8)
    style_axes(times, "time (µs)", (1,))
    style_axes(ratios, "NCCL's time / Weft's", (1, 2, 3, 5))
    times.set_title(f"{results[0].documents[0]['device']}: {SETTINGS[results[0].setting]}", size=10)


def compact(svg: str) -> str:
    """A tenth of a point is finer than any screen."""
    svg = re.sub(r' d="[^"]*"', lambda path: re.sub(r"(\.\d)\d+", r"\1", path[0]), svg)
    return re.sub(r"\s+", " ", svg).replace("> <", "><").strip() + "\n"


def draw(results: Results, path: Path) -> None:
    usable = [r for r in results.values() if (r.work, r.outcome) == ("all_reduce", "done")]
    columns = [[r for r in usable if r.setting == name] for name in SETTINGS if name != "mpi"]
    columns = [column for column in columns if column]
    if not columns:
        raise ValueError("there is nothing to draw: run an all_reduce row against NCCL first")
    with matplotlib.rc_context(STYLE):
        figure = Figure((4.8 * len(columns), 5.6), layout="constrained")
        grid = figure.subplots(2, len(columns), squeeze=False, sharex="col")
        for index, column in enumerate(columns):
            draw_setting(grid[0][index], grid[1][index], column)
        keys = [Line2D([], [], color=COLOURS[ranks], label=f"{ranks} ranks") for ranks in RANKS]
        keys.append(Line2D([], [], color="grey", label="Weft"))
        keys.append(Line2D([], [], color="grey", linestyle="--", label="NCCL"))
        figure.legend(
            handles=keys, loc="outside lower center", ncols=5, frameon=False, columnspacing=1
        )
        svg = StringIO()
        figure.savefig(
            svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    path.write_text(compact(svg.getvalue()), encoding="utf-8")
