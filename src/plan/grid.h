/* How many blocks a launch takes, and how many teams each has. The simulators use it too. */
#ifndef WEFT_PLAN_GRID_H
#define WEFT_PLAN_GRID_H

#include "base/sizes.h"
#include "format/kernel_args.h"

/*
 * How many of its `blocks` a kernel may keep spinning while a peer on the same GPU is late.
 * `launches` is how many kernels of one call share the GPU.
 *
 * The late rank may first have to run a kernel in clusters of 8 blocks, as cuBLAS does, and a
 * cluster needs 8 free SMs in one GPC. So the launches that wait for that rank together leave half
 * of all SMs free, and then some GPC of 15 or more SMs has 8.
 */
static inline uint32_t weft_waiting_blocks(uint32_t blocks, uint32_t launches)
{
    return launches > 2 && blocks > 1 ? blocks * launches / (2 * (launches - 1)) : blocks;
}

/* The blocks that run one rank's plans, or its P2P ops. */
struct weft_block_shape {
    uint32_t blocks, teams_each;
};

/* Gives each of `teams` a block of its own if `most_blocks` allows, and otherwise fills blocks. */
static inline struct weft_block_shape weft_block_shape_for(uint32_t teams, uint32_t most_blocks)
{
    return (struct weft_block_shape){(uint32_t)weft_clamp(most_blocks, 1, teams),
                                     most_blocks > 0 && teams > most_blocks ? WEFT_BLOCK_TEAMS : 1};
}

/* The same for the `lanes` of all P2P queues. Each needs a thread, whatever `most_blocks` says. */
static inline struct weft_block_shape weft_block_shape_for_p2p(uint32_t lanes, uint32_t most_blocks)
{
    if (lanes > WEFT_TEAM_THREADS)
        most_blocks = (uint32_t)weft_max(
            most_blocks, weft_divide_up(lanes, WEFT_BLOCK_TEAMS * WEFT_TEAM_THREADS));
    return weft_block_shape_for(lanes, most_blocks);
}

#endif
