#include "transport/net/carrier_select.h"

#include "transport/net/carrier.h"
#include "transport/net/unsupported_fabric.h"
#include "weft/log.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define NOBODY (-1)
#define OBSTACLE_BYTES 320

/* The lowest rank that prefers one carrier, that has it, and that lacks it; or NOBODY. */
struct support {
    int prefers, has, lacks;
    int differs;    /* has the carrier, but on another fabric than rank `has` */
    uint8_t fabric; /* of rank `has` */
};

const char *weft_carrier_wanted_name(const struct weft_net_self *self,
                                     char text[WEFT_SETTING_TEXT_MAX])
{
    return weft_config_text(WEFT_SETTING_NET, text)[0] || !self->wanted ? text : self->wanted;
}

/* Matches the names of Google's plugin, and of NVIDIA's, which end in a version. */
bool weft_carrier_names_verbs(const char *name)
{
    return strcasecmp(name, "gIB") == 0 || strncasecmp(name, "IBext", strlen("IBext")) == 0 ||
           strncasecmp(name, "NCCL RDMA Plugin", strlen("NCCL RDMA Plugin")) == 0;
}

weft_status weft_carrier_read_preference(const struct weft_net_self *self, uint8_t *preference)
{
    char text[WEFT_SETTING_TEXT_MAX];
    const char *name = weft_carrier_wanted_name(self, text);
    struct weft_carrier_offer offer;
    void *plugin;

    *preference = name[0] ? WEFT_CARRIER_PLUGIN : WEFT_CARRIER_ANY;
    for (int id = 0; id < WEFT_CARRIER_COUNT; id++)
        if (weft_carriers[id]->nccl_name && strcasecmp(name, weft_carriers[id]->nccl_name) == 0)
            *preference = (uint8_t)id;
    if (!weft_carrier_names_verbs(name))
        return WEFT_OK;
    WEFT_TRY(weft_carrier_plugin.open(self, &offer, &plugin));
    if (plugin) {
        weft_carrier_plugin.close(plugin);
    } else {
        weft_log_info(self->rank, "taking the network %s to mean verbs: %s", name, offer.why_not);
        *preference = WEFT_CARRIER_VERBS;
    }
    return WEFT_OK;
}

static const char *name_network(enum weft_carrier_id id)
{
    return weft_carriers[id]->nccl_name ? weft_carriers[id]->nccl_name : "of a plugin";
}

static void keep_first(int *first, int rank, bool matches)
{
    if (matches && *first == NOBODY)
        *first = rank;
}

static weft_status find_support(const struct weft_net_self *self,
                                const struct weft_net_handle *handles, struct support *all)
{
    struct weft_net_info info;

    for (int id = 0; id < WEFT_CARRIER_COUNT; id++)
        all[id] =
            (struct support){.prefers = NOBODY, .has = NOBODY, .lacks = NOBODY, .differs = NOBODY};
    for (int rank = 0; rank < self->nranks; rank++) {
        if (!weft_net_handle_read(&handles[rank], &info))
            return weft_fail(WEFT_ERR_REMOTE, self->rank,
                             "rank %d sent network addresses that cannot be read; load the same "
                             "Weft in every process",
                             rank);
        for (int id = 0; id < WEFT_CARRIER_COUNT; id++) {
            struct support *support = &all[id];
            uint8_t fabric = id == WEFT_CARRIER_FALLBACK ? 1 : info.fabrics[id];

            support->fabric = support->fabric ? support->fabric : fabric;
            keep_first(&support->prefers, rank, info.preference == id);
            keep_first(&support->has, rank, fabric != 0);
            keep_first(&support->lacks, rank, fabric == 0);
            keep_first(&support->differs, rank, fabric != 0 && fabric != support->fabric);
        }
    }
    return WEFT_OK;
}

/* Gives the one carrier that ranks prefer, or WEFT_CARRIER_ANY. Fails if they prefer several. */
static weft_status find_preferred(int rank, const struct support *all,
                                  enum weft_carrier_id *preferred)
{
    *preferred = WEFT_CARRIER_ANY;
    for (int id = 0; id < WEFT_CARRIER_COUNT; id++) {
        if (all[id].prefers == NOBODY)
            continue;
        if (*preferred != WEFT_CARRIER_ANY)
            return weft_fail(WEFT_ERR_USAGE, rank,
                             "rank %d asks for the network %s, but rank %d for %s; set NCCL_NET "
                             "alike on all ranks",
                             all[*preferred].prefers, name_network(*preferred), all[id].prefers,
                             name_network(id));
        *preferred = id;
    }
    return WEFT_OK;
}

static bool is_usable(const struct support *support)
{
    return support->lacks == NOBODY && support->differs == NOBODY;
}

/* Says why the job cannot use carrier `id`. A handle may hold only the start of a rank's reason. */
static void name_obstacle(const struct weft_net_self *self, const struct weft_net_info *own,
                          const struct weft_net_handle *handles, enum weft_carrier_id id,
                          const struct support *support, char obstacle[OBSTACLE_BYTES])
{
    struct weft_net_info other;
    int rank = own->fabrics[id] == 0 ? self->rank : support->lacks;

    if (rank == NOBODY) {
        snprintf(obstacle, OBSTACLE_BYTES,
                 "the adapters of rank %d and rank %d are on different fabrics, %s", support->has,
                 support->differs, weft_carriers[id]->fabric_advice);
        return;
    }
    weft_net_handle_read(&handles[rank], &other);
    if (id == WEFT_CARRIER_PLUGIN && other.preference != id)
        snprintf(obstacle, OBSTACLE_BYTES, "rank %d has no network plugin that works", rank);
    else
        snprintf(obstacle, OBSTACLE_BYTES, "rank %d cannot use %s: %s", rank,
                 id == WEFT_CARRIER_PLUGIN ? "a plugin" : weft_carriers[id]->name,
                 rank == self->rank ? own->why_not : other.why_not);
}

/* True only the first time in a process. It keeps a pid, so that a forked child warns again. */
static bool is_first_warning(void)
{
    static _Atomic(pid_t) warned_by;
    pid_t process = getpid();

    return atomic_exchange(&warned_by, process) != process;
}

static void warn_of_tcp(int rank, bool some_have_verbs, const char *obstacle)
{
    const char *device = some_have_verbs ? NULL : weft_unsupported_fabric_find("");

    if (device && is_first_warning())
        weft_log_warning(
            rank,
            "using TCP between hosts, although this machine has %s; put aws-ofi-nccl's "
            "libnccl-net.so on the library path, or set NCCL_NET=Socket to accept that",
            device);
    else if (some_have_verbs && is_first_warning())
        weft_log_warning(rank,
                         "using TCP between hosts, which is much slower than verbs, because %s; "
                         "set NCCL_NET=Socket to accept that",
                         obstacle);
}

static weft_status refuse(const struct weft_net_self *self, enum weft_carrier_id preferred,
                          const char *obstacle)
{
    char text[WEFT_SETTING_TEXT_MAX];
    const char *name = weft_carrier_wanted_name(self, text);

    if (preferred == WEFT_CARRIER_PLUGIN)
        return weft_fail(WEFT_ERR_USAGE, self->rank,
                         "NCCL_NET%s%s or netName names a plugin's network, but %s; check "
                         "NCCL_NET_PLUGIN, or use IB or Socket",
                         name[0] ? "=" : "", name, obstacle);
    return weft_fail(WEFT_ERR_USAGE, self->rank, "NCCL_NET=%s or netName rules out TCP, but %s",
                     weft_carrier_names_verbs(name) ? name : name_network(preferred), obstacle);
}

weft_status weft_carrier_select(const struct weft_net_self *self, const struct weft_net_info *own,
                                const struct weft_net_handle *handles, enum weft_carrier_id *chosen)
{
    struct support all[WEFT_CARRIER_COUNT];
    const struct support *plugin = &all[WEFT_CARRIER_PLUGIN], *verbs = &all[WEFT_CARRIER_VERBS];
    enum weft_carrier_id preferred;
    char obstacle[OBSTACLE_BYTES];

    WEFT_TRY(find_support(self, handles, all));
    WEFT_TRY(find_preferred(self->rank, all, &preferred));
    if (preferred != WEFT_CARRIER_ANY) {
        *chosen = preferred;
        if (preferred == WEFT_CARRIER_FALLBACK || is_usable(&all[preferred]))
            return WEFT_OK;
        name_obstacle(self, own, handles, preferred, &all[preferred], obstacle);
        return refuse(self, preferred, obstacle);
    }
    for (*chosen = 0; *chosen < WEFT_CARRIER_FALLBACK && !is_usable(&all[*chosen]);)
        ++*chosen;
    if (*chosen != WEFT_CARRIER_PLUGIN && plugin->has != NOBODY && is_first_warning()) {
        name_obstacle(self, own, handles, WEFT_CARRIER_PLUGIN, plugin, obstacle);
        weft_log_warning(self->rank,
                         "using %s between hosts, and not the plugin of rank %d, because %s; set "
                         "NCCL_NET_PLUGIN=none to accept that",
                         weft_carriers[*chosen]->name, plugin->has, obstacle);
    }
    if (*chosen != WEFT_CARRIER_FALLBACK)
        return WEFT_OK;
    name_obstacle(self, own, handles, WEFT_CARRIER_VERBS, verbs, obstacle);
    if (!weft_config_number(WEFT_SETTING_IB_DISABLE))
        warn_of_tcp(self->rank, verbs->has != NOBODY || own->has_adapter, obstacle);
    weft_log_info(self->rank, "using TCP between hosts, because %s", obstacle);
    return WEFT_OK;
}
