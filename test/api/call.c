#include "call.h"

#include "rescue.h"

#include <stdio.h>

#define DEFAULT_PERIOD 509

const struct kind_info kinds[KIND_COUNT] = {
    [ALL_REDUCE] = {.name = "AllReduce"},
    [REDUCE_SCATTER] = {.name = "ReduceScatter", .input_per_rank = true},
    [REDUCE] = {.name = "Reduce", .output_on_root = true},
    [ALL_GATHER] = {.name = "AllGather", .output_per_rank = true},
    [BROADCAST] = {.name = "Broadcast", .input_on_root = true},
    [BCAST] = {.name = "Bcast", .input_on_root = true},
    [ALL_TO_ALL] = {.name = "AlltoAll", .input_per_rank = true, .output_per_rank = true},
    [GATHER] = {.name = "Gather", .output_per_rank = true, .output_on_root = true},
    [SCATTER] = {.name = "Scatter", .input_per_rank = true, .input_on_root = true},
    [TRANSFER] = {.name = "Send/Recv", .input_on_root = true},
};

/* Older headers lack the last three names, or have them in C++ only. */
static const ncclDataType_t nccl_types[REF_TYPE_COUNT] = {
    [REF_INT8] = ncclInt8,       [REF_UINT8] = ncclUint8,     [REF_INT32] = ncclInt32,
    [REF_UINT32] = ncclUint32,   [REF_INT64] = ncclInt64,     [REF_UINT64] = ncclUint64,
    [REF_FLOAT16] = ncclFloat16, [REF_FLOAT32] = ncclFloat32, [REF_FLOAT64] = ncclFloat64,
    [REF_BFLOAT16] = 9,          [REF_FLOAT8E4M3] = 10,       [REF_FLOAT8E5M2] = 11,
};

static const ncclRedOp_t nccl_ops[REF_OP_COUNT] = {
    [REF_SUM] = ncclSum, [REF_PROD] = ncclProd, [REF_MAX] = ncclMax,
    [REF_MIN] = ncclMin, [REF_AVG] = ncclAvg,
};

void call_complete(struct call *call, struct driver *driver)
{
    const struct kind_info *kind = &kinds[call->kind];

    if (!call->team)
        call->team = &driver->everyone;
    if (!call->seed)
        call->seed = ref_random(&driver->random);
    if (!call->period)
        call->period = DEFAULT_PERIOD;
    if (call->kind == BCAST)
        call->in_place = true;
    if (call->kind >= REDUCING_KINDS)
        call->op = REF_SUM;
    if (driver->world->max_bytes) {
        call->bytes = smaller(call->bytes, driver->world->max_bytes);
        call->count = smaller(call->count, driver->world->max_bytes / ref_type_bytes(call->type));
    }
    if (call->bytes) {
        size_t blocks = kind->input_per_rank || kind->output_per_rank ? call->team->size : 1;
        call->count = call->bytes / blocks / ref_type_bytes(call->type) | 1;
    }
}

bool call_involves(const struct call *call, const struct rank *rank)
{
    int member = rank->index - call->team->first;
    if (call->kind == TRANSFER)
        return member == call->root || member == call->peer;
    return team_has(call->team, rank);
}

/* Inexact as a float, and different on neighbouring ranks. */
uint64_t call_scalar(const struct call *call, int member)
{
    double magnitude = 1.1 * (double)(1 + (call->seed % 7 + (uint64_t)member) % 7);
    return ref_encode(call->type, member % 2 ? -magnitude : magnitude);
}

CUstream call_stream(const struct driver *driver, const struct rank *rank, int stream)
{
    if (stream == NULL_STREAM)
        return NULL;
    if (stream != SHARED_STREAM)
        return rank->streams[stream];
    /* A stream belongs to one GPU. */
    const struct rank *first = driver->leader->ranks;
    return (first->device == rank->device ? first : rank)->streams[0];
}

const char *call_describe(const struct call *call, const struct rank *rank,
                          const struct placement *placement)
{
    static _Thread_local char text[BOARD_LINE / 2];
    const char *op = call->kind < REDUCING_KINDS ? ref_op_name(call->op) : "copy";

    snprintf(text, sizeof text,
             "rank %d of %d, call %td: %s(%zu x %s, %s%s, root %d, peer %d) %s, input at +%zu, "
             "output at +%zu, stream %d%s",
             rank->index - call->team->first, call->team->size, placement - rank->placements,
             kinds[call->kind].name, call->count, ref_type_name(call->type), op,
             call->op == REF_PREMUL_SUM && call->device_scalar ? " by device scalar" : "",
             call->root, call->peer, call->in_place ? "in place" : "out of place",
             placement->input.offset % 64, placement->output.offset % 64, call->stream,
             call->joins_group ? ", grouped" : "");
    return text;
}

struct operands {
    const void *in;
    void *out;
    ncclRedOp_t op;
    ncclComm_t comm;
    CUstream stream;
};

static ncclResult_t transfer(const struct call *call, int member, struct operands o)
{
    ncclDataType_t type = nccl_types[call->type];
    ncclResult_t result = ncclSuccess;

    if (member == call->root)
        result = ncclSend(o.in, call->count, type, call->peer, o.comm, o.stream);
    if (member == call->peer && result == ncclSuccess)
        result = ncclRecv(o.out, call->count, type, call->root, o.comm, o.stream);
    return result;
}

static ncclResult_t dispatch(const struct call *call, int member, struct operands o)
{
    ncclDataType_t type = nccl_types[call->type];
    size_t count = call->count;

    switch (call->kind) {
    case ALL_REDUCE:
        return ncclAllReduce(o.in, o.out, count, type, o.op, o.comm, o.stream);
    case REDUCE_SCATTER:
        return ncclReduceScatter(o.in, o.out, count, type, o.op, o.comm, o.stream);
    case REDUCE:
        return ncclReduce(o.in, o.out, count, type, o.op, call->root, o.comm, o.stream);
    case ALL_GATHER:
        return ncclAllGather(o.in, o.out, count, type, o.comm, o.stream);
    case BROADCAST:
        return ncclBroadcast(o.in, o.out, count, type, call->root, o.comm, o.stream);
    case BCAST:
        return ncclBcast(o.out, count, type, call->root, o.comm, o.stream);
    case ALL_TO_ALL:
        return ncclAlltoAll(o.in, o.out, count, type, o.comm, o.stream);
    case GATHER:
        return ncclGather(o.in, o.out, count, type, call->root, o.comm, o.stream);
    case SCATTER:
        return ncclScatter(o.in, o.out, count, type, call->root, o.comm, o.stream);
    default:
        return transfer(call, member, o);
    }
}

static ncclResult_t dispatch_configured(const struct call *call, const void *config,
                                        struct operands o)
{
    ncclDataType_t type = nccl_types[call->type];
    size_t count = call->count;
    int root = call->root;

    switch (call->kind) {
    case ALL_REDUCE:
        return ncclAllReduceConfig(o.in, o.out, count, type, o.op, o.comm, o.stream, config);
    case REDUCE_SCATTER:
        return ncclReduceScatterConfig(o.in, o.out, count, type, o.op, o.comm, o.stream, config);
    case REDUCE:
        return ncclReduceConfig(o.in, o.out, count, type, o.op, root, o.comm, o.stream, config);
    case ALL_GATHER:
        return ncclAllGatherConfig(o.in, o.out, count, type, o.comm, o.stream, config);
    case BROADCAST:
        return ncclBroadcastConfig(o.in, o.out, count, type, root, o.comm, o.stream, config);
    case ALL_TO_ALL:
        return ncclAlltoAllConfig(o.in, o.out, count, type, o.comm, o.stream, config);
    case GATHER:
        return ncclGatherConfig(o.in, o.out, count, type, root, o.comm, o.stream, config);
    case SCATTER:
        return ncclScatterConfig(o.in, o.out, count, type, root, o.comm, o.stream, config);
    default:
        report_fatal("%s has no Config form", kinds[call->kind].name);
    }
}

static char *address(const struct call *call, const struct rank *rank, struct buffer buffer)
{
    return call->null_if_unused && buffer.bytes == 0 ? NULL : rank->arena.base + buffer.offset;
}

ncclResult_t call_try(const struct driver *driver, const struct call *call, const struct rank *rank,
                      const struct placement *placement)
{
    int member = rank->index - call->team->first;
    struct operands operands = {
        address(call, rank, placement->input), address(call, rank, placement->output),
        nccl_ops[call->op], team_comm(call->team, rank), call_stream(driver, rank, call->stream)};
    uint64_t host_scalar = 0;

    rescue_note(team_comm(call->team, rank));
    if (call->op == REF_PREMUL_SUM) {
        ref_store(call->type, &host_scalar, 0, call_scalar(call, member));
        void *scalar =
            call->device_scalar ? rank->arena.base + placement->scalar : (char *)&host_scalar;
        NCCL(ncclRedOpCreatePreMulSum(
            &operands.op, scalar, nccl_types[call->type],
            call->device_scalar ? ncclScalarDevice : ncclScalarHostImmediate, operands.comm));
        /* The op must have its own copy by now. */
        *(volatile uint64_t *)&host_scalar = 0;
    }

    report_doing("in %s", call_describe(call, rank, placement));
    ncclResult_t result = call->configure
                              ? dispatch_configured(call, call->configure(call, rank), operands)
                              : dispatch(call, member, operands);

    /* In a group, this comes before the call has run. */
    if (call->op == REF_PREMUL_SUM && result == ncclSuccess)
        NCCL(ncclRedOpDestroy(operands.op, operands.comm));
    return result;
}

const char *call_make(const struct driver *driver, const struct call *call, const struct rank *rank,
                      const struct placement *placement)
{
    ncclResult_t result = call_try(driver, call, rank, placement);
    const char *description = call_describe(call, rank, placement);

    nccl_check(result, description);
    return description;
}
