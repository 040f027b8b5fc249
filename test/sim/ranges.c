#include "ranges.h"

#include "support.h"

#include <stdlib.h>
#include <string.h>

/* The first range that ends after `at`. */
static size_t find(const struct sim_ranges *ranges, uint64_t at)
{
    size_t low = 0, high = ranges->count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (ranges->items[middle].end > at)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool sim_ranges_overlap(const struct sim_ranges *ranges, uint64_t at, uint64_t bytes)
{
    size_t next = find(ranges, at);

    return next < ranges->count && ranges->items[next].begin < at + bytes;
}

bool sim_ranges_cover(const struct sim_ranges *ranges, uint64_t at, uint64_t bytes)
{
    size_t next = find(ranges, at);

    return next < ranges->count && ranges->items[next].begin <= at &&
           ranges->items[next].end >= at + bytes;
}

bool sim_ranges_add(struct sim_ranges *ranges, uint64_t at, uint64_t bytes)
{
    struct sim_range *items = ranges->items;
    size_t next = find(ranges, at), later = ranges->count - next;
    uint64_t end = at + bytes;

    if (later && items[next].begin < end)
        return false;
    bool joins_last = next > 0 && items[next - 1].end == at;
    bool joins_next = later && items[next].begin == end;

    if (joins_last && joins_next) {
        items[next - 1].end = items[next].end;
        memmove(items + next, items + next + 1, (later - 1) * sizeof *items);
        ranges->count--;
    } else if (joins_last) {
        items[next - 1].end = end;
    } else if (joins_next) {
        items[next].begin = at;
    } else {
        items = ranges->items = sim_grow(items, ranges->count++, sizeof *items);
        memmove(items + next + 1, items + next, later * sizeof *items);
        items[next] = (struct sim_range){at, end};
    }
    ranges->bytes += bytes;
    return true;
}

void sim_ranges_free(struct sim_ranges *ranges)
{
    free(ranges->items);
}
