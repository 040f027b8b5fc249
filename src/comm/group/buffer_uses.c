#include "comm/group/buffer_uses.h"

#include "comm/group/call_check.h"
#include "comm/group/p2p_ops.h"
#include "plan/schedule.h"

#include <stdlib.h>

/* An in-place plan has three ranges (before, at and after our block), plus a PreMulSum scalar. */
#define MAX_USES_OF_PLAN 4

struct list {
    struct weft_buffer_use *next;
    struct weft_buffer_use common;
};

static void add(struct list *list, const void *at, size_t from, size_t to, bool writes)
{
    if (from >= to)
        return;
    *list->next = list->common;
    list->next->begin = (uintptr_t)at + from;
    list->next->end = (uintptr_t)at + to;
    list->next++->writes = writes;
}

/* Lists a collective's ranges. In place, only reductions and AlltoAll write our own block. */
static void add_plan(struct list *list, const struct weft_call *call, int rank, int nranks)
{
    struct weft_extents bytes = weft_call_extents(call, rank, nranks);

    if (call->scalar_at && call->count)
        add(list, call->scalar_at, 0, weft_datatypes[call->datatype].bytes, false);
    if (!weft_call_is_in_place(call, bytes, rank)) {
        add(list, call->input, 0, bytes.input, false);
        add(list, call->output, 0, bytes.output, true);
        return;
    }
    bool gathers = bytes.output > bytes.input;
    const void *larger = gathers ? call->output : call->input;
    size_t whole = gathers ? bytes.output : bytes.input, own = gathers ? bytes.input : bytes.output;
    size_t before = own < whole ? own * (size_t)rank : 0;

    add(list, larger, 0, before, gathers);
    add(list, larger, before, before + own,
        weft_collective_reduces(call->collective) || call->collective == WEFT_ALL_TO_ALL);
    add(list, larger, before + own, whole, gathers);
}

static void add_p2p_ops(struct list *list, const struct weft_work *work, int rank)
{
    const struct weft_p2p_op *p2p_ops = work->p2p_ops;

    list->common.of_p2p_op = true;
    for (uint32_t i = 0; i < work->p2p_op_count; i++) {
        bool goes_on = i > 0 && weft_queue_key(&p2p_ops[i]) == weft_queue_key(&p2p_ops[i - 1]);

        list->common.item = i;
        list->common.queue_index = goes_on ? list->common.queue_index + 1 : 0;
        list->common.call = work->callers[i].reader;
        if (!p2p_ops[i].receiving)
            add(list, p2p_ops[i].input, 0, p2p_ops[i].bytes, false);
        list->common.call = work->callers[i].writer;
        if (p2p_ops[i].receiving || p2p_ops[i].peer == rank)
            add(list, p2p_ops[i].output, 0, p2p_ops[i].bytes, true);
    }
}

size_t weft_uses_max_count(const struct weft_rank_work *entry)
{
    return MAX_USES_OF_PLAN * entry->work.plan_count + 2 * entry->work.p2p_op_count;
}

size_t weft_uses_list(const struct weft_rank_work *entry, struct weft_buffer_use *uses)
{
    const struct weft_comm *comm = entry->comm;
    struct list list = {uses, {.entry = entry}};

    for (; list.common.call < entry->call_count; list.common.call++) {
        const struct weft_call *call = &entry->calls[list.common.call];

        if (!weft_p2p_ops_carry(comm->connections, call))
            add_plan(&list, call, comm->rank, comm->nranks);
        list.common.item += !weft_call_is_p2p_op(call);
    }
    add_p2p_ops(&list, &entry->work, comm->rank);
    return (size_t)(list.next - uses);
}

static int by_call(const void *a, const void *b)
{
    const struct weft_buffer_use *first = a, *second = b;

    if (first->call != second->call)
        return first->call < second->call ? -1 : 1;
    return first->writes - second->writes;
}

static int by_range(const void *a, const void *b)
{
    const struct weft_buffer_use *first = a, *second = b;

    if (first->begin != second->begin)
        return first->begin < second->begin ? -1 : 1;
    if (first->end != second->end)
        return first->end < second->end ? -1 : 1;
    return by_call(a, b);
}

void weft_uses_sort_by_range(struct weft_buffer_use *uses, size_t count)
{
    qsort(uses, count, sizeof *uses, by_range);
}

void weft_uses_sort_by_call(struct weft_buffer_use *uses, size_t count)
{
    qsort(uses, count, sizeof *uses, by_call);
}

/* `first` is the use with the highest `end` so far. `second` is the same among other sequences. */
struct furthest {
    const struct weft_buffer_use *first, *second;
};

static void note(struct furthest *furthest, const struct weft_buffer_use *use)
{
    const struct weft_buffer_use *first = furthest->first;
    bool is_other = first && first->sequence != use->sequence;

    if (!first || use->end > first->end)
        *furthest = (struct furthest){use, is_other ? first : furthest->second};
    else if (is_other && (!furthest->second || use->end > furthest->second->end))
        furthest->second = use;
}

bool weft_uses_find_conflict(const struct weft_buffer_use *uses, size_t count,
                             struct weft_buffer_use pair[2])
{
    struct furthest any = {0}, writer = {0};

    for (const struct weft_buffer_use *use = uses; use < uses + count; use++) {
        struct furthest rivals = use->writes ? any : writer;
        const struct weft_buffer_use *rival =
            rivals.first && rivals.first->sequence == use->sequence ? rivals.second : rivals.first;

        if (rival && rival->end > use->begin) {
            pair[0] = *rival;
            pair[1] = *use;
            return true;
        }
        note(&any, use);
        if (use->writes)
            note(&writer, use);
    }
    return false;
}
