#include "collective.h"

static void all_reduce(const struct weft_library *library, const struct weft_call *call,
                       const char *send, char *recv)
{
    WEFT_NCCL(library, ncclAllReduce, send, recv, call->count, call->type->id, call->op->id,
              library->comm, library->device->stream);
}

static void reduce_scatter(const struct weft_library *library, const struct weft_call *call,
                           const char *send, char *recv)
{
    WEFT_NCCL(library, ncclReduceScatter, send, recv, call->count, call->type->id, call->op->id,
              library->comm, library->device->stream);
}

static void all_gather(const struct weft_library *library, const struct weft_call *call,
                       const char *send, char *recv)
{
    WEFT_NCCL(library, ncclAllGather, send, recv, call->count, call->type->id, library->comm,
              library->device->stream);
}

static void reduce(const struct weft_library *library, const struct weft_call *call,
                   const char *send, char *recv)
{
    WEFT_NCCL(library, ncclReduce, send, recv, call->count, call->type->id, call->op->id,
              call->root, library->comm, library->device->stream);
}

static void broadcast(const struct weft_library *library, const struct weft_call *call,
                      const char *send, char *recv)
{
    WEFT_NCCL(library, ncclBroadcast, send, recv, call->count, call->type->id, call->root,
              library->comm, library->device->stream);
}

static void send_block(const struct weft_library *library, const struct weft_call *call,
                       const char *block, int peer)
{
    WEFT_NCCL(library, ncclSend, block, call->count, call->type->id, peer, library->comm,
              library->device->stream);
}

static void receive_block(const struct weft_library *library, const struct weft_call *call,
                          char *block, int peer)
{
    WEFT_NCCL(library, ncclRecv, block, call->count, call->type->id, peer, library->comm,
              library->device->stream);
}

static bool moves_block(const struct weft_call *call, int from, int to)
{
    if (call->collective->origin == WEFT_FROM_ROOT)
        return from == call->root;
    return !(call->collective->shape & WEFT_OUTPUT_AT_ROOT) || to == call->root;
}

/* All-to-all, gather or scatter, for a library that has no function for it. */
static void exchange_blocks(const struct weft_library *library, const struct weft_call *call,
                            const char *send, char *recv)
{
    unsigned shape = call->collective->shape;
    size_t send_stride = shape & WEFT_SPLIT_INPUT ? weft_call_block_bytes(call) : 0;
    size_t recv_stride = shape & WEFT_SPLIT_OUTPUT ? weft_call_block_bytes(call) : 0;
    weft_library_begin_group(library);
    for (int peer = 0; peer < library->team->size; peer++) {
        if (moves_block(call, library->team->rank, peer))
            send_block(library, call, send + (size_t)peer * send_stride, peer);
        if (moves_block(call, peer, library->team->rank))
            receive_block(library, call, recv + (size_t)peer * recv_stride, peer);
    }
    weft_library_end_group(library);
}

static void alltoall(const struct weft_library *library, const struct weft_call *call,
                     const char *send, char *recv)
{
    if (library->ncclAlltoAll)
        WEFT_NCCL(library, ncclAlltoAll, send, recv, call->count, call->type->id, library->comm,
                  library->device->stream);
    else
        exchange_blocks(library, call, send, recv);
}

static void gather(const struct weft_library *library, const struct weft_call *call,
                   const char *send, char *recv)
{
    if (library->ncclGather)
        WEFT_NCCL(library, ncclGather, send, recv, call->count, call->type->id, call->root,
                  library->comm, library->device->stream);
    else
        exchange_blocks(library, call, send, recv);
}

static void scatter(const struct weft_library *library, const struct weft_call *call,
                    const char *send, char *recv)
{
    if (library->ncclScatter)
        WEFT_NCCL(library, ncclScatter, send, recv, call->count, call->type->id, call->root,
                  library->comm, library->device->stream);
    else
        exchange_blocks(library, call, send, recv);
}

static void sendrecv(const struct weft_library *library, const struct weft_call *call,
                     const char *send, char *recv)
{
    const struct weft_team *team = library->team;
    weft_library_begin_group(library);
    send_block(library, call, send, (team->rank + 1) % team->size);
    receive_block(library, call, recv, (team->rank + team->size - 1) % team->size);
    weft_library_end_group(library);
}

const struct weft_collective weft_collectives[WEFT_COLLECTIVES] = {
    {"all_reduce", WEFT_FROM_REDUCTION, 0, 2, all_reduce},
    {"reduce_scatter", WEFT_FROM_REDUCTION, WEFT_SPLIT_INPUT, 1, reduce_scatter},
    {"all_gather", WEFT_FROM_EACH_RANK, WEFT_SPLIT_OUTPUT, 1, all_gather},
    {"reduce", WEFT_FROM_REDUCTION, WEFT_OUTPUT_AT_ROOT, 0, reduce},
    {"broadcast", WEFT_FROM_ROOT, 0, 0, broadcast},
    {"alltoall", WEFT_FROM_EACH_RANK, WEFT_SPLIT_INPUT | WEFT_SPLIT_OUTPUT | WEFT_NO_IN_PLACE, 1,
     alltoall},
    {"gather", WEFT_FROM_EACH_RANK, WEFT_SPLIT_OUTPUT | WEFT_OUTPUT_AT_ROOT, 1, gather},
    {"scatter", WEFT_FROM_ROOT, WEFT_SPLIT_INPUT, 1, scatter},
    {"sendrecv", WEFT_FROM_PREVIOUS_RANK, WEFT_NO_IN_PLACE, 0, sendrecv},
};

bool weft_collective_has_root(const struct weft_collective *collective)
{
    return collective->origin == WEFT_FROM_ROOT || (collective->shape & WEFT_OUTPUT_AT_ROOT);
}

void weft_call_set_size(struct weft_call *call, size_t bytes, int ranks)
{
    size_t size = (size_t)call->type->size;
    bool split = call->collective->shape & (WEFT_SPLIT_INPUT | WEFT_SPLIT_OUTPUT);
    size_t blocks = split ? (size_t)ranks : 1;
    /* As in nccl-tests, each rank's block starts on a multiple of 16 bytes. */
    size_t granule = split ? 16 : size;
    size_t block_bytes = bytes / blocks / granule * granule;
    call->count = block_bytes / size;
    call->bytes = block_bytes * blocks;
}

size_t weft_call_block_bytes(const struct weft_call *call)
{
    return call->count * (size_t)call->type->size;
}

double weft_call_algbw(const struct weft_call *call, double seconds)
{
    return (double)call->bytes / seconds * 1e-9;
}

double weft_call_busbw(const struct weft_call *call, double seconds, int ranks)
{
    int passes = call->collective->bus_passes;
    return weft_call_algbw(call, seconds) * (passes ? passes * (ranks - 1.0) / ranks : 1);
}
