/*
 * All-gather and broadcast over the control connections, each in a logarithmic number of steps. A
 * rank that meets a failure still takes its remaining steps, but sends the failure in place of
 * records. So all ranks learn of it, and stay in step for the next collective.
 */
#include "base/sizes.h"
#include "control/internal.h"
#include "io/stall_timeout.h"
#include "weft/log.h"

#include <stdio.h>
#include <stdlib.h>

/* How often a wait checks `*cancel`, and probes whether the awaited peer is still there. */
#define POLL_NS (20 * WEFT_NS_PER_MS)

/* Byte offsets in a frame, which holds a 32-bit `failure`, the rank at fault, and the records. */
enum { CULPRIT_AT = 4, RECORDS_AT = 8 };

/*
 * An indirect wait times out this much later than a direct one, so that all ranks name the rank
 * that is really late. This also bounds the waits for acks and for a diagnosis after a failure.
 */
#define GRACE_NS (500 * WEFT_NS_PER_MS)

/* weft_control_check() probes this many members: those that follow our rank in the list. */
#define CHECKED_MEMBERS 8

#define EXPLANATION_BYTES 256

typedef enum {
    NONE,
    GONE,
    UNREACHABLE,
    STARVED,
    CANCELLED,
    DIFFERENT,
    LATE,
    COMM_FAILED,
    FAILURES
} failure;

static const struct {
    weft_status own, others;
    const char *text;
} failures[] = {
    [GONE] = {WEFT_ERR_REMOTE, WEFT_ERR_REMOTE,
              "has gone: its process has ended, or it destroyed or aborted the communicator"},
    [UNREACHABLE] = {WEFT_ERR_REMOTE, WEFT_ERR_REMOTE,
                     "cannot be reached; check that host and the network"},
    [STARVED] = {WEFT_ERR_SYSTEM, WEFT_ERR_REMOTE,
                 "is out of memory or file descriptors; check `ulimit -n` there"},
    [CANCELLED] = {WEFT_ERR_USAGE, WEFT_ERR_REMOTE, "aborted or revoked the communicator"},
    [DIFFERENT] = {WEFT_ERR_USAGE, WEFT_ERR_USAGE,
                   "is in a different call; make these calls in one order on all ranks"},
    [LATE] = {WEFT_ERR_TIMEOUT, WEFT_ERR_TIMEOUT, "did not take part within WEFT_TIMEOUT"},
    [COMM_FAILED] = {WEFT_ERR_REMOTE, WEFT_ERR_REMOTE, "has met an error; see its own output"},
};

static const char *const topics[] = {[WEFT_TOPIC_SPLIT] = "split",
                                     [WEFT_TOPIC_SHRINK] = "shrink",
                                     [WEFT_TOPIC_GROW] = "grow",
                                     [WEFT_TOPIC_SUSPEND] = "suspend or resume",
                                     [WEFT_TOPIC_WINDOW] = "window registration"};

const char *weft_topic_name(weft_topic topic)
{
    return topics[topic];
}

struct weft_control_wait weft_control_current_wait(const struct weft_control *control)
{
    return control->wait;
}

struct collective {
    struct weft_control *control;
    weft_topic topic;
    const atomic_uint *cancel;
    failure failure;
    int culprit;
    bool is_indirect; /* the awaited rank has probably made the call, and waits for another */
    struct weft_timeout timeout;
    int sent_to[32], sent_count; /* the ranks that we have sent frames to */
};

static void set_failure(struct collective *collective, failure what, int culprit)
{
    if (collective->failure != NONE)
        return;
    collective->failure = what;
    collective->culprit = culprit;
}

static bool is_cancelled(struct collective *collective)
{
    bool cancelled =
        !collective->control->loop || (collective->cancel && atomic_load(collective->cancel));

    if (cancelled)
        set_failure(collective, CANCELLED, collective->control->self.rank);
    return cancelled;
}

static weft_status communicator_failure(const struct collective *collective)
{
    const struct weft_control_user *user = &collective->control->user;

    return collective->topic != WEFT_TOPIC_SHRINK && user->failure ? user->failure(user->context)
                                                                   : WEFT_OK;
}

static bool has_comm_failed(struct collective *collective)
{
    bool failed = communicator_failure(collective) != WEFT_OK;

    if (failed)
        set_failure(collective, COMM_FAILED, collective->control->self.rank);
    return failed;
}

static bool is_lost(struct collective *collective, int peer)
{
    weft_peer_status status = weft_control_peer_status(collective->control, peer);

    if (status == WEFT_PEER_STATUS_STARVED)
        set_failure(collective, STARVED, collective->control->self.rank);
    else if (status != WEFT_PEER_STATUS_UNKNOWN)
        set_failure(collective, status == WEFT_PEER_STATUS_GONE ? GONE : UNREACHABLE, peer);
    return status != WEFT_PEER_STATUS_UNKNOWN;
}

static void send_step(struct collective *collective, int peer, const void *records, size_t bytes)
{
    unsigned char head[RECORDS_AT];

    is_cancelled(collective);
    weft_put32(head, collective->failure);
    weft_put32(head + CULPRIT_AT, (uint32_t)collective->culprit);
    weft_tx_send(collective->control, peer, collective->topic, head, sizeof head, records,
                 collective->failure == NONE ? bytes : 0);
    collective->sent_to[collective->sent_count++] = peer;
    if (weft_control_peer_status(collective->control, peer) == WEFT_PEER_STATUS_STARVED)
        is_lost(collective, peer);
}

static struct weft_frame *find_frame(const struct collective *collective, int peer)
{
    struct weft_frame *frame = TAILQ_FIRST(&collective->control->frames);

    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses that TAILQ_REMOVE moves the head */
    while (frame && (frame->from != peer || frame->kind != collective->topic))
        frame = TAILQ_NEXT(frame, link);
    return frame;
}

static void check_timeout(struct collective *collective, int peer, int64_t waited)
{
    char name[WEFT_CONTROL_NAME_BYTES];

    if (!collective->is_indirect && weft_timeout_take_report(&collective->timeout, waited))
        weft_log_warning(collective->control->self.rank,
                         "the %s has waited %d s for %s; all its ranks must make that call",
                         topics[collective->topic], (int)collective->timeout.report_s,
                         weft_control_name(collective->control, peer, name));
    if (weft_timeout_has_expired(&collective->timeout, waited - collective->is_indirect * GRACE_NS))
        set_failure(collective, LATE, peer);
}

/*
 * The next frame of this topic from `peer`, or NULL on failure. A sender does not return until we
 * have acked, so a peer that has gone has no frame on its way.
 */
static struct weft_frame *await_frame(struct collective *collective, int peer)
{
    struct weft_control *control = collective->control;
    int64_t deadline = weft_now_ns() + POLL_NS;
    struct weft_frame *frame;
    int64_t waited = 0; /* counted, not timed, so that our own time in SIGSTOP is left out */

    while (!(frame = find_frame(collective, peer))) {
        if (collective->failure != NONE || is_cancelled(collective) ||
            has_comm_failed(collective) || (waited && is_lost(collective, peer))) {
            control->peers[peer].unwanted[collective->topic]++;
            return NULL;
        }
        if (!weft_control_wait(deadline)) {
            weft_control_probe(control, peer);
            waited += POLL_NS;
            control->wait = (struct weft_control_wait){collective->topic, peer, waited};
            check_timeout(collective, peer, waited);
            deadline = weft_now_ns() + POLL_NS;
        }
    }
    TAILQ_REMOVE(&control->frames, frame, link);
    return frame;
}

static void receive_step(struct collective *collective, int peer, void *records, size_t bytes)
{
    struct weft_frame *frame = await_frame(collective, peer);

    collective->control->wait.waited_ns = 0;
    if (!frame)
        return;
    bool whole = frame->bytes >= RECORDS_AT;
    uint32_t what = whole ? weft_get32(frame->body) : NONE;
    uint32_t culprit = whole ? weft_get32(frame->body + CULPRIT_AT) : 0;

    if (what != NONE && what < FAILURES && culprit < (uint32_t)collective->control->self.nranks)
        set_failure(collective, (failure)what, (int)culprit);
    else if (what != NONE || frame->bytes != RECORDS_AT + bytes)
        set_failure(collective, DIFFERENT, peer);
    else if (bytes)
        memcpy(records, frame->body + RECORDS_AT, bytes);
    free(frame);
}

/* Gives the monitor time to diagnose the failure. Returns the communicator's error, if any. */
static weft_status await_diagnosis(struct collective *collective, const char *text)
{
    const struct weft_control_user *user = &collective->control->user;
    int64_t deadline = weft_now_ns() + GRACE_NS;
    bool is_loss = collective->failure == GONE || collective->failure == UNREACHABLE;
    bool is_coming = collective->failure == COMM_FAILED;

    /* The loop first reads what has come, as the lost rank's last note may blame another rank. */
    if (is_loss && collective->control->loop) {
        weft_loop_wake(collective->control->loop);
        weft_control_wait(deadline);
    }
    if (is_loss && collective->topic != WEFT_TOPIC_SHRINK && user->lose)
        is_coming = user->lose(user->context, text);
    while (is_coming && !has_comm_failed(collective) && !is_cancelled(collective) &&
           weft_control_wait(deadline))
        continue;
    return is_coming ? communicator_failure(collective) : WEFT_OK;
}

static weft_status explain(struct collective *collective)
{
    int rank = collective->control->self.rank;
    char name[WEFT_CONTROL_NAME_BYTES], text[EXPLANATION_BYTES];

    snprintf(text, sizeof text, "the %s cannot finish: %s %s", topics[collective->topic],
             weft_control_name(collective->control, collective->culprit, name),
             failures[collective->failure].text);
    WEFT_TRY(await_diagnosis(collective, text));
    weft_log_error(rank, "%s", text);
    return collective->culprit == rank ? failures[collective->failure].own
                                       : failures[collective->failure].others;
}

static void await_ack(struct collective *collective, int peer, int64_t deadline)
{
    while (weft_control_is_behind(collective->control, peer) && !is_cancelled(collective) &&
           communicator_failure(collective) == WEFT_OK && weft_now_ns() < deadline)
        weft_control_wait(weft_now_ns() + POLL_NS);
}

/*
 * Waits until our frames are acked, so that they arrive even if this process then exits, and
 * unlocks. After a failure the wait is short, as a peer may be stopped.
 */
static weft_status finish(struct collective *collective)
{
    int64_t deadline = collective->failure == NONE ? INT64_MAX : weft_now_ns() + GRACE_NS;

    for (int i = 0; i < collective->sent_count; i++)
        await_ack(collective, collective->sent_to[i], deadline);
    weft_status status = collective->failure == NONE ? WEFT_OK : explain(collective);
    collective->control->topic = collective->topic;
    weft_control_unlock();
    return status;
}

/* Bruck's algorithm: `gathered` has our record, then those of the next ranks, and doubles. */
weft_status weft_control_allgather(struct weft_control *control, weft_topic topic, const void *mine,
                                   void *all, size_t bytes, const atomic_uint *cancel)
{
    struct collective collective = {.control = control,
                                    .topic = topic,
                                    .cancel = cancel,
                                    .timeout = weft_timeout_from_settings()};
    int rank = control->self.rank, nranks = control->self.nranks;
    unsigned char *gathered = malloc((size_t)nranks * bytes + 1);

    if (!gathered)
        set_failure(&collective, STARVED, rank);
    else if (bytes)
        memcpy(gathered, mine, bytes);
    weft_control_lock();
    for (int have = 1; have < nranks; have *= 2) {
        size_t step = gathered ? weft_min(have, nranks - have) * bytes : 0;

        collective.is_indirect = have > 1;
        send_step(&collective, (rank + nranks - have) % nranks, gathered, step);
        receive_step(&collective, (rank + have) % nranks, gathered ? gathered + have * bytes : NULL,
                     step);
    }
    weft_status status = finish(&collective);
    if (status == WEFT_OK && gathered && bytes) {
        memcpy((char *)all + rank * bytes, gathered, (nranks - rank) * bytes);
        memcpy(all, gathered + (nranks - rank) * bytes, rank * bytes);
    }
    free(gathered);
    return status;
}

static int index_among(const struct weft_control *control, const int *members, int count)
{
    int index = 0;

    while (index < count && members[index] != control->self.rank)
        index++;
    return index;
}

/* Uses a binomial tree. Members first report towards the root, so all fail if one is missing. */
weft_status weft_control_broadcast(struct weft_control *control, weft_topic topic,
                                   const int *members, int count, void *record, size_t bytes,
                                   const atomic_uint *cancel)
{
    struct collective collective = {.control = control,
                                    .topic = topic,
                                    .cancel = cancel,
                                    .timeout = weft_timeout_from_settings()};
    int index = index_among(control, members, count);

    if (index == count)
        return weft_fail(WEFT_ERR_INTERNAL, control->self.rank, "not a member of this broadcast");
    int span = index ? index & -index : count;

    weft_control_lock();
    for (int step = 1; step < span && index + step < count; step *= 2)
        receive_step(&collective, members[index + step], NULL, 0);
    if (index > 0) {
        collective.is_indirect = index > 1;
        send_step(&collective, members[index - span], NULL, 0);
        receive_step(&collective, members[index - span], record, bytes);
    }
    for (int step = 1; step < span && index + step < count; step *= 2)
        send_step(&collective, members[index + step], record, bytes);
    return finish(&collective);
}

/* Each member checks only the next few, which covers all and needs few connections. */
static int list_checked(const struct weft_control *control, const int *members, int count,
                        int checked[CHECKED_MEMBERS])
{
    int index = index_among(control, members, count), listed = 0;

    for (int i = 1; i <= count && i <= CHECKED_MEMBERS; i++)
        if (members[(index + i) % count] != control->self.rank)
            checked[listed++] = members[(index + i) % count];
    return listed;
}

weft_status weft_control_check(struct weft_control *control, const int *members, int count)
{
    int checked[CHECKED_MEMBERS];
    int listed = list_checked(control, members, count, checked);

    weft_control_lock();
    struct collective collective = {.control = control, .topic = control->topic};
    has_comm_failed(&collective);
    for (int i = 0; i < listed; i++)
        if (weft_control_probe(control, checked[i]) >= WEFT_PEER_STATUS_GONE)
            is_lost(&collective, checked[i]);
    return finish(&collective);
}

weft_status weft_control_ping(struct weft_control *control, const int *members, int count)
{
    int64_t deadline = weft_now_ns() + GRACE_NS;
    int checked[CHECKED_MEMBERS];
    int listed = list_checked(control, members, count, checked);

    weft_control_lock();
    struct collective collective = {.control = control, .topic = control->topic};
    for (int i = 0; i < listed; i++)
        weft_control_post(control, checked[i], "", 0);
    for (int i = 0; i < listed; i++)
        await_ack(&collective, checked[i], deadline);
    weft_control_unlock();
    return weft_control_check(control, members, count);
}
