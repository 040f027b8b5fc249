"""A small training problem, and what one process makes of the whole batch on the CPU."""

import copy
import functools

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import mse_loss

DEVICE = torch.device("cuda", 0)
BLOCKS, WIDTH, HIDDEN, BATCH, STEPS, RATE = 8, 136, 1048, 64, 4, 0.05
TOLERANCE = 1e-4  # for float32 sums in another order


def join(rank, name, eager=False, blocking=True):
    """Makes the default group. With `eager` it connects at once, and sub-groups are splits."""
    torch.cuda.set_device(DEVICE)
    torch.zeros(1, device=DEVICE)  # Or DeviceMesh would pick a GPU by rank.
    rank.forget_communicators()
    store = dist.FileStore(str(rank.folder / f"{name}.store"))
    options = dist.ProcessGroupNCCL.Options()
    if not blocking:
        options.config.blocking = 0
    dist.init_process_group(
        "nccl",
        store=store,
        rank=rank.index,
        world_size=rank.size,
        device_id=DEVICE if eager else None,
        pg_options=options,
    )
    # PyTorch 2.11 knows the ranks of a process's first default group only, and a split reads them.
    options.global_ranks_in_group = list(range(rank.size))
    return store


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, HIDDEN)
        self.down = nn.Linear(HIDDEN, WIDTH)

    def forward(self, x):
        return x + self.down(torch.tanh(self.up(x)))


@functools.cache
def first_model():
    torch.manual_seed(0)
    return nn.Sequential(*(Block() for _ in range(BLOCKS)))


def make_model():
    return copy.deepcopy(first_model()).to(DEVICE)


def whole_batch(step):
    """Inputs and targets."""
    return torch.randn(2, BATCH, WIDTH, generator=torch.Generator().manual_seed(step))


def batch(step, part=0, parts=1):
    return whole_batch(step).chunk(parts, dim=1)[part].contiguous().to(DEVICE)


@functools.cache
def reference():
    """For each step, the loss and the gradients by name."""
    model = copy.deepcopy(first_model())
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    steps = []
    for step in range(STEPS):
        optimizer.zero_grad()
        inputs, targets = whole_batch(step)
        loss = mse_loss(model(inputs), targets)
        loss.backward()
        steps.append((loss.item(), {name: p.grad.clone() for name, p in model.named_parameters()}))
        optimizer.step()
    return steps


def to_host(tensor):
    """Gathers it first, if it is sharded."""
    whole = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return whole.detach().cpu().double().numpy()


def check_loss(rank, step, loss):
    rank.expect_equal(f"loss of step {step}", to_host(loss), reference()[step][0], TOLERANCE)


def check_gradients(rank, step, model):
    for name, parameter in model.named_parameters():
        want = reference()[step][1][name.removeprefix("module.")]
        rank.expect_equal(f"gradient {name}, step {step}", to_host(parameter.grad), want, TOLERANCE)


def train(rank, model, group=None):
    """Trains a model that averages its own gradients, dividing each batch among `group`."""
    part, parts = dist.get_rank(group), dist.get_world_size(group)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for step in range(STEPS):
        optimizer.zero_grad()
        inputs, targets = batch(step, part, parts)
        loss = mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        mean = loss.detach() / parts
        dist.all_reduce(mean, group=group)
        check_loss(rank, step, mean)
        if step in (0, STEPS - 1):
            check_gradients(rank, step, model)
