"""A DDP job in which one rank is killed during its last backward pass."""

import os
import signal
import time

import torch
from rank import Rank
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel
from torch_model import RATE, STEPS, batch, join, make_model, train


def scenario_healthy(rank):
    join(rank, "kill")
    train(rank, DistributedDataParallel(make_model(), bucket_cap_mb=2))


def scenario_kill(rank):
    """Never returns if all is well: a survivor that gets to the end has used bad gradients."""

    def die(_gradient):
        (rank.folder / "killed").write_text(str(time.monotonic()))
        os.kill(os.getpid(), signal.SIGKILL)

    model = make_model()
    parallel = DistributedDataParallel(model, bucket_cap_mb=2)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    for step in range(STEPS):
        if step == STEPS - 1 and rank.index == int(os.environ["VICTIM"]):
            # By then the buckets of the later blocks are on their way, and the rest never will be.
            model[len(model) // 2].up.weight.register_hook(die)
        optimizer.zero_grad()
        inputs, targets = batch(step, rank.index, rank.size)
        mse_loss(parallel(inputs), targets).backward()
        optimizer.step()
        torch.cuda.synchronize()
    rank.record(seconds=0, problems=["it completed a step without the dead rank"])


Rank().run(globals())
