/*
 * The binary interface of NCCL's profiler plugins, versions 1 to 7, as far as Weft uses it. A
 * plugin exports a struct weft_profiler_functions named ncclProfiler_vN. Its functions return 0 on
 * success.
 */
#ifndef WEFT_PROFILER_ABI_H
#define WEFT_PROFILER_ABI_H

#include "weft/types.h"

#define WEFT_PROFILER_NEWEST_VERSION 7

/* An event's type, which is also its bit in the mask of those that a plugin asks for. */
enum weft_event_type {
    WEFT_EVENT_GROUP = 1 << 0,
    WEFT_EVENT_COLL = 1 << 1,
    WEFT_EVENT_P2P = 1 << 2,
    WEFT_EVENT_PROXY_OP = 1 << 3,
    WEFT_EVENT_PROXY_STEP = 1 << 4,
    WEFT_EVENT_CHANNEL = 1 << 6, /* this and the next are new in version 3 */
    WEFT_EVENT_NET_PLUGIN = 1 << 7,
    WEFT_EVENT_GROUP_API = 1 << 8, /* the rest are new in version 5 */
    WEFT_EVENT_COLL_API = 1 << 9,
    WEFT_EVENT_P2P_API = 1 << 10,
    WEFT_EVENT_LAUNCH = 1 << 11,
};

enum weft_event_state {
    WEFT_STATE_CHANNEL_STOPPED = 22, /* from version 4, with the time in nanoseconds */
    WEFT_STATE_GROUP_START_RETURNED = 23,
    WEFT_STATE_GROUP_END_CALLED = 24,
};

enum { WEFT_PROFILER_LOG_WARN = 2, WEFT_PROFILER_LOG_TRACE = 5 };

/*
 * An event in versions 4 to 7. Each of them only added fields at the ends of the union's members.
 * In version 4 the type is one byte, which on a little-endian machine is the same.
 */
struct weft_event {
    uint64_t type;
    void *parent;
    int rank;
    union {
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
            uint64_t tag;
        } p2p_api;
        struct {
            void *stream;
        } launch;
        struct {
            uint64_t sequence;
            const char *function;
            const void *input;
            void *output;
            size_t count;
            int root;
            const char *datatype;
            uint8_t channels, warps;
            const char *algorithm, *protocol;
            void *group;
            const char *kernel_variant;
            bool is_symmetric;
            uint64_t tag;
        } coll;
        struct {
            const char *function;
            const void *buffer;
            const char *datatype;
            size_t count;
            int peer;
            uint8_t channels;
            void *group;
            uint64_t tag;
        } p2p;
        struct {
            uint8_t index;
            uint64_t start_ns;
        } channel;
    };
};

/*
 * An event in versions 1 to 3, whose collectives and P2P ops name their communicator. Version 1
 * has numbers where the others have names.
 */
struct weft_old_event {
    uint8_t type;
    void *parent;
    int rank;
    const char *comm_name; /* a channel has its index here, which is always 0 */
    uint64_t comm_id;
    union {
        struct {
            uint64_t sequence;
            uint8_t function;
            const void *input;
            void *output;
            size_t count;
            int root;
            uint8_t datatype;
            uint32_t op;
            size_t traffic_bytes;
            uint8_t channels, warps, algorithm, protocol;
            int is_collnet, is_nvls;
        } coll_v1;
        struct {
            uint64_t sequence;
            const char *function;
            const void *input;
            void *output;
            size_t count;
            int root;
            const char *datatype;
            union {
                struct {
                    size_t traffic_bytes;
                    struct weft_old_plan {
                        uint8_t channels, warps;
                        const char *algorithm, *protocol;
                    } plan_v2;
                };
                struct weft_old_plan plan_v3;
            };
        } coll;
        struct {
            uint8_t function;
            const void *buffer;
            uint8_t datatype;
            size_t count;
            int peer;
        } p2p_v1;
        struct {
            const char *function;
            const void *buffer;
            const char *datatype;
            size_t count;
            int peer;
        } p2p;
    };
};

typedef void (*weft_profiler_logger)(int level, unsigned long subsystems, const char *file,
                                     int line, const char *format, ...);

struct weft_profiler_functions {
    const char *name;
    /* Each keeps `mask`, and may change it at any time. */
    union {
        int (*init_v1)(void **context, int *mask);
        int (*init_v4)(void **context, int *mask, const char *comm_name, uint64_t comm_id,
                       int hosts, int nranks, int rank, weft_profiler_logger log);
        int (*init_v5)(void **context, uint64_t comm_id, int *mask, const char *comm_name,
                       int hosts, int nranks, int rank, weft_profiler_logger log);
    };
    /* The plugin declines an event by leaving `*handle` NULL. */
    int (*start)(void *context, void **handle, void *event);
    int (*stop)(void *handle);
    int (*record_state)(void *handle, int state, void *arguments);
    int (*finalize)(void *context);
};

#endif
