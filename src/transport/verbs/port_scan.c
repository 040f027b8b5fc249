#include "transport/verbs/port_scan.h"

#include "base/name_filter.h"
#include "base/pci.h"
#include "base/sizes.h"
#include "transport/verbs/load_libibverbs.h"

#include <limits.h>
#include <stdio.h>

#define PORTS_MAX 128
#define GIDS_MAX 256 /* an address handle has only one byte for the GID's index */

/* Why a port was rejected, in the order of the checks. The error names the latest stage reached. */
enum stage { NO_DEVICE, FILTERED, UNOPENED, INACTIVE, UNADDRESSED };

struct probe {
    char filter[WEFT_SETTING_TEXT_MAX];
    struct weft_gid_settings wanted;
    char gpu_folder[WEFT_PCI_FOLDER_BYTES]; /* "" without a GPU */
    struct weft_verbs_port ports[PORTS_MAX];
    int count;
    enum stage furthest;
    struct weft_carrier_offer *offer;
};

static void reject(struct probe *probe, enum stage stage, const char *name)
{
    char *text = probe->offer->why_not;
    size_t room = sizeof probe->offer->why_not;

    if (stage < probe->furthest)
        return;
    probe->furthest = stage;
    switch (stage) {
    case NO_DEVICE:
        snprintf(text, room, "there is no InfiniBand or RoCE adapter");
        break;
    case FILTERED:
        snprintf(text, room, "NCCL_IB_HCA=%.120s admits no adapter; see `ibv_devices`",
                 probe->filter);
        break;
    case UNOPENED:
        snprintf(text, room, "%s cannot be opened: %m; check /dev/infiniband and `ulimit -l`",
                 name);
        break;
    case INACTIVE:
        snprintf(text, room, "%s has no active port; see `ibv_devinfo`", name);
        break;
    case UNADDRESSED:
        snprintf(text, room,
                 "%s has no usable GID; give its interface an IP address, or check "
                 "NCCL_IB_GID_INDEX, _ROCE_VERSION_NUM, _ADDR_FAMILY and _ADDR_RANGE",
                 name);
        break;
    }
}

/* The RoCE settings do not apply to InfiniBand, where we always take the GID at index 0. */
static bool find_gid(const struct probe *probe, struct ibv_context *context, int table_length,
                     struct weft_verbs_port *port)
{
    bool roce = port->address.fabric == WEFT_VERBS_ROCE;
    int count = roce ? (int)weft_min((uint64_t)table_length, GIDS_MAX) : 1;
    struct ibv_gid_entry table[GIDS_MAX];

    for (int i = 0; i < count; i++) {
        if (weft_ibv.query_gid_ex(context, port->number, (uint32_t)i, &table[i], 0, sizeof *table))
            table[i] = (struct ibv_gid_entry){0};
    }
    int index = weft_gid_choose(roce ? &probe->wanted : &(struct weft_gid_settings){.index = 0},
                                table, count);
    if (index < 0)
        return false;
    port->gid_index = (uint8_t)index;
    port->address.gid = table[index].gid;
    return true;
}

static bool admits(struct probe *probe, const struct ibv_device *device, uint8_t number)
{
    if (weft_name_filter_index(probe->filter, device->name, number) != WEFT_NAME_FILTER_REFUSED)
        return true;
    reject(probe, FILTERED, device->name);
    return false;
}

static void visit_port(struct probe *probe, struct ibv_context *context,
                       struct weft_verbs_port port)
{
    struct ibv_port_attr attr = {0}; /* the exported function fills in only the older fields */

    if (weft_ibv.query_port(context, port.number, (struct _compat_ibv_port_attr *)&attr) != 0 ||
        attr.state != IBV_PORT_ACTIVE) {
        reject(probe, INACTIVE, port.device->name);
        return;
    }
    bool roce = attr.link_layer == IBV_LINK_LAYER_ETHERNET;
    port.rate = weft_verbs_rate(&attr);
    port.address =
        (struct weft_verbs_address){.fabric = roce ? WEFT_VERBS_ROCE : WEFT_VERBS_INFINIBAND,
                                    .mtu = (uint8_t)attr.active_mtu,
                                    .needs_grh = roce || (attr.flags & IBV_QPF_GRH_REQUIRED),
                                    .lid = attr.lid,
                                    .max_message = attr.max_msg_sz};
    if (!find_gid(probe, context, attr.gid_tbl_len, &port))
        reject(probe, UNADDRESSED, port.device->name);
    else if (probe->count < PORTS_MAX)
        probe->ports[probe->count++] = port;
}

static void visit_device(struct probe *probe, struct ibv_device *device)
{
    struct ibv_context *context = weft_ibv.open_device(device);
    struct ibv_device_attr attr;
    char folder[PATH_MAX];

    if (!context || (errno = weft_ibv.query_device(context, &attr)) != 0) {
        attr.phys_port_cnt = 0;
        if (admits(probe, device, 1))
            reject(probe, UNOPENED, device->name);
    }
    snprintf(folder, sizeof folder, "%s/device", device->ibdev_path);
    struct weft_verbs_port port = {.device = device,
                                   .distance = weft_pci_distance(probe->gpu_folder, folder)};
    while (port.number < attr.phys_port_cnt) {
        if (admits(probe, device, ++port.number))
            visit_port(probe, context, port);
    }
    if (context)
        weft_ibv.close_device(context);
}

bool weft_verbs_probe(struct ibv_device **devices, const struct weft_net_self *self,
                      struct weft_verbs_port *port, struct weft_carrier_offer *offer)
{
    struct probe probe = {.wanted = weft_gid_read_settings(), .offer = offer};

    weft_config_text(WEFT_SETTING_IB_HCA, probe.filter);
    if (self->gpu_bus)
        weft_pci_folder(self->gpu_bus, probe.gpu_folder);

    reject(&probe, NO_DEVICE, "");
    /* iWARP and EFA devices are listed too, but lack RC queue pairs that we can connect. */
    for (; devices && *devices; devices++) {
        if ((*devices)->transport_type == IBV_TRANSPORT_IB)
            visit_device(&probe, *devices);
    }
    if (probe.count == 0)
        return false;
    *port = *weft_verbs_choose_port(probe.ports, probe.count, self->local_rank);
    offer->why_not[0] = '\0';
    return true;
}
