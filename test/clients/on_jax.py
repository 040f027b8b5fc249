"""JAX scenarios, with one process for each rank."""

import jax
import jax.numpy as jnp
import numpy
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from rank import Rank, patterns

COUNTS = (8, 800_024)


def on_each_rank(rank, function, inputs, shape=None):
    """Applies the function to each rank's row of `inputs`, and returns this rank's result."""
    names = ("outer", "inner") if shape else ("all",)
    mesh = Mesh(numpy.array(jax.devices()).reshape(shape or -1), names)
    rows = PartitionSpec(names)
    array = jax.make_array_from_callback(
        inputs.shape, NamedSharding(mesh, rows), inputs.__getitem__
    )
    mapped = jax.shard_map(lambda x: function(x[0])[None], mesh=mesh, in_specs=rows, out_specs=rows)
    return numpy.asarray(jax.jit(mapped)(array).addressable_data(0))[0]


def scenario_psum(rank):
    for count, dtype in zip(COUNTS, (numpy.int32, jnp.bfloat16)):
        inputs = patterns(rank.size, count)
        got = on_each_rank(rank, lambda x: lax.psum(x, "all"), inputs.astype(dtype))
        rank.expect_equal(f"{count} values", got.astype(float), inputs.sum(0))


def scenario_psum_scatter(rank):
    inputs = patterns(rank.size, COUNTS[-1])
    got = on_each_rank(rank, lambda x: lax.psum_scatter(x, "all", tiled=True), inputs)
    rank.expect_equal("the piece", got, inputs.sum(0).reshape(rank.size, -1)[rank.index])


def scenario_all_gather(rank):
    for count in COUNTS:
        # XLA sends int16 as float16, in which these are NaNs whose bits must survive.
        inputs = -1 - patterns(rank.size, count).astype(numpy.int16)
        got = on_each_rank(rank, lambda x: lax.all_gather(x, "all"), inputs)
        rank.expect_equal(f"{count} values", got, inputs)


def scenario_all_to_all(rank):
    for count in COUNTS:
        inputs = patterns(rank.size, count).reshape(rank.size, rank.size, -1)
        got = on_each_rank(rank, lambda x: lax.all_to_all(x, "all", 0, 0), inputs)
        rank.expect_equal(f"{count} values", got, inputs[:, rank.index])


def scenario_ppermute(rank):
    ring = [(source, (source + 1) % rank.size) for source in range(rank.size)]
    for count in COUNTS:
        inputs = patterns(rank.size, count)
        got = on_each_rank(rank, lambda x: lax.ppermute(x, "all", ring), inputs)
        rank.expect_equal(f"{count} values", got, inputs[rank.index - 1])


def scenario_mesh(rank):
    """Collectives along each axis of a 2-D mesh, and then over all of it."""

    def combine(x):
        return lax.psum(x * lax.pmax(lax.psum(x, "inner"), "outer"), ("outer", "inner"))

    inputs = patterns(rank.size, COUNTS[-1])
    got = on_each_rank(rank, combine, inputs, (rank.size // 2, 2))
    factor = inputs.reshape(rank.size // 2, 2, -1).sum(1).max(0)
    rank.expect_equal("the result", got, (inputs * factor).sum(0))
    rank.expect_communicator(2)


def main():
    rank = Rank()
    address = f"127.0.0.1:{rank.port}"
    jax.distributed.initialize(
        address,
        rank.size,
        rank.index,
        local_device_ids=[0],
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    jax.devices()  # The slow start is not the first scenario's.
    rank.run(globals())
    jax.distributed.shutdown()


main()
