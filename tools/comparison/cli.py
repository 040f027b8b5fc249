"""The command line of tools/compare."""

import math
import re
import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from . import report, results, runner
from .rows import GIB, KIB, USUAL_CHOICES, Choices, all_rows

ROOT = Path(__file__).resolve().parents[2]


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise ArgumentTypeError(f"there is no file {text}")
    return Path(text).resolve()


def seconds(text: str) -> float:
    if not float(text) > 0:
        raise ArgumentTypeError("give a number of seconds above 0")
    return float(text)


def repeats(text: str) -> int:
    if not 3 <= int(text) <= 99:
        raise ArgumentTypeError("give a number from 3 to 99")
    return int(text)


def size(text: str) -> int:
    match = re.fullmatch(r"(\d+)([kmg])(i?b)?", text.lower())
    if not match or not int(match[1]):
        raise ArgumentTypeError("give a size such as 64k, 16M or 1G")
    return int(match[1]) * KIB << 10 * "kmg".index(match[2])


def floors(text: str) -> dict[int, float]:
    pairs = [re.fullmatch(r"([248])=(\d+(\.\d+)?)", word) for word in text.split(",")]
    if not all(pairs):
        raise ArgumentTypeError("give microseconds by ranks, such as 2=150,4=450,8=1100")
    return {int(pair[1]): float(pair[2]) for pair in pairs if pair}


def block_limits(text: str) -> tuple[int, ...]:
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and 1 <= int(word) <= 64 for word in words):
        raise ArgumentTypeError("give numbers from 1 to 64, such as 8,16,32")
    return tuple(sorted(set(map(int, words))))


def workload_names(text: str) -> tuple[str, ...]:
    known = {name.lower(): name for name in USUAL_CHOICES.workloads}
    words = [word.strip().lower() for word in text.split(",")]
    if not set(words) <= set(known):
        raise ArgumentTypeError(f"give any of {','.join(known.values())}")
    return tuple(known[word] for word in words)


def add_choices(parser: ArgumentParser) -> None:
    for flag, kind, usual, meaning in [
        ("--max-ctas", block_limits, USUAL_CHOICES.limits, "NCCL's limits beside compute"),
        ("--max-ctas-hosts", block_limits, USUAL_CHOICES.host_limits, "the same across hosts"),
        ("--workloads", workload_names, USUAL_CHOICES.workloads, "those of the torch rows"),
    ]:
        text = f"{meaning} ({','.join(map(str, usual))})"
        parser.add_argument(flag, type=kind, default=usual, metavar="LIST", help=text)


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="tools/compare",
        description="Compares Weft with NVIDIA's NCCL and with Open MPI. See docs/compare.md.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    running = commands.add_parser("run", help="measure rows, save them, and print the report")
    reporting = commands.add_parser("report", help="print the report of saved rows; needs no GPU")
    commands.add_parser("list", help="name every row")

    add = running.add_argument
    add(
        "rows",
        nargs="*",
        metavar="ROW",
        help="names, their first words, or globs (those that suit the machine)",
    )
    add("--against", type=existing_file, metavar="LIB", help="NVIDIA's libnccl.so.2")
    add("--build", type=Path, default=ROOT / "build", metavar="FOLDER", help="Weft's (build)")
    add("--again", action="store_true", help="also rerun rows that are saved and up to date")
    add("--repeats", type=repeats, default=3, metavar="N", help="turns for each library (3)")
    add("--timeout", type=seconds, default=120, metavar="S", help="seconds for one step (120)")
    add(
        "--budget", type=seconds, default=math.inf, metavar="S", help="start no row after S seconds"
    )
    add("--max-size", type=size, default=4 * GIB, metavar="SIZE", help="lower larger sizes to this")
    add_choices(running)
    for command in (running, reporting):
        add = command.add_argument
        add(
            "--results",
            type=Path,
            default=ROOT / "build-compare",
            metavar="FOLDER",
            help="where rows are saved (build-compare)",
        )
        add(
            "--floor",
            type=floors,
            default={},
            metavar="LIST",
            help="the time-sliced floor in microseconds by ranks, as in 2=150,4=450",
        )
        add("--times", action="store_true", help="add tables of all-reduce times")
        add("--chart", type=Path, metavar="FILE", help="draw an SVG chart; needs matplotlib")
    return parser


def make_plan(options: Namespace) -> runner.Plan:
    tool, library = (
        options.build.resolve() / name for name in ("tools/weft", "compat/libnccl.so.2")
    )
    for path in (tool, library):
        if not path.is_file():
            raise ValueError(f"there is no {path}; build Weft, or name its folder with --build")
    return runner.Plan(
        patterns=options.rows,
        folder=options.results,
        tool=tool,
        library=library,
        rival=options.against,
        repeats=options.repeats,
        largest=options.max_size,
        timeout=options.timeout,
        budget=options.budget,
        again=options.again,
        choices=Choices(options.max_ctas, options.max_ctas_hosts, options.workloads),
    )


def draw(saved: results.Results, path: Path) -> None:
    try:
        from . import chart
    except ImportError as error:
        raise ValueError(f"{error}; install matplotlib, then use `tools/compare report`") from error
    chart.draw(saved, path)


def perform(options: Namespace) -> int:
    if options.command == "list":
        print(*(row.name for row in all_rows()), sep="\n")
        return 0
    saved, complete = results.load(options.results), True
    if options.command == "run":
        plan = make_plan(options)
        options.results.mkdir(parents=True, exist_ok=True)
        complete = runner.run(plan, saved)
        print()
    elif not saved:
        raise ValueError(f"there are no results in {options.results}; see `tools/compare run -h`")
    print(*report.markdown(saved, options.floor, options.times), sep="\n")
    if options.chart:
        draw(saved, options.chart)
    return 0 if complete else 1


def main() -> int:
    # As exceptions, these end the children and the MPS daemon on their way out.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        return perform(make_parser().parse_args())
    except (ValueError, OSError) as error:
        print(f"compare: {error}", file=sys.stderr)
        return 2
