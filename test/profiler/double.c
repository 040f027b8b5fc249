/*
 * The layouts here are written out for each VERSION on their own, and not taken from the library's
 * abi.h, so that a mistake in either shows.
 */
#include "double.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STATE_CHANNEL_STOP 22

#if VERSION == 1
typedef uint8_t name_t;
#else
typedef const char *name_t;
#endif

struct coll {
#if VERSION < 4
    const char *comm_name;
    uint64_t comm_id;
#endif
    uint64_t sequence;
    name_t function;
    const void *input, *output;
    size_t count;
    int root;
    name_t datatype;
#if VERSION == 1
    uint32_t op;
#endif
#if VERSION < 3
    size_t traffic;
#endif
    uint8_t channels, warps;
    name_t algorithm, protocol;
#if VERSION >= 5
    const struct seen_event *group;
#endif
#if VERSION >= 7
    const char *variant;
    bool is_symmetric;
    uint64_t tag;
#endif
};

struct p2p {
#if VERSION < 4
    const char *comm_name;
    uint64_t comm_id;
#endif
    name_t function;
    const void *buffer;
    name_t datatype;
    size_t count;
    int peer;
#if VERSION >= 4
    uint8_t channels;
#endif
#if VERSION >= 5
    const struct seen_event *group;
#endif
#if VERSION >= 7
    uint64_t tag;
#endif
};

struct description {
#if VERSION < 5
    uint8_t type;
#else
    uint64_t type;
#endif
    const struct seen_event *parent;
    int rank;
    union {
        struct coll coll;
        struct p2p p2p;
        struct {
            uint8_t index;
            uint64_t start_ns;
        } channel;
        struct {
            bool is_captured;
            int depth;
        } group_api;
        struct {
            const char *function;
            size_t count;
            const char *datatype;
            int root;
            void *stream;
            bool is_captured;
            uint64_t tag;
        } coll_api;
        struct {
            const char *function;
            size_t count;
            const char *datatype;
            void *stream;
            bool is_captured;
        } p2p_api;
        void *launch_stream;
    };
};

struct profiler_double profiler_double;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void require(bool condition, const char *rule)
{
    if (condition)
        return;
    fprintf(stderr, "profiler double: %s\n", rule);
    abort();
}

#if VERSION == 1
static const char *const functions[UINT8_MAX + 1] = {
    "Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce", "SendRecv",
    "Send",      "Recv",   "AlltoAll",  "Scatter",       "Gather"};
static const char *const datatypes[UINT8_MAX + 1] = {
    "ncclInt8",    "ncclUint8",    "ncclInt32",      "ncclUint32",
    "ncclInt64",   "ncclUint64",   "ncclFloat16",    "ncclFloat32",
    "ncclFloat64", "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2"};
static const char *const algorithms[UINT8_MAX + 1] = {"TREE", [UINT8_MAX] = "undefined"};
static const char *const protocols[UINT8_MAX + 1] = {"LL", "LL128", "SIMPLE"};
#define NAME(table, name) (table)[name]
#else
#define NAME(table, name) (name)
#endif

static void name_comm(struct seen_comm *comm, const char *name, uint64_t id)
{
    snprintf(comm->name, sizeof comm->name, "%s", name ? name : "");
    comm->id = id;
}

static void read_coll(struct seen_event *event, const struct coll *coll)
{
    event->sequence = coll->sequence;
    event->function = NAME(functions, coll->function);
    event->input = coll->input;
    event->output = coll->output;
    event->count = coll->count;
    event->peer = coll->root;
    event->datatype = NAME(datatypes, coll->datatype);
    event->channels = coll->channels;
    event->algorithm = NAME(algorithms, coll->algorithm);
    event->protocol = NAME(protocols, coll->protocol);
#if VERSION < 4
    name_comm(event->comm, coll->comm_name, coll->comm_id);
#elif VERSION >= 5
    event->group = coll->group;
#endif
#if VERSION >= 7
    event->tag = coll->tag;
#endif
}

static void read_p2p(struct seen_event *event, const struct p2p *p2p)
{
    event->function = NAME(functions, p2p->function);
    event->input = p2p->buffer;
    event->datatype = NAME(datatypes, p2p->datatype);
    event->count = p2p->count;
    event->peer = p2p->peer;
#if VERSION >= 4
    event->channels = p2p->channels;
#endif
#if VERSION >= 5
    event->group = p2p->group;
#endif
}

static void read_api(struct seen_event *event, const struct description *given)
{
    require(VERSION >= 5, "this version has no such type of event");
    if (event->type == GROUP_API) {
        event->is_captured = given->group_api.is_captured;
        event->depth = given->group_api.depth;
    } else if (event->type == COLL_API) {
        event->function = given->coll_api.function;
        event->count = given->coll_api.count;
        event->datatype = given->coll_api.datatype;
        event->peer = given->coll_api.root;
        event->stream = given->coll_api.stream;
        event->is_captured = given->coll_api.is_captured;
        event->tag = VERSION >= 7 ? given->coll_api.tag : 0;
    } else if (event->type == P2P_API) {
        event->function = given->p2p_api.function;
        event->count = given->p2p_api.count;
        event->datatype = given->p2p_api.datatype;
        event->stream = given->p2p_api.stream;
        event->is_captured = given->p2p_api.is_captured;
    } else {
        require(event->type == LAUNCH, "the type of event is unknown");
        event->stream = given->launch_stream;
    }
}

static int start(void *context, void **handle, const struct description *given)
{
    struct seen_comm *comm = context;

    require(!comm->is_finalized, "an event starts after its communicator was finalized");
    if (profiler_double.declines_calls && given->type & (COLL | P2P))
        return 0;
    pthread_mutex_lock(&lock);
    require(profiler_double.event_count < MOST_SEEN_EVENTS, "there are too many events");
    struct seen_event *event = *handle = &profiler_double.events[profiler_double.event_count];
    *event = (struct seen_event){.type = (int)given->type,
                                 .rank = given->rank,
                                 .comm = comm,
                                 .parent = given->parent,
                                 .thread = (pid_t)syscall(SYS_gettid)};
    if (event->type == COLL) {
        read_coll(event, &given->coll);
    } else if (event->type == P2P) {
        read_p2p(event, &given->p2p);
    } else if (event->type == CHANNEL) {
        require(VERSION >= 3 && given->parent && given->channel.index == 0, "a channel is wrong");
        event->start_ns = VERSION >= 4 ? given->channel.start_ns : 0;
    } else if (event->type != GROUP) {
        read_api(event, given);
    }
    profiler_double.event_count++;
    pthread_mutex_unlock(&lock);
    return 0;
}

static int stop(void *handle)
{
    struct seen_event *event = handle;

    require(!atomic_exchange(&event->is_stopped, true), "an event is stopped twice");
    return 0;
}

static int record_state(void *handle, int state, const uint64_t *time_ns)
{
    struct seen_event *event = handle;

    require(VERSION >= 4, "this version has no such state");
    require(!event->is_stopped && !event->states[1], "a state is recorded too late");
    event->states[event->states[0] != 0] = state;
    if (state == STATE_CHANNEL_STOP)
        event->stop_ns = *time_ns;
    return 0;
}

static int finalize(void *context)
{
    struct seen_comm *comm = context;

    for (int i = 0; i < profiler_double.event_count; i++)
        require(profiler_double.events[i].comm != comm || profiler_double.events[i].is_stopped,
                "an event is still open at finalize");
    require(!atomic_exchange(&comm->is_finalized, true), "a communicator is finalized twice");
    return 0;
}

static int init_context(void **context, int *mask)
{
    if (profiler_double.in_init)
        profiler_double.in_init();
    if (profiler_double.init_result)
        return profiler_double.init_result;
    pthread_mutex_lock(&lock);
    require(profiler_double.comm_count < MOST_SEEN_COMMS, "there are too many communicators");
    *context = &profiler_double.comms[profiler_double.comm_count++];
    __atomic_store_n(mask, profiler_double.first_mask, __ATOMIC_RELAXED);
    profiler_double.mask = mask;
    pthread_mutex_unlock(&lock);
    return 0;
}

#if VERSION < 4
#define init init_context
#else
#if VERSION == 4
static int init(void **context, int *mask, const char *name, uint64_t id,
#else
static int init(void **context, uint64_t id, int *mask, const char *name,
#endif
                int hosts, int nranks, int rank, __typeof__(profiler_double.log) log)
{
    int result = init_context(context, mask);
    struct seen_comm *comm = *context;

    __atomic_store_n(&profiler_double.log, log, __ATOMIC_RELAXED);
    if (result != 0)
        return result;
    name_comm(comm, name, id);
    comm->hosts = hosts;
    comm->nranks = nranks;
    comm->rank = rank;
    return 0;
}
#endif

#define SYMBOL_OF(version) ncclProfiler_v##version
#define SYMBOL(version) SYMBOL_OF(version)

const struct {
    const char *name;
    void *functions[5];
} SYMBOL(VERSION) = {"double", {init, start, stop, record_state, finalize}};
