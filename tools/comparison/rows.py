"""The rows of the comparison: what each one runs."""

from dataclasses import dataclass, field, replace

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
RANKS = (2, 4, 8)
TYPES = ("float", "bfloat16")
HALVES = ("reduce_scatter", "all_gather")
OTHERS = ("reduce", "broadcast", "alltoall", "gather", "scatter", "sendrecv")

SETTINGS = {
    "mps": "one GPU, MPS",
    "sliced": "one GPU, time-sliced",
    "gpus": "a GPU for each rank",
    "host": "host memory",
    "mpi": "host memory, against Open MPI",
}

# The headline comes first, in case a run is cut short.
WORKS = (
    "all_reduce",
    "halves",
    "registered",
    "blocks",
    "misaligned",
    "group",
    "growth",
    "graph",
    "others",
    "training",
    "beside",
    "beside_registered",
    "beside_graph",
    "beside_hosts",
    "beside_shm",
    "large_graph",
    "torch",
    "torch_hosts",
)

OVERLAPPED = ("all_gather", "reduce_scatter", "all_reduce")
TRAINING_WAYS = ("DDP", "FSDP2")
PAIR_WORKLOADS = ("pipeline", "all_to_all", "replay")
SHAPED_HOSTS = "--hosts 2 --link-rate 10Gb/s"

EVERY_SIZE = tuple(8 << power for power in range(26))
# 128 bytes is the least that gives each of 8 ranks a block.
SPARSE_SIZES = tuple(128 << power for power in range(0, 22, 3))
MPI_SIZES = (8, 64 * KIB, MIB, 64 * MIB)


@dataclass(frozen=True)
class Step:
    """One run of `weft bench`."""

    collectives: tuple[str, ...] = ("all_reduce",)
    sizes: tuple[int, ...] = ()
    types: tuple[str, ...] = TYPES
    calls: str = "-n 50 -w 5 --max-time 0.02"
    flags: str = ""
    compared: bool = True
    variables: dict[str, str] = field(default_factory=dict)  # for both libraries


@dataclass(frozen=True)
class Choices:
    """What the command line can change in the rows beside compute."""

    limits: tuple[int, ...] = (8, 16, 32)  # values of NCCL_MAX_CTAS, of which the best counts
    host_limits: tuple[int, ...] = (2, 8)  # the same across hosts
    workloads: tuple[str, ...] = TRAINING_WAYS + PAIR_WORKLOADS


USUAL_CHOICES = Choices()


@dataclass(frozen=True)
class Workloads:
    """PyTorch jobs that take turns."""

    names: tuple[str, ...]
    limits: tuple[int, ...]
    hosts: str = ""  # flags of `weft bench`
    model: str = ""  # flags of workloads_rank.py


@dataclass(frozen=True)
class Row:
    setting: str
    work: str
    ranks: int
    steps: tuple[Step, ...] = ()  # none for the rows of PyTorch
    workloads: Workloads | None = None

    @property
    def name(self) -> str:
        return f"{self.setting}-{self.work}-{self.ranks}"

    def up_to(self, largest: int) -> "Row":
        """With every size above `largest` lowered to it."""
        steps = [
            replace(step, sizes=tuple(sorted({min(size, largest) for size in step.sizes})))
            for step in self.steps
        ]
        return replace(self, steps=tuple(steps))


GROWTH = Step(sizes=(256 * MIB, GIB, 4 * GIB), calls="-n 3 -w 1", compared=False)


def with_block_limits(step: Step, ranks: int) -> list[Step]:
    """NCCL's blocks spin, so under MPS those of all ranks must fit on the GPU at once."""
    if not step.compared or "NCCL_MAX_CTAS" in step.variables:
        return [step]
    limited = replace(step, flags=f"{step.flags} --against-env NCCL_MAX_CTAS={128 // ranks}")
    return [limited, step] if ranks == 2 else [limited]


def concurrent_rows(setting: str, ranks: int) -> list[Row]:
    alone = Step(sizes=(64 * MIB,), compared=False)
    works = {
        "all_reduce": [Step(sizes=EVERY_SIZE)],
        # Under MPS its yardstick is the memory limit.
        "registered": [
            Step(sizes=(256 * MIB,), flags="-R 1 --time-copy", compared=setting != "mps")
        ],
        "blocks": [Step(sizes=(64 * MIB,), variables={"NCCL_MAX_CTAS": "8"})],
        "misaligned": [alone, replace(alone, flags="--misalign")],
        "group": [Step(sizes=(8, KIB, 32 * KIB), flags="-m 100")],
        "others": [Step(HALVES + OTHERS, SPARSE_SIZES)],
    }
    if setting != "host":
        works["graph"] = [Step(sizes=EVERY_SIZE, calls="-n 20 -w 3 -G 10 --max-time 0.02")]
    if ranks == 2:
        works["growth"] = [GROWTH]
    if setting == "mps":
        for work, steps in works.items():
            works[work] = [each for step in steps for each in with_block_limits(step, ranks)]
    return [Row(setting, work, ranks, tuple(steps)) for work, steps in works.items()]


def beside_rows(ranks: int, choices: Choices) -> list[Row]:
    def steps(flags: str, limits: tuple[int, ...]) -> list[Step]:
        step = Step(OVERLAPPED, (64 * MIB,), ("bfloat16",), "--beside-compute --repeats 7")
        return [replace(step, flags=f"{flags} --against-env NCCL_MAX_CTAS={n}") for n in limits]

    works = {
        "beside": steps("", choices.limits),
        "beside_registered": steps("-R 1", choices.limits),
        "beside_graph": steps("-G 1", choices.limits),
        # The targets of these two are for Weft alone, so NCCL runs with one limit.
        "beside_hosts": steps(SHAPED_HOSTS, choices.host_limits[-1:]),
        "beside_shm": [
            replace(step, variables={"NCCL_P2P_DISABLE": "1"})
            for step in steps("", choices.host_limits[-1:])
        ],
        "large_graph": [
            Step(sizes=(256 * MIB,), calls="-n 10 -w 3 -G 3", flags="--time-copy", compared=False)
        ],
    }
    return [Row("mps", work, ranks, tuple(each)) for work, each in works.items()]


def torch_rows(ranks: int, choices: Choices) -> list[Row]:
    def chosen(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if name in choices.workloads)

    near = Workloads(chosen(TRAINING_WAYS + (PAIR_WORKLOADS if ranks == 2 else ())), choices.limits)
    # Fewer weights and more tokens, so that the links do not set the whole time.
    model = "--layers 2 --sequences 16 --steps 2"
    far = Workloads(chosen(TRAINING_WAYS), choices.host_limits, SHAPED_HOSTS, model)
    return [Row("mps", "torch", ranks, (), near), Row("mps", "torch_hosts", ranks, (), far)]


def sliced_rows(ranks: int) -> list[Row]:
    # One call of NCCL's can take 160 ms here, so there are few sizes and few calls.
    step = Step(sizes=(KIB, MIB, 256 * MIB), calls="-n 30 -w 1 --max-time 0.03")
    works = {
        "all_reduce": replace(step, sizes=(8, KIB, MIB, 16 * MIB, 256 * MIB)),
        "halves": replace(step, collectives=HALVES),
        "others": replace(step, collectives=OTHERS),
    }
    if ranks == 2:
        works["growth"] = GROWTH
    return [Row("sliced", work, ranks, (step,)) for work, step in works.items()]


def mpi_row() -> Row:
    # A run for each size, so that calls reuse their buffers, as MPI's benchmarks do.
    step = Step(types=("float",), calls="-n 1000000 -w 1000 --max-time 0.1")
    return Row("mpi", "all_reduce", 2, tuple(replace(step, sizes=(size,)) for size in MPI_SIZES))


def all_rows(choices: Choices = USUAL_CHOICES) -> list[Row]:
    """In the order in which they run: by setting, then by work, then by ranks."""
    rows = [row for ranks in RANKS for row in sliced_rows(ranks)]
    for setting in ("mps", "gpus", "host"):
        rows += [row for ranks in RANKS for row in concurrent_rows(setting, ranks)]
    for ranks in (2, 4):
        rows += beside_rows(ranks, choices) + torch_rows(ranks, choices)
    rows += [Row("sliced", "training", 4), Row("gpus", "training", 4), mpi_row()]
    return sorted(rows, key=lambda row: (list(SETTINGS).index(row.setting), WORKS.index(row.work)))
