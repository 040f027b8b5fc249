"""Times PyTorch workloads on whichever NCCL library is loaded. Each process is one rank:

    weft run torchrun --nproc-per-node 2 workloads_rank.py DDP,FSDP2 --profile traces

Without a GPU it runs on gloo, which serves only to try the script.
"""

import contextlib
import ctypes
import gc
import json
import os
import statistics
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn.functional import mse_loss
from training_rank import preloaded_version
from turns import Turns

RANK, RANKS = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
GPUS = torch.cuda.device_count()
DEVICE = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % GPUS) if GPUS else "cpu"
PLACE = {"device": DEVICE, "dtype": torch.bfloat16}
MPS_ENABLED = 133  # CU_DEVICE_ATTRIBUTE_MPS_ENABLED


def synchronize() -> None:
    if GPUS:
        torch.cuda.synchronize()


def transformer(layers: int, width: int, seed: int) -> nn.Sequential:
    torch.manual_seed(seed)
    shape = (width, max(1, width // 128), 4 * width, 0.0, "gelu")
    blocks = [
        nn.TransformerEncoderLayer(*shape, batch_first=True, norm_first=True, **PLACE)
        for _ in range(layers)
    ]
    return nn.Sequential(*blocks)


def norm(tensors: Iterable[torch.Tensor]) -> float:
    """Of this rank's shards, if they are sharded."""
    shards = [each.to_local() if hasattr(each, "to_local") else each for each in tensors]
    return float(torch.stack([shard.float().norm() for shard in shards]).norm())


class Workload:
    steps: int  # timed in each turn

    def step(self) -> None:
        raise NotImplementedError

    def outcome(self) -> dict[str, float]:
        """Values of this rank's that must come out the same on any library."""
        raise NotImplementedError


class Training(Workload):
    def __init__(self, model: nn.Module, sequences: int, options: Namespace) -> None:
        self.model, self.steps = model, options.steps
        self.optimizer = torch.optim.SGD(model.parameters(), 0.1)
        torch.manual_seed(100 + RANK)
        self.inputs, self.targets = torch.randn(
            2, sequences, options.length, options.width, **PLACE
        )
        self.losses: list[torch.Tensor] = []

    def step(self) -> None:
        self.optimizer.zero_grad()
        self.losses = []
        self.find_gradients()
        self.optimizer.step()

    def find_gradients(self) -> None:
        loss = mse_loss(self.model(self.inputs), self.targets)
        loss.backward()
        self.losses.append(loss)

    def outcome(self) -> dict[str, float]:
        return {
            "loss": sum(float(loss.detach()) for loss in self.losses),
            "gradient norm": norm(parameter.grad for parameter in self.model.parameters()),
        }


def data_parallel(options: Namespace) -> Workload:
    model = transformer(options.layers, options.width, 0)
    wrapped = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    return Training(wrapped, options.sequences, options)


def fully_sharded(options: Namespace) -> Workload:
    model = transformer(options.layers, options.width, 0)
    mesh = init_device_mesh(torch.device(DEVICE).type, (RANKS,))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return Training(model, options.sequences, options)


class Pipeline(Training):
    """Each rank is a stage of 2 layers. A step has 8 microbatches of 2 sequences."""

    def __init__(self, options: Namespace) -> None:
        super().__init__(transformer(2, options.width, RANK), 16, options)
        stage = PipelineStage(self.model, RANK, RANKS, torch.device(DEVICE))
        self.schedule = Schedule1F1B(stage, 8, mse_loss)

    def find_gradients(self) -> None:
        inputs = [self.inputs] if RANK == 0 else []
        last = {"target": self.targets, "losses": self.losses} if RANK == RANKS - 1 else {}
        self.schedule.step(*inputs, **last)


class AllToAll(Workload):
    """A step is 16 calls, each with 24 to 40 tokens of 4,096 values for each rank."""

    steps = 50

    def __init__(self, options: Namespace) -> None:
        self.calls, self.expected = [], []
        for call in range(16):
            sent = [self.piece(call, RANK, peer) for peer in range(RANKS)]
            received = [self.piece(call, peer, RANK) for peer in range(RANKS)]
            self.expected.append(torch.cat(received))
            lengths = [[len(piece) for piece in pieces] for pieces in (received, sent)]
            self.calls.append((torch.zeros_like(self.expected[-1]), torch.cat(sent), *lengths))

    @staticmethod
    def piece(call: int, source: int, target: int) -> torch.Tensor:
        torch.manual_seed((call * RANKS + source) * RANKS + target)
        return torch.randn(24 + (3 * call + 5 * source + 11 * target) % 17, 4096, **PLACE)

    def step(self) -> None:
        for call in self.calls:
            dist.all_to_all_single(*call)

    def outcome(self) -> dict[str, float]:
        outputs = [call[0] for call in self.calls]
        if not all(map(torch.equal, outputs, self.expected)):
            raise RuntimeError("all_to_all_single gave a wrong result")
        return {"norm": norm(outputs)}


class Replay(Workload):
    """A step is one replay of a CUDA graph that holds an all-reduce of 4 KiB."""

    steps = 500

    def __init__(self, options: Namespace) -> None:
        self.values = torch.zeros(2048, **PLACE)
        dist.all_reduce(self.values)
        synchronize()
        self.graph = torch.cuda.CUDAGraph()
        # Not global: the libraries' own threads may call the driver meanwhile.
        with torch.cuda.graph(self.graph, capture_error_mode="thread_local"):
            dist.all_reduce(self.values)

    def step(self) -> None:
        self.graph.replay()

    def outcome(self) -> dict[str, float]:
        self.values.fill_(RANK + 1)
        self.step()
        if not bool((self.values == RANKS * (RANKS + 1) // 2).all()):
            raise RuntimeError("the graph's all-reduce gave a wrong result")
        # NCCL cannot destroy a communicator while a graph refers to it.
        self.graph.reset()
        return {"norm": norm([self.values])}


# The graph comes last, because a capture can slow a communicator's later calls.
WORKLOADS: dict[str, Callable[[Namespace], Workload]] = {
    "DDP": data_parallel,
    "FSDP2": fully_sharded,
    "pipeline": Pipeline,
    "all_to_all": AllToAll,
    "replay": Replay,
}


def run_steps(workload: Workload, steps: int) -> float:
    """Returns the microseconds for each."""
    start = time.perf_counter()
    for _ in range(steps):
        workload.step()
    synchronize()
    return (time.perf_counter() - start) / steps * 1e6


def time_turn(workload: Workload) -> float:
    # Untimed steps refill PyTorch's cache of GPU memory, and let DDP rebuild its buckets.
    run_steps(workload, max(1, workload.steps // 4))
    dist.barrier()
    synchronize()
    return run_steps(workload, workload.steps)


def profile(workload: Workload, trace: Path) -> None:
    with torch.profiler.profile() as profiler:
        run_steps(workload, workload.steps)
    trace.parent.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(trace))
    if RANK == 0:
        print(profiler.key_averages().table(sort_by="self_device_time_total", row_limit=15))


def measure(name: str, options: Namespace, turn: Callable[[], Any]) -> dict[str, Any]:
    with turn():
        workload = WORKLOADS[name](options)
        run_steps(workload, 1)
        torch.cuda.empty_cache()
    samples = []
    for _ in range(options.repeats):
        with turn():
            samples.append(time_turn(workload))
            # The other jobs need the memory.
            torch.cuda.empty_cache()
    with turn():
        if options.profile:
            profile(workload, options.profile / f"{name}-{RANK}.json")
        outcome = workload.outcome()
        synchronize()
        del workload
        gc.collect()
        torch.cuda.empty_cache()
    if RANK == 0:
        print(f"{name}: {statistics.median(samples):.1f} us for each step; {outcome}", flush=True)
    return {"samples_us": samples, "outcome": outcome}


def load_kernels(options: Namespace) -> None:
    """The slow part of a first step. It calls no collective, so all jobs can do it at once."""
    if GPUS:
        torch.cuda.set_device(DEVICE)
    # cuDNN's attention would be compiled anew for each shape.
    torch.backends.cuda.enable_cudnn_sdp(False)
    run_steps(Training(transformer(1, options.width, 0), 1, options), 1)
    torch.cuda.empty_cache()
    # A collection over all of PyTorch's objects would take longer than a timed step.
    gc.collect()
    gc.freeze()


def describe() -> dict[str, Any]:
    mps = ctypes.c_int()
    if GPUS:
        ctypes.CDLL("libcuda.so.1").cuDeviceGetAttribute(ctypes.byref(mps), MPS_ENABLED, 0)
    return {
        "device": torch.cuda.get_device_name() if GPUS else "host",
        "mps": bool(mps.value),
        "torch": torch.__version__,
        "version": preloaded_version(),
    }


def parse() -> Namespace:
    parser = ArgumentParser(description="Times PyTorch workloads. Start it with torchrun.")
    add = parser.add_argument
    add("workloads", type=lambda text: text.split(","), help=f"any of {','.join(WORKLOADS)}")
    add("--width", type=int, default=2048, help="of the transformer (2048)")
    add("--layers", type=int, default=4, help="under DDP and FSDP2 (4)")
    add("--sequences", type=int, default=4, help="for each rank under DDP and FSDP2 (4)")
    add("--length", type=int, default=1024, help="tokens in a sequence (1024)")
    add("--steps", type=int, default=8, help="timed training steps in a turn (8)")
    add("--repeats", type=int, default=3, help="turns (3)")
    add("--profile", type=Path, metavar="FOLDER", help="then write traces of torch.profiler")
    add("--turns", nargs=3, metavar=("FOLDER", "JOB", "JOBS"), help="for tools/compare")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload '{unknown.pop()}'; choose from {', '.join(WORKLOADS)}")
    if "replay" in options.workloads and not GPUS:
        parser.error("replay needs a GPU")
    return options


def run(options: Namespace, turn: Callable[[], Any], store: dist.Store | None) -> dict[str, Any]:
    with turn():
        backend, device = ("nccl", DEVICE) if GPUS else ("gloo", None)
        dist.init_process_group(backend, store=store, rank=RANK, world_size=RANKS, device_id=device)
        synchronize()
    return {name: measure(name, options, turn) for name in WORKLOADS if name in options.workloads}


def main() -> None:
    options = parse()
    if options.turns:
        folder, job = Path(options.turns[0]), int(options.turns[1])
        turns = Turns(folder, job, int(options.turns[2]), RANK, RANKS)
        load_kernels(options)
        turns.meet("start")
        workloads = run(options, turns.take, dist.FileStore(str(folder / f"{job}.store")))
        record = describe() | {"workloads": workloads}
        (folder / f"{job}-{RANK}.json").write_text(json.dumps(record))
        turns.meet("end")
    else:
        load_kernels(options)
        run(options, contextlib.nullcontext, None)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
