/*
 * Runs a one-shot or two-shot plan as copies on the GPU's copy engines. This makes no CUDA call:
 * the GPU executor and the tests each pass callbacks that carry the schedule out.
 *
 * In each round a rank copies at most one slice for each peer into a slot, and after a barrier the
 * peer copies it out. The slots are those of the Simple protocol, which are idle during the call.
 * They are in the sender's own inbox because copies cannot be cancelled: in the peer's inbox, those
 * of an aborted rank could overwrite slices of a call that the peer is still running.
 *
 * All waits for peers are on the call's stream, and the copies are on a sending and a receiving
 * stream. So a call cannot block itself, however the driver maps those onto hardware queues.
 */
#ifndef WEFT_PLAN_COPY_ENGINES_H
#define WEFT_PLAN_COPY_ENGINES_H

#include "plan/algo/algorithm.h"

/*
 * Replaces the tuner's `choice` by one for copy engines, if the layout asks for that at this size.
 * Returns the rounds that the call then has, or else 0.
 */
uint32_t weft_engines_choose(const struct weft_layout *layout, const struct weft_call *call,
                             struct weft_choice *choice);

/* The CUDA streams that a schedule uses. The first is the program's own. */
enum { WEFT_ENGINE_CALL, WEFT_ENGINE_SEND, WEFT_ENGINE_RECEIVE, WEFT_ENGINE_STREAMS };

#define WEFT_ENGINE_EVENTS 5

/* The memory through which one rank's slices pass. */
struct weft_engine_memory {
    char *own_slots[WEFT_ENGINE_RANKS];  /* by peer: where we put the slices that it will fetch */
    char *peer_slots[WEFT_ENGINE_RANKS]; /* by peer: where we fetch its slices for us */
    char *scratch;                       /* GPU memory for the operands and results of reductions */
};

/* The schedule stops at the first callback that fails. */
struct weft_engine_callbacks {
    /* Queues a copy. One on the call's stream goes from our input to our output. */
    weft_status (*copy)(void *context, int stream, char *to, const char *from, uint64_t bytes);
    /* On the call's stream: reduces one operand from each rank. `to` may be one of them. */
    weft_status (*reduce)(void *context, char *to, const char *const *from, uint32_t bytes);
    /* On the call's stream: tells all peers that we have reached the barrier, and awaits them. */
    weft_status (*barrier)(void *context, uint32_t index);
    /* These act as cudaEventRecord and cudaStreamWaitEvent. */
    weft_status (*record)(void *context, int stream, int event);
    weft_status (*wait)(void *context, int stream, int event);
};

/*
 * Calls the callbacks for one rank's plan, in an order that is also safe on a single queue. The
 * first and last are barriers, and by the last the call's stream has waited for both other streams.
 */
weft_status weft_engines_schedule(const struct weft_layout *layout, int rank,
                                  const struct weft_plan *plan,
                                  const struct weft_engine_memory *memory,
                                  const struct weft_engine_callbacks *callbacks, void *context);

#endif
