/* Reads one device's part of WEFT_VERBS_DOUBLE, which README.md describes. */
#include "double.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static uint64_t number(const char *text)
{
    char *end;
    uint64_t value = strtoull(text, &end, 0);
    double_require(end != text && !*end, "WEFT_VERBS_DOUBLE: '%s' is not a number", text);
    return value;
}

/* N for a name that is the prefix and then N, or else -1. */
static int entry_index(const char *name, const char *prefix, unsigned limit)
{
    if (strncmp(name, prefix, strlen(prefix)) != 0)
        return -1;
    uint64_t index = number(name + strlen(prefix));
    double_require(index < limit, "WEFT_VERBS_DOUBLE: %s is beyond the table", name);
    return (int)index;
}

static struct gid read_gid(const char *text)
{
    static const char *const types[] = {
        [IBV_GID_TYPE_IB] = "ib:", [IBV_GID_TYPE_ROCE_V1] = "v1:", [IBV_GID_TYPE_ROCE_V2] = "v2:"};
    if (strcmp(text, "unreadable") == 0)
        return (struct gid){.presence = GID_UNREADABLE};

    struct gid gid = {.presence = GID_PRESENT, .value.raw = {[10] = 0xff, 0xff}};
    while (gid.type <= IBV_GID_TYPE_ROCE_V2 && strncmp(text, types[gid.type], 3) != 0)
        gid.type++;
    double_require(gid.type <= IBV_GID_TYPE_ROCE_V2 &&
                       (inet_pton(AF_INET, text + 3, gid.value.raw + 12) == 1 ||
                        inet_pton(AF_INET6, text + 3, gid.value.raw) == 1),
                   "WEFT_VERBS_DOUBLE: '%s' is not a GID", text);
    return gid;
}

static int read_event(const char *text)
{
    static const char *const names[] = {[IBV_EVENT_PORT_ERR] = "port_err",
                                        [IBV_EVENT_GID_CHANGE] = "gid_change",
                                        [IBV_EVENT_DEVICE_FATAL] = "device_fatal",
                                        [IBV_EVENT_CQ_ERR] = "cq_err",
                                        [IBV_EVENT_QP_FATAL] = "qp_fatal"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i] && strcmp(text, names[i]) == 0)
            return (int)i;
    double_require(false, "WEFT_VERBS_DOUBLE: '%s' is not an event", text);
    return -1;
}

static bool set_number(struct device *device, struct port *port, const char *name, const char *text)
{
    const struct {
        const char *name;
        uint64_t *value;
    } settings[] = {
        {"max_inline", &device->max_inline},
        {"max_qp_wr", &device->max_qp_wr},
        {"max_cqe", &device->max_cqe},
        {"memlock", &device->memlock},
        {"dmabuf", &device->dmabuf},
        {"gpu", &device->gpu},
        {"open_errno", &device->open_errno},
        {"modify_timeouts", &device->modify_timeouts},
        {"jitter", &device->jitter},
        {"cut_after", &device->cut_after},
        {"event_after", &device->event_after},
        {"down_after", &device->down_after},
        {"down_ms", &device->down_ms},
        {"silent", &device->silent},
        {"ece", &device->ece},
        {"efa", &device->efa},
        {"gbps", &port->gbps},
        {"rail", &port->rail},
        {"active", &port->active},
        {"mtu", &port->mtu},
        {"max_msg_sz", &port->max_msg_sz},
        {"lid", &port->lid},
        {"subnet", &port->subnet},
        {"grh_required", &port->grh_required},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++) {
        if (strcmp(name, settings[i].name) == 0) {
            *settings[i].value = number(text);
            return true;
        }
    }
    return false;
}

/* Returns the port that later settings describe. */
static struct port *apply(struct device *device, struct port *port, const char *name,
                          const char *value)
{
    if (set_number(device, port, name, value))
        return port;
    int gid = entry_index(name, "gid", MAX_GIDS), pkey = entry_index(name, "pkey", MAX_PKEYS);
    if (gid >= 0) {
        port->gids[gid] = read_gid(value);
    } else if (pkey >= 0) {
        port->pkeys[pkey] = number(value);
    } else if (strcmp(name, "event") == 0) {
        device->event = read_event(value);
    } else if (strcmp(name, "path") == 0) {
        snprintf(device->verbs.ibdev_path, sizeof device->verbs.ibdev_path, "%s", value);
    } else if (strcmp(name, "link") == 0) {
        port->ethernet = strcmp(value, "eth") == 0;
        double_require(port->ethernet || strcmp(value, "ib") == 0,
                       "WEFT_VERBS_DOUBLE: '%s' is not a link layer", value);
    } else {
        double_require(strcmp(name, "port") == 0 && number(value) - 1 < MAX_PORTS,
                       "WEFT_VERBS_DOUBLE: cannot set %s=%s", name, value);
        int chosen = (int)number(value);
        device->nports = chosen > device->nports ? chosen : device->nports;
        return &device->ports[chosen - 1];
    }
    return port;
}

static void give_addresses(struct port *port, uint32_t serial)
{
    if (port->ethernet)
        port->lid = 0;
    else if (!port->lid)
        port->lid = 1 + serial % 0xbfff;
    for (int i = 0; i < MAX_GIDS; i++)
        if (port->gids[i].presence != GID_HOLE)
            return;

    union ibv_gid local = {.global = {htobe64(0xfe80ULL << 48 | port->subnet), htobe64(serial)}};
    union ibv_gid ipv4 = {.raw = {[10] = 0xff, 0xff, 10, serial >> 16, serial >> 8, serial}};
    port->gids[0] = (struct gid){GID_PRESENT, IBV_GID_TYPE_IB, local};
    for (int i = 0; port->ethernet && i < 4; i++)
        port->gids[i] = (struct gid){
            GID_PRESENT, i % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1, i < 2 ? local : ipv4};
}

void double_describe(struct device *device, int index, char *description)
{
    *device = (struct device){
        .verbs = {.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB},
        .serial = (uint64_t)getpid() * 16 + index,
        .max_inline = 256,
        .max_qp_wr = 32768,
        .max_cqe = 4194303,
        .memlock = UINT64_MAX,
        .dmabuf = 1,
        .jitter = 200,
        .cut_after = UINT64_MAX,
        .down_after = UINT64_MAX,
        .down_ms = INT32_MAX,
        .event = -1,
        .nports = 1,
    };
    for (int i = 0; i < MAX_PORTS; i++)
        device->ports[i] = (struct port){
            .active = 1, .gbps = 100, .mtu = 4096, .max_msg_sz = 1 << 30, .pkeys = {0xffff}};

    device->guid = device->serial;
    for (const char *letter = description; *letter; letter++)
        device->guid = device->guid * 1000003 + (unsigned char)*letter;

    char *rest, *word = strtok_r(description, " ", &rest);
    double_require(word && !strchr(word, '='), "WEFT_VERBS_DOUBLE: a device has no name");
    snprintf(device->verbs.name, sizeof device->verbs.name, "%s", word);
    snprintf(device->verbs.dev_name, sizeof device->verbs.dev_name, "uverbs%d", index);
    snprintf(device->verbs.ibdev_path, sizeof device->verbs.ibdev_path, "/sys/class/infiniband/%s",
             device->verbs.name);

    for (struct port *port = device->ports; (word = strtok_r(NULL, " ", &rest));) {
        const char *name = strsep(&word, "=");
        port = apply(device, port, name, word ? word : "");
    }
    if (device->efa)
        device->verbs.transport_type = IBV_TRANSPORT_UNSPECIFIED;
    for (int i = 0; i < device->nports; i++)
        give_addresses(&device->ports[i], device->serial * MAX_PORTS + i);
}
