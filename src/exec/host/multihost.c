/* Runs multihost plans on host memory. */
#include "base/futex.h"
#include "exec/host/protocols.h"

#include <string.h>

/* What this rank does with one slice in one stage, and the call that it belongs to. */
struct hop_run {
    const struct weft_host *host;
    const struct weft_plan *plan;
    struct weft_hop hop;
};

/* One source or target of a hop: our end of a FIFO, or one of the call's buffers. */
struct end {
    int index; /* of its link; for a buffer WEFT_OWN_BUFFER, and the other fields are unset */
    uint32_t lane;
    const struct weft_link *link;
    struct weft_counts *counts;
};

static struct end end_of(const struct hop_run *hop_run, bool is_target, int index)
{
    const struct weft_dev_comm *dev_comm = &hop_run->host->dev_comm;
    const struct weft_links *links = &dev_comm->protocols[WEFT_PROTOCOL_SIMPLE];
    struct weft_fifo fifo = (is_target ? weft_hop_target : weft_hop_source)(
        &dev_comm->route, &hop_run->plan->multihost, &hop_run->hop, index, 0);

    if (fifo.link == WEFT_OWN_BUFFER)
        return (struct end){.index = WEFT_OWN_BUFFER};
    return (struct end){.index = fifo.link,
                        .lane = fifo.lane,
                        .link = &links->of[fifo.link],
                        .counts = weft_counts_of(links, fifo.lane, (uint32_t)fifo.link)};
}

static int end_count(const struct hop_run *hop_run, bool is_target)
{
    return is_target ? weft_hop_targets(&hop_run->hop) : weft_hop_sources(&hop_run->hop);
}

/* The acquires pair with the releases in the peer's publish(), or the proxy's. */
static bool is_ready(const struct hop_run *hop_run, bool is_target, struct end end)
{
    if (end.index == WEFT_OWN_BUFFER)
        return true;
    const struct weft_fifo_flags *flags = &end.link->in_flags[end.lane];
    uint32_t depth = end.link->depth;

    if (is_target)
        return weft_count_reached(__atomic_load_n(&flags->freed, __ATOMIC_ACQUIRE),
                                  weft_freed_for(depth, end.counts->sent + 1));
    return weft_count_reached(__atomic_load_n(&flags->filled, __ATOMIC_ACQUIRE),
                              end.counts->received + 1) &&
           flags->marks[weft_slot_index(depth, end.counts->received)] ==
               weft_host_mark(hop_run->host, hop_run->plan);
}

static bool can_run(const struct hop_run *hop_run)
{
    for (int is_target = 0; is_target < 2; is_target++)
        for (int i = 0; i < end_count(hop_run, is_target); i++)
            if (!is_ready(hop_run, is_target, end_of(hop_run, is_target, i)))
                return false;
    return true;
}

static struct weft_clip own_block_of(const struct hop_run *hop_run)
{
    return weft_multihost_clip(hop_run->plan, hop_run->host->dev_comm.rank, hop_run->hop.input_at,
                               hop_run->hop.bytes);
}

/* An AllGather that runs as an AllReduce builds its input in the output: our block amid zeros. */
static const char *own_input(const struct hop_run *hop_run)
{
    const struct weft_plan *plan = hop_run->plan;

    if (plan->multihost.padding != WEFT_PADDED_INPUT)
        return plan->input + hop_run->hop.input_at;
    char *slice = plan->output + hop_run->hop.output_at;
    struct weft_clip clip = own_block_of(hop_run);

    memmove(slice + clip.slice_at, plan->input + clip.block_at, clip.bytes);
    memset(slice, 0, clip.slice_at);
    memset(slice + clip.slice_at + clip.bytes, 0, hop_run->hop.bytes - clip.slice_at - clip.bytes);
    return slice;
}

/*
 * Returns where the hop's source `index` lies. Also sets `scalar`, which comes in as our own
 * PreMulSum scalar, to that source's factor: its sender's scalar in a PreMulSum, and otherwise the
 * number of ranks whose inputs it holds.
 */
static const char *source_address(const struct hop_run *hop_run, int index, uint64_t *scalar)
{
    struct end end = end_of(hop_run, false, index);

    if (hop_run->hop.op != WEFT_PREMUL_SUM)
        *scalar = weft_member_ranks(&hop_run->host->dev_comm.route, hop_run->hop.from.level,
                                    weft_set_member(hop_run->hop.from.members, index));
    if (end.index == WEFT_OWN_BUFFER || hop_run->hop.forwards_input)
        return own_input(hop_run);
    uint32_t depth = end.link->depth, count = end.counts->received;

    if (hop_run->hop.op == WEFT_PREMUL_SUM)
        *scalar = end.link->in_flags[end.lane].slot_meta[weft_slot_index(depth, count)];
    return end.link->in_slots + weft_slot_at(depth, end.link->slot_bytes, end.lane, count);
}

static char *target_address(const struct hop_run *hop_run, int index)
{
    struct end end = end_of(hop_run, true, index);

    if (end.index == WEFT_OWN_BUFFER)
        return hop_run->plan->output + (hop_run->plan->multihost.padding == WEFT_PADDED_OUTPUT
                                            ? own_block_of(hop_run).block_at
                                            : hop_run->hop.output_at);
    return end.link->out_slots +
           weft_slot_at(end.link->depth, end.link->slot_bytes, end.lane, end.counts->sent);
}

static bool skips_slot(const struct hop_run *hop_run, int index)
{
    const struct weft_link *link = end_of(hop_run, true, index).link;

    return link &&
           weft_hop_skips_slot(hop_run->plan, link->remote, link->in_flags == link->out_flags);
}

static void move(const struct hop_run *hop_run, bool own_block_only)
{
    const struct weft_hop *hop = &hop_run->hop;
    const char *sources[WEFT_MAX_LOCAL_RANKS] = {NULL};
    char *targets[WEFT_MAX_LOCAL_RANKS + 1];
    uint64_t scalars[WEFT_MAX_LOCAL_RANKS];
    struct weft_clip clip =
        own_block_only ? own_block_of(hop_run) : (struct weft_clip){.bytes = hop->bytes};
    struct weft_reduction reduction = {.datatype = hop_run->plan->datatype,
                                       .op = hop->op,
                                       .bytes = hop->bytes,
                                       .source_count = weft_hop_sources(hop),
                                       .target_count = weft_hop_targets(hop),
                                       .ranks = (int)hop->ranks,
                                       .sources = sources,
                                       .targets = targets,
                                       .scalars = scalars};

    for (int i = 0; i < reduction.source_count; i++) {
        scalars[i] = weft_host_scalar(hop_run->plan);
        sources[i] = source_address(hop_run, i, &scalars[i]);
    }
    for (int i = 0; i < reduction.target_count; i++) {
        targets[i] = target_address(hop_run, i);
        if (!hop->reduces && sources[0] && !(hop->forwards_input && skips_slot(hop_run, i)))
            memmove(targets[i], sources[0] + clip.slice_at, clip.bytes);
    }
    if (hop->reduces)
        weft_host_reduce(hop_run->host->isa, &reduction);
}

static void publish(const struct hop_run *hop_run, bool is_target, struct end end)
{
    if (end.index == WEFT_OWN_BUFFER)
        return;
    struct weft_fifo_flags *out = &end.link->out_flags[end.lane];
    uint32_t count = is_target ? end.counts->sent++ : end.counts->received++;
    uint64_t mark = weft_host_mark(hop_run->host, hop_run->plan);

    if (end.link->remote) {
        enum weft_request_kind kind = is_target ? WEFT_REQUEST_SLICE : WEFT_REQUEST_CREDIT;

        if (is_target && hop_run->hop.forwards_input) {
            kind = WEFT_REQUEST_ZCOPY;
            out->sources[weft_slot_index(end.link->depth, count)] =
                hop_run->plan->multihost.input_place + hop_run->hop.input_at;
        }
        weft_host_ask_proxy(hop_run->host,
                            (struct weft_proxy_request){.remote = end.link->remote,
                                                        .lane = end.lane,
                                                        .kind = kind,
                                                        .mark = mark,
                                                        .bytes = hop_run->hop.bytes});
        return;
    }
    if (is_target) {
        out->marks[weft_slot_index(end.link->depth, count)] = mark;
        out->slot_meta[weft_slot_index(end.link->depth, count)] = weft_host_scalar(hop_run->plan);
    }
    /* Pairs with the acquire in the peer's is_ready(). */
    __atomic_store_n(is_target ? &out->filled : &out->freed, count + 1, __ATOMIC_RELEASE);
    if (end.link->doorbell)
        weft_futex_wake(end.link->doorbell);
}

/* Advances `chunk` to the stage's next hop, and puts it in `hop_run`. Returns false at the end. */
static bool find_next_hop(struct hop_run *hop_run, int stage, uint32_t *chunk)
{
    for (; *chunk < hop_run->plan->chunks; ++*chunk) {
        hop_run->hop =
            weft_multihost_hop(&hop_run->host->dev_comm.route, hop_run->plan, stage, 0, *chunk);
        if (hop_run->hop.bytes)
            return true;
    }
    return false;
}

bool weft_host_try_multihost(const struct weft_host *host, const struct weft_plan *plan,
                             struct weft_host_multihost_progress *multihost)
{
    struct hop_run hop_run = {.host = host, .plan = plan};
    int stages = weft_multihost_stages(&host->dev_comm.route);
    bool moved = false;

    for (int stage = 0; stage < stages; stage++) {
        uint32_t *chunk = &multihost->chunks[stage], before = *chunk;

        if (find_next_hop(&hop_run, stage, chunk) && can_run(&hop_run)) {
            move(&hop_run, plan->multihost.padding == WEFT_PADDED_OUTPUT && stage == stages - 1);
            for (int is_target = 1; is_target >= 0; is_target--)
                for (int i = 0; i < end_count(&hop_run, is_target); i++)
                    publish(&hop_run, is_target, end_of(&hop_run, is_target, i));
            ++*chunk;
        }
        moved |= *chunk != before;
    }
    return moved;
}

bool weft_host_multihost_is_done(const struct weft_host *host, const struct weft_plan *plan,
                                 const struct weft_host_multihost_progress *multihost)
{
    for (int stage = 0; stage < weft_multihost_stages(&host->dev_comm.route); stage++)
        if (multihost->chunks[stage] < plan->chunks)
            return false;
    /* If the network reads our input in place, wait for that: the next plan may overwrite it. */
    return !plan->multihost.input_place || weft_host_is_delivered(host);
}

void weft_host_record_multihost_waits(const struct weft_host *host, const struct weft_plan *plan,
                                      const struct weft_host_multihost_progress *multihost)
{
    struct hop_run hop_run = {.host = host, .plan = plan};

    if (plan->multihost.input_place && !weft_host_is_delivered(host))
        weft_connections_record_late_ack(host->connections);
    for (int stage = 0; stage < weft_multihost_stages(&host->dev_comm.route); stage++) {
        uint32_t chunk = multihost->chunks[stage];

        if (!find_next_hop(&hop_run, stage, &chunk))
            continue;
        for (int is_target = 0; is_target < 2; is_target++)
            for (int i = 0; i < end_count(&hop_run, is_target); i++) {
                struct end end = end_of(&hop_run, is_target, i);

                if (!is_ready(&hop_run, is_target, end))
                    weft_connections_record_wait(host->connections, WEFT_PROTOCOL_SIMPLE, end.index,
                                                 WEFT_AWAITS_COLLECTIVE);
            }
    }
}
