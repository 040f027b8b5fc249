/* All that a monitor can see of the rank that it watches, which is its subject. */
#ifndef WEFT_MONITOR_WATCHED_RANK_H
#define WEFT_MONITOR_WATCHED_RANK_H

#include "control/endpoint.h"
#include "recorder/recorder.h"
#include "weft/log.h"

/* What a rank has sent to other hosts in long bursts, and the highest speed that one reached. */
struct weft_link_use {
    uint64_t bytes, peak_bytes_per_s;
};

/* Everything here must last until `control` has been stopped. */
struct weft_watched_rank {
    struct weft_control *control;
    struct weft_log_subject log_subject;
    struct weft_recorder_reader recorder;
    const _Atomic weft_status *error; /* set when a call has made only this rank unusable */
    uint64_t fingerprint;
    const _Atomic uint64_t *p2p_ops;   /* how many sends and receives the program has made */
    const _Atomic uint64_t *waited_ns; /* in all calls on host memory; a GPU's waits are sampled */
    bool on_gpu, waits_in_stream;

    /* The callbacks get `context`. They run under the control's lock, and must not block. */
    const void *context;
    /* Changes when a wait ends that leaves no record: for a signal, or for a co-located rank. */
    uint32_t (*unrecorded_progress)(const void *context, int peer);
    /* Starts to copy records from the GPU to the flight recorder. False if there are none. */
    bool (*refresh_recorder)(const void *context);
    /* Runs ten times a second, to open gates that have stayed closed too long. */
    void (*on_tick)(const void *context);
    /* These five are called only if the rank has remote peers. */
    void (*on_peer_exit)(const void *context, int peer); /* ends our link to it, if any */
    bool (*is_link_closed)(const void *context, int peer);
    bool (*has_failed_link)(const void *context);
    const char *(*link_failure)(const void *context, int peer); /* the cause, or NULL */
    struct weft_link_use (*take_link_use)(const void *context); /* since the last call */
};

#endif
