/*
 * The binary interface of NCCL's network plugins, versions 8 to 12. A plugin exports a table of
 * functions as ncclNetPlugin_vN. Each function has the same place in every version, but some change
 * their arguments, and those are unions here. All return an ncclResult_t, of which 0 is success.
 */
#ifndef WEFT_TRANSPORT_PLUGIN_ABI_H
#define WEFT_TRANSPORT_PLUGIN_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WEFT_PLUGIN_HANDLE_BYTES 128
#define WEFT_PLUGIN_DEFAULT_CLASS (-1)

/* Kinds of memory, as the bits that a device supports and as the type of a registration. */
enum { WEFT_PLUGIN_HOST = 1, WEFT_PLUGIN_CUDA = 2, WEFT_PLUGIN_DMABUF = 4 };

enum { WEFT_PLUGIN_LOG_WARN = 2, WEFT_PLUGIN_LOG_TRACE = 5 };

typedef void weft_plugin_logger(int level, unsigned long subsystems, const char *file, int line,
                                const char *format, ...);
typedef int weft_plugin_profiler(void **event, int type, void *parent, int64_t plugin, void *data);

/* A device's properties start like this. The places of the later ones depend on the version. */
union weft_plugin_properties {
    struct {
        const char *name, *pci_folder;
        uint64_t guid;
        int memory_kinds;
    };
    unsigned char bytes[256];
};

/* A "comm" is one end of a one-way connection, and an "mr" is memory registered with one comm. */
struct weft_plugin_functions {
    const char *name;
    union {
        int (*v8)(weft_plugin_logger *logger);
        int (*v10)(weft_plugin_logger *logger, weft_plugin_profiler *profiler);
        int (*v11)(void **context, uint64_t job, int *traffic_class, weft_plugin_logger *logger,
                   weft_plugin_profiler *profiler);
    } init;
    int (*count_devices)(int *count);
    int (*describe)(int device, union weft_plugin_properties *properties);
    union {
        int (*v8)(int device, void *handle, void **listener);
        int (*v11)(void *context, int device, void *handle, void **listener);
    } listen;
    union {
        int (*v8)(int device, void *handle, void **comm, void **offload);
        int (*v10)(int device, int *traffic_class, void *handle, void **comm, void **offload);
        int (*v11)(void *context, int device, void *handle, void **comm, void **offload);
    } connect;
    int (*accept)(void *listener, void **comm, void **offload);
    int (*reg_mr)(void *comm, void *base, size_t bytes, int kind, void **mr);
    int (*reg_dmabuf)(void *comm, void *base, size_t bytes, int kind, uint64_t offset, int fd,
                      void **mr);
    int (*dereg_mr)(void *comm, void *mr);
    union {
        int (*v8)(void *comm, void *data, int bytes, int tag, void *mr, void **request);
        int (*v9)(void *comm, void *data, size_t bytes, int tag, void *mr, void **request);
        int (*v10)(void *comm, void *data, size_t bytes, int tag, void *mr, void *event,
                   void **request);
    } send;
    union {
        int (*v8)(void *comm, int count, void **data, int *bytes, int *tags, void **mrs,
                  void **request);
        int (*v9)(void *comm, int count, void **data, size_t *bytes, int *tags, void **mrs,
                  void **request);
        int (*v10)(void *comm, int count, void **data, size_t *bytes, int *tags, void **mrs,
                   void **events, void **request);
    } receive;
    int (*flush)(void *comm, int count, void **data, int *bytes, void **mrs, void **request);
    int (*test)(void *request, int *is_done, int *bytes);
    int (*close_send)(void *comm);
    int (*close_receive)(void *comm);
    int (*close_listener)(void *listener);
    void *unused[3];                /* for offload to the GPU, and for merging devices */
    int (*finalize)(void *context); /* the table ends before this until version 11 */
};

/* What differs between the versions. */
struct weft_plugin_version {
    int number;
    /* Offsets in the properties: two ints, and a size_t that version 8 lacks. */
    uint8_t speed_at, offload_at, max_bytes_at;
    bool has_wide_sizes, has_profiler, has_context;
};

/* Newest first, as a plugin may export several. */
// clang-format off
static const struct weft_plugin_version weft_plugin_versions[] = {
    {12, 36, 56, 104, true,  true,  true},
    {11, 36, 56, 88,  true,  true,  true},
    {10, 36, 56, 88,  true,  true,  false},
    {9,  36, 56, 88,  true,  false, false},
    {8,  32, 52, 0,   false, false, false},
};
// clang-format on

#endif
