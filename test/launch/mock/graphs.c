/* Stream capture, the edits that the library makes to a graph, and user objects. */
#include "internal.h"

struct CUuserObject_st {
    struct mock_object object;
    CUhostFn destructor;
    void *argument;
    unsigned references;
};

int mock_open_captures;

static unsigned long long last_capture_id = 1ULL << 32; /* above any stream's ID */

void mock_begin_capture(CUstream stream)
{
    MOCK_LOCK();
    CUgraph graph = mock_create("graph", sizeof *graph, stream->object.gpu);

    graph->object.is_the_programs = true;
    graph->capture_id = ++last_capture_id;
    mock_join_capture(stream, graph);
    mock_open_captures++;
}

void mock_stream_follows(CUstream then, CUstream first)
{
    MOCK_LOCK();
    if (first->capture)
        mock_join_capture(then, first->capture);
    mock_add_dependencies(&then->tips, &first->tips);
}

static bool follows(const struct mock_dependencies *tips, const struct mock_op *op)
{
    return mock_reaches_back(op, &(struct mock_op){.after = *tips});
}

CUgraph mock_end_capture(CUstream stream)
{
    MOCK_LOCK();
    CUgraph graph = stream->capture;
    struct mock_dependencies last = stream->tips;

    for (struct mock_object *object = mock_objects; object; object = object->next) {
        CUstream other = (CUstream)object;

        if (object->kind != stream->object.kind || other->capture != graph)
            continue;
        for (size_t i = 0; i < other->tips.count; i++)
            MOCK_REQUIRE(follows(&last, other->tips.on[i]), "a captured stream was not joined");
        other->capture = NULL;
        other->tips = other->tips_before_capture;
    }
    graph->capture_id = 0;
    mock_open_captures--;
    return graph;
}

CUresult mock_cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                     CUgraph *graph, const CUgraphNode **tips, size_t *tip_count)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    stream = mock_stream_of(stream);
    *status = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    if (!stream->capture)
        return CUDA_SUCCESS;
    *id = stream->capture->capture_id;
    *graph = stream->capture;
    *tips = (const CUgraphNode *)stream->tips.on;
    *tip_count = stream->tips.count;
    return CUDA_SUCCESS;
}

CUresult mock_cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    MOCK_ENTER(MOCK_NEEDS_CONTEXT);
    *status = mock_stream_of(stream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                              : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

static struct mock_op *node_of(CUgraph graph, CUgraphNode node)
{
    static unsigned last_name;
    struct mock_op *op = (struct mock_op *)node;

    MOCK_REQUIRE(op && graph && op->graph == graph, "the node is not of this graph");
    op->trace_name = op->trace_name ? op->trace_name : ++last_name;
    mock_trace(" node%u", op->trace_name);
    return op;
}

CUresult mock_cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t count,
                                                unsigned flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    stream = mock_stream_of(stream);
    if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) {
        for (size_t i = 0; i < stream->tips.count; i++)
            MOCK_REQUIRE(stream->tips.on[i]->kind != MOCK_LAUNCH || stream->tips.on[i]->args,
                         "it drops the program's own");
        stream->tips.count = 0;
    }
    for (size_t i = 0; i < count; i++)
        mock_add_dependency(&stream->tips, node_of(stream->capture, nodes[i]));
    return CUDA_SUCCESS;
}

CUresult mock_cuGraphAddEventRecordNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
                                        size_t count, CUevent event)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    struct mock_op *op =
        mock_new_op(MOCK_RECORD_EVENT, graph->object.gpu, mock_use("graph", graph));

    op->event = mock_use("event", event);
    for (size_t i = 0; i < count; i++)
        mock_add_dependency(&op->after, node_of(graph, after[i]));
    *node = (CUgraphNode)op;
    return CUDA_SUCCESS;
}

CUresult mock_cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                     size_t count)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    for (size_t i = 0; i < count; i++) {
        struct mock_op *first = node_of(graph, from[i]);

        mock_add_dependency(&node_of(graph, to[i])->after, first);
    }
    return CUDA_SUCCESS;
}

CUresult mock_cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from,
                                        const CUgraphNode *to, size_t count)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    for (size_t i = 0; i < count; i++) {
        const struct mock_op *first = node_of(graph, from[i]);
        struct mock_dependencies *after = &node_of(graph, to[i])->after;
        size_t at = 0;

        while (at < after->count && after->on[at] != first)
            at++;
        MOCK_REQUIRE(at < after->count, "there is no such edge");
        after->on[at] = after->on[--after->count];
    }
    return CUDA_SUCCESS;
}

CUresult mock_cuUserObjectCreate(CUuserObject *object, void *argument, CUhostFn destructor,
                                 unsigned references, unsigned flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    MOCK_REQUIRE(flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, "that flag is required");
    *object = mock_create("user object", sizeof **object, -1);
    (*object)->destructor = destructor;
    (*object)->argument = argument;
    (*object)->references = references;
    return CUDA_SUCCESS;
}

CUresult mock_cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                      unsigned flags)
{
    MOCK_ENTER(MOCK_MAY_FAIL);
    mock_use("graph", graph);
    MOCK_REQUIRE(count == 1 && !flags && graph->user_object_count < MOST_USER_OBJECTS,
                 "not modelled");
    graph->user_objects[graph->user_object_count++] = mock_use("user object", object);
    object->references++;
    return CUDA_SUCCESS;
}

static bool drop_references(CUuserObject object, unsigned count)
{
    MOCK_LOCK();
    MOCK_REQUIRE(object->references >= count, "a user object was released too often");
    object->references -= count;
    return !(object->object.is_live = object->references > 0);
}

/* A destructor runs without the lock, since the library may take locks of its own in it. */
CUresult mock_cuUserObjectRelease(CUuserObject object, unsigned count)
{
    if (drop_references(object, count)) {
        mock_in_destructor = true;
        object->destructor(object->argument);
        mock_in_destructor = false;
    }
    return CUDA_SUCCESS;
}

void mock_abandon_graph(CUgraph graph)
{
    MOCK_LOCK();
    graph->object.is_live = false;
}

void mock_destroy_graph(CUgraph graph)
{
    mock_abandon_graph(graph);
    for (size_t i = 0; i < graph->user_object_count; i++)
        mock_cuUserObjectRelease(graph->user_objects[i], 1);
}
