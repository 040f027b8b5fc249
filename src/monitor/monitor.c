/* Creates the monitor, handles its ticks and messages, and exchanges call histories with peers. */
#include "monitor/monitor.h"

#include "base/config.h"
#include "base/sizes.h"
#include "monitor/internal.h"

#include <stdlib.h>

/*
 * How often to compare calls with rank + 1 even though nothing waits. Two ranks that each broadcast
 * as root differ, yet neither waits for the other.
 */
#define COMPARE_EVERY_TICKS 5

/* A longer gap between ticks means that this process was stopped, which is not waiting time. */
#define LONGEST_TICK_NS (3 * WEFT_CONTROL_TICK_NS)

#define MAX_EXIT_MESSAGES 16

static int rank_after(const struct weft_monitor *monitor, int distance)
{
    return (monitor->rank + distance) % monitor->nranks;
}

static bool is_listening(const struct weft_monitor *monitor, int peer)
{
    weft_exit_reason exit_reason = (weft_exit_reason)monitor->peers[peer].exit_reason;

    return weft_control_peer_status(monitor->subject.control, peer) < WEFT_PEER_STATUS_GONE &&
           (exit_reason == WEFT_PRESENT || exit_reason == WEFT_REVOKED ||
            exit_reason == WEFT_FAILED);
}

int weft_monitor_gossip_peers(struct weft_monitor *monitor, int targets[WEFT_MAX_GOSSIP_PEERS])
{
    int count = 0, distance = 1;

    for (int least = 1; distance < monitor->nranks && count < WEFT_MAX_GOSSIP_PEERS;) {
        if (is_listening(monitor, rank_after(monitor, distance))) {
            targets[count++] = rank_after(monitor, distance);
            least = count < WEFT_NEXT_RANKS ? least + 1 : 2 * least;
        }
        distance = (int)weft_max(distance + 1, least);
    }
    return count;
}

weft_exit_reason weft_monitor_exit_reason(struct weft_monitor *monitor, int peer)
{
    weft_peer_status status = weft_control_peer_status(monitor->subject.control, peer);
    uint8_t *exit_reason = &monitor->peers[peer].exit_reason;

    if (*exit_reason == WEFT_PRESENT && status >= WEFT_PEER_STATUS_GONE)
        *exit_reason = status == WEFT_PEER_STATUS_GONE ? WEFT_VANISHED : WEFT_UNREACHABLE;
    return (weft_exit_reason)*exit_reason;
}

void weft_monitor_send_history(struct weft_monitor *monitor, int peer, weft_msg_kind kind)
{
    struct weft_call_history history;
    struct weft_msg message;

    weft_diagnosis_send(monitor, peer);
    weft_call_history_collect(&monitor->subject.recorder, peer, monitor->exit_reason, &history);
    weft_msg_start(&message, kind);
    weft_call_history_write(&history, &message);
    weft_control_post(monitor->subject.control, peer, message.bytes, message.length);
}

void weft_monitor_compare(struct weft_monitor *monitor, int peer,
                          const struct weft_call_history *history)
{
    const struct weft_recorder_reader *recorder = &monitor->subject.recorder;
    struct weft_recorder_p2p_op receive;
    /*
     * Some collectives, such as AlltoAll between hosts, run as receives. Read the receive first, so
     * that the search below sees its collective too, and blames that.
     */
    bool has_received = weft_recorder_latest_p2p_op(recorder, peer, true, &receive);
    uint64_t number = weft_call_history_find_mismatch(history, recorder);
    const struct weft_signature *send = NULL;

    if (!weft_monitor_is_watching(monitor))
        return;
    if (number)
        weft_gossip_report_mismatch(monitor, number, peer, history);
    else if (has_received)
        send = weft_call_history_find_p2p_mismatch(history, &receive);
    if (send) {
        struct weft_text text = {0};

        weft_text_add_p2p_mismatch(&text, monitor->subject.control, peer, send, monitor->rank,
                                   &receive.signature);
        weft_diagnosis_set(monitor, WEFT_ERR_USAGE, "%s", text.chars);
    }
}

/* A history is kept if its rank has left or is adjacent, to compare with our later calls. */
static void receive_history(struct weft_monitor *monitor, int rank, struct weft_msg_reader *reader)
{
    struct weft_monitor_peer *peer = &monitor->peers[rank];
    struct weft_call_history history;

    if (!weft_call_history_read(reader, &history))
        return;
    if (history.exit_reason != WEFT_PRESENT)
        peer->exit_reason = (uint8_t)history.exit_reason;
    if (!peer->history && (history.exit_reason != WEFT_PRESENT || rank == rank_after(monitor, 1) ||
                           rank == rank_after(monitor, monitor->nranks - 1)))
        peer->history = malloc(sizeof history);
    if (peer->history)
        *peer->history = history;
    weft_monitor_compare(monitor, rank, &history);
}

/* The order in which peers are told that we leave. Any that is not told sees us as vanished. */
enum need { HAS_OUR_SENDS, NEIGHBOUR, OTHER_PEER, NEEDS };

static enum need need_of(const struct weft_monitor *monitor, int peer)
{
    const struct weft_recorder_reader *recorder = &monitor->subject.recorder;
    struct weft_recorder_p2p_op latest;
    bool is_neighbour = peer == rank_after(monitor, 1);

    if (weft_recorder_latest_p2p_op(recorder, peer, false, &latest))
        return HAS_OUR_SENDS;
    for (int link = 0; link < recorder->neighbours->count; link++)
        is_neighbour |= recorder->neighbours->rank[link] == peer;
    return is_neighbour ? NEIGHBOUR : OTHER_PEER;
}

static void send_exit_reason(struct weft_monitor *monitor, weft_exit_reason exit_reason)
{
    int count = 0;

    if (monitor->exit_reason != WEFT_PRESENT)
        return;
    monitor->exit_reason = exit_reason;
    for (enum need need = 0; need < NEEDS; need++) {
        for (int distance = 1; distance < monitor->nranks && count < MAX_EXIT_MESSAGES;
             distance++) {
            int peer = rank_after(monitor, distance);

            if (is_listening(monitor, peer) && need_of(monitor, peer) == need) {
                weft_monitor_send_history(monitor, peer, WEFT_MSG_HISTORY);
                count++;
            }
        }
    }
}

/* Acts on an abort or a failure of our own rank, which other threads and kernels only flag. */
static void check_own_rank(struct weft_monitor *monitor)
{
    const struct weft_host_flags *flags = monitor->subject.recorder.host_flags;
    weft_status fault = (weft_status)__atomic_load_n(&flags->fault, __ATOMIC_RELAXED);
    bool replayed =
        __atomic_load_n(&flags->suspension, __ATOMIC_RELAXED) == WEFT_REPLAYED_WHILE_SUSPENDED;
    char name[WEFT_CONTROL_NAME_BYTES];

    if (__atomic_load_n(&flags->aborted, __ATOMIC_RELAXED)) {
        send_exit_reason(monitor, monitor->paused ? WEFT_REVOKED : WEFT_ABORTED);
    } else if (monitor->diagnosis.status == WEFT_OK && replayed) {
        weft_diagnosis_set(monitor, WEFT_ERR_USAGE,
                           "%s launched a graph that holds calls of a suspended communicator; call "
                           "ncclCommResume on all ranks first",
                           weft_control_name(monitor->subject.control, monitor->rank, name));
    } else if (monitor->diagnosis.status == WEFT_OK && fault != WEFT_OK) {
        weft_diagnosis_set(monitor, fault, "%s has failed with \"%s\"",
                           weft_control_name(monitor->subject.control, monitor->rank, name),
                           weft_last_error());
    } else if (monitor->diagnosis.status == WEFT_OK && atomic_load(monitor->subject.error)) {
        send_exit_reason(monitor, WEFT_FAILED);
    }
}

static void on_message(void *context, int peer, const unsigned char *message, size_t bytes)
{
    struct weft_monitor *monitor = context;
    struct weft_msg_reader reader = {message, bytes, false};
    weft_msg_kind kind = (weft_msg_kind)weft_msg_get(&reader, 1, WEFT_MSG_KINDS - 1);

    weft_log_set_subject(&monitor->subject.log_subject);
    check_own_rank(monitor);
    weft_surveys_join(monitor);
    if (kind == WEFT_MSG_SURVEY)
        weft_surveys_receive(&reader);
    else if (kind == WEFT_MSG_DIAGNOSIS)
        weft_diagnosis_receive(monitor, peer, &reader);
    else if (kind == WEFT_MSG_STATUS_TABLE)
        weft_gossip_receive(monitor, &reader);
    else
        receive_history(monitor, peer, &reader);
    if (kind == WEFT_MSG_HISTORY_REQUEST && !weft_control_is_behind(monitor->subject.control, peer))
        weft_monitor_send_history(monitor, peer, WEFT_MSG_HISTORY);
}

static void compare_with_neighbours(struct weft_monitor *monitor)
{
    uint64_t latest = weft_recorder_latest_made(&monitor->subject.recorder);
    int next = rank_after(monitor, 1), previous = rank_after(monitor, monitor->nranks - 1);

    if (latest == monitor->compared)
        return;
    if (monitor->peers[previous].history)
        weft_monitor_compare(monitor, previous, monitor->peers[previous].history);
    if (weft_control_is_behind(monitor->subject.control, next) ||
        !weft_control_has_room(monitor->subject.control, next, false))
        return;
    monitor->compared = latest;
    if (is_listening(monitor, next))
        weft_monitor_send_history(monitor, next, WEFT_MSG_HISTORY);
}

static void on_tick(void *context)
{
    struct weft_monitor *monitor = context;
    int64_t now = weft_now_ns();
    int64_t elapsed_ns = (int64_t)weft_min(now - monitor->ticked_at_ns, LONGEST_TICK_NS);

    weft_log_set_subject(&monitor->subject.log_subject);
    monitor->ticked_at_ns = now;
    monitor->ticks++;
    monitor->subject.on_tick(monitor->subject.context);
    check_own_rank(monitor);
    if (weft_monitor_is_watching(monitor))
        weft_waits_tick(monitor, elapsed_ns);
    if (weft_monitor_is_watching(monitor) && monitor->ticks % COMPARE_EVERY_TICKS == 0)
        compare_with_neighbours(monitor);
    weft_gossip_tick(monitor);
    weft_diagnosis_tick(monitor);
    weft_activity_tick(&monitor->activity, &monitor->subject, now);
    weft_surveys_join(monitor);
    weft_surveys_tick(monitor);
    if (monitor->subject.on_gpu && weft_monitor_is_watching(monitor) && monitor->longest >= 0) {
        monitor->sample_ns = elapsed_ns;
        weft_control_look_soon(monitor->subject.control);
    }
}

/*
 * Kernels do not time their waits, but keep flagging one for as long as it lasts. The tick has just
 * cleared those flags, so this samples whether the rank is waiting now.
 */
static void on_look(void *context)
{
    struct weft_monitor *monitor = context;

    if (weft_recorder_is_waiting(&monitor->subject.recorder))
        monitor->activity.sampled_wait_ns += (uint64_t)monitor->sample_ns;
}

static void on_process_exit(void *context)
{
    check_own_rank(context);
    send_exit_reason(context, WEFT_EXITED);
    weft_surveys_leave(context);
}

/*
 * Fails this rank with a remote error, when a split, shrink or other exchange of control messages
 * loses a peer. Returns false, and records nothing, if this rank has left the communicator itself.
 */
static bool on_rank_lost(void *context, const char *explanation)
{
    struct weft_monitor *monitor = context;

    check_own_rank(monitor);
    if (monitor->exit_reason != WEFT_PRESENT)
        return false;
    weft_diagnosis_set(monitor, WEFT_ERR_REMOTE, "%s", explanation);
    return true;
}

static bool restore_diagnosis(const struct weft_monitor *monitor)
{
    if (monitor->diagnosis.published)
        weft_log_restore(monitor->rank, monitor->diagnosis.text);
    return monitor->diagnosis.published;
}

/* The diagnosis's error, or WEFT_OK. A revoked rank has none, since it may still be split. */
static weft_status failure(void *context)
{
    struct weft_monitor *monitor = context;

    check_own_rank(monitor);
    return monitor->exit_reason == WEFT_PRESENT && restore_diagnosis(monitor)
               ? monitor->diagnosis.status
               : WEFT_OK;
}

weft_status weft_monitor_create(const struct weft_watched_rank *subject,
                                struct weft_control_user *user, struct weft_monitor **monitor)
{
    int rank = subject->recorder.rank, nranks = subject->recorder.nranks;
    static _Atomic uint64_t last_serial;
    struct weft_monitor *made = malloc(sizeof *made);

    if (made)
        *made = (struct weft_monitor){
            .serial = ++last_serial,
            .subject = *subject,
            .rank = rank,
            .nranks = nranks,
            .report_after_ns = weft_config_number(WEFT_SETTING_STALL_REPORT) * WEFT_NS_PER_S,
            .fail_after_ns = weft_config_number(WEFT_SETTING_TIMEOUT) * WEFT_NS_PER_S,
            .exits_on_error = weft_config_number(WEFT_SETTING_EXIT_ON_ERROR),
            .ticks = COMPARE_EVERY_TICKS,
            .peers = calloc((size_t)nranks, sizeof *made->peers),
            .reasons = malloc((size_t)nranks),
            .longest = -1,
            .next_to_ask = rank,
            .gossip.table = {.nranks = nranks, .entries = malloc((size_t)nranks)},
        };
    if (!made || !made->peers || !made->reasons || !made->gossip.table.entries) {
        weft_monitor_free(made);
        return weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory");
    }
    *user = (struct weft_control_user){made,         on_message, on_tick, on_process_exit,
                                       on_rank_lost, failure,    on_look};
    *monitor = made;
    return WEFT_OK;
}

int weft_monitor_set_worker(struct weft_monitor *monitor,
                            const struct weft_control_address *addresses, int inherited)
{
    struct weft_identity own = weft_control_address_identity(&addresses[monitor->rank]);

    monitor->worker = inherited >= 0 ? inherited : 0;
    for (int rank = 0; rank < monitor->rank && inherited < 0; rank++) {
        struct weft_identity other = weft_control_address_identity(&addresses[rank]);

        monitor->worker += other.process == own.process && other.gpu == own.gpu;
    }
    return monitor->worker;
}

void weft_monitor_pause(struct weft_monitor *monitor, bool paused)
{
    weft_control_lock();
    monitor->paused = paused;
    weft_control_unlock();
}

void weft_monitor_leave(struct weft_monitor *monitor)
{
    weft_control_lock();
    check_own_rank(monitor);
    send_exit_reason(monitor, WEFT_DESTROYED);
    weft_surveys_leave(monitor);
    weft_control_unlock();
}

bool weft_monitor_explain(const struct weft_monitor *monitor)
{
    weft_control_lock();
    bool known = restore_diagnosis(monitor);
    weft_control_unlock();
    return known;
}

void weft_monitor_free(struct weft_monitor *monitor)
{
    if (!monitor)
        return;
    for (int rank = 0; monitor->peers && rank < monitor->nranks; rank++)
        free(monitor->peers[rank].history);
    free(monitor->peers);
    free(monitor->reasons);
    free(monitor->gossip.table.entries);
    free(monitor);
}
