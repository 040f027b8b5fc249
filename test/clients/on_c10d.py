"""Scenarios for ProcessGroupNCCL2, the NCCL back end of PyTorch 2.15 and later, on host memory.

host_cuda.c stands in for the CUDA runtime. A call has finished when it returns, so these show which
calls PyTorch makes and that it accepts their results, but nothing about streams or graphs.
"""

import datetime
import os
import unittest.mock

import numpy
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric_memory
from c10d_group import (
    COUNT,
    DEVICE,
    TIMEOUT,
    blank,
    check_sum,
    expect,
    expect_error,
    join,
    meet,
    mine,
    new_store,
    options,
    world,
)
from rank import Rank, pattern, patterns
from torch.distributed import distributed_c10d

MOMENT = datetime.timedelta(seconds=0.5)


def check_reductions(rank):
    inputs = patterns(rank.size, COUNT * rank.size)
    blocks = inputs.sum(0).reshape(rank.size, COUNT)
    check_sum(rank)
    tensor = mine(rank)
    dist.reduce(tensor, 0, dist.ReduceOp.MAX)
    want = inputs[rank.index] if rank.index else inputs.max(0)
    expect(rank, "reduce", tensor, want[:COUNT])
    whole, part = mine(rank, COUNT * rank.size), blank()
    dist.reduce_scatter_single(part, whole)
    expect(rank, "reduce_scatter_single", part, blocks[rank.index])
    dist.reduce_scatter(part, list(whole.split(COUNT)), dist._make_nccl_premul_sum(2.0))
    expect(rank, "reduce_scatter", part, 2 * blocks[rank.index])


def check_copies(rank):
    inputs, last = patterns(rank.size, COUNT), rank.size - 1
    tensor = mine(rank)
    dist.broadcast(tensor, last)
    expect(rank, "broadcast", tensor, inputs[last])
    whole = blank(COUNT * rank.size)
    dist.all_gather_single(whole, mine(rank), async_op=True).wait()
    expect(rank, "all_gather_single", whole, inputs)
    sizes = [other * 1000 for other in range(rank.size)]
    parts = [blank(size) for size in sizes]
    dist.all_gather(parts, mine(rank, sizes[rank.index]))
    expect(rank, "all_gather", parts, numpy.concatenate([pattern(*p) for p in enumerate(sizes)]))
    parts = [blank() for _ in inputs] if rank.index == 0 else None
    dist.gather(mine(rank), parts, 0)
    dist.scatter(tensor, parts, 0)
    expect(rank, "gather and scatter", tensor, inputs[rank.index])
    dist.barrier()


def check_exchanges(rank):
    whole = blank(COUNT * rank.size)
    dist.all_to_all_single(whole, mine(rank, COUNT * rank.size))
    blocks = patterns(rank.size, COUNT * rank.size).reshape(rank.size, rank.size, COUNT)
    expect(rank, "all_to_all_single", whole, blocks[:, rank.index])
    sizes = list(range(rank.size))
    first, whole = sum(sizes[: rank.index]), blank(rank.index * rank.size)
    dist.all_to_all_single(whole, mine(rank, sum(sizes)), [rank.index] * rank.size, sizes)
    want = patterns(rank.size, sum(sizes))[:, first : first + rank.index]
    expect(rank, "uneven all_to_all_single", whole, want)
    ahead, behind, tensor = (rank.index + 1) % rank.size, (rank.index - 1) % rank.size, blank()
    ring = [dist.P2POp(dist.isend, mine(rank), ahead), dist.P2POp(dist.irecv, tensor, behind)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    expect(rank, "batch_isend_irecv", tensor, pattern(behind, COUNT))


def check_calls(rank):
    check_reductions(rank)
    check_copies(rank)
    check_exchanges(rank)


def check_subgroups(rank):
    halves = [list(range(0, rank.size, 2)), list(range(1, rank.size, 2))]
    check_sum(rank, halves[rank.index % 2], dist.split_group(split_ranks=halves))
    rest = list(range(1, rank.size))
    group = dist.new_group(rest, pg_options=options(max_ctas=4, net_name="socket"))
    if rank.index in rest:
        check_sum(rank, rest, group)


def scenario_calls(rank):
    with world(rank):
        check_calls(rank)
        check_subgroups(rank)


def scenario_nonblocking(rank):
    with world(rank, pg_options=options(blocking=0)):
        check_calls(rank)
        check_subgroups(rank)


def scenario_many_roots(rank):
    with unittest.mock.patch.dict(os.environ, TORCH_NCCL_RANKS_PER_ROOT="1"), world(rank):
        check_sum(rank)


def scenario_lazy_pairs(rank):
    with world(rank, "nccl-lazy"):
        check_sum(rank)
        tensor = blank() if rank.index else mine(rank)
        if rank.index > 0:
            dist.recv(tensor, rank.index - 1)
        if rank.index < rank.size - 1:
            dist.send(tensor, rank.index + 1)
        expect(rank, "a tensor passed from rank to rank", tensor, pattern(0, COUNT))


def scenario_time_estimate(rank):
    with world(rank):
        tensor = mine(rank)
        with dist._time_estimator(device=DEVICE) as estimate:
            dist.all_reduce(tensor)
            dist.all_gather([blank() for _ in range(rank.size)], tensor)
        rank.expect(estimate.estimated_time > 0, f"the estimate is {estimate.estimated_time}")
        expect(rank, "the input of a simulated call", tensor, pattern(rank.index, COUNT))
        check_sum(rank)


def scenario_suspend(rank):
    with world(rank) as backend:
        check_sum(rank)
        backend.suspend()
        rank.expect(backend.memory_stats()["suspended"] == 1, "it does not count as suspended")
        backend.resume()
        stats = backend.memory_stats()
        rank.expect(stats["suspended"] == 0 and stats["suspend"] > 0, f"it resumed with {stats}")
        check_sum(rank)


def scenario_pools(rank):
    for symmetric in (False, True):
        with world(rank) as backend:
            pool = torch.cuda.MemPool(backend.mem_allocator)
            with torch.cuda.use_mem_pool(pool):
                early = mine(rank)
            backend.register_mem_pool(pool, symm=symmetric)
            with torch.cuda.use_mem_pool(pool):
                late = blank(100 * COUNT)[: rank.size * COUNT]
            dist.all_gather_single(late, early)
            expect(rank, "all_gather_single in a pool", late, patterns(rank.size, COUNT))
            backend.deregister_mem_pool(pool)


def scenario_window(rank):
    with world(rank) as backend:
        pool = torch.cuda.MemPool(backend.mem_allocator)
        with torch.cuda.use_mem_pool(pool):
            source, target = mine(rank), blank()
        window = dist._new_window(target)
        ahead, behind = (rank.index + 1) % rank.size, (rank.index - 1) % rank.size
        window.put(source, ahead, 0, False)
        window.wait_signal(behind, False)
        expect(rank, "a put", target, pattern(behind, COUNT))
        window.signal(behind, False)
        window.wait_signal(ahead, False)
        window.tensor_deregister()


def scenario_symmetric_memory_is_refused(rank):
    symmetric_memory.set_backend("NCCL")
    with world(rank):
        tensor = symmetric_memory.empty(4, device=DEVICE)
        refusal = "ncclGetPeerDevicePointer failed"
        expect_error(rank, refusal, symmetric_memory.rendezvous, tensor, dist.group.WORLD)
        check_sum(rank)


def scenario_shrink(rank):
    last = rank.size - 1
    for flags in (distributed_c10d.SHRINK_DEFAULT, distributed_c10d.SHRINK_ABORT):
        join(rank)
        check_sum(rank)
        if rank.index != last:
            check_sum(rank, range(last), dist.shrink_group([last], shrink_flags=flags))
        if rank.index == last and flags == distributed_c10d.SHRINK_ABORT:
            distributed_c10d._abort_process_group()
        else:
            dist.destroy_process_group()


def reconfigure(rank, store, step, members):
    """Every rank calls this. One that is not among the members becomes a group of its own."""
    store.set(f"handle/{step}/{rank.index}", dist._get_reconfigure_handle())
    inside = rank.index in members
    members = list(members) if inside else [rank.index]
    handles = [store.get(f"handle/{step}/{member}").decode() for member in members]
    uuid = 1000 * step + (0 if inside else 1 + rank.index)
    dist._reconfigure(uuid, handles, timeout=TIMEOUT).wait()
    check_sum(rank, members)


def scenario_reconfigure(rank):
    """The group loses its first rank and takes it back, by fresh inits or by shrink and grow."""
    everyone = list(range(rank.size))
    for shrinks in "01":
        with unittest.mock.patch.dict(os.environ, TORCH_NCCL2_RECONFIGURE_SHRINK_GROW=shrinks):
            store = new_store(rank)
            with world(rank, enable_reconfigure=True, device_id=None):
                for step, members in enumerate([everyone, everyone[1:], [*everyone[1:], 0]]):
                    reconfigure(rank, store, step, members)


def scenario_revoke_and_reconfigure(rank):
    """On a reconfigurable group, PyTorch's abort revokes the communicator."""
    store, everyone = new_store(rank), list(range(rank.size))
    with (
        unittest.mock.patch.dict(os.environ, TORCH_NCCL2_RECONFIGURE_SHRINK_GROW="1"),
        world(rank, enable_reconfigure=True, device_id=None) as backend,
    ):
        reconfigure(rank, store, 0, everyone)
        if rank.index == everyone[-1]:
            backend.abort()
        else:
            expect_error(rank, "revoked", dist.all_reduce, mine(rank))
        reconfigure(rank, store, 1, everyone[:-1])
        reconfigure(rank, store, 2, everyone)


def expect_timeout(rank, function):
    """Only rank 0 calls it. PyTorch can time a call out only if it gives ncclInProgress."""
    store = new_store(rank)
    backend = join(rank, pg_options=options(blocking=0))
    backend.set_timeout(MOMENT)
    if rank.index == 0:
        expect_error(rank, "timed out", function, backend)
    meet(rank, store, "timed_out")
    distributed_c10d._abort_process_group()


def scenario_split_times_out(rank):
    def split(_backend):
        dist.split_group(split_ranks=[[0, 1]], timeout=MOMENT)

    expect_timeout(rank, split)


def scenario_window_times_out(rank):
    def register(backend):
        pool = torch.cuda.MemPool(backend.mem_allocator)
        with torch.cuda.use_mem_pool(pool):
            target = blank()
        dist._new_window(target)

    expect_timeout(rank, register)


def scenario_no_teardown(rank):
    """Leaves the group for the end of the process, where PyTorch aborts it. It must come last."""
    join(rank)
    check_sum(rank)


Rank().run(globals())
