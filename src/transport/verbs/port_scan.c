#include "transport/verbs/port_scan.h"

#include "base/clock.h"
#include "base/name_filter.h"
#include "base/sizes.h"
#include "transport/verbs/load_libibverbs.h"

#include <dirent.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define DEVICES_MAX 256
#define GIDS_MAX 256 /* an address handle has only one byte for the GID's index */
#define REUSE_NS (60 * WEFT_NS_PER_S)

/* The fields of a word of NCCL_IB_HCA, after name:port. */
enum { RAIL_FIELD = 2, PLANE_FIELD };

/* Why a port was rejected, in the order of the checks. The error names the latest stage reached. */
enum stage { NO_DEVICE, FILTERED, UNOPENED, INACTIVE, UNADDRESSED, USABLE };

struct probe {
    char filter[WEFT_SETTING_TEXT_MAX];
    struct weft_verbs_host *host;
    uint8_t admitted;
    enum stage furthest;
};

static void reach(struct probe *probe, enum stage stage, const char *name)
{
    char *text = probe->host->why_not;
    size_t room = sizeof probe->host->why_not;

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
    case USABLE:
        text[0] = '\0';
        break;
    }
}

/* The RoCE settings do not apply to InfiniBand, where we always take the GID at index 0. */
static bool find_gid(struct ibv_context *context, int table_length, struct weft_verbs_port *port)
{
    bool roce = port->address.fabric == WEFT_VERBS_ROCE;
    int count = roce ? (int)weft_min((uint64_t)table_length, GIDS_MAX) : 1;
    struct weft_gid_settings wanted = weft_gid_read_settings();
    struct ibv_gid_entry table[GIDS_MAX];

    for (int i = 0; i < count; i++) {
        if (weft_ibv.query_gid_ex(context, port->number, (uint32_t)i, &table[i], 0, sizeof *table))
            table[i] = (struct ibv_gid_entry){0};
    }
    int index =
        weft_gid_choose(roce ? &wanted : &(struct weft_gid_settings){.index = 0}, table, count);
    if (index < 0)
        return false;
    port->gid_index = (uint8_t)index;
    port->address.gid = table[index].gid;
    return true;
}

static enum stage read_port(struct ibv_context *context, struct weft_verbs_port *port)
{
    struct ibv_port_attr attr = {0}; /* the exported function fills in only the older fields */
    struct weft_verbs_port now = *port;

    port->is_up = false;
    if (weft_ibv.query_port(context, port->number, (struct _compat_ibv_port_attr *)&attr) != 0 ||
        attr.state != IBV_PORT_ACTIVE)
        return INACTIVE;
    bool roce = attr.link_layer == IBV_LINK_LAYER_ETHERNET;
    now.is_up = true;
    now.rate = weft_verbs_rate(&attr);
    now.address =
        (struct weft_verbs_address){.fabric = roce ? WEFT_VERBS_ROCE : WEFT_VERBS_INFINIBAND,
                                    .mtu = (uint8_t)attr.active_mtu,
                                    .needs_grh = roce || (attr.flags & IBV_QPF_GRH_REQUIRED),
                                    .lid = attr.lid,
                                    .max_message = attr.max_msg_sz};
    if (!find_gid(context, attr.gid_tbl_len, &now))
        return UNADDRESSED;
    *port = now;
    return USABLE;
}

void weft_verbs_read_port(struct ibv_context *context, struct weft_verbs_port *port)
{
    read_port(context, port);
}

/* `context` is NULL, with errno set, if the device cannot be opened. */
static void visit_port(struct probe *probe, struct ibv_context *context,
                       struct weft_verbs_port port)
{
    struct weft_verbs_host *host = probe->host;
    int word = weft_name_filter_index(probe->filter, port.device, port.number);

    if (word == WEFT_NAME_FILTER_REFUSED) {
        reach(probe, FILTERED, port.device);
        return;
    }
    port.index = probe->admitted++;
    reach(probe, context ? read_port(context, &port) : UNOPENED, port.device);
    if (!port.is_up || host->count == WEFT_VERBS_PORTS_MAX)
        return;
    long rail = weft_name_filter_field(probe->filter, word, RAIL_FIELD);
    port.rail = rail < 0 ? port.index : (uint16_t)rail;
    port.plane = (uint16_t)weft_name_filter_field(probe->filter, word, PLANE_FIELD);
    host->names_rails |= rail >= 0;
    host->ports[host->count++] = port;
}

static void visit_device(struct probe *probe, struct ibv_device *device)
{
    struct weft_verbs_port port = {0};
    struct ibv_device_attr attr;
    char folder[PATH_MAX];

    snprintf(port.device, sizeof port.device, "%s", device->name);
    snprintf(folder, sizeof folder, "%s/device", device->ibdev_path);
    weft_pci_locate(folder, weft_topo_file_of_process(), &port.place);

    struct ibv_context *context = weft_ibv.open_device(device);
    bool is_open = context && (errno = weft_ibv.query_device(context, &attr)) == 0;
    while (port.number++ < (is_open ? attr.phys_port_cnt : 1))
        visit_port(probe, is_open ? context : NULL, port);
    if (context)
        weft_ibv.close_device(context);
}

static int compare_names(const void *one, const void *other)
{
    return strverscmp((*(struct ibv_device *const *)one)->name,
                      (*(struct ibv_device *const *)other)->name);
}

/* Goes by name, since libibverbs may list the devices in another order on an identical host. */
void weft_verbs_scan(struct ibv_device **devices, struct weft_verbs_host *host)
{
    struct ibv_device *sorted[DEVICES_MAX];
    struct probe probe = {.host = host};
    size_t count = 0;

    memset(host, 0, sizeof *host);
    weft_config_text(WEFT_SETTING_IB_HCA, probe.filter);
    reach(&probe, NO_DEVICE, "");
    /* iWARP and EFA devices are listed too, but lack RC queue pairs that we can connect. */
    for (; devices && *devices && count < DEVICES_MAX; devices++)
        if ((*devices)->transport_type == IBV_TRANSPORT_IB)
            sorted[count++] = *devices;
    qsort(sorted, count, sizeof(struct ibv_device *), compare_names);
    for (size_t i = 0; i < count; i++)
        visit_device(&probe, sorted[i]);
    host->has_adapter = count > 0;
}

/* A container's sysfs shows all the host's GPUs, even those that it may not use. */
static void list_gpus(struct weft_verbs_host *host)
{
    char folder[WEFT_PCI_FOLDER_BYTES], text[WEFT_SYSFS_TEXT_BYTES];
    struct dirent **names = NULL;
    int count = scandir("/sys/bus/pci/devices", &names, NULL, alphasort);

    for (int i = 0; i < count; i++) {
        weft_pci_folder(names[i]->d_name, folder);
        /* NVIDIA's display controllers. */
        if (names[i]->d_name[0] != '.' && host->gpu_count < WEFT_VERBS_GPUS_MAX &&
            strcmp(weft_sysfs_read(text, "%s/vendor", folder), "0x10de") == 0 &&
            strncmp(weft_sysfs_read(text, "%s/class", folder), "0x03", 4) == 0)
            weft_pci_locate(folder, weft_topo_file_of_process(), &host->gpus[host->gpu_count++]);
        free(names[i]);
    }
    free((void *)names);
}

static uint64_t add_number(uint64_t hash, uint64_t number)
{
    hash = (hash ^ number) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

static uint64_t take_fingerprint(struct ibv_device **devices)
{
    static const weft_setting texts[] = {WEFT_SETTING_IB_HCA, WEFT_SETTING_IB_ADDR_RANGE};
    static const weft_setting numbers[] = {WEFT_SETTING_IB_GID_INDEX, WEFT_SETTING_IB_ROCE,
                                           WEFT_SETTING_IB_ADDR_FAMILY};
    char text[WEFT_SETTING_TEXT_MAX];
    uint64_t hash = 1;

    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        for (const char *letter = weft_config_text(texts[i], text); *letter; letter++)
            hash = add_number(hash, i << 8 | (unsigned char)*letter);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        hash = add_number(hash, (uint64_t)weft_config_number(numbers[i]));
    for (; devices && *devices; devices++)
        hash = add_number(hash, weft_ibv.get_device_guid(*devices));
    return hash;
}

/* A thread that finds the last result in use scans for itself, so a fork can leave none waiting. */
void weft_verbs_describe_host(struct ibv_device **devices, bool afresh,
                              struct weft_verbs_host *host)
{
    static atomic_flag in_use = ATOMIC_FLAG_INIT;
    static struct weft_verbs_host last;
    static int64_t last_until;
    uint64_t fingerprint = take_fingerprint(devices);
    bool has_last = !atomic_flag_test_and_set(&in_use);

    if (has_last && !afresh && last.fingerprint == fingerprint && weft_now_ns() < last_until) {
        *host = last;
    } else {
        weft_verbs_scan(devices, host);
        weft_verbs_keep_one_fabric(host);
        if (host->count > 1) {
            list_gpus(host);
            weft_verbs_name_rails_by_subnet(host);
        }
        host->fingerprint = fingerprint;
        if (has_last && host->count > 0) {
            last = *host;
            last_until = weft_now_ns() + REUSE_NS;
        }
    }
    if (has_last)
        atomic_flag_clear(&in_use);
}
