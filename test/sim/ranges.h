/* A set of byte addresses, kept as sorted ranges that do not touch. It starts zeroed. */
#ifndef SIM_RANGES_H
#define SIM_RANGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct sim_range {
    uint64_t begin, end;
};

struct sim_ranges {
    struct sim_range *items;
    size_t count;
    uint64_t bytes;
};

/* `bytes` is above 0 in all. Adding fails, and changes nothing, if any byte is there already. */
bool sim_ranges_overlap(const struct sim_ranges *ranges, uint64_t at, uint64_t bytes);
bool sim_ranges_cover(const struct sim_ranges *ranges, uint64_t at, uint64_t bytes);
bool sim_ranges_add(struct sim_ranges *ranges, uint64_t at, uint64_t bytes);

void sim_ranges_free(struct sim_ranges *ranges);

#endif
