/* Launches: checks each kernel's grid and arguments, and keeps a copy of them. */
#include "internal.h"

#include "base/sizes.h"
#include "driver/kernel_name.h"
#include "format/rma.h"

#include <stdlib.h>
#include <string.h>

#define MOST_THREADS 1024

struct kernel {
    const char *name;
    size_t args_bytes;
    void (*inspect)(struct mock_op *op); /* checks it, traces it, and emulates what tests need */
};

struct CUfunc_st {
    struct mock_object object;
    const struct kernel *kernel;
};

static void *copy_of(const void *from, size_t bytes)
{
    void *copy = malloc(bytes);

    MOCK_REQUIRE(copy, "out of memory");
    return memcpy(copy, from, bytes);
}

static const struct weft_link *links_of(const struct mock_op *op, const struct weft_links *links)
{
    return mock_reach(op, links->of, links->count * sizeof *links->of, "a table of links");
}

static void check_dev_comm(const struct mock_op *op, const struct weft_dev_comm *dev_comm)
{
    MOCK_REQUIRE(dev_comm->host_flags && dev_comm->op_counts, "the dev_comm is empty");
    mock_reach(op, dev_comm->host_flags, sizeof *dev_comm->host_flags, "the host flags");
    mock_reach(op, dev_comm->recorder, 1, "the flight recorder");
    mock_reach(op, dev_comm->op_counts, dev_comm->op_count_count * sizeof *dev_comm->op_counts,
               "the op counts");
    for (int protocol = 0; protocol < WEFT_PROTOCOL_COUNT; protocol++) {
        const struct weft_link *link = links_of(op, &dev_comm->protocols[protocol]);

        for (uint32_t i = 0; i < dev_comm->protocols[protocol].count; i++, link++) {
            mock_reach(op, link->in_flags, link->lanes * sizeof *link->in_flags, "our flags");
            mock_reach(op, link->out_flags, link->lanes * sizeof *link->out_flags, "peer flags");
            mock_reach(op, link->doorbell, sizeof *link->doorbell, "a peer's doorbell");
        }
    }
}

static void check_plan(const struct mock_op *op, const struct weft_plan *plan)
{
    mock_reach(op, plan->input, plan->call_bytes > 0, "an input");
    mock_reach(op, plan->output, plan->call_bytes > 0, "an output");
    mock_reach(op, plan->zcopy.input_offsets, 1, "the offsets of a registered input");
    mock_reach(op, plan->zcopy.output_offsets, 1, "the offsets of a registered output");
}

/* A spinning block fills its SM, and may wait for any other block of its launch. */
static void check_resident(const struct mock_op *op)
{
    MOCK_REQUIRE(op->blocks <= MOCK_SMS, "%u blocks cannot all be resident", op->blocks);
    MOCK_REQUIRE(op->threads % WEFT_TEAM_THREADS == 0 &&
                     op->threads <= WEFT_BLOCK_TEAMS * WEFT_TEAM_THREADS,
                 "%u threads are not one or two teams", op->threads);
}

/* The offset of the end of a block range's work. */
static size_t end_of(const struct weft_block_range *range)
{
    if (range->queue_count)
        return range->queues_at + (range->queue_count + 1) * sizeof(uint32_t);
    return weft_max(range->work_at, range->parallel_at) +
           range->work_count * sizeof(struct weft_plan);
}

static void inspect_run(struct mock_op *op)
{
    const struct weft_run_args *args = op->args;
    const struct weft_block_range *ranges =
        args->table ? mock_reach(op, args->table, 1, "the table") : (const void *)args->words;
    unsigned blocks = 0;

    check_resident(op);
    MOCK_REQUIRE(args->block_range_count > 0, "the work list is empty");
    op->work_list_bytes = end_of(&ranges[args->block_range_count - 1]);
    MOCK_REQUIRE(args->table || op->work_list_bytes <= sizeof args->words, "it overflows");
    mock_reach(op, args->table, op->work_list_bytes, "the work list");
    op->work_list = copy_of(ranges, op->work_list_bytes);
    for (const struct weft_block_range *range = ranges; range < ranges + args->block_range_count;
         blocks += range++->blocks) {
        MOCK_REQUIRE(range->first_block == blocks && range->blocks > 0 && range->work_count > 0,
                     "a block range is empty, or does not follow the one before");
        check_dev_comm(op, &range->dev_comm);
        for (uint32_t i = 0; range->queue_count == 0 && i < range->work_count; i++) {
            struct weft_plan plan;

            memcpy(&plan, (const char *)ranges + range->work_at + i * sizeof plan, sizeof plan);
            check_plan(op, &plan);
        }
    }
    MOCK_REQUIRE(blocks == op->blocks, "the ranges have %u of %u blocks", blocks, op->blocks);
    mock_trace_bytes(args, offsetof(struct weft_run_args, words));
    mock_trace_bytes(ranges, op->work_list_bytes);
}

static void inspect_run_ll(struct mock_op *op)
{
    const struct weft_ll_args *args = op->args;

    check_resident(op);
    check_dev_comm(op, &args->dev_comm);
    check_plan(op, &args->plan);
    MOCK_REQUIRE(args->plan.protocol == WEFT_PROTOCOL_LL, "the plan is not LL");
    mock_reach(op, args->plan.input, args->input_bytes, "the input that is read ahead");
    mock_trace_bytes(args, sizeof *args);
}

static void inspect_announce(struct mock_op *op)
{
    const struct weft_announce_args *args = op->args;
    const struct weft_links *links = &args->dev_comm.protocols[WEFT_PROTOCOL_P2P];

    check_dev_comm(op, &args->dev_comm);
    MOCK_REQUIRE(op->blocks == 1 && op->threads <= WEFT_MAX_LINKS, "the grid is not one gate");
    for (const struct weft_gate_entry *entry = args->entries; entry < args->entries + op->threads;
         entry++) {
        MOCK_REQUIRE(entry->peer < links->count && entry->calls > 0, "a gate's entry is wrong");
        const struct weft_link *link = &links_of(op, links)[entry->peer];

        MOCK_REQUIRE(link->remote || link->gate_doorbell, "a gate's entry names no peer");
        mock_reach(op, link->gate_doorbell, sizeof *link->gate_doorbell, "a peer's doorbell");
        mock_reach(op, weft_arrivals_in(link->out_flags, link->lanes), sizeof(struct weft_arrivals),
                   "a peer's arrivals");
        mock_reach(op, &args->counts[entry->peer], sizeof *args->counts, "a gate's counts");
    }
    mock_trace_bytes(args->entries, op->threads * sizeof *args->entries);
    mock_trace(" waits=%d", args->waits);
}

static void inspect_spinning_gate(struct mock_op *op)
{
    const struct weft_spinning_gate_args *args = op->args;

    check_dev_comm(op, &args->dev_comm);
    mock_trace_bytes(args, offsetof(struct weft_spinning_gate_args, has_parallel));
    mock_trace(" offers=%d", args->has_parallel);
}

static void inspect_begin_group(struct mock_op *op)
{
    check_dev_comm(op, op->args);
    mock_trace_bytes(op->args, sizeof(struct weft_dev_comm));
}

static void inspect_upload(struct mock_op *op)
{
    const struct weft_upload_args *args = op->args;

    MOCK_REQUIRE(op->threads == args->count, "it needs a thread for each run of words");
    mock_trace_bytes(args, offsetof(struct weft_upload_args, count));
    for (const struct weft_word_run *run = args->word_runs; run < args->word_runs + args->count;
         run++) {
        size_t words = run->at + (size_t)(run->words - 1) * args->stride + 1;

        weft_word_run_write(*run, args->stride, mock_reach(op, args->table, 4 * words, "a table"));
    }
}

static void inspect_arm(struct mock_op *op)
{
    const struct weft_arm_args *args = op->args;

    check_dev_comm(op, &args->dev_comm);
    MOCK_REQUIRE(op->threads == args->waits.count, "it needs a thread for each wait");
    mock_trace_bytes(args, offsetof(struct weft_arm_args, waits.of) +
                               args->waits.count * sizeof *args->waits.of);
    mock_trace(" turn=%u wide=%d", args->waits.zcopy_state, args->waits.double_slot);
}

static void inspect_ready_range(struct mock_op *op)
{
    const struct weft_ready_range_args *args = op->args;
    const struct weft_p2p_queues *queues = &args->p2p_queues;

    check_dev_comm(op, &args->dev_comm);
    MOCK_REQUIRE(op->threads == queues->count, "it needs a thread for each queue");
    mock_trace_bytes(&args->dev_comm, sizeof args->dev_comm);
    mock_trace(" first=%d last=%d", args->is_first, args->is_last);
    for (const struct weft_p2p_queue *at = queues->of; at < queues->of + queues->count; at++)
        mock_trace(" %u/%u/%d/%u/%u", at->chunks, at->peer, at->receiving, at->first_chunks,
                   at->follows);
}

static bool loses_write(const struct mock_op *op, const void *to)
{
    const struct mock_mapping *mapping = mock_mapping_at(to);

    return mock_settings.loses_peer_writes && mapping->allocation && mapping->object.gpu != op->gpu;
}

/* Init goes on only once each rank has heard every local peer's probe. */
static void inspect_prepare(struct mock_op *op)
{
    const struct weft_prepare_args *args = op->args;
    const struct weft_dev_comm *dev_comm = &args->dev_comm;
    const struct weft_link *links = links_of(op, &dev_comm->protocols[WEFT_PROTOCOL_SIMPLE]);

    check_dev_comm(op, dev_comm);
    for (int i = 0; i < dev_comm->route.level[0].members; i++) {
        if (i == dev_comm->own)
            continue;
        const struct weft_fifo_flags *in = mock_reach(op, links[i].in_flags, 1, "our flags");
        struct weft_fifo_flags *out = mock_reach(op, links[i].out_flags, 1, "peer flags");

        if (args->phase == WEFT_PREPARE_CHECK)
            dev_comm->host_flags->probe_arrived[i] = in->probe == args->probe;
        else if (out && !loses_write(op, links[i].out_flags))
            out->probe = args->probe;
    }
}

static void inspect_rma(struct mock_op *op)
{
    const struct weft_rma_args *args = op->args;

    mock_reach(op, args->host_flags, sizeof *args->host_flags, "the host flags");
    mock_reach(op, args->signal_table, sizeof *args->signal_table, "the signal table");
    for (const struct weft_rma_op *at = args->of; at < args->of + args->count; at++) {
        mock_reach(op, at->from, at->bytes, "a put's source");
        mock_reach(op, at->to, at->bytes, "a put's target");
    }
    mock_trace(" count=%u", args->count);
}

static void inspect_copy(struct mock_op *op)
{
    const struct weft_copy_args *args = op->args;

    mock_reach(op, args->from, args->bytes, "a put's source");
    mock_reach(op, args->to, args->bytes, "a put's target");
    mock_trace_bytes(args, sizeof *args);
}

static void inspect_engines(struct mock_op *op)
{
    const struct weft_engine_args *args = op->args;

    check_dev_comm(op, &args->dev_comm);
    for (int rank = 0; rank < args->dev_comm.route.nranks; rank++)
        MOCK_REQUIRE(mock_reach(op, args->flags[rank], sizeof **args->flags, "a rank's barriers"),
                     "rank %d has no barriers", rank);
    mock_trace_bytes(args, sizeof *args);
}

static void inspect_engines_reduce(struct mock_op *op)
{
    const struct weft_engine_reduce_args *args = op->args;

    for (int rank = 0; rank < args->ranks; rank++)
        mock_reach(op, args->from[rank], args->bytes, "an operand");
    mock_reach(op, args->to, args->bytes, "a result");
    mock_trace_bytes(args, offsetof(struct weft_engine_reduce_args, ranks));
}

static const struct kernel kernels[] = {
    {"weft_engines_enter", sizeof(struct weft_engine_args), inspect_engines},
    {"weft_engines_leave", sizeof(struct weft_engine_args), inspect_engines},
    {"weft_engines_reduce", sizeof(struct weft_engine_reduce_args), inspect_engines_reduce},
    {"weft_run", sizeof(struct weft_run_args), inspect_run},
    {"weft_run_multihost", sizeof(struct weft_run_args), inspect_run},
    {"weft_run_ll", sizeof(struct weft_ll_args), inspect_run_ll},
    {"weft_spinning_gate", sizeof(struct weft_spinning_gate_args), inspect_spinning_gate},
    {"weft_begin_group", sizeof(struct weft_dev_comm), inspect_begin_group},
    {"weft_upload", sizeof(struct weft_upload_args), inspect_upload},
    {"weft_announce", sizeof(struct weft_announce_args), inspect_announce},
    {"weft_arm", sizeof(struct weft_arm_args), inspect_arm},
    {"weft_arm_p2p_queues", sizeof(struct weft_ready_range_args), inspect_ready_range},
    {"weft_find_ready", sizeof(struct weft_ready_range_args), inspect_ready_range},
    {"weft_prepare", sizeof(struct weft_prepare_args), inspect_prepare},
    {"weft_put", sizeof(struct weft_rma_args), inspect_rma},
    {"weft_wait", sizeof(struct weft_rma_args), inspect_rma},
    {"weft_deliver", sizeof(struct weft_rma_args), inspect_rma},
    {"weft_arm_signals", sizeof(struct weft_rma_args), inspect_rma},
    {"weft_copy", sizeof(struct weft_copy_args), inspect_copy},
};

/* Modules and their functions last as long as the context, so they are no leak. */
static void *create_for_context(const char *kind, size_t bytes, int gpu)
{
    struct mock_object *object = mock_create(kind, bytes, gpu);

    object->is_the_programs = true;
    return object;
}

CUresult mock_cuModuleLoadData(CUmodule *module, const void *image)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT | MOCK_ALLOCATES | MOCK_DISTURBS_CAPTURE);
    MOCK_REQUIRE(image, "there is no image");
    *module = create_for_context("module", sizeof(struct mock_object), mock_current_gpu());
    return CUDA_SUCCESS;
}

CUresult mock_cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_ALLOCATES);
    const struct mock_object *owner = mock_use("module", module);
    size_t prefix = strlen(WEFT_KERNEL_PREFIX);

    MOCK_REQUIRE(strncmp(name, WEFT_KERNEL_PREFIX, prefix) == 0, "%s lacks the prefix", name);
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
        if (strcmp(name + prefix, kernels[i].name) == 0) {
            *function = create_for_context("function", sizeof **function, owner->gpu);
            (*function)->kernel = &kernels[i];
            return CUDA_SUCCESS;
        }
    mock_abort("%s is not in the mock's table of kernels", name);
}

CUresult mock_cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    mock_use("function", function);
    MOCK_REQUIRE(which == CU_FUNC_ATTRIBUTE_PTX_VERSION, "attribute %d is not modelled", which);
    *value = 90;
    return CUDA_SUCCESS;
}

CUresult mock_cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **args,
                               void **extra)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    struct mock_op *op = mock_add_op(config->hStream, MOCK_LAUNCH);

    mock_use("function", function);
    MOCK_REQUIRE(function->object.gpu == op->gpu, "the kernel was loaded in another context");
    MOCK_REQUIRE(config->gridDimX > 0 && config->blockDimX > 0 && config->blockDimX <= MOST_THREADS,
                 "a grid cannot be %u blocks of %u threads", config->gridDimX, config->blockDimX);
    MOCK_REQUIRE(config->gridDimY * config->gridDimZ * config->blockDimY * config->blockDimZ == 1 &&
                     !config->sharedMemBytes && !extra,
                 "not modelled");
    for (unsigned i = 0; i < config->numAttrs; i++) {
        const CUlaunchAttribute *attribute = &config->attrs[i];

        if (attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            op->overlaps = attribute->value.programmaticStreamSerializationAllowed;
        else if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION &&
                 attribute->value.clusterDim.x == 2 && config->gridDimX % 2 == 0)
            op->in_pairs = true;
        else if (attribute->id == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN)
            op->is_remote = attribute->value.memSyncDomain == CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE;
        else if (attribute->id == CU_LAUNCH_ATTRIBUTE_PRIORITY)
            op->priority = attribute->value.priority;
        else
            mock_abort("attribute %d is not modelled", attribute->id);
    }
    op->kernel = function->kernel->name;
    op->blocks = config->gridDimX;
    op->threads = config->blockDimX;
    op->args = copy_of(args[0], function->kernel->args_bytes);
    mock_trace(" %s<<<%u,%u>>> overlaps=%d remote=%d", op->kernel, op->blocks, op->threads,
               op->overlaps, op->is_remote);
    function->kernel->inspect(op);
    return CUDA_SUCCESS;
}
