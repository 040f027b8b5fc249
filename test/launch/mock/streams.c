/* Streams and events, kept as one graph of which operation follows which. */
#include "internal.h"

#include <stdlib.h>

struct CUevent_st {
    struct mock_object object;
    struct mock_dependencies tips; /* of the stream on which it was last recorded */
    CUgraph capture;               /* in which that was */
    bool has_timing;
};

static struct mock_op **ops;
static size_t op_count, first_stalled = SIZE_MAX, queries_not_ready;
static unsigned long long last_id;
static CUstream default_streams[MOCK_GPUS];

size_t mock_op_count(void)
{
    MOCK_LOCK();
    return op_count;
}

const struct mock_op *mock_op(size_t index)
{
    MOCK_LOCK();
    MOCK_REQUIRE(index < op_count, "there is no operation %zu", index);
    return ops[index];
}

/* A breadth-first search, backwards from `then`. */
bool mock_reaches_back(const struct mock_op *first, const struct mock_op *then)
{
    const struct mock_op **queue = calloc(op_count + 1, sizeof(void *));
    bool *seen = calloc(op_count + 1, sizeof *seen);
    size_t queued = 0;

    MOCK_REQUIRE(queue && seen, "out of memory");
    queue[queued++] = then;
    for (size_t at = 0; at < queued; at++)
        for (size_t i = 0; i < queue[at]->after.count; i++) {
            const struct mock_op *earlier = queue[at]->after.on[i];

            if (!seen[earlier->index])
                queue[queued++] = earlier;
            seen[earlier->index] = true;
        }
    bool found = seen[first->index];
    free((void *)queue);
    free(seen);
    return found;
}

bool mock_precedes(const struct mock_op *first, const struct mock_op *then)
{
    MOCK_LOCK();
    return mock_reaches_back(first, then);
}

void mock_stall(bool stalled)
{
    MOCK_LOCK();
    first_stalled = stalled ? op_count : SIZE_MAX;
}

size_t mock_queries_not_ready(void)
{
    MOCK_LOCK();
    return queries_not_ready;
}

bool mock_may_run(const struct mock_op *op)
{
    return op && (op->graph ? op->graph->object.is_live : op->index >= first_stalled);
}

bool mock_is_busy(void)
{
    for (size_t i = first_stalled; i < op_count; i++)
        if (ops[i]->kind == MOCK_LAUNCH && !ops[i]->graph)
            return true;
    return false;
}

void mock_add_dependency(struct mock_dependencies *set, struct mock_op *op)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->on[i] == op)
            return;
    MOCK_REQUIRE(set->count < MOCK_MOST_DEPENDENCIES, "too many dependencies for the mock");
    set->on[set->count++] = op;
}

void mock_add_dependencies(struct mock_dependencies *set, const struct mock_dependencies *more)
{
    for (size_t i = 0; i < more->count; i++)
        mock_add_dependency(set, more->on[i]);
}

struct mock_op *mock_new_op(enum mock_kind kind, int gpu, CUgraph graph)
{
    struct mock_op *op = malloc(sizeof *op);

    ops = reallocarray(ops, op_count + 1, sizeof(void *));
    MOCK_REQUIRE(op && ops, "out of memory");
    *op =
        (struct mock_op){.index = op_count, .kind = kind, .gpu = gpu, .graph = graph, .kernel = ""};
    return ops[op_count++] = op;
}

static struct mock_op *append(CUstream stream, enum mock_kind kind)
{
    struct mock_op *op = mock_new_op(kind, stream->object.gpu, stream->capture);

    op->stream = stream;
    op->after = stream->tips;
    stream->tips = (struct mock_dependencies){.count = 1, .on = {op}};
    return op;
}

static CUstream new_stream(int gpu, bool is_the_programs)
{
    CUstream stream = mock_create("stream", sizeof *stream, gpu);

    stream->id = ++last_id;
    stream->object.is_the_programs = is_the_programs;
    return stream;
}

CUstream mock_stream_of(CUstream handle)
{
    int gpu = mock_current_gpu();

    MOCK_REQUIRE(gpu >= 0, "no context is current");
    if (!handle && !default_streams[gpu])
        default_streams[gpu] = new_stream(gpu, true);
    CUstream stream = mock_use("stream", handle ? handle : default_streams[gpu]);

    MOCK_REQUIRE(stream->object.gpu == gpu, "the stream is GPU %d's, and the context GPU %d's",
                 stream->object.gpu, gpu);
    return stream;
}

struct mock_op *mock_add_op(CUstream handle, enum mock_kind kind)
{
    return append(mock_stream_of(handle), kind);
}

void mock_require_uncaptured(CUstream handle)
{
    MOCK_REQUIRE(!mock_stream_of(handle)->capture, "the stream is being captured");
}

CUstream mock_stream(int gpu)
{
    MOCK_LOCK();
    return new_stream(gpu, true);
}

const struct mock_op *mock_program_kernel(CUstream stream)
{
    MOCK_LOCK();
    return append(stream, MOCK_LAUNCH);
}

CUresult mock_cuStreamCreate(CUstream *stream, unsigned flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT);
    MOCK_REQUIRE(flags == CU_STREAM_NON_BLOCKING, "the stream would wait for the NULL stream");
    *stream = new_stream(mock_current_gpu(), false);
    return CUDA_SUCCESS;
}

CUresult mock_cuStreamDestroy(CUstream stream)
{
    MOCK_ENTER(0);
    mock_destroy("stream", stream);
    return CUDA_SUCCESS;
}

CUresult mock_cuStreamGetId(CUstream stream, unsigned long long *id)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    MOCK_REQUIRE(!(stream = mock_stream_of(stream))->capture, "the stream is being captured");
    *id = stream->id;
    return CUDA_SUCCESS;
}

CUresult mock_cuStreamSynchronize(CUstream stream)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_DISTURBS_CAPTURE);
    MOCK_REQUIRE(!(stream = mock_stream_of(stream))->capture, "the stream is being captured");
    MOCK_REQUIRE(!mock_may_run(stream->tips.on[0]), "it would wait for stalled work");
    return CUDA_SUCCESS;
}

CUresult mock_cuCtxSynchronize(void)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT);
    MOCK_REQUIRE(mock_open_captures == 0 && !mock_is_busy(), "work is captured, or stalled");
    return CUDA_SUCCESS;
}

CUevent mock_event(int gpu)
{
    MOCK_LOCK();
    CUevent event = mock_create("event", sizeof *event, gpu);

    event->object.is_the_programs = true;
    return event;
}

CUresult mock_cuEventCreate(CUevent *event, unsigned flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT);
    MOCK_REQUIRE(flags == CU_EVENT_DISABLE_TIMING || (!flags && mock_settings.allows_timing),
                 "an event with timing is slow to record");
    *event = mock_create("event", sizeof **event, mock_current_gpu());
    (*event)->has_timing = !flags;
    return CUDA_SUCCESS;
}

CUresult mock_cuEventDestroy(CUevent event)
{
    MOCK_ENTER(0);
    mock_destroy("event", event);
    for (size_t i = 0; i < op_count; i++)
        MOCK_REQUIRE(ops[i]->event != event || !ops[i]->graph || !mock_may_run(ops[i]),
                     "a graph still has a node for the event");
    return CUDA_SUCCESS;
}

/* Under capture an event adds no node. It only carries dependencies to another stream. */
CUresult mock_cuEventRecord(CUevent event, CUstream stream)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    mock_use("event", event);
    stream = mock_stream_of(stream);
    MOCK_REQUIRE(event->object.gpu == stream->object.gpu, "the event is of another context");
    MOCK_REQUIRE(!event->has_timing || !stream->capture, "a captured event has no time");
    if (!stream->capture)
        append(stream, MOCK_RECORD_EVENT)->event = event;
    event->tips = stream->tips;
    event->capture = stream->capture;
    return CUDA_SUCCESS;
}

CUresult mock_cuEventQuery(CUevent event)
{
    MOCK_ENTER(MOCK_DISTURBS_CAPTURE);
    mock_use("event", event);
    MOCK_REQUIRE(!event->capture, "the event was last recorded in a capture");
    if (!mock_may_run(event->tips.on[0]))
        return CUDA_SUCCESS;
    queries_not_ready++;
    return CUDA_ERROR_NOT_READY;
}

static int count_launches_before(const struct mock_op *op)
{
    int count = 0;

    for (size_t i = 0; i < op->index; i++)
        count += ops[i]->kind == MOCK_LAUNCH && ops[i]->gpu == op->gpu && !ops[i]->graph;
    return count;
}

CUresult mock_cuEventElapsedTime(float *milliseconds, CUevent from, CUevent to)
{
    MOCK_ENTER(MOCK_DISTURBS_CAPTURE);
    mock_use("event", from);
    mock_use("event", to);
    const struct mock_op *first = from->tips.on[0], *last = to->tips.on[0];

    MOCK_REQUIRE(from->has_timing && to->has_timing && first && last && first->gpu == last->gpu,
                 "the events must have timing, and have been recorded in one context");
    if (mock_may_run(first) || mock_may_run(last))
        return CUDA_ERROR_NOT_READY;
    int launches = count_launches_before(last) - count_launches_before(first);
    *milliseconds = (float)(launches * MOCK_KERNEL_NS / 1e6);
    return CUDA_SUCCESS;
}

void mock_join_capture(CUstream stream, CUgraph graph)
{
    MOCK_REQUIRE(!stream->capture || stream->capture == graph, "it would merge two captures");
    if (stream->capture)
        return;
    stream->capture = graph;
    stream->tips_before_capture = stream->tips;
    stream->tips = (struct mock_dependencies){0};
}

CUresult mock_cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    stream = mock_stream_of(stream);
    mock_use("event", event);
    mock_trace(" flags=%u", flags);
    if (event->capture && !flags) {
        MOCK_REQUIRE(event->capture->capture_id, "the event's capture has ended");
        mock_join_capture(stream, event->capture);
        mock_add_dependencies(&stream->tips, &event->tips);
        return CUDA_SUCCESS;
    }
    MOCK_REQUIRE(flags == (stream->capture ? CU_EVENT_WAIT_EXTERNAL : 0),
                 "a wait is external exactly when it leaves a capture");
    struct mock_op *op = append(stream, MOCK_WAIT_EVENT);

    op->event = event;
    if (!stream->capture)
        mock_add_dependencies(&op->after, &event->tips);
    return CUDA_SUCCESS;
}

CUresult mock_cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams *params,
                                 unsigned flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    MOCK_REQUIRE(count > 0 && count < 256 && !flags, "a batch cannot have %u operations", count);
    struct mock_op *op = mock_add_op(stream, MOCK_WAIT_VALUES);

    op->words = calloc(count, sizeof *op->words);
    MOCK_REQUIRE(op->words, "out of memory");
    for (; count > 0; count--, params++) {
        bool writes = params->operation == CU_STREAM_MEM_OP_WRITE_VALUE_32;
        const uint32_t *word =
            (void *)(writes ? params->writeValue.address : params->waitValue.address);

        if (writes) {
            MOCK_REQUIRE(params->writeValue.value == 1 && !params->writeValue.flags &&
                             op->word_count == 0,
                         "only fenced writes of 1, before any wait, are modelled");
            op->write_count++;
        } else {
            MOCK_REQUIRE(params->operation == CU_STREAM_MEM_OP_WAIT_VALUE_32 &&
                             params->waitValue.value == 1 &&
                             params->waitValue.flags == CU_STREAM_WAIT_VALUE_EQ,
                         "only waits for a doorbell to be 1 are modelled");
            op->words[op->word_count++] = word;
        }
        MOCK_REQUIRE(mock_reach(op, word, sizeof *word, "the doorbell") == word,
                     "the doorbell is not in host memory, where an abort could ring it");
        mock_trace_bytes(&word, sizeof word);
    }
    return CUDA_SUCCESS;
}

CUresult mock_cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    struct mock_op *op = mock_add_op(stream, MOCK_COPY);

    op->from = (const char *)from;
    op->to = (const char *)to;
    op->bytes = bytes;
    MOCK_REQUIRE(from && to && bytes, "the copy is empty");
    bool from_host = mock_reach(op, op->from, bytes, "a copy's source") == op->from;
    bool to_host = mock_reach(op, op->to, bytes, "a copy's target") == op->to;

    MOCK_REQUIRE(!from_host || !to_host, "a copy within host memory would block the thread");
    mock_trace_bytes(&from, sizeof from);
    mock_trace_bytes(&to, sizeof to);
    mock_trace(" bytes=%zu", bytes);
    return CUDA_SUCCESS;
}

CUresult mock_cuCtxGetStreamPriorityRange(int *least, int *greatest)
{
    MOCK_ENTER(MOCK_MAY_FAIL | MOCK_NEEDS_CONTEXT);
    *least = 0;
    *greatest = MOCK_TOP_PRIORITY;
    return CUDA_SUCCESS;
}
