/* A plugin registers memory with one comm at a time, so a region has handles for each link. */
#include "transport/plugin/link.h"

#include "base/sizes.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

struct weft_plugin_region *weft_plugin_region_add(struct weft_plugin_carrier *carrier,
                                                  const struct weft_net_memory *memory)
{
    int kinds = carrier->choice.gpu_kinds;
    /* A link that connects later needs the descriptor too. */
    int dmabuf = memory->on_gpu && memory->dmabuf >= 0 && kinds & WEFT_PLUGIN_DMABUF
                     ? fcntl(memory->dmabuf, F_DUPFD_CLOEXEC, 0)
                     : -1;
    struct weft_plugin_region *region = NULL;

    errno = EOPNOTSUPP;
    if (!memory->on_gpu || dmabuf >= 0 || kinds & WEFT_PLUGIN_CUDA)
        region = calloc(1, sizeof *region + (size_t)carrier->nranks * sizeof *region->mrs);
    if (!region) {
        if (dmabuf >= 0)
            close(dmabuf);
        return NULL;
    }
    region->region = (struct weft_net_region){memory->base, memory->bytes, 0};
    region->on_gpu = memory->on_gpu;
    region->dmabuf = dmabuf;
    LIST_INSERT_HEAD(&carrier->regions, region, entry);
    return region;
}

void weft_plugin_region_free(struct weft_plugin_region *region)
{
    if (!region)
        return;
    LIST_REMOVE(region, entry);
    if (region->dmabuf >= 0)
        close(region->dmabuf);
    free(region);
}

static struct weft_plugin_mr *mr_of(struct weft_plugin_region *region,
                                    const struct weft_plugin_link *link,
                                    enum weft_plugin_channel_id channel)
{
    return &region->mrs[link->peer][channel == WEFT_PAYLOADS_IN];
}

/* A dmabuf covers whole pages of the host, so the memory is then registered in those. */
static int join(struct weft_plugin_region *region, const struct weft_plugin_link *link,
                enum weft_plugin_channel_id channel)
{
    const struct weft_plugin_choice *choice = &link->carrier->choice;
    const struct weft_plugin_functions *functions = choice->plugin.functions;
    struct weft_plugin_mr *mr = mr_of(region, link, channel);
    void *comm = link->channels[channel].comm;
    char *base = region->region.base;
    size_t bytes = region->region.bytes;
    int result = -1;

    if (mr->exists)
        return 0;
    if (region->dmabuf >= 0) {
        size_t page = (size_t)sysconf(_SC_PAGESIZE), before = (uintptr_t)base % page;

        result = functions->reg_dmabuf(comm, base - before, weft_round_up(before + bytes, page),
                                       WEFT_PLUGIN_CUDA, 0, region->dmabuf, &mr->handle);
    }
    if (result != 0 && (!region->on_gpu || choice->gpu_kinds & WEFT_PLUGIN_CUDA))
        result = functions->reg_mr(
            comm, base, bytes, region->on_gpu ? WEFT_PLUGIN_CUDA : WEFT_PLUGIN_HOST, &mr->handle);
    mr->exists = result == 0;
    return result;
}

const struct weft_plugin_mr *weft_plugin_region_mr(struct weft_plugin_region *region,
                                                   struct weft_plugin_link *link,
                                                   enum weft_plugin_channel_id channel)
{
    char cause[WEFT_PLUGIN_CAUSE_BYTES], reason[sizeof link->fault];
    int result = join(region, link, channel);

    if (result == 0)
        return mr_of(region, link, channel);
    snprintf(reason, sizeof reason, "%s for %" PRIu64 " MiB; %s",
             weft_plugin_cause("regMr", result, cause),
             weft_divide_up(region->region.bytes, WEFT_MIB),
             region->on_gpu ? "NCCL_NET_GDR_LEVEL=LOC avoids GPU memory" : "check `ulimit -l`");
    weft_plugin_link_fail(link, reason);
    return NULL;
}

void weft_plugin_region_leave(struct weft_plugin_region *region, struct weft_plugin_link *link)
{
    for (int in = 0; in < 2; in++) {
        struct weft_plugin_mr *mr = &region->mrs[link->peer][in];

        if (mr->exists)
            link->carrier->choice.plugin.functions->dereg_mr(
                link->channels[in ? WEFT_PAYLOADS_IN : WEFT_PAYLOADS_OUT].comm, mr->handle);
        *mr = (struct weft_plugin_mr){0};
    }
}

/* Takes the lock from another thread. `waiters` makes the proxy yield it between polls. */
static void lock_beside_poll(struct weft_plugin_carrier *carrier)
{
    atomic_fetch_add(&carrier->waiters, 1);
    pthread_mutex_lock(&carrier->lock);
    atomic_fetch_sub(&carrier->waiters, 1);
}

static bool is_receiving_into(const struct weft_plugin_link *link,
                              const struct weft_plugin_region *region)
{
    for (uint32_t count = link->in.flushed; count != link->in.posted; count++) {
        const struct weft_plugin_part *part = &link->in.parts[count % WEFT_PLUGIN_WINDOW];

        if (part->request && part->region == region)
            return true;
    }
    return false;
}

/* Frees a region. A link receiving into it fails, since only a close cancels a receive. */
static void remove_region(struct weft_plugin_carrier *carrier, struct weft_plugin_region *region)
{
    for (struct weft_plugin_link *link = TAILQ_FIRST(&carrier->polled); link;
         link = TAILQ_NEXT(link, entry)) {
        if (link->socket < 0)
            continue;
        if (is_receiving_into(link, region)) {
            weft_plugin_link_fail(link, "memory was deregistered while it was writing there");
            weft_plugin_link_close_payloads(link);
        }
        weft_plugin_region_leave(region, link);
    }
    weft_plugin_region_free(region);
}

/* Links that connect later register the region when they first use it. */
struct weft_net_region *weft_plugin_register(void *opened, const struct weft_net_memory *memory)
{
    struct weft_plugin_carrier *carrier = opened;

    lock_beside_poll(carrier);
    struct weft_plugin_region *region = weft_plugin_region_add(carrier, memory);

    weft_plugin_expect_warnings(true);
    for (struct weft_plugin_link *link = TAILQ_FIRST(&carrier->polled); link && region;
         link = TAILQ_NEXT(link, entry)) {
        if (link->socket < 0 || !link->is_connected || link->deadline ||
            (join(region, link, WEFT_PAYLOADS_OUT) == 0 &&
             join(region, link, WEFT_PAYLOADS_IN) == 0))
            continue;
        remove_region(carrier, region);
        region = NULL;
        errno = ENOMEM;
    }
    weft_plugin_expect_warnings(false);
    if (region)
        region->region.key = ++carrier->last_key;
    pthread_mutex_unlock(&carrier->lock);
    return region ? &region->region : NULL;
}

void weft_plugin_deregister(void *opened, struct weft_net_region *region)
{
    struct weft_plugin_carrier *carrier = opened;

    lock_beside_poll(carrier);
    remove_region(carrier, (struct weft_plugin_region *)region);
    pthread_mutex_unlock(&carrier->lock);
}
