#include "transport/verbs/port_select.h"

#include "base/sizes.h"
#include "transport/net/types.h"
#include "weft/log.h"

#include <arpa/inet.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* What a GPU is taken to get from a port that it shares no PCIe switch with, in Mb/s. */
#define THROUGH_CPU_MBPS 200000
#define ACROSS_CPUS_MBPS 100000

/* The prefix fe80:0:0:N gives rail N. This is prime, so that every bit of a prefix counts. */
#define SUBNET_RAILS 32749

/* An IPv4 address is the GID ::ffff:a.b.c.d. */
#define IPV4_AT 12
static const union ibv_gid any_ipv4 = {.raw = {[10] = 0xff, 0xff}};
static const union ibv_gid link_local = {.raw = {0xfe, 0x80}};
static const union ibv_gid hole;

static bool same_prefix(const union ibv_gid *one, const union ibv_gid *other, unsigned bits)
{
    unsigned whole = bits / 8;

    return memcmp(one->raw, other->raw, whole) == 0 &&
           (bits % 8 == 0 || (one->raw[whole] ^ other->raw[whole]) >> (8 - bits % 8) == 0);
}

bool weft_gid_is_ipv4(const union ibv_gid *gid)
{
    return same_prefix(gid, &any_ipv4, 8 * IPV4_AT);
}

bool weft_gid_same_subnet(const union ibv_gid *one, const union ibv_gid *other)
{
    return same_prefix(one, other, weft_gid_is_ipv4(one) ? 8 * IPV4_AT + 24 : 64);
}

static bool is_link_local(const union ibv_gid *gid)
{
    return same_prefix(gid, &link_local, 10);
}

/* Parses NCCL_IB_ADDR_RANGE, as address/bits. Returns false, changing nothing, if it cannot. */
static bool parse_range(const char *text, struct weft_gid_settings *wanted)
{
    char address[INET6_ADDRSTRLEN] = "";
    size_t length = strcspn(text, "/");
    union ibv_gid range = any_ipv4;
    char *end;

    if (text[length] != '/' || length >= sizeof address)
        return false;
    memcpy(address, text, length);
    bool ipv4 = inet_pton(AF_INET, address, range.raw + IPV4_AT) == 1;
    if (!ipv4 && inet_pton(AF_INET6, address, range.raw) != 1)
        return false;
    unsigned long bits = strtoul(text + length + 1, &end, 10);
    if (end == text + length + 1 || end[strspn(end, ", ")] != '\0' || bits > (ipv4 ? 32 : 128))
        return false;
    wanted->range = range;
    wanted->range_bits = (unsigned)bits + (ipv4 ? 8 * IPV4_AT : 0);
    return true;
}

struct weft_gid_settings weft_gid_read_settings(void)
{
    static atomic_bool warned;
    bool version_1 = weft_config_number(WEFT_SETTING_IB_ROCE) == 1;
    struct weft_gid_settings wanted = {
        .index = (int)weft_config_number(WEFT_SETTING_IB_GID_INDEX),
        .type = version_1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2,
        .family = (int)weft_config_number(WEFT_SETTING_IB_ADDR_FAMILY)};
    char text[WEFT_SETTING_TEXT_MAX];

    weft_config_text(WEFT_SETTING_IB_ADDR_RANGE, text);
    if (text[0] && !parse_range(text, &wanted) && !atomic_exchange(&warned, true))
        weft_log_warning(WEFT_NO_RANK,
                         "ignoring NCCL_IB_ADDR_RANGE=%s: it must be a subnet such as 10.1.0.0/16",
                         text);
    return wanted;
}

/* How well a GID suits the settings. Higher is better, and 0 is unusable. */
static int score(const struct weft_gid_settings *wanted, const struct ibv_gid_entry *entry,
                 int index)
{
    int family = weft_gid_is_ipv4(&entry->gid) ? AF_INET : AF_INET6;

    if (same_prefix(&entry->gid, &hole, 128))
        return 0;
    if (wanted->index >= 0)
        return index == wanted->index;
    if (entry->gid_type != wanted->type ||
        !same_prefix(&entry->gid, &wanted->range, wanted->range_bits) ||
        (wanted->family != AF_UNSPEC && wanted->family != family))
        return 0;
    return family == AF_INET ? 3 : is_link_local(&entry->gid) ? 1 : 2;
}

int weft_gid_choose(const struct weft_gid_settings *wanted, const struct ibv_gid_entry *table,
                    int count)
{
    int best = -1;
    int best_score = 0;

    for (int index = 0; index < count; index++) {
        int its_score = score(wanted, &table[index], index);
        if (its_score > best_score) {
            best = index;
            best_score = its_score;
        }
    }
    return best;
}

/* The port's speed in Mb/s. Width and speed are each one bit, as the InfiniBand standard lists. */
unsigned weft_verbs_rate(const struct ibv_port_attr *port)
{
    static const unsigned lanes[8] = {1, 4, 8, 12, 2};
    static const unsigned megabits[8] = {2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};

    if (port->active_width == 0 || port->active_speed == 0)
        return 0;
    return lanes[__builtin_ctz(port->active_width)] * megabits[__builtin_ctz(port->active_speed)];
}

/* A RoCE port whose interface has no IP address is seldom meant for traffic. */
enum kind { INFINIBAND, ROCE, ROCE_LINK_LOCAL, KINDS };

static enum kind kind_of(const struct weft_verbs_port *port)
{
    if (port->address.fabric == WEFT_VERBS_INFINIBAND)
        return INFINIBAND;
    return is_link_local(&port->address.gid) ? ROCE_LINK_LOCAL : ROCE;
}

/* The GPU plays no part, since all ranks must take the same fabric. */
void weft_verbs_keep_one_fabric(struct weft_verbs_host *host)
{
    uint64_t rates[KINDS] = {0};
    int kept = 0;

    for (int i = 0; i < host->count; i++)
        rates[kind_of(&host->ports[i])] += weft_max(host->ports[i].rate, 1);
    enum kind best = rates[ROCE] > rates[INFINIBAND] ? ROCE
                     : rates[INFINIBAND]             ? INFINIBAND
                                                     : ROCE_LINK_LOCAL;
    for (int i = 0; i < host->count; i++)
        if (kind_of(&host->ports[i]) == best)
            host->ports[kept++] = host->ports[i];
    host->count = kept;
}

/* Higher is better: the rate that the GPU could get, then nearness, then the port's own rate. */
static uint64_t merit(const struct weft_verbs_port *port, const struct weft_pci_place *gpu)
{
    enum weft_pci_distance distance = weft_pci_place_distance(gpu, &port->place);
    uint64_t most = distance == WEFT_PCI_ANYWHERE  ? ACROSS_CPUS_MBPS
                    : distance == WEFT_PCI_ONE_CPU ? THROUGH_CPU_MBPS
                                                   : UINT32_MAX;

    return weft_min(port->rate, most) << 32 | (uint64_t)(WEFT_PCI_ANYWHERE - distance) << 28 |
           port->rate;
}

/* A bit for the GPU's best port, and for each that is as near and at least half as fast. */
static uint32_t nearest_ports(const struct weft_verbs_host *host, const struct weft_pci_place *gpu)
{
    const struct weft_verbs_port *ports = host->ports, *best = ports;
    uint32_t nearest = 0;

    for (int i = 1; i < host->count; i++)
        if (merit(&ports[i], gpu) > merit(best, gpu))
            best = &ports[i];
    for (int i = 0; i < host->count; i++)
        if (weft_pci_place_distance(gpu, &ports[i].place) ==
                weft_pci_place_distance(gpu, &best->place) &&
            2 * ports[i].rate >= best->rate)
            nearest |= UINT32_C(1) << i;
    return nearest;
}

/*
 * InfiniBand subnets are seldom joined by routers. RoCE's usually are, so they tell nothing. Nor
 * does the subnet of a port that no GPU takes, which may serve storage and be missing on some
 * hosts.
 */
void weft_verbs_name_rails_by_subnet(struct weft_verbs_host *host)
{
    struct weft_verbs_port *ports = host->ports;
    uint32_t taken = host->gpu_count ? 0 : nearest_ports(host, &(struct weft_pci_place){0});

    if (host->names_rails || ports->address.fabric != WEFT_VERBS_INFINIBAND)
        return;
    for (int i = 0; i < host->gpu_count; i++)
        taken |= nearest_ports(host, &host->gpus[i]);
    const union ibv_gid *first = &ports[__builtin_ctz(taken)].address.gid;

    for (int i = 0; i < host->count; i++)
        host->names_rails |= taken >> i & 1 && !weft_gid_same_subnet(first, &ports[i].address.gid);
    for (int i = 0; host->names_rails && i < host->count; i++) {
        uint64_t prefix =
            be64toh(ports[i].address.gid.global.subnet_prefix ^ link_local.global.subnet_prefix);

        ports[i].rail = WEFT_NET_RAIL_IS_SUBNET | prefix % SUBNET_RAILS;
    }
}

/* GPUs that have the same nearest ports divide them, whichever communicators they are in. */
void weft_verbs_choose_ports(struct weft_verbs_host *host, const struct weft_pci_place *gpu,
                             int local_rank, int most)
{
    uint32_t nearest = nearest_ports(host, gpu);
    int count = __builtin_popcount(nearest), sharers = 0, turn = -1;

    for (int i = 0; i < host->gpu_count; i++) {
        if (host->gpus[i].address == gpu->address)
            turn = sharers;
        sharers += nearest_ports(host, &host->gpus[i]) == nearest;
    }
    if (turn < 0 || sharers == 0) {
        sharers = (int)weft_max(weft_divide_up(count, most), 1);
        turn = local_rank % sharers;
    }
    int first = turn * count / sharers;
    int end = first + (int)weft_clamp((turn + 1) * count / sharers - first, 1, most);

    for (int i = 0, seen = 0; i < host->count; i++) {
        bool is_near = nearest >> i & 1;

        host->ports[i].distance = weft_pci_place_distance(gpu, &host->ports[i].place);
        host->ports[i].is_own = is_near && seen >= first && seen < end;
        seen += is_near;
    }
}
