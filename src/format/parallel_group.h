/*
 * How ranks agree to run a group's collectives in parallel, each on a few lanes of its own. Such a
 * launch carries a second list of plans, the parallel plans.
 *
 * Ranks need not group their calls alike, and the parallel plans are right only if they did. So a
 * launch starts by writing a group signature to every peer. A launch with parallel plans waits
 * until each peer has begun the group's first call, and uses those plans only if every signature
 * equals its own. No peer can finish that call without this rank, so none can overwrite its
 * signature before it has been read.
 *
 * The parallel plan of a single collective is its narrow plan, which takes fewer blocks. That is
 * used only if some rank also asks for it, by the vote bit of its signature.
 */
#ifndef WEFT_FORMAT_PARALLEL_GROUP_H
#define WEFT_FORMAT_PARALLEL_GROUP_H

#include "format/mailbox.h"

#define WEFT_MAX_PARALLEL_PLANS 1024
#define WEFT_GROUP_SIGNATURE_HISTORY_BITS 21
#define WEFT_GROUP_SIGNATURE_VOTE 1u

/*
 * The signature of a launch of `count` calls that follows `done` others. Bits 32-63 are the number
 * of its last call. The rest is 0 unless it has parallel plans. Then bits 21-31 are `count`, and
 * bits 1-20 are from its calls' hash, since each call's slices depend on all the others' sizes.
 * Bit 0 is left clear for the vote.
 */
WEFT_INLINE uint64_t weft_group_signature_make(uint64_t done, uint32_t count, uint32_t history,
                                               bool has_parallel)
{
    uint32_t calls = count << WEFT_GROUP_SIGNATURE_HISTORY_BITS |
                     history >> (32 - WEFT_GROUP_SIGNATURE_HISTORY_BITS);
    return (done + count) << 32 | (has_parallel ? calls & ~WEFT_GROUP_SIGNATURE_VOTE : 0);
}

/*
 * How many of a block range's `blocks` run a narrow plan of `lanes` lanes. Every block's first team
 * is numbered before any second team, and teams from `most_teams` on exit as the launch starts. So
 * the lanes go on both teams of each block only if all those teams are still there.
 */
WEFT_INLINE uint32_t weft_narrow_blocks(uint32_t blocks, uint32_t teams_each, uint32_t most_teams,
                                        uint32_t lanes)
{
    uint32_t full = (lanes + teams_each - 1) / teams_each;
    uint32_t needed = (teams_each - 1) * blocks + full <= most_teams ? full : lanes;

    return needed < blocks ? needed : blocks;
}

/*
 * Whether a launch of one LL plan must send a signature. Peers wait for the signature of an LL call
 * only if that call depends on every rank, so other calls save the store. One is sent every 65,536
 * calls anyway, or the 32-bit call number in the last one could wrap and look new.
 */
WEFT_INLINE bool weft_group_signature_is_due(const struct weft_plan *plan, uint64_t done)
{
    return plan->depends_on_all || done % 65536 == 0;
}

/* Whether a peer's signature shows that it has begun a call after the first `done`. */
WEFT_INLINE bool weft_group_signature_is_beyond(uint64_t signature, uint64_t done)
{
    return weft_count_reached((uint32_t)(signature >> 32), (uint32_t)done + 1);
}

#endif
