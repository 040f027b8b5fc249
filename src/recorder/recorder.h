/*
 * Reads a rank's flight recorder: which calls its executor has begun, graph replays included, and
 * whom it waits for. Reading needs no CUDA call, and is for one thread at a time.
 *
 * A receiver never takes a slice that was sent for a different call, and goes on waiting. So a
 * mismatch shows as an endless wait between ranks whose flight recorders differ.
 *
 * A write across PCIe costs a kernel microseconds, so a plan with `records_on_gpu` is recorded in
 * host memory only if it has to wait. That is set if the plan can finish only when all ranks made
 * the same call, or if the CPU has put it in the launch log instead.
 */
#ifndef WEFT_RECORDER_RECORDER_H
#define WEFT_RECORDER_RECORDER_H

#include "format/mailbox.h"
#include "plan/host_tree.h"
#include "plan/label.h"
#include "recorder/launch_log.h"

/* Where one rank's records are. The memory belongs to the rank's executor. */
struct weft_recorder_reader {
    int rank, nranks;
    bool has_remote_peers;
    const struct weft_neighbours *neighbours; /* the rank at the other end of each link */
    struct weft_host_flags *host_flags;
    struct weft_recorder *recorder;
    const struct weft_launch_log *launch_log; /* calls that the CPU recorded, or NULL */
    /* The number of the earliest collective that weft_recorder_take_waits() last saw wait, or 0. */
    uint64_t waiting_call;
};

/*
 * The number, from 1, of the collective that waits, or else of the last that is known to have
 * begun. A call that was recorded only in GPU memory is known once that has been copied here.
 */
uint64_t weft_recorder_latest(const struct weft_recorder_reader *reader);

/* The same, but it also counts calls that the CPU has launched and the GPU may not have begun. */
uint64_t weft_recorder_latest_made(const struct weft_recorder_reader *reader);

/*
 * Numbers that stay the same during one wait and differ in the next, so that many short waits do
 * not seem one long one. One is for the whole rank, and one for its P2P ops with `peer`.
 */
uint32_t weft_recorder_progress(const struct weft_recorder_reader *reader);
uint32_t weft_recorder_progress_with(const struct weft_recorder_reader *reader, int peer);

/* Looks up collective `number`. False if it has not been recorded, or has been overwritten. */
bool weft_recorder_call(const struct weft_recorder_reader *reader, uint64_t number,
                        struct weft_signature *signature);

/*
 * A send or receive. Between hosts, AlltoAll, Gather and Scatter run as P2P ops too. `signature`
 * then has that collective's name and root.
 */
struct weft_recorder_p2p_op {
    struct weft_signature signature;
    uint32_t place; /* the FIFO's count of slices as it began; equal for a send and its receive */
};

/*
 * The latest recorded receive from `peer`, or send to it. False if there is none. A GPU records a
 * receive only if it has to wait.
 */
bool weft_recorder_latest_p2p_op(const struct weft_recorder_reader *reader, int peer,
                                 bool receiving, struct weft_recorder_p2p_op *p2p_op);

/* Lists the last few sends to `peer`, with all that it has yet to receive. Returns how many. */
size_t weft_recorder_sends(const struct weft_recorder_reader *reader, int peer,
                           struct weft_recorder_p2p_op sends[WEFT_RECORDER_SENDS]);

/*
 * Sets reasons[r], for each rank r of the communicator, to the weft_await bits for which this rank
 * has been seen waiting for r since the last look, and returns whether there were any. A wait that
 * lasts shows at least every 50 ms while the rank runs, and one that has ended shows at most once.
 */
bool weft_recorder_take_waits(struct weft_recorder_reader *reader, uint8_t *reasons);

/* Whether weft_recorder_take_waits() would now return true. This clears nothing. */
bool weft_recorder_is_waiting(const struct weft_recorder_reader *reader);

/*
 * Fails the rank, unless it has failed already. Waits on the CPU then return `status`. Work on a
 * GPU keeps its stream blocked until the rank is aborted.
 */
void weft_recorder_fail(struct weft_host_flags *host_flags, weft_status status);

#endif
