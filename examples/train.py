"""An ordinary data-parallel PyTorch job. It needs a GPU, which on Weft its ranks may share.

weft run torchrun --standalone --nproc-per-node 2 examples/train.py
"""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

FEATURES = 16
STEPS = 100


def train(device: torch.device) -> torch.Tensor:
    """Learns to add up a vector, from different data on each rank. Returns the weights."""
    torch.manual_seed(dist.get_rank())
    layer = torch.nn.Linear(FEATURES, 1, bias=False, device=device)
    model = DistributedDataParallel(layer)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(STEPS):
        inputs = torch.randn(256, FEATURES, device=device)
        loss = (model(inputs) - inputs.sum(dim=1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return layer.weight.detach()


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("PyTorch uses NCCL only on a GPU, and finds none")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)

    weights = train(device)
    everyones = [torch.empty_like(weights) for _ in range(dist.get_world_size())]
    dist.all_gather(everyones, weights)
    agree = all(torch.equal(theirs, weights) for theirs in everyones)
    error = float((weights - 1).abs().max())
    if dist.get_rank() == 0:
        print(f"{len(everyones)} ranks {'agree' if agree else 'DIFFER'}; largest error {error:.1e}")
    dist.destroy_process_group()
    raise SystemExit(0 if agree and error < 1e-3 else 1)


if __name__ == "__main__":
    main()
