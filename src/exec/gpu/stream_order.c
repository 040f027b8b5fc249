#include "exec/gpu/stream_order.h"

#include "exec/gpu/lifecycle.h"
#include "exec/gpu/sm_budget.h"

#include <stdlib.h>

struct capture {
    CUstreamCaptureStatus status;
    cuuint64_t id;
    CUgraph graph;
    const CUgraphNode *tips; /* the nodes that the next captured node will depend on */
    size_t tip_count;
};

static weft_status read_capture(int rank, CUstream handle, struct capture *capture)
{
    return WEFT_CUDA(rank, StreamGetCaptureInfo, handle, &capture->status, &capture->id,
                     &capture->graph, &capture->tips, &capture->tip_count);
}

weft_status weft_stream_inspect(int rank, CUstream handle, struct weft_stream *stream)
{
    struct capture capture = {0};

    WEFT_TRY(read_capture(rank, handle, &capture));
    if (capture.status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return weft_fail(WEFT_ERR_CUDA, rank, "an earlier error has spoilt this stream's capture");
    *stream =
        (struct weft_stream){handle, capture.status == CU_STREAM_CAPTURE_STATUS_ACTIVE, capture.id};
    /* Compare IDs, since handles are reused and all per-thread streams have the same one. */
    return stream->capturing ? WEFT_OK : WEFT_CUDA(rank, StreamGetId, handle, &stream->id);
}

static struct weft_graph *find_graph(const struct weft_stream_order *order,
                                     unsigned long long capture_id)
{
    struct weft_graph *graph = order->graphs;

    while (graph && graph->capture_id != capture_id)
        graph = graph->next;
    return graph;
}

/*
 * The driver calls this on a thread of its own, once the graph and all its instances are destroyed
 * and idle. It must make no CUDA call.
 */
static void CUDA_CB on_graph_destroyed(void *argument)
{
    struct weft_graph *graph = argument;
    struct weft_gpu *gpu = graph->gpu;

    weft_buffer_refs_release(&graph->buffer_refs);
    weft_sm_budget_remove_graph(gpu);
    /* Pairs with the load in weft_gpu_free_destroyed_graphs(), which may then free `graph`. */
    atomic_store(&graph->is_destroyed, true);
    weft_gpu_release(gpu);
}

static weft_status add_graph(struct weft_gpu *gpu, const struct weft_stream *stream)
{
    struct weft_stream_order *order = &gpu->order;
    struct capture capture = {0};
    CUuserObject object = NULL;
    int rank = gpu->dev_comm.rank;

    weft_gpu_free_destroyed_graphs(gpu);
    WEFT_TRY(read_capture(rank, stream->handle, &capture));
    struct weft_graph *graph = malloc(sizeof *graph);
    if (!graph)
        return weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
    *graph = (struct weft_graph){.next = order->graphs, .gpu = gpu, .capture_id = stream->id};
    weft_status status = WEFT_CUDA(rank, UserObjectCreate, &object, graph, on_graph_destroyed, 1,
                                   CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    if (status != WEFT_OK) {
        free(graph);
        return status;
    }
    atomic_fetch_add(&gpu->references, 1);
    weft_sm_budget_add_graph(gpu);
    order->graphs = graph;
    order->captured = true;

    status = WEFT_CUDA(rank, GraphRetainUserObject, capture.graph, object, 1, 0);
    weft_cuda.UserObjectRelease(object, 1);
    if (status != WEFT_OK || !gpu->limits.orders_graphs)
        return status;
    return WEFT_CUDA(rank, StreamWaitEvent, stream->handle, order->done, CU_EVENT_WAIT_EXTERNAL);
}

static weft_status before_captured(struct weft_gpu *gpu, const struct weft_stream *stream)
{
    struct weft_graph *graph = find_graph(&gpu->order, stream->id);
    struct capture capture = {0};

    if (!graph)
        return add_graph(gpu, stream);
    WEFT_TRY(read_capture(gpu->dev_comm.rank, stream->handle, &capture));
    bool follows = !graph->last_kernel;
    for (size_t i = 0; i < capture.tip_count; i++)
        follows |= capture.tips[i] == graph->last_kernel;
    if (follows)
        return WEFT_OK;
    return WEFT_CUDA(gpu->dev_comm.rank, StreamUpdateCaptureDependencies, stream->handle,
                     &graph->last_kernel, 1, CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
}

/*
 * Makes the graph record `done` after our latest kernel. That node is a leaf, which moves to each
 * new kernel, so no later node of the graph has to wait for it.
 */
static weft_status after_captured(struct weft_gpu *gpu, const struct weft_stream *stream)
{
    struct weft_graph *graph = find_graph(&gpu->order, stream->id);
    struct capture capture = {0};
    int rank = gpu->dev_comm.rank;

    WEFT_TRY(read_capture(rank, stream->handle, &capture));
    if (!graph || capture.tip_count != 1)
        return weft_fail(WEFT_ERR_USAGE, rank, "the stream's capture changed during the call");
    CUgraphNode previous = graph->last_kernel;
    graph->last_kernel = capture.tips[0];
    if (!gpu->limits.orders_graphs)
        return WEFT_OK;
    if (!graph->record_done)
        return WEFT_CUDA(rank, GraphAddEventRecordNode, &graph->record_done, capture.graph,
                         &graph->last_kernel, 1, gpu->order.done);
    WEFT_TRY(
        WEFT_CUDA(rank, GraphRemoveDependencies, capture.graph, &previous, &graph->record_done, 1));
    return WEFT_CUDA(rank, GraphAddDependencies, capture.graph, &graph->last_kernel,
                     &graph->record_done, 1);
}

weft_status weft_stream_order_before(struct weft_gpu *gpu, const struct weft_stream *stream)
{
    const struct weft_stream_order *order = &gpu->order;

    if (stream->capturing)
        return before_captured(gpu, stream);

    if (!order->captured && (!order->recorded || order->last_stream == stream->id))
        return WEFT_OK;
    return WEFT_CUDA(gpu->dev_comm.rank, StreamWaitEvent, stream->handle, order->done, 0);
}

bool weft_stream_order_allows_waits(const struct weft_gpu *gpu, const struct weft_stream *stream)
{
    return !stream->capturing || gpu->limits.orders_graphs;
}

void weft_stream_order_keep_buffers(struct weft_gpu *gpu, const struct weft_stream *stream,
                                    const struct weft_work *work)
{
    if (stream->capturing) {
        weft_buffer_refs_add(&find_graph(&gpu->order, stream->id)->buffer_refs, work);
    } else if (work->export_count > 0 || work->net_buffer_count > 0) {
        pthread_mutex_lock(&gpu->buffer_refs_lock);
        weft_buffer_refs_add(&gpu->buffer_refs, work);
        pthread_mutex_unlock(&gpu->buffer_refs_lock);
    }
}

weft_status weft_stream_order_after(struct weft_gpu *gpu, const struct weft_stream *stream)
{
    if (stream->capturing)
        return after_captured(gpu, stream);

    gpu->order.recorded = true;
    gpu->order.last_stream = stream->id;

    return WEFT_CUDA(gpu->dev_comm.rank, EventRecord, gpu->order.done, stream->handle);
}

weft_status weft_stream_wait_for_stream(const struct weft_gpu *gpu, CUstream waiter, CUstream other)
{
    WEFT_TRY(WEFT_CUDA(gpu->dev_comm.rank, EventRecord, gpu->scratch_event, other));
    return WEFT_CUDA(gpu->dev_comm.rank, StreamWaitEvent, waiter, gpu->scratch_event, 0);
}
