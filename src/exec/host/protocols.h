/* How the host executor moves slices. The `try` functions never wait, but say if they could act. */
#ifndef WEFT_EXEC_HOST_PROTOCOLS_H
#define WEFT_EXEC_HOST_PROTOCOLS_H

#include "exec/host/rank_state.h"
#include "exec/work.h"
#include "format/multihost.h"

/* simple.c. Runs a round of a plan on one host, if its slices have come and its slots are free. */
bool weft_host_try_round(struct weft_host *host, const struct weft_plan *plan, uint32_t round);

/* Whether the proxy has delivered every slice that we sent, so that this process may exit. */
bool weft_host_is_delivered(const struct weft_host *host);

/* Queues a request to send a slice or a credit to a remote peer, and wakes the proxy. */
void weft_host_ask_proxy(const struct weft_host *host, struct weft_proxy_request request);

/* This rank's scalar for a PreMulSum. */
uint64_t weft_host_scalar(const struct weft_plan *plan);

void weft_host_record(struct weft_recorder_entry *record, struct weft_recorder_entry entry);

void weft_host_record_plan(const struct weft_host *host, const struct weft_plan *plan);

/* Whether `round` cannot run yet, for lack of a slice or a free slot on `link`. */
bool weft_host_round_awaits(const struct weft_host *host, const struct weft_plan *plan,
                            uint32_t round, int link);

/* ll.c. Runs the plan's steps from `step` on, until one must wait. Returns the next to run. */
uint32_t weft_host_try_ll(struct weft_host *host, const struct weft_plan *plan, uint32_t step);

/* Whether `step` cannot run yet, for lack of a slice or a free slot on `link`. */
bool weft_host_ll_awaits(struct weft_host *host, const struct weft_plan *plan, uint32_t step,
                         int link);

/* p2p.c. How far a P2P op has got: from zeros, until `chunk` equals the op's chunks. */
struct weft_host_p2p_progress {
    uint32_t chunk;
    bool begun;
    bool was_zcopy;  /* a slice of this send has gone straight to the receiver's buffer */
    bool awaits_dep; /* the last try was stopped only by an earlier op that uses the same buffer */
};

/* Resets the progress that ops which share a buffer wait for. Call it before a group's first op. */
void weft_host_clear_p2p_deps(const struct weft_host *host, const struct weft_work *work);

/* Moves the op's next slice, if it can without waiting. Returns whether it did. */
bool weft_host_try_p2p(const struct weft_host *host, const struct weft_p2p_op *p2p_op,
                       struct weft_host_p2p_progress *progress);

/* Gives up an op that has not finished. Returns once its sender no longer writes to our buffer. */
void weft_host_abandon_p2p(const struct weft_host *host, const struct weft_p2p_op *p2p_op,
                           const struct weft_host_p2p_progress *progress);

/* multihost.c. The next chunk of each stage. All zeros is the start of a plan. */
struct weft_host_multihost_progress {
    uint32_t chunks[WEFT_MAX_STAGES];
};

/* Runs the next hop of each stage, if it is ready. Returns whether any stage advanced. */
bool weft_host_try_multihost(const struct weft_host *host, const struct weft_plan *plan,
                             struct weft_host_multihost_progress *multihost);

bool weft_host_multihost_is_done(const struct weft_host *host, const struct weft_plan *plan,
                                 const struct weft_host_multihost_progress *multihost);

/* Writes the links that the next hops wait for into the flight recorder. */
void weft_host_record_multihost_waits(const struct weft_host *host, const struct weft_plan *plan,
                                      const struct weft_host_multihost_progress *multihost);

/* zcopy.c. Creates the rank's mutex for zero-copy moves. Call before any peer makes a call. */
void weft_host_prepare_zcopy(const struct weft_host *host);

/* Takes the mutex that we hold while in peers' buffers. False if a peer that aborted holds it. */
bool weft_host_try_move_lock(const struct weft_host *host);
void weft_host_move_unlock(const struct weft_host *host);

/* Waits until that local rank has left our buffers. It then sees all our earlier stores. */
void weft_host_await_move(const struct weft_host *host, int rank);

/* Tells every peer whether we offer our buffers for the running call, decline, or are done. */
void weft_host_publish_zcopy_state(const struct weft_host *host, const struct weft_plan *plan,
                                   int state);

/* Whether `phase` cannot run yet, because the peer on `link` has not finished the one before. */
bool weft_host_zcopy_awaits(const struct weft_host *host, uint32_t phase, int link);

enum weft_host_outcome { WEFT_HOST_WAITS, WEFT_HOST_RAN, WEFT_HOST_FALLS_BACK };

/* Tries one phase. WEFT_HOST_FALLS_BACK means that a peer declined, and the plan must use slots. */
enum weft_host_outcome weft_host_try_zcopy(struct weft_host *host, const struct weft_plan *plan,
                                           uint32_t phase);

/* Takes back the offer of an abandoned call, and waits until no peer is touching our buffers. */
void weft_host_withdraw_offer(const struct weft_host *host);

#endif
