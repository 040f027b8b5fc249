#include "collective.h"

static void all_reduce(const struct tool_library *library, const struct bench_call *call,
                       const char *send, char *recv)
{
    TOOL_NCCL(library, ncclAllReduce, send, recv, call->count, call->type->id, call->op->id,
              library->comm, library->device->stream);
}

static void reduce_scatter(const struct tool_library *library, const struct bench_call *call,
                           const char *send, char *recv)
{
    TOOL_NCCL(library, ncclReduceScatter, send, recv, call->count, call->type->id, call->op->id,
              library->comm, library->device->stream);
}

static void all_gather(const struct tool_library *library, const struct bench_call *call,
                       const char *send, char *recv)
{
    TOOL_NCCL(library, ncclAllGather, send, recv, call->count, call->type->id, library->comm,
              library->device->stream);
}

static void reduce(const struct tool_library *library, const struct bench_call *call,
                   const char *send, char *recv)
{
    TOOL_NCCL(library, ncclReduce, send, recv, call->count, call->type->id, call->op->id,
              call->root, library->comm, library->device->stream);
}

static void broadcast(const struct tool_library *library, const struct bench_call *call,
                      const char *send, char *recv)
{
    TOOL_NCCL(library, ncclBroadcast, send, recv, call->count, call->type->id, call->root,
              library->comm, library->device->stream);
}

static void send_block(const struct tool_library *library, const struct bench_call *call,
                       const char *block, int peer)
{
    TOOL_NCCL(library, ncclSend, block, call->count, call->type->id, peer, library->comm,
              library->device->stream);
}

static void receive_block(const struct tool_library *library, const struct bench_call *call,
                          char *block, int peer)
{
    TOOL_NCCL(library, ncclRecv, block, call->count, call->type->id, peer, library->comm,
              library->device->stream);
}

static bool moves_block(const struct bench_call *call, int from, int to)
{
    if (call->collective->origin == BENCH_FROM_ROOT)
        return from == call->root;
    return !(call->collective->shape & BENCH_OUTPUT_AT_ROOT) || to == call->root;
}

/* All-to-all, gather or scatter, for a library that has no function for it. */
static void exchange_blocks(const struct tool_library *library, const struct bench_call *call,
                            const char *send, char *recv)
{
    unsigned shape = call->collective->shape;
    size_t send_stride = shape & BENCH_SPLIT_INPUT ? bench_call_block_bytes(call) : 0;
    size_t recv_stride = shape & BENCH_SPLIT_OUTPUT ? bench_call_block_bytes(call) : 0;
    tool_library_begin_group(library);
    for (int peer = 0; peer < library->world->size; peer++) {
        if (moves_block(call, library->world->rank, peer))
            send_block(library, call, send + (size_t)peer * send_stride, peer);
        if (moves_block(call, peer, library->world->rank))
            receive_block(library, call, recv + (size_t)peer * recv_stride, peer);
    }
    tool_library_end_group(library);
}

static void alltoall(const struct tool_library *library, const struct bench_call *call,
                     const char *send, char *recv)
{
    if (library->ncclAlltoAll)
        TOOL_NCCL(library, ncclAlltoAll, send, recv, call->count, call->type->id, library->comm,
                  library->device->stream);
    else
        exchange_blocks(library, call, send, recv);
}

static void gather(const struct tool_library *library, const struct bench_call *call,
                   const char *send, char *recv)
{
    if (library->ncclGather)
        TOOL_NCCL(library, ncclGather, send, recv, call->count, call->type->id, call->root,
                  library->comm, library->device->stream);
    else
        exchange_blocks(library, call, send, recv);
}

static void scatter(const struct tool_library *library, const struct bench_call *call,
                    const char *send, char *recv)
{
    if (library->ncclScatter)
        TOOL_NCCL(library, ncclScatter, send, recv, call->count, call->type->id, call->root,
                  library->comm, library->device->stream);
    else
        exchange_blocks(library, call, send, recv);
}

static void sendrecv(const struct tool_library *library, const struct bench_call *call,
                     const char *send, char *recv)
{
    const struct tool_world *world = library->world;
    tool_library_begin_group(library);
    send_block(library, call, send, (world->rank + 1) % world->size);
    receive_block(library, call, recv, (world->rank + world->size - 1) % world->size);
    tool_library_end_group(library);
}

static void send_to_root(const struct tool_library *library, const struct bench_call *call,
                         const char *send, char *recv)
{
    if (library->world->rank == call->root)
        receive_block(library, call, recv, 1 - call->root);
    else
        send_block(library, call, send, call->root);
}

const struct bench_collective bench_send_to_root = {
    "send", BENCH_FROM_PREVIOUS_RANK, BENCH_OUTPUT_AT_ROOT | BENCH_NO_IN_PLACE, 0, send_to_root};

const struct bench_collective bench_collectives[BENCH_COLLECTIVES] = {
    {"all_reduce", BENCH_FROM_REDUCTION, 0, 2, all_reduce},
    {"reduce_scatter", BENCH_FROM_REDUCTION, BENCH_SPLIT_INPUT, 1, reduce_scatter},
    {"all_gather", BENCH_FROM_EACH_RANK, BENCH_SPLIT_OUTPUT, 1, all_gather},
    {"reduce", BENCH_FROM_REDUCTION, BENCH_OUTPUT_AT_ROOT, 0, reduce},
    {"broadcast", BENCH_FROM_ROOT, 0, 0, broadcast},
    {"alltoall", BENCH_FROM_EACH_RANK, BENCH_SPLIT_INPUT | BENCH_SPLIT_OUTPUT | BENCH_NO_IN_PLACE,
     1, alltoall},
    {"gather", BENCH_FROM_EACH_RANK, BENCH_SPLIT_OUTPUT | BENCH_OUTPUT_AT_ROOT, 1, gather},
    {"scatter", BENCH_FROM_ROOT, BENCH_SPLIT_INPUT, 1, scatter},
    {"sendrecv", BENCH_FROM_PREVIOUS_RANK, BENCH_NO_IN_PLACE, 0, sendrecv},
};

bool bench_collective_has_root(const struct bench_collective *collective)
{
    return collective->origin == BENCH_FROM_ROOT || (collective->shape & BENCH_OUTPUT_AT_ROOT);
}

void bench_call_set_size(struct bench_call *call, size_t bytes, int ranks)
{
    size_t size = (size_t)call->type->size;
    bool split = call->collective->shape & (BENCH_SPLIT_INPUT | BENCH_SPLIT_OUTPUT);
    size_t blocks = split ? (size_t)ranks : 1;
    /* As in nccl-tests, each rank's block starts on a multiple of 16 bytes. */
    size_t granule = split ? 16 : size;
    size_t block_bytes = bytes / blocks / granule * granule;
    call->count = block_bytes / size;
    call->bytes = block_bytes * blocks;
}

size_t bench_call_block_bytes(const struct bench_call *call)
{
    return call->count * (size_t)call->type->size;
}

double bench_call_algbw(const struct bench_call *call, double seconds)
{
    return (double)call->bytes / seconds * 1e-9;
}

double bench_call_busbw(const struct bench_call *call, double seconds, int ranks)
{
    int passes = call->collective->bus_passes;
    return bench_call_algbw(call, seconds) * (passes ? passes * (ranks - 1.0) / ranks : 1);
}
