/* Lists the ranges of memory that a rank's calls in a group read and write, to find overlaps. */
#ifndef WEFT_COMM_GROUP_BUFFER_USES_H
#define WEFT_COMM_GROUP_BUFFER_USES_H

#include "comm/group/rank_work.h"

/* One range of one plan or P2P op. A range that is read and written counts as written. */
struct weft_buffer_use {
    uintptr_t begin, end;
    const struct weft_rank_work *entry;
    uint32_t call;        /* index into entry->calls */
    uint32_t item;        /* index into the entry's plans, or its P2P ops if `of_p2p_op` */
    uint32_t queue_index; /* how many of the group's P2P ops come first, to or from the same peer */
    uint32_t sequence;    /* uses with the same number will run in order, so they may overlap */
    bool writes, of_p2p_op;
};

/* The most uses that weft_uses_list() can write for the entry. */
size_t weft_uses_max_count(const struct weft_rank_work *entry);

/* Lists a planned entry's uses, and returns how many. One collective's ranges never overlap. */
size_t weft_uses_list(const struct weft_rank_work *entry, struct weft_buffer_use *uses);

/* Sorts by `begin`, then by `end`, and then as weft_uses_sort_by_call() does. */
void weft_uses_sort_by_range(struct weft_buffer_use *uses, size_t count);

/* Sorts in the order of the calls, with each call's reads before its writes. */
void weft_uses_sort_by_call(struct weft_buffer_use *uses, size_t count);

/* Among uses sorted by range, finds two of different sequences that overlap, one being a write. */
bool weft_uses_find_conflict(const struct weft_buffer_use *uses, size_t count,
                             struct weft_buffer_use pair[2]);

#endif
