#include "transport/verbs/adapter.h"

#include "base/sizes.h"
#include "transport/verbs/port_scan.h"
#include "weft/log.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#define INLINE_BYTES 64

weft_status weft_verbs_fail(const struct weft_verbs_adapter *adapter, const char *what)
{
    struct rlimit limit;

    if (errno == ENOMEM && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        return weft_fail(WEFT_ERR_SYSTEM, adapter->rank,
                         "cannot %s with %s: the locked-memory limit is %" PRIu64
                         " KiB; raise it with `ulimit -l`",
                         what, adapter->name, (uint64_t)limit.rlim_cur / WEFT_KIB);
    return weft_fail(WEFT_ERR_SYSTEM, adapter->rank,
                     "cannot %s with %s: %m; check `dmesg`, `ulimit -l` and the NCCL_IB_ settings",
                     what, adapter->name);
}

static bool stop_blocking(int fd)
{
    return fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0;
}

void weft_verbs_find_ports(const struct weft_net_self *self, bool afresh,
                           struct weft_verbs_host *host, struct weft_carrier_offer *offer)
{
    const char *problem =
        weft_config_number(WEFT_SETTING_IB_DISABLE) ? "NCCL_IB_DISABLE is set" : weft_verbs_load();
    struct ibv_device **devices = problem ? NULL : weft_ibv.get_device_list(NULL);
    struct weft_pci_place gpu = {0};
    char folder[WEFT_PCI_FOLDER_BYTES];

    weft_verbs_describe_host(devices, afresh, host);
    if (devices)
        weft_ibv.free_device_list(devices);
    *offer = (struct weft_carrier_offer){.has_adapter = host->has_adapter};
    snprintf(offer->why_not, sizeof offer->why_not, "%s", problem ? problem : host->why_not);
    if (host->count == 0)
        return;
    if (self->gpu_bus)
        weft_pci_locate(weft_pci_folder(self->gpu_bus, folder), weft_topo_file_of_process(), &gpu);
    weft_verbs_choose_ports(host, &gpu, self->local_rank,
                            weft_config_number(WEFT_SETTING_IB_MERGE) ? WEFT_VERBS_OWN_MAX : 1);
    offer->fabric = host->ports->address.fabric;
}

/* As in NCCL, the variables override the program's trafficClass. */
static uint8_t read_class(weft_setting setting, int wanted)
{
    return (uint8_t)(weft_config_is_set(setting) ? weft_config_number(setting) : wanted);
}

void weft_verbs_adapter_init(struct weft_verbs_adapter *adapter, const struct weft_net_self *self,
                             const struct weft_verbs_port *port)
{
    bool roce = port->address.fabric == WEFT_VERBS_ROCE;
    int64_t adaptive = weft_config_number(WEFT_SETTING_IB_ADAPTIVE);
    int64_t threshold = weft_config_number(WEFT_SETTING_IB_AR_THRESHOLD);

    *adapter = (struct weft_verbs_adapter){
        .rank = self->rank,
        .port = *port,
        .inline_bytes = INLINE_BYTES,
        .timeout = (uint8_t)weft_config_number(WEFT_SETTING_IB_TIMEOUT),
        .retries = (uint8_t)weft_config_number(WEFT_SETTING_IB_RETRY_CNT),
        .service_level = read_class(WEFT_SETTING_IB_SL, roce ? 0 : self->traffic_class % 16),
        .traffic_class = read_class(WEFT_SETTING_IB_TC, self->traffic_class),
        .pkey_index = (uint16_t)weft_config_number(WEFT_SETTING_IB_PKEY),
        .uses_ece = weft_config_number(WEFT_SETTING_IB_ECE),
        .adaptive_above = (adaptive < 0 ? !roce : adaptive)
                              ? (uint32_t)weft_min(threshold, UINT32_MAX)
                              : UINT32_MAX};
    snprintf(adapter->name, sizeof adapter->name, "%.58s:%u", port->device, port->number);
}

static struct ibv_context *open_by_name(const char *name)
{
    struct ibv_device **devices = weft_ibv.get_device_list(NULL);
    struct ibv_context *context = NULL;

    if (!devices)
        return NULL;
    errno = ENODEV;
    for (struct ibv_device **device = devices; *device && !context; device++)
        if (strcmp((*device)->name, name) == 0)
            context = weft_ibv.open_device(*device);
    int error = errno;
    weft_ibv.free_device_list(devices);
    errno = error;
    return context;
}

weft_status weft_verbs_adapter_open(struct weft_verbs_adapter *adapter)
{
    struct ibv_device_attr attr;

    adapter->context = open_by_name(adapter->port.device);
    if (!adapter->context || (errno = weft_ibv.query_device(adapter->context, &attr)) != 0)
        return weft_verbs_fail(adapter, "start");
    adapter->domain = weft_ibv.alloc_pd(adapter->context);
    if (!adapter->domain)
        return weft_verbs_fail(adapter, "make a protection domain");
    adapter->channel = weft_ibv.create_comp_channel(adapter->context);
    if (!adapter->channel || !stop_blocking(adapter->channel->fd) ||
        !stop_blocking(adapter->context->async_fd))
        return weft_verbs_fail(adapter, "make a completion channel");

    adapter->max_completions = attr.max_cqe;
    weft_verbs_read_port(adapter->context, &adapter->port);
    return WEFT_OK;
}

static bool may_use_dmabuf(void)
{
    return weft_ibv.reg_dmabuf_mr && weft_config_number(WEFT_SETTING_DMABUF);
}

/* Tries descriptor -1: only a driver that supports dmabuf gets far enough to fail with EBADF. */
static bool takes_dmabuf(const struct weft_verbs_adapter *adapter)
{
    return may_use_dmabuf() &&
           !weft_ibv.reg_dmabuf_mr(adapter->domain, 0, (size_t)sysconf(_SC_PAGESIZE), 0, -1, 0) &&
           errno == EBADF;
}

static bool has_peer_memory(void)
{
    return access("/sys/module/nvidia_peermem", F_OK) == 0 ||
           access("/sys/module/nv_peer_mem", F_OK) == 0;
}

/* The outbox is on the GPU whenever the inbox is, so GPUDirect reads must be allowed too. */
bool weft_verbs_adapter_reaches_gpu(const struct weft_verbs_adapter *adapter)
{
    return weft_config_number(WEFT_SETTING_GDR_READ) &&
           adapter->port.distance <= weft_config_number(WEFT_SETTING_GDR_LEVEL) &&
           (takes_dmabuf(adapter) || has_peer_memory());
}

void weft_verbs_adapter_close(struct weft_verbs_adapter *adapter)
{
    if (adapter->channel)
        weft_ibv.destroy_comp_channel(adapter->channel);
    if (adapter->domain)
        weft_ibv.dealloc_pd(adapter->domain);
    if (adapter->context)
        weft_ibv.close_device(adapter->context);
}

static struct ibv_mr *try_register(struct ibv_pd *domain, const struct weft_net_memory *memory,
                                   uint64_t iova, unsigned access)
{
    struct ibv_mr *mr = NULL;

    if (memory->on_gpu && memory->dmabuf >= 0 && may_use_dmabuf())
        mr = weft_ibv.reg_dmabuf_mr(domain, 0, memory->bytes, iova, memory->dmabuf, (int)access);
    /* A plain registration takes GPU memory too, if nvidia_peermem is loaded. */
    return mr ? mr : weft_ibv.reg_mr_iova2(domain, memory->base, memory->bytes, iova, access);
}

struct ibv_mr *weft_verbs_register(const struct weft_verbs_adapter *adapter,
                                   const struct weft_net_memory *memory, uint64_t iova,
                                   unsigned access)
{
    int64_t relaxed = weft_config_number(WEFT_SETTING_IB_RELAXED);
    /* Relaxed ordering is safe because only completions, which stay in order, announce data. */
    struct ibv_mr *mr =
        relaxed ? try_register(adapter->domain, memory, iova, access | IBV_ACCESS_RELAXED_ORDERING)
                : NULL;

    return mr || relaxed == 1 ? mr : try_register(adapter->domain, memory, iova, access);
}

weft_status weft_verbs_register_box(const struct weft_verbs_adapter *adapter,
                                    const struct weft_net_memory *memory, unsigned access,
                                    struct ibv_mr **mr)
{
    char what[64];

    snprintf(what, sizeof what, "register %" PRIu64 " MiB",
             weft_divide_up(memory->bytes, WEFT_MIB));
    *mr = weft_verbs_register(adapter, memory, (uintptr_t)memory->base, access);
    if (*mr)
        return WEFT_OK;
    if (!memory->on_gpu)
        return weft_verbs_fail(adapter, what);
    weft_log_info(adapter->rank, "%s cannot reach GPU memory: %m", adapter->name);
    return WEFT_OK;
}
