/*
 * Fills in a status table by gossip: each rank passes its whole table on whenever that has grown.
 * Once all ranks have answered, or time is up, the table becomes a diagnosis or a stall report.
 */
#include "monitor/internal.h"

/* How long to wait for silent ranks. A mismatch in a small job has the shorter deadline. */
#define DEADLINE_TICKS 10
#define SHORT_DEADLINE_TICKS 6
#define SMALL_JOB_RANKS 256

/* How long our own answer may wait for the call in question, or for records from the GPU. */
#define OWN_ANSWER_TICKS 3

/* How many times a table that has grown is passed on at once, and not at the next tick. */
#define EAGER_SENDS 32

/* How long a stall report, and a timeout, wait for a survey to find the cause. */
#define REPORT_DELAY_NS (10 * WEFT_NS_PER_S)
#define TIMEOUT_DELAY_NS (3 * WEFT_NS_PER_S)

/* Whether the longest wait was seen in this very tick. Call only if there is a wait. */
static bool still_waits(const struct weft_monitor *monitor)
{
    return monitor->peers[monitor->longest].misses == 0;
}

/* Whether the rank's wait is overdue, and has been in no stall report yet. */
static bool owes_report(const struct weft_monitor *monitor)
{
    return weft_monitor_is_watching(monitor) && weft_waits_are_overdue(monitor) &&
           !monitor->stall_reported;
}

static weft_wait_kind own_wait_kind(const struct weft_monitor *monitor)
{
    if (monitor->exit_reason != WEFT_PRESENT)
        return WEFT_WAIT_RANK_GONE;
    if (weft_waits_longest(monitor) == 0)
        return WEFT_WAIT_NONE;
    uint8_t reasons = monitor->peers[monitor->longest].reasons;

    return reasons & WEFT_AWAITS_COLLECTIVE ? WEFT_WAIT_IN_COLLECTIVE
           : reasons & WEFT_AWAITS_SEND     ? WEFT_WAIT_IN_RECV
           : reasons & WEFT_AWAITS_RECEIVE  ? WEFT_WAIT_IN_SEND
                                            : WEFT_WAIT_IN_SIGNAL;
}

static struct weft_answer own_answer(const struct weft_monitor *monitor)
{
    const struct weft_question *question = &monitor->gossip.table.question;
    const struct weft_recorder_reader *recorder = &monitor->subject.recorder;
    struct weft_answer answer = {0};

    if (question->mismatch) {
        answer.call_count = weft_recorder_call(recorder, question->number, answer.calls);
        return answer;
    }
    answer.wait_kind = own_wait_kind(monitor);
    answer.latest = weft_recorder_latest(recorder);
    for (size_t i = 0; i < WEFT_ANSWER_CALLS && i == answer.call_count && i < answer.latest; i++)
        answer.call_count += weft_recorder_call(recorder, answer.latest - i, &answer.calls[i]);
    return answer;
}

static void add_from_history(struct weft_status_table *table, int rank,
                             const struct weft_call_history *history)
{
    const struct weft_signature *call = weft_call_history_call(history, table->question.number);

    if (call)
        weft_status_table_add(table, rank, &(struct weft_answer){.call_count = 1, .calls = {*call}},
                              false);
}

/* Answers for this rank, and for ranks that have left and cannot answer for themselves. */
static void add_answers(struct weft_monitor *monitor)
{
    struct weft_status_table *table = &monitor->gossip.table;
    struct weft_answer own = own_answer(monitor);
    bool is_final = table->question.mismatch ? own.call_count : !monitor->gossip.refreshing;

    if (is_final || monitor->ticks - monitor->gossip.opened_at >= OWN_ANSWER_TICKS)
        weft_status_table_add(table, monitor->rank, &own, owes_report(monitor));
    for (int rank = 0; rank < monitor->nranks; rank++) {
        if (weft_monitor_exit_reason(monitor, rank) == WEFT_PRESENT)
            continue;
        if (!table->question.mismatch)
            weft_status_table_add(table, rank,
                                  &(struct weft_answer){.wait_kind = WEFT_WAIT_RANK_GONE}, false);
        else if (monitor->peers[rank].history)
            add_from_history(table, rank, monitor->peers[rank].history);
    }
}

/*
 * Whether `question` replaces the current one. A mismatch replaces a stall, or the mismatch of a
 * later call. A stall replaces only an earlier stall.
 */
static bool is_new(const struct weft_gossip *gossip, struct weft_question question)
{
    const struct weft_question *current = &gossip->table.question;

    if (question.mismatch)
        return !current->mismatch || question.number < current->number;
    return !current->mismatch && question.number > gossip->stalls;
}

/* Starts a new table if `question` is new. Returns whether `question` is now the open one. */
static bool open_question(struct weft_monitor *monitor, struct weft_question question)
{
    struct weft_gossip *gossip = &monitor->gossip;
    struct weft_status_table *table = &gossip->table;

    if (monitor->diagnosis.status == WEFT_OK && is_new(gossip, question)) {
        weft_status_table_restart(table, question);
        monitor->report_is_due = false;
        gossip->open = true;
        gossip->opened_at = monitor->ticks;
        gossip->eager_sends = EAGER_SENDS;
        gossip->version++;
        gossip->stalls = question.number;
        gossip->refreshing = !question.mismatch && weft_monitor_is_watching(monitor) &&
                             monitor->subject.refresh_recorder(monitor->subject.context);
        add_answers(monitor);
    }
    return gossip->open && table->question.mismatch == question.mismatch &&
           table->question.number == question.number;
}

/* Gossips the status table. Unless this is the `last`, it skips peers that owe us an ack. */
static void send_table(struct weft_monitor *monitor, bool last)
{
    struct weft_control *control = monitor->subject.control;
    int targets[WEFT_MAX_GOSSIP_PEERS];
    int count = weft_monitor_gossip_peers(monitor, targets);
    struct weft_msg message;

    weft_msg_start(&message, WEFT_MSG_STATUS_TABLE);
    weft_status_table_write(&monitor->gossip.table, &message);
    for (int i = 0; i < count; i++) {
        struct weft_monitor_peer *peer = &monitor->peers[targets[i]];

        if (peer->version_sent == monitor->gossip.version ||
            (!last && weft_control_is_behind(control, targets[i])))
            continue;
        peer->version_sent = monitor->gossip.version;
        weft_control_post(control, targets[i], message.bytes, message.length);
    }
}

/* The lowest of the ranks that owe a stall report prints one for the communicator. */
static bool is_reporter(const struct weft_monitor *monitor)
{
    for (int rank = 0; rank < monitor->rank; rank++)
        if (monitor->gossip.table.entries[rank] & WEFT_ROW_OVERDUE)
            return false;
    return true;
}

/* Turns a complete status table into a stall report or a timeout, once the cause is known. */
static void conclude_stall(struct weft_monitor *monitor)
{
    bool fails = weft_waits_exceed(monitor, monitor->fail_after_ns, 0);
    struct weft_text text = {0};

    monitor->report_is_due = owes_report(monitor) || (fails && weft_monitor_is_watching(monitor));
    if (!monitor->report_is_due || !still_waits(monitor) ||
        !(weft_waits_have_cause(monitor) ||
          (fails ? weft_waits_exceed(monitor, monitor->fail_after_ns, TIMEOUT_DELAY_NS)
                 : weft_waits_exceed(monitor, monitor->report_after_ns, REPORT_DELAY_NS))))
        return;
    struct weft_blocked_call wait = weft_waits_describe(monitor, monitor->longest);
    int64_t seconds = (weft_waits_longest(monitor) + WEFT_NS_PER_S / 2) / WEFT_NS_PER_S;

    weft_text_add(&text, fails ? "WEFT_TIMEOUT has run out: " : "stalled: ");
    if (weft_waits_have_cause(monitor) && *monitor->cause.text)
        weft_text_add(&text, "the cause is %s; ", monitor->cause.text);
    weft_text_add_stall(&text, monitor->subject.control, &wait, seconds, &monitor->gossip.table);
    if (fails)
        weft_diagnosis_set(monitor, WEFT_ERR_TIMEOUT, "%s", text.chars);
    else if (is_reporter(monitor))
        weft_log_warning(monitor->rank, "%s", text.chars);
    monitor->stall_reported = true;
    monitor->report_is_due = false;
}

static void conclude(struct weft_monitor *monitor)
{
    struct weft_text text = {0};

    monitor->gossip.open = false;
    if (!monitor->gossip.table.question.mismatch) {
        send_table(monitor, true);
        conclude_stall(monitor);
        return;
    }
    weft_text_add_mismatch(&text, monitor->subject.control, &monitor->gossip.table);
    weft_diagnosis_set(monitor, WEFT_ERR_USAGE, "%s", text.chars);
}

static void proceed(struct weft_monitor *monitor)
{
    struct weft_gossip *gossip = &monitor->gossip;

    if (gossip->table.answered == monitor->nranks) {
        conclude(monitor);
    } else if (gossip->eager_sends > 0) {
        gossip->eager_sends--;
        send_table(monitor, false);
    }
}

void weft_gossip_report_mismatch(struct weft_monitor *monitor, uint64_t number, int peer,
                                 const struct weft_call_history *history)
{
    if (!open_question(monitor, (struct weft_question){true, number}))
        return;
    add_from_history(&monitor->gossip.table, peer, history);
    monitor->gossip.version++;
    proceed(monitor);
}

void weft_gossip_receive(struct weft_monitor *monitor, struct weft_msg_reader *reader)
{
    struct weft_gossip *gossip = &monitor->gossip;
    struct weft_question question = weft_status_table_read_question(reader);
    uint32_t version = gossip->version;

    if (reader->damaged || !open_question(monitor, question))
        return;
    int answered = gossip->table.answered;
    weft_status_table_merge(&gossip->table, reader);
    gossip->version += gossip->table.answered > answered;
    if (gossip->version != version)
        proceed(monitor);
}

void weft_gossip_tick(struct weft_monitor *monitor)
{
    struct weft_gossip *gossip = &monitor->gossip;

    monitor->stall_reported &= weft_waits_are_overdue(monitor);
    if (weft_waits_longest(monitor) == 0)
        monitor->cause = (struct weft_stall_cause){0};
    if (monitor->report_is_due)
        conclude_stall(monitor);
    if (!gossip->open && !monitor->report_is_due && weft_monitor_is_watching(monitor) &&
        weft_waits_need_report(monitor) && still_waits(monitor))
        open_question(monitor, (struct weft_question){false, gossip->stalls + 1});
    if (!gossip->open)
        return;
    int answered = gossip->table.answered;
    add_answers(monitor);
    gossip->version += gossip->table.answered > answered;
    bool is_urgent = gossip->table.question.mismatch && monitor->nranks <= SMALL_JOB_RANKS;
    if (gossip->table.answered == monitor->nranks ||
        monitor->ticks - gossip->opened_at >= (is_urgent ? SHORT_DEADLINE_TICKS : DEADLINE_TICKS))
        conclude(monitor);
    else
        send_table(monitor, false);
}
