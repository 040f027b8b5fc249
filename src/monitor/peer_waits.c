/* Times the rank's wait for each peer, asks those peers for their calls, and finds lost ones. */
#include "monitor/internal.h"

/* A wait survives this many ticks unseen, since a time-sliced kernel does not run in every tick. */
#define MISSES_ALLOWED 5

#define ASK_EVERY_TICKS 3
#define REQUESTS_PER_TICK 8

/*
 * The delay between a peer's exit and our error. Meanwhile its last writes land, and we hear of any
 * fault that made it leave. After an abort it is longer, since this rank is often about to abort
 * too.
 */
#define GRACE_TICKS 5
#define ABORT_GRACE_TICKS 10

/* How long a peer that closed its link has to show that it lives. With GRACE_TICKS, under 2 s. */
#define ANSWER_TICKS 10

/* Adds `elapsed_ns` to the wait for `peer`, or restarts it if it has ended or progressed. */
static void track_wait(struct weft_monitor_peer *peer, uint8_t reasons, uint32_t progress,
                       int64_t elapsed_ns)
{
    peer->misses = reasons ? 0 : peer->misses + 1;
    if (!peer->reasons || (reasons && progress != peer->progress) ||
        peer->misses > MISSES_ALLOWED) {
        peer->progress = progress;
        peer->reasons = peer->grace_ticks = 0;
        peer->waited_ns = 0;
    } else if (reasons || peer->waited_ns > 0) {
        peer->waited_ns += elapsed_ns;
    }
    if (reasons)
        peer->reasons = reasons;
}

/* Whether the wait for `peer` is the longest so far. The more recently seen one wins a tie. */
static bool is_longer(const struct weft_monitor *monitor, const struct weft_monitor_peer *peer)
{
    if (monitor->longest < 0)
        return true;
    const struct weft_monitor_peer *longest = &monitor->peers[monitor->longest];

    return peer->waited_ns > longest->waited_ns ||
           (peer->waited_ns == longest->waited_ns && peer->misses < longest->misses);
}

static void track_waits(struct weft_monitor *monitor, int64_t elapsed_ns)
{
    const struct weft_watched_rank *subject = &monitor->subject;
    uint32_t progress = weft_recorder_progress(&subject->recorder);

    monitor->longest = -1;
    for (int rank = 0; rank < monitor->nranks; rank++) {
        struct weft_monitor_peer *peer = &monitor->peers[rank];

        if (rank == monitor->rank || !(peer->reasons | monitor->reasons[rank]))
            continue;
        track_wait(peer, monitor->reasons[rank],
                   progress + weft_recorder_progress_with(&subject->recorder, rank) +
                       subject->unrecorded_progress(subject->context, rank),
                   elapsed_ns);
        if (peer->reasons && is_longer(monitor, peer))
            monitor->longest = rank;
    }
}

/* Whether the wait for `peer` has lasted for a tick or more, and showed in this one. */
static bool is_blocked_on(const struct weft_monitor_peer *peer)
{
    return peer->waited_ns > 0 && peer->misses == 0;
}

static void request_histories(struct weft_monitor *monitor)
{
    int requests = 0;

    for (int i = 0; i < monitor->nranks && requests < REQUESTS_PER_TICK; i++) {
        int rank = monitor->next_to_ask;
        struct weft_monitor_peer *peer = &monitor->peers[rank];
        bool is_due = is_blocked_on(peer) && peer->exit_reason == WEFT_PRESENT &&
                      monitor->ticks - peer->asked_at >= ASK_EVERY_TICKS &&
                      !weft_control_is_behind(monitor->subject.control, rank);

        /* If only a survey's note is pending, the connection would not show an unreachable peer. */
        if (is_blocked_on(peer) && weft_control_is_behind(monitor->subject.control, rank))
            weft_control_probe(monitor->subject.control, rank);
        if (is_due && !weft_control_has_room(monitor->subject.control, rank, true))
            return;
        monitor->next_to_ask = (rank + 1) % monitor->nranks;
        if (!is_due)
            continue;
        peer->asked_at = monitor->ticks;
        weft_monitor_send_history(monitor, rank, WEFT_MSG_HISTORY_REQUEST);
        requests++;
    }
}

struct weft_blocked_call weft_waits_describe(const struct weft_monitor *monitor, int peer)
{
    const struct weft_recorder_reader *recorder = &monitor->subject.recorder;
    uint8_t reasons = monitor->peers[peer].reasons;
    bool receiving = reasons & WEFT_AWAITS_SEND;
    struct weft_blocked_call wait = {.rank = monitor->rank, .peer = peer};
    struct weft_recorder_p2p_op p2p_op;
    /*
     * Co-located ranks' threads wait for each other before their call is in the flight recorder, so
     * the latest record is of an older call. The same holds while a stream waits for a P2P op.
     */
    bool waits_for_thread = monitor->subject.on_gpu && !recorder->waiting_call &&
                            weft_control_shares_process(monitor->subject.control, peer);

    wait.for_signal = reasons == WEFT_AWAITS_SIGNAL;
    if (wait.for_signal)
        return wait;
    if (!(reasons & WEFT_AWAITS_COLLECTIVE)) {
        wait.call.collective = receiving ? WEFT_RECV : WEFT_SEND;
        wait.known = !waits_for_thread && !monitor->subject.waits_in_stream &&
                     weft_recorder_latest_p2p_op(recorder, peer, receiving, &p2p_op);
        if (!wait.known)
            return wait;
        wait.call = p2p_op.signature;
        /* Between hosts, a P2P op may be part of a collective, which is then the call to name. */
        if (wait.call.collective == WEFT_RECV || wait.call.collective == WEFT_SEND)
            return wait;
    }
    wait.number = waits_for_thread ? 0 : weft_recorder_latest(recorder);
    wait.known = wait.number && weft_recorder_call(recorder, wait.number, &wait.call);
    return wait;
}

/* Whether we have waited too long for `rank` since it left. Call once a tick while we wait. */
static bool is_lost(struct weft_monitor *monitor, int rank)
{
    struct weft_monitor_peer *peer = &monitor->peers[rank];
    weft_exit_reason exit_reason = weft_monitor_exit_reason(monitor, rank);
    bool aborted = exit_reason == WEFT_ABORTED || exit_reason == WEFT_REVOKED;

    if (exit_reason == WEFT_PRESENT)
        return false;
    /* Close our link to it: we may be waiting only for acks, which a dead link never brings. */
    if (peer->grace_ticks > 0 && monitor->subject.recorder.has_remote_peers &&
        (exit_reason == WEFT_DESTROYED || exit_reason == WEFT_EXITED ||
         exit_reason == WEFT_VANISHED))
        monitor->subject.on_peer_exit(monitor->subject.context, rank);
    /* Count only ticks that saw the wait: an executor that lacks CPU time may just be behind. */
    peer->grace_ticks += peer->misses == 0;
    if (peer->history)
        weft_monitor_compare(monitor, rank, peer->history);
    return is_blocked_on(peer) && peer->grace_ticks > (aborted ? ABORT_GRACE_TICKS : GRACE_TICKS);
}

/* Of several lost ranks, blames the highest exit reason: a vanished one is the likelier cause. */
static void check_lost_peers(struct weft_monitor *monitor)
{
    struct weft_text text = {0};
    int lost = -1;

    for (int rank = 0; rank < monitor->nranks; rank++)
        if (monitor->peers[rank].reasons && is_lost(monitor, rank) &&
            (lost < 0 || monitor->peers[rank].exit_reason > monitor->peers[lost].exit_reason))
            lost = rank;
    if (lost < 0 || !weft_monitor_is_watching(monitor))
        return;
    struct weft_blocked_call wait = weft_waits_describe(monitor, lost);

    weft_text_add_loss(&text, monitor->subject.control, &wait,
                       (weft_exit_reason)monitor->peers[lost].exit_reason);
    weft_diagnosis_set(monitor, WEFT_ERR_REMOTE, "%s", text.chars);
}

/*
 * A dying process closes its data links, but its control socket may stay open a while, or its
 * address may vanish with it. So a peer that closed its link counts as lost, unless it acknowledges
 * a control message sent since.
 */
static void check_closed_links(struct weft_monitor *monitor)
{
    struct weft_control *control = monitor->subject.control;

    for (int rank = 0; rank < monitor->nranks; rank++) {
        struct weft_monitor_peer *peer = &monitor->peers[rank];

        if (!is_blocked_on(peer) ||
            !monitor->subject.is_link_closed(monitor->subject.context, rank) ||
            peer->has_outlived_link || weft_monitor_exit_reason(monitor, rank) != WEFT_PRESENT)
            continue;
        if (peer->link_closed_ticks++ == 0)
            weft_control_post(control, rank, "", 0);
        else if (!weft_control_is_behind(control, rank) &&
                 weft_control_peer_status(control, rank) == WEFT_PEER_STATUS_UNKNOWN)
            peer->has_outlived_link = true;
        else if (peer->link_closed_ticks > ANSWER_TICKS)
            peer->exit_reason = WEFT_VANISHED;
    }
}

/* Whether we keep waiting for a peer that lives, although the link to it was closed. */
static bool link_was_closed(const struct weft_monitor_peer *peer)
{
    return peer->has_outlived_link && is_blocked_on(peer) &&
           peer->waited_ns >= GRACE_TICKS * WEFT_CONTROL_TICK_NS;
}

/*
 * Fails the rank if a link to a living peer has failed. The link to a peer that has left fails too,
 * but that is an error only for ranks that wait for it.
 */
static void check_failed_links(struct weft_monitor *monitor)
{
    struct weft_control *control = monitor->subject.control;

    for (int rank = 0; rank < monitor->nranks; rank++) {
        const char *failure = monitor->subject.link_failure(monitor->subject.context, rank);
        char own[WEFT_CONTROL_NAME_BYTES], other[WEFT_CONTROL_NAME_BYTES];

        if (!failure && link_was_closed(&monitor->peers[rank]))
            failure =
                "the connection was closed; check the network, and any proxy or firewall on it";
        if (!failure || weft_monitor_exit_reason(monitor, rank) != WEFT_PRESENT)
            continue;
        weft_control_probe(control, rank);
        if (++monitor->peers[rank].link_failed_ticks <= GRACE_TICKS)
            continue;
        weft_diagnosis_set(monitor, WEFT_ERR_REMOTE, "the link from %s to %s has failed: %s",
                           weft_control_name(control, monitor->rank, own),
                           weft_control_name(control, rank, other), failure);
        return;
    }
}

void weft_waits_tick(struct weft_monitor *monitor, int64_t elapsed_ns)
{
    struct weft_watched_rank *subject = &monitor->subject;

    if (weft_recorder_take_waits(&subject->recorder, monitor->reasons) || monitor->longest >= 0) {
        track_waits(monitor, elapsed_ns);
        if (subject->recorder.has_remote_peers)
            check_closed_links(monitor);
        request_histories(monitor);
        check_lost_peers(monitor);
    }
    if (subject->recorder.has_remote_peers &&
        (monitor->longest >= 0 || subject->has_failed_link(subject->context)) &&
        weft_monitor_is_watching(monitor))
        check_failed_links(monitor);
}
