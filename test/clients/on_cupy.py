"""cupyx.distributed scenarios. Arrays are made on the host, so that CuPy compiles no kernels."""

import importlib
import sys

import cupy
import numpy
from rank import Rank, patterns

COUNT = 100_003
ROOT = 1


def blank(*shape):
    return cupy.asarray(numpy.full(shape, -1, numpy.float32))


def scenario_all_reduce(rank, comm):
    for dtype, op in [("float16", "sum"), ("int64", "prod"), ("uint8", "max"), ("float64", "min")]:
        inputs = patterns(rank.size, COUNT).astype(dtype)
        result = cupy.asarray(numpy.zeros(COUNT, dtype))
        comm.all_reduce(cupy.asarray(inputs[rank.index]), result, op)
        rank.expect_equal(f"{dtype} {op}", result.get(), getattr(inputs, op)(0))


def scenario_rooted(rank, comm):
    inputs = patterns(rank.size, COUNT)
    mine, piece, whole = cupy.asarray(inputs[rank.index]), blank(COUNT), blank(rank.size, COUNT)
    comm.reduce(mine, piece, ROOT)
    comm.broadcast(piece, ROOT)
    rank.expect_equal("reduce, then broadcast", piece.get(), inputs.sum(0))
    comm.gather(mine, whole, ROOT)
    if rank.index == ROOT:
        rank.expect_equal("gather", whole.get(), inputs)
    comm.scatter(whole, piece, ROOT)
    rank.expect_equal("scatter", piece.get(), inputs[rank.index])


def scenario_pieces(rank, comm):
    inputs = patterns(rank.size, rank.size * COUNT).reshape(rank.size, rank.size, COUNT)
    mine, piece, whole = cupy.asarray(inputs[rank.index]), blank(COUNT), blank(rank.size, COUNT)
    comm.reduce_scatter(mine, piece, COUNT)
    rank.expect_equal("reduce_scatter", piece.get(), inputs.sum(0)[rank.index])
    comm.all_gather(piece, whole, COUNT)
    rank.expect_equal("all_gather", whole.get(), inputs.sum(0))
    comm.all_to_all(mine, whole)
    rank.expect_equal("all_to_all", whole.get(), inputs[:, rank.index])


def scenario_send_recv(rank, comm):
    inputs = patterns(rank.size, COUNT)
    mine, result = cupy.asarray(inputs[rank.index]), blank(COUNT)
    comm.send_recv(mine, result, rank.index ^ 1)
    rank.expect_equal("exchange", result.get(), inputs[rank.index ^ 1])
    if rank.index > 0:
        comm.recv(mine, rank.index - 1)
    if rank.index < rank.size - 1:
        comm.send(mine, rank.index + 1)
    rank.expect_equal("chain", mine.get(), inputs[0])


def main():
    rank = Rank()
    cupy.cuda.Device(0).use()
    sys.modules["mpi4py"] = None  # Or the import would start MPI, which listens on every interface.
    distributed = importlib.import_module("cupyx.distributed")
    comm = distributed.init_process_group(rank.size, rank.index, host="127.0.0.1", port=rank.port)
    rank.run(globals(), comm)
    comm.stop()


if __name__ == "__main__":  # CuPy starts its store with multiprocessing.
    main()
