"""The results as Markdown."""

from collections import Counter
from collections.abc import Iterable, Iterator

from .results import Result, Results, size_text
from .rows import RANKS, SETTINGS, all_rows
from .targets import Figure, Target, all_targets

LEGEND = """\
Unless a line says otherwise, a figure is the rival's time over Weft's, so above 1 Weft is faster.
Pairs are float32 / bfloat16, and figures beside compute are bfloat16.
A mean is geometric, over sizes."""
RANK_HEADINGS = [f"{ranks} ranks" for ranks in RANKS]
ROW_NAMES = {row.name for row in all_rows()}


def table(headings: list[str], lines: Iterable[list[str]]) -> Iterator[str]:
    for cells in (headings, ["---"] * len(headings), *lines):
        yield "| " + " | ".join(cells) + " |"
    yield ""


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def figure_text(target: Target, figure: Figure) -> str:
    return number(figure.value) + target.unit + (f" ({figure.note})" if figure.note else "")


def judge(target: Target, result: Result | None) -> tuple[str, str]:
    """The figures as text, and the verdict."""
    if result and result.outcome == "FAILED":
        return "", "failed"
    if not result or result.outcome != "done":
        return "", "not measured"
    figures = [figure for dtype in target.types if (figure := target.measure(result, dtype))]
    if len(figures) < len(target.types):
        return "", "not measured"
    text = " / ".join(figure_text(target, figure) for figure in figures)
    if not target.bounds or result.shortened:
        return text, ""
    return text, "met" if all(target.is_met(result.ranks, each) for each in figures) else "missed"


def cell(text: str, verdict: str) -> str:
    shown = f"**{verdict}**" if verdict in ("missed", "failed") else verdict
    return ": ".join(filter(None, (text, shown)))


def target_line(target: Target, results: Results, verdicts: Counter[str]) -> list[str]:
    bounds = ", ".join(f"{bound:g}{target.unit}" for bound in target.bounds)
    line = [target.text, bounds and f"{'≤' if target.at_most else '≥'} {bounds}"]
    for ranks in RANKS:
        name = f"{target.setting}-{target.work}-{ranks}"
        applies = name in ROW_NAMES and ranks in target.ranks
        text, verdict = judge(target, results.get(name)) if applies else ("", "")
        verdicts[verdict] += bool(target.bounds)
        line.append(cell(text, verdict))
    return line


def provenance(results: list[Result]) -> str:
    """What the figures were measured on. Pieces of a run may differ, and then all are named."""
    documents = [document for result in results for document in result.documents]
    facts = {
        "Device": {document["device"] for document in documents},
        "Rival's version": {d["against"]["version"] for d in documents if "against" in d},
        "PyTorch": {document["torch"] for document in documents if "torch" in document},
        "Weft's checksum": {result.conditions["library"] for result in results},
        "Variables": {each for result in results for each in result.conditions["variables"]},
    }
    text = [f"{name}: {', '.join(sorted(values))}." for name, values in facts.items() if values]
    if any(result.shortened for result in results):
        text.append("Figures without a verdict may be for smaller sizes than their line says.")
    return " ".join(text)


def times_table(results: list[Result]) -> Iterator[str]:
    cells: dict[int, dict[int, str]] = {}
    for result in results:
        if (result.work, result.outcome) == ("all_reduce", "done"):
            for point in result.points("all_reduce", "float"):
                times = f"{number(point.ours)} / {number(point.theirs)}"
                cells.setdefault(point.size, {})[result.ranks] = times
    if cells:
        yield "Float32 all_reduce in microseconds, Weft / rival:\n"
        lines = [
            [size_text(size), *(cells[size].get(r, "") for r in RANKS)] for size in sorted(cells)
        ]
        yield from table(["Size", *RANK_HEADINGS], lines)


def markdown(results: Results, floors: dict[int, float], times: bool) -> Iterator[str]:
    verdicts: Counter[str] = Counter()
    targets = all_targets(results, floors)
    yield LEGEND + "\n"
    for setting, title in SETTINGS.items():
        present = [result for result in results.values() if result.setting == setting]
        if not present:
            continue
        yield f"## {title[0].upper()}{title[1:]}\n\n{provenance(present)}\n"
        lines = [
            target_line(each, results, verdicts) for each in targets if each.setting == setting
        ]
        yield from table(["Work", "Target", *RANK_HEADINGS], [ln for ln in lines if any(ln[2:])])
        if times:
            yield from times_table(present)
        for result in present:
            if result.outcome != "done":
                yield f"`{result.name}` {result.outcome.lower()}: {result.reason}.\n"
    counts = [f"{verdicts[name]} {name}" for name in ("met", "missed", "failed", "not measured")]
    yield f"Targets: {', '.join(counts)}."
