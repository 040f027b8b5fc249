#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void sim_out_of_memory(void)
{
    fputs("the simulator is out of memory\n", stderr);
    abort();
}

static void *or_abort(void *memory)
{
    if (!memory)
        sim_out_of_memory();
    return memory;
}

void *sim_allocate(size_t count, size_t size)
{
    return or_abort(calloc(count ? count : 1, size));
}

void *sim_allocate_lines(size_t count, size_t size)
{
    return memset(or_abort(aligned_alloc(64, count * size)), 0, count * size);
}

void *sim_grow(void *items, size_t count, size_t size)
{
    /* Room for twice the count is made at each power of two, so no capacity need be kept. */
    if (count & (count - 1))
        return items;
    /* Under Meson's MALLOC_PERTURB_, each realloc() would fill the whole free chunk after it. */
    void *grown = or_abort(malloc((count ? 2 * count : 1) * size));

    if (count > 0)
        memcpy(grown, items, count * size);
    free(items);
    return grown;
}

/* The high bits of a linear congruential generator, whose low bits repeat too soon. */
uint64_t sim_random(uint64_t *state, uint64_t bound)
{
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (*state >> 24 ^ *state >> 45) % bound;
}
