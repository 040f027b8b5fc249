"""One rank of the training row. Usage: training_rank.py FOLDER ROLE RANK RANKS REPEATS

Both jobs start together, which saves starting PyTorch again for each turn. While one is timed, the
other waits on the CPU with nothing queued on the GPU.
"""

import ctypes
import json
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

LAYERS, WIDTH, HEADS, BATCH, TOKENS, TIMED_STEPS = 6, 512, 8, 8, 128, 4
ROLES = ("library", "against")
TYPES = {"float": torch.float32, "bfloat16": torch.bfloat16}


def distribute(model: nn.Sequential, way: str) -> nn.Module:
    if way == "DDP":
        return nn.parallel.DistributedDataParallel(model)
    mesh = init_device_mesh("cuda", (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return model


class Trial:
    def __init__(self, way: str, dtype: str, device: torch.device) -> None:
        torch.manual_seed(0)
        place = {"device": device, "dtype": TYPES[dtype]}
        layers = [
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, 0.0, batch_first=True, **place)
            for _ in range(LAYERS)
        ]
        model = nn.Sequential(*layers)
        size = sum(parameter.nbytes for parameter in model.parameters())
        self.model = distribute(model, way)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4)
        torch.manual_seed(1 + dist.get_rank())
        self.inputs, self.targets = torch.randn(2, BATCH, TOKENS, WIDTH, **place)
        self.samples: list[float] = []
        self.step()
        self.record = {"way": way, "type": dtype, "bytes": size, "samples_us": self.samples}
        self.record["gradient_norm"] = self.gradient_norm()

    def step(self) -> None:
        self.optimizer.zero_grad()
        nn.functional.mse_loss(self.model(self.inputs), self.targets).backward()
        self.optimizer.step()

    def gradient_norm(self) -> float:
        """Of this rank's shard, if they are sharded."""
        gradients = [parameter.grad for parameter in self.model.parameters()]
        shards = [each.to_local() if hasattr(each, "to_local") else each for each in gradients]
        return float(torch.cat([shard.flatten() for shard in shards]).float().norm())

    def measure(self) -> None:
        # The untimed step lines the ranks up, and lets DDP rebuild its buckets.
        self.step()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(TIMED_STEPS):
            self.step()
        torch.cuda.synchronize()
        self.samples.append((time.perf_counter() - start) / TIMED_STEPS * 1e6)


def meet(store: dist.Store, name: str, role: str) -> None:
    """Waits for every rank of both jobs."""
    torch.cuda.synchronize()
    store.set(f"{name} {role} {dist.get_rank()}", "here")
    keys = [f"{name} {job} {rank}" for job in ROLES for rank in range(dist.get_world_size())]
    store.wait(keys, timedelta(hours=1))  # Whoever started this rank keeps the time.


def preloaded_version() -> str:
    code = ctypes.c_int()
    ctypes.CDLL(os.environ["LD_PRELOAD"]).ncclGetVersion(ctypes.byref(code))
    return f"{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}"


def main(folder: Path, role: str, rank: int, ranks: int, repeats: int) -> None:
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    torch.zeros(1, device=device)  # Or the device mesh would pick a GPU by rank.
    own_store = dist.FileStore(str(folder / f"{role}.store"))
    shared_store = dist.FileStore(str(folder / "turns.store"))
    dist.init_process_group("nccl", store=own_store, rank=rank, world_size=ranks)
    trials = [Trial(way, dtype, device) for way in ("DDP", "FSDP2") for dtype in TYPES]
    for turn, whose in enumerate(ROLES * repeats):
        meet(shared_store, str(turn), role)
        for trial in trials if whose == role else []:
            trial.measure()
    meet(shared_store, "end", role)
    if rank == 0:
        about = {"device": torch.cuda.get_device_name(device), "torch": torch.__version__}
        results = {
            **about,
            "version": preloaded_version(),
            "trials": [trial.record for trial in trials],
        }
        (folder / f"{role}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:]))
