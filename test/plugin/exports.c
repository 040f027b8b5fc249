/*
 * The double's table in the one version that VERSION names. It declares the interface apart from
 * src/transport/plugin/abi.h, so that a mistake there shows.
 */
#include "double.h"

#include <stdatomic.h>
#include <stdio.h>

#define DEVICES_MAX 8
#define PASTE(a, b) a##b
#define TABLE(version) PASTE(ncclNetPlugin_v, version)

#if VERSION >= 9
typedef size_t message_size;
#else
typedef int message_size;
#endif

/* Arguments that came with a version. */
#if VERSION >= 10
#define SINCE_10(...) __VA_ARGS__
#else
#define SINCE_10(...)
#endif
#if VERSION == 10
#define ONLY_10(...) __VA_ARGS__
#else
#define ONLY_10(...)
#endif
#if VERSION >= 11
#define SINCE_11(...) __VA_ARGS__
#else
#define SINCE_11(...)
#endif

struct properties {
    char *name, *pci_path;
    uint64_t guid;
    int kinds, registers_globally;
#if VERSION >= 9
    int forces_flush;
#endif
    int speed, port;
    float latency;
    int max_comms, max_grouped_receives, offload, offload_version;
#if VERSION >= 9
    int merged_count, merged[VERSION >= 12 ? 8 : 4];
    size_t max_p2p_bytes, max_collective_bytes;
#endif
    SINCE_11(int max_multi_request;)
#if VERSION >= 12
    int16_t rail, plane;
#endif
};

typedef void function(void);

__attribute__((visibility("default"))) extern struct table {
    const char *name;
    function *calls[VERSION >= 11 ? 21 : VERSION >= 9 ? 19 : 18];
} TABLE(VERSION);

__attribute__((constructor)) static void take_name(void)
{
    if (double_setting("hpcx", 0))
        TABLE(VERSION).name = "NCCL RDMA Plugin v11";
}

static atomic_int inits;
SINCE_11(static atomic_int latest_class;)

static int init(SINCE_11(void **context, uint64_t job, const int *traffic_class, )
                    double_logger *logger SINCE_10(, void (*profiler)(void)))
{
    REQUIRE(inits++ == 0 || VERSION >= 11);
    SINCE_10(REQUIRE(profiler);)
    SINCE_11(latest_class = *traffic_class; *context = &inits; (void)job;)
    if (double_setting("hpcx", 0))
        TABLE(VERSION).name = "IBext_v11";
    return double_init(logger);
}

static int describe(int device, struct properties *properties)
{
    static _Thread_local char names[DEVICES_MAX][32], paths[DEVICES_MAX][64];

    REQUIRE(inits && device >= 0 && device < double_setting("devices", 1) && device < DEVICES_MAX);
    snprintf(names[device], sizeof *names, "double%d", device);
    snprintf(paths[device], sizeof *paths, "/sys/bus/pci/devices/0000:%02lx:00.0",
             double_setting("bus", 0) + device);
    *properties = (struct properties){
        .name = names[device],
        .pci_path = double_setting("bus", 0) ? paths[device] : NULL,
        .kinds = (int)double_setting("kinds", 1),
        .speed = double_setting("slow", 0) >> device & 1 ? 50000 : 100000,
        .port = 1,
        .max_comms = 65536,
        .max_grouped_receives = 1,
        .offload = (int)double_setting("offload", 0),
    };
#if VERSION >= 9
    properties->merged_count = 1;
    properties->max_p2p_bytes = (size_t)double_setting("max", 1L << 40);
    properties->max_collective_bytes = 1;
#endif
    return SUCCESS;
}

static int start_listening(SINCE_11(void *context, ) int device, void *handle, void **listener)
{
    SINCE_11(REQUIRE(context == &inits);)
    return double_listen(device, handle, listener);
}

static int try_connect(SINCE_11(void *context, ) int device,
                       ONLY_10(const int *traffic_class, ) void *handle, void **comm,
                       void **offload)
{
    SINCE_11(REQUIRE(context == &inits);)
    SINCE_11(REQUIRE(latest_class == double_setting("class", -1));)
    ONLY_10(REQUIRE(*traffic_class == double_setting("class", -1));)
    return double_connect(device, handle, comm, offload);
}

static int post_send(void *comm, void *data, message_size bytes, int tag, void *mr,
                     SINCE_10(void *event, ) void **request)
{
    SINCE_10(REQUIRE(!event);)
    return double_post(true, comm, data, (size_t)bytes, tag, mr, request);
}

static int post_receive(void *comm, int count, void **data, const message_size *bytes,
                        const int *tags, void **mrs, SINCE_10(void **events, ) void **request)
{
    REQUIRE(count == 1);
    SINCE_10(REQUIRE(!events[0]);)
    return double_post(false, comm, data[0], (size_t)bytes[0], tags[0], mrs[0], request);
}

#if VERSION >= 11
static int finalize(void *context)
{
    REQUIRE(context == &inits && inits-- > 0);
    return SUCCESS;
}
#endif

struct table TABLE(VERSION) = {
    "Double",
    {(function *)init, (function *)double_devices, (function *)describe,
     (function *)start_listening, (function *)try_connect, (function *)double_accept,
     (function *)double_register, (function *)double_register_dmabuf, (function *)double_deregister,
     (function *)post_send, (function *)post_receive, (function *)double_flush,
     (function *)double_test, (function *)double_close_send, (function *)double_close_receive,
     (function *)double_close_listener, SINCE_11([19] = (function *)finalize)},
};
