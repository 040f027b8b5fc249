"""Process groups and tensors for on_c10d.py, where CUDA can copy but runs no kernel."""

import contextlib
import datetime
import itertools

import torch
import torch.distributed as dist
from rank import pattern, patterns

DEVICE = torch.device("cuda", 0)
COUNT = 30_011
TIMEOUT = datetime.timedelta(seconds=20)

_serials = itertools.count()


def new_store(rank):
    """Every rank must call this equally often."""
    return dist.FileStore(str(rank.folder / f"store-{next(_serials)}"), -1)


def meet(rank, store, name):
    """A barrier that does not use NCCL."""
    store.set(f"{name}/{rank.index}", "here")
    store.wait([f"{name}/{other}" for other in range(rank.size)], TIMEOUT)


def options(**config):
    made = dist.ProcessGroupNCCL.Options()
    for name, value in config.items():
        setattr(made.config, name, value)
    return made


def join(rank, backend="nccl", **arguments):
    """Makes the default group, and returns its back end."""
    rank.forget_communicators()
    dist.init_process_group(
        backend,
        store=new_store(rank),
        rank=rank.index,
        world_size=rank.size,
        timeout=TIMEOUT,
        **{"device_id": DEVICE} | arguments,
    )
    return dist.group.WORLD._get_backend(DEVICE)


@contextlib.contextmanager
def world(rank, backend="nccl", **arguments):
    yield join(rank, backend, **arguments)
    dist.destroy_process_group()


def mine(rank, count=COUNT):
    return torch.from_numpy(pattern(rank.index, count)).to(DEVICE)


def blank(count=COUNT):
    return torch.full((count,), -1.0).to(DEVICE)


def expect(rank, what, tensors, want):
    """Compares a tensor, or a list of them end to end."""
    parts = tensors if isinstance(tensors, list) else [tensors]
    rank.expect_equal(what, torch.cat([part.cpu() for part in parts]).numpy(), want.reshape(-1))


def check_sum(rank, members=None, group=None):
    members = list(members or range(rank.size))
    tensor = mine(rank)
    dist.all_reduce(tensor, group=group)
    expect(rank, f"sum over ranks {members}", tensor, patterns(rank.size, COUNT)[members].sum(0))


def expect_error(rank, words, function, *arguments, **keywords):
    message = "no error"
    try:
        function(*arguments, **keywords)
    except RuntimeError as error:
        message = str(error)
    rank.expect(words in message, f"{function.__name__} gave {message!r}, without {words!r}")
