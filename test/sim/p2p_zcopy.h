/*
 * Zero-copy sends, as format/p2p_zcopy.h has them. Only runs that check data have any. An offer is
 * never taken back here, as if that store were delayed for ever.
 */
#ifndef SIM_P2P_ZCOPY_H
#define SIM_P2P_ZCOPY_H

#include "lane.h"

/* Has a receive offer its buffer, if that is registered and the library would. */
void sim_zcopy_plan(const struct sim_scenario *scenario, struct sim_party party,
                    struct weft_p2p_op *p2p_op);

/* Call as a lane of an op begins at `chunk`, before it waits. */
void sim_zcopy_begin(const struct sim_lane *lane, const struct weft_p2p_op *p2p_op,
                     const struct sim_fifo *fifo, uint32_t chunk);

/* Call for each slice once it can move. Returns false if it must go through its slot. */
bool sim_zcopy_move(const struct sim_lane *lane, const struct weft_p2p_op *p2p_op,
                    const struct sim_fifo *fifo, uint32_t chunk);

#endif
