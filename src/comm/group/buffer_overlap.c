/* Finds calls of a group whose buffers overlap, and either orders them or refuses the group. */
#include "base/config.h"
#include "comm/group/call_check.h"
#include "comm/group/group_end.h"

#include <stdio.h>
#include <stdlib.h>

/*
 * Marks each plan that must start a new launch. A use's `sequence` says how many plans must finish
 * before it, and a new launch waits for all the plans before its first.
 */
static void start_launches(const struct weft_work *work, struct weft_buffer_use *uses, size_t count)
{
    uint32_t first = 0;

    weft_uses_sort_by_call(uses, count);
    for (const struct weft_buffer_use *use = uses; use < uses + count; use++)
        if (use->sequence > first && use->item > first) {
            first = use->item;
            ((struct weft_plan *)work->plans)[first].follows = true;
        }
}

/*
 * Sets each use's `sequence` to the number of plans that must finish first, and returns whether any
 * has to wait. The uses overlap in a chain and count as one buffer, which may cost extra launches.
 */
static bool find_dependencies(struct weft_buffer_use *uses, size_t count)
{
    uint32_t after_any = 0, after_writer = 0;
    bool found = false;

    weft_uses_sort_by_call(uses, count);
    for (struct weft_buffer_use *use = uses; use < uses + count; use++) {
        use->sequence = use->writes ? after_any : after_writer;
        found |= use->sequence > 0;
        after_any = use->item + 1;
        after_writer = use->writes ? after_any : after_writer;
    }
    return found;
}

/* A kernel runs its plans in parallel, so one that needs another's buffer starts a new launch. */
static void order_plans(const struct weft_work *work, struct weft_buffer_use *uses, size_t count)
{
    bool found = false;

    for (size_t first = 0, end = 0; first < count; first = end) {
        uintptr_t reach = uses[first].end;

        for (; end < count && uses[end].begin < reach; end++)
            reach = uses[end].end > reach ? uses[end].end : reach;
        found |= find_dependencies(uses + first, end - first);
    }
    if (found)
        start_launches(work, uses, count);
}

/* Moves the plans' uses to the end, and returns where they start. Both parts stay sorted. */
static size_t put_plans_last(struct weft_buffer_use *uses, size_t count)
{
    size_t p2p_ops = 0;

    for (size_t i = 0; i < count; i++)
        if (uses[i].of_p2p_op) {
            struct weft_buffer_use use = uses[i];

            uses[i] = uses[p2p_ops];
            uses[p2p_ops++] = use;
        }
    if (p2p_ops > 0)
        weft_uses_sort_by_range(uses + p2p_ops, count - p2p_ops);
    return p2p_ops;
}

/* Gives one number to uses that can be ordered: 0 to all plans, and one to each P2P range. */
static void assign_sequences(struct weft_buffer_use *uses, size_t count)
{
    const struct weft_buffer_use *last = NULL;

    for (struct weft_buffer_use *use = uses; use < uses + count; use++) {
        if (!use->of_p2p_op)
            continue;
        use->sequence =
            !last ? 1 : last->sequence + (last->begin != use->begin || last->end != use->end);
        last = use;
    }
}

/* Orders one rank's calls. Returns NULL, or why that is impossible and the two uses to blame. */
static const char *order_entry(const struct weft_rank_work *entry, struct weft_buffer_use *uses,
                               size_t count, struct weft_buffer_use pair[2])
{
    const char *reason = NULL;

    weft_uses_sort_by_range(uses, count);
    assign_sequences(uses, count);
    if (weft_uses_find_conflict(uses, count, pair))
        return pair[0].of_p2p_op && pair[1].of_p2p_op
                   ? "sends and receives can share only a whole buffer"
                   : "sends and receives run beside collectives, and between hosts so do AlltoAll, "
                     "Gather and Scatter";
    size_t p2p_ops = put_plans_last(uses, count);

    for (size_t first = 0, end = 0; first < p2p_ops && !reason; first = end) {
        while (end < p2p_ops && uses[end].sequence == uses[first].sequence)
            end++;
        reason = weft_p2p_deps_make(uses + first, end - first, pair);
    }
    if (!reason && !entry->comm->executor->runs_plans_in_order)
        order_plans(&entry->work, uses + p2p_ops, count - p2p_ops);
    return reason;
}

/*
 * Whether the entry's calls reach their first stream in the order in which the program made them.
 * They may not if co-located ranks merge their launches, or if entries' calls were interleaved.
 */
static bool keeps_stream_order(const struct weft_rank_work *entry)
{
    return entry->call_count && entry->comm->keeps_stream_order && !entry->interleaved;
}

/* A number that the entry shares with those that its stream runs before or after it. */
static uint32_t sequence_of(const struct weft_rank_work *entries,
                            const struct weft_rank_work *entry)
{
    uint32_t sequence = 0;

    for (const struct weft_rank_work *other = entries; other != entry;
         other = other->next, sequence++)
        if (keeps_stream_order(entry) && keeps_stream_order(other) &&
            entry->comm->device == other->comm->device && entry->streams[0] == other->streams[0])
            break;
    return sequence;
}

static void describe(const struct weft_buffer_use *use, char *text, size_t size)
{
    const struct weft_call *call = &use->entry->calls[use->call];
    const char *peer_is = weft_collective_peer_is(call->collective);
    char peer[32] = "";

    if (peer_is)
        snprintf(peer, sizeof peer, ", %s %d", peer_is, call->peer);
    snprintf(text, size, "rank %d's call %u, %s(%zu x %s%s), %s %zu bytes at %p",
             use->entry->comm->rank, use->call + 1, weft_collective_name(call->collective),
             call->count, weft_datatypes[call->datatype].name, peer,
             use->writes ? "writes" : "reads", (size_t)(use->end - use->begin), (void *)use->begin);
}

static weft_status refuse(const struct weft_buffer_use pair[2], const char *reason)
{
    bool swaps = pair[0].entry == pair[1].entry && pair[0].call > pair[1].call;
    char first[160], second[160];

    describe(&pair[swaps], first, sizeof first);
    describe(&pair[!swaps], second, sizeof second);
    return weft_fail(WEFT_ERR_ARGUMENT, pair[0].entry->comm->rank,
                     "buffers overlap in a group: %s, and %s, but %s: use separate buffers or "
                     "groups",
                     first, second, reason);
}

/* With WEFT_CHECK_OVERLAP=0 a refused entry runs unordered, since half an order could deadlock. */
static void forget_order(const struct weft_work *work)
{
    struct weft_p2p_op *p2p_ops = (struct weft_p2p_op *)work->p2p_ops;

    for (size_t i = 0; i < work->plan_count; i++)
        ((struct weft_plan *)work->plans)[i].follows = false;
    for (size_t i = 0; i < work->p2p_op_count; i++)
        p2p_ops[i].awaited = p2p_ops[i].follows = false;
}

static weft_status resolve(const struct weft_rank_work *entries, struct weft_buffer_use *uses)
{
    struct weft_buffer_use pair[2];
    size_t count = 0;

    for (const struct weft_rank_work *entry = entries; entry; entry = entry->next) {
        size_t own = entry->call_count ? weft_uses_list(entry, uses + count) : 0;
        const char *reason = own > 1 ? order_entry(entry, uses + count, own, pair) : NULL;

        if (reason && weft_config_number(WEFT_SETTING_CHECK_OVERLAP))
            return refuse(pair, reason);
        if (reason)
            forget_order(&entry->work);
        for (uint32_t sequence = sequence_of(entries, entry); own > 0; own--)
            uses[count++].sequence = sequence;
    }
    if (!entries->next)
        return WEFT_OK;
    weft_uses_sort_by_range(uses, count);
    if (weft_uses_find_conflict(uses, count, pair) &&
        weft_config_number(WEFT_SETTING_CHECK_OVERLAP))
        return refuse(pair, "they are of different ranks or communicators, which run side by side");
    return WEFT_OK;
}

weft_status weft_overlap_resolve(struct weft_rank_work *entries)
{
    size_t most = 0;

    /*
     * A single call's buffers were checked when it was added. It needs ordering only if it is an
     * in-place AlltoAll between hosts, which runs as sends and receives on one buffer.
     */
    if (!entries ||
        (!entries->next && entries->call_count == 1 &&
         (!entries->work.p2p_op_count || entries->calls->input != entries->calls->output)))
        return WEFT_OK;
    for (const struct weft_rank_work *entry = entries; entry; entry = entry->next)
        most += weft_uses_max_count(entry);
    if (most == 0)
        return WEFT_OK;
    struct weft_buffer_use *uses = malloc(most * sizeof *uses);
    if (!uses)
        return weft_fail(WEFT_ERR_SYSTEM, entries->comm->rank, "out of memory");
    weft_status status = resolve(entries, uses);
    free(uses);
    return status;
}
