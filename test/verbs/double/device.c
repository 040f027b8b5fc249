/* Devices, their ports and their asynchronous events. */
#include "double.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

void double_require(bool holds, const char *format, ...)
{
    if (holds)
        return;
    char text[300];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "verbs double: violation: %s\n", text);
    abort();
}

void *double_allocate(size_t count, size_t bytes)
{
    void *memory = calloc(count ? count : 1, bytes);
    if (!memory) {
        perror("verbs double");
        abort();
    }
    return memory;
}

void *double_refuse(int error)
{
    errno = error;
    return NULL;
}

struct adapter *double_lock(struct ibv_context *context)
{
    pthread_mutex_lock(&context->mutex);
    return (struct adapter *)context;
}

void double_unlock(struct adapter *adapter)
{
    pthread_mutex_unlock(&adapter->verbs.mutex);
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    const char *setting = getenv("WEFT_VERBS_DOUBLE");
    char text[4096], *rest;
    snprintf(text, sizeof text, "%s", setting ? setting : "double0");
    struct ibv_device **list = double_allocate(strlen(text) + 1, sizeof(void *));
    int count = 0;
    for (char *part = strtok_r(text, ";", &rest); part; part = strtok_r(NULL, ";", &rest)) {
        struct device *device = double_allocate(1, sizeof *device);
        double_describe(device, count, part);
        list[count++] = &device->verbs;
    }
    if (num_devices)
        *num_devices = count;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    for (int i = 0; list[i]; i++)
        free(list[i]);
    free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    return htobe64(((struct device *)device)->guid);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    const struct device *described = (struct device *)device;
    if (described->open_errno)
        return double_refuse((int)described->open_errno);

    struct adapter *adapter = double_allocate(1, sizeof *adapter);
    adapter->device = *described;
    static unsigned openings;
    adapter->opening = __atomic_fetch_add(&openings, 1, __ATOMIC_RELAXED);
    adapter->seed = described->serial;
    adapter->verbs = (struct ibv_context){
        .device = &adapter->device.verbs,
        .ops = {.poll_cq = double_poll_cq,
                .req_notify_cq = double_req_notify_cq,
                .post_send = double_post_send,
                .post_recv = double_post_recv},
        .cmd_fd = -1,
        .async_fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE),
        .num_comp_vectors = 1,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    if (adapter->verbs.async_fd >= 0 && double_plug(adapter))
        return &adapter->verbs;
    close(adapter->verbs.async_fd);
    free(adapter);
    return double_refuse(EMFILE);
}

int ibv_close_device(struct ibv_context *context)
{
    struct adapter *adapter = (struct adapter *)context;
    double_require(!adapter->domains && !adapter->cqs && !adapter->channels,
                   "closing a device that has a domain, completion queue or channel left");
    double_unplug(adapter);
    double_gpu_close(adapter->gpu);
    close(context->async_fd);
    free(adapter);
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    const struct device *device = &((struct adapter *)context)->device;
    *device_attr = (struct ibv_device_attr){
        .node_guid = ibv_get_device_guid(context->device),
        .sys_image_guid = ibv_get_device_guid(context->device),
        .max_mr_size = UINT64_MAX,
        .max_qp = 1 << QP_INDEX_BITS,
        .max_qp_wr = (int)device->max_qp_wr,
        .max_sge = MAX_SGES,
        .max_sge_rd = MAX_SGES,
        .max_cq = INT32_MAX,
        .max_cqe = (int)device->max_cqe,
        .max_mr = INT32_MAX,
        .max_pd = INT32_MAX,
        .max_qp_rd_atom = MAX_READS,
        .max_qp_init_rd_atom = MAX_READS,
        .max_pkeys = MAX_PKEYS,
        .phys_port_cnt = device->nports,
    };
    return 0;
}

const struct port *double_port(const struct adapter *adapter, unsigned number)
{
    double_require(number - 1 < (unsigned)adapter->device.nports, "%s has no port %u",
                   adapter->device.verbs.name, number);
    return &adapter->device.ports[number - 1];
}

enum ibv_mtu double_mtu(const struct port *port)
{
    return IBV_MTU_256 + __builtin_ctzll(port->mtu / 256);
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    struct adapter *adapter = double_lock(context);
    const struct port *port = double_port(adapter, port_num);
    bool is_down = adapter->down_until && !adapter->device.silent;
    double_unlock(adapter);
    double_require(port->gbps == 25 || port->gbps == 100 || port->gbps == 200 || port->gbps == 400,
                   "a port has 25, 100, 200 or 400 Gb/s");
    struct ibv_port_attr attr = {
        .state = port->active && !is_down ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = double_mtu(port),
        .gid_tbl_len = MAX_GIDS,
        .max_msg_sz = port->max_msg_sz,
        .pkey_tbl_len = MAX_PKEYS,
        .lid = port->lid,
        .active_width = port->gbps == 25 ? 1 : 2,                      /* 1x or 4x */
        .active_speed = port->gbps == 25 ? 32 : 32 * port->gbps / 100, /* 32 is 25 Gb/s a lane */
        .link_layer = port->ethernet ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = port->grh_required ? IBV_QPF_GRH_REQUIRED : 0,
    };
    /* This entry point has the structure of the release that introduced it. */
    memcpy(port_attr, &attr, offsetof(struct ibv_port_attr, flags) + sizeof attr.flags);
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    const struct port *port = double_port((struct adapter *)context, port_num);
    double_require(gid_index < MAX_GIDS && !flags && entry_size >= sizeof *entry,
                   "a query of GID %u has a wrong index, flag or size", gid_index);
    const struct gid *gid = &port->gids[gid_index];
    if (gid->presence != GID_PRESENT)
        return gid->presence == GID_HOLE ? ENODATA : EINVAL;
    *entry = (struct ibv_gid_entry){gid->value, gid_index, port_num, gid->type, 0};
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
    struct ibv_gid_entry entry = {0};
    int error = _ibv_query_gid_ex(context, port_num, index, &entry, 0, sizeof entry);
    *gid = entry.gid;
    return error && error != ENODATA ? -1 : 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    if (index < 0 || index >= MAX_PKEYS)
        return -1;
    *pkey = htobe16(double_port((struct adapter *)context, port_num)->pkeys[index]);
    return 0;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey)
{
    __be16 entry;
    for (int i = 0; ibv_query_pkey(context, port_num, i, &entry) == 0; i++)
        if (entry == pkey)
            return i;
    return -1;
}

void double_raise(struct adapter *adapter, struct ibv_async_event event)
{
    double_require(adapter->events_raised - adapter->events_read < MAX_EVENTS,
                   "asynchronous events are not being read");
    adapter->events[adapter->events_raised++ % MAX_EVENTS] = event;
    eventfd_write(adapter->verbs.async_fd, 1);
}

void double_set_down(struct adapter *adapter, int64_t until)
{
    adapter->down_until = until;
    for (int port = 1; port <= adapter->device.nports && !adapter->device.silent; port++)
        double_raise(adapter,
                     (struct ibv_async_event){.element.port_num = port,
                                              .event_type = until ? IBV_EVENT_PORT_ERR
                                                                  : IBV_EVENT_PORT_ACTIVE});
}

/* An event does not name its device, so acknowledging it relies on the reader's thread. */
static _Thread_local struct adapter *last_read_from;

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    eventfd_t one;
    if (eventfd_read(context->async_fd, &one) != 0)
        return -1;
    struct adapter *adapter = double_lock(context);
    *event = adapter->events[adapter->events_read++ % MAX_EVENTS];
    last_read_from = adapter;
    double_unlock(adapter);
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    double_require(last_read_from, "acknowledging event %d, which was not read", event->event_type);
    struct adapter *adapter = double_lock(&last_read_from->verbs);
    adapter->events_acknowledged++;
    double_unlock(adapter);
}

const char *ibv_event_type_str(enum ibv_event_type event)
{
    static const char *const names[] = {
        [IBV_EVENT_CQ_ERR] = "CQ error",
        [IBV_EVENT_QP_FATAL] = "local work queue catastrophic error",
        [IBV_EVENT_QP_ACCESS_ERR] = "local access violation work queue error",
        [IBV_EVENT_DEVICE_FATAL] = "local catastrophic error",
        [IBV_EVENT_PORT_ERR] = "port error",
        [IBV_EVENT_GID_CHANGE] = "GID table change",
    };
    return event < sizeof names / sizeof *names && names[event] ? names[event] : "unknown";
}
