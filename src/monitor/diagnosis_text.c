#include "monitor/diagnosis_text.h"

#include "base/rank_ranges.h"
#include "base/sizes.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define HOSTS_NAMED 3

/* A set of the status table's rows has a bit for each. */
#define ROW(row) (1u << (row))
#define EVERY_ROW (~0u)

void weft_text_add(struct weft_text *text, const char *format, ...)
{
    size_t room = sizeof text->chars - text->length;
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(text->chars + text->length, room, format, arguments);
    va_end(arguments);
    text->length += weft_min((size_t)length, room - 1);
}

void weft_text_add_call(struct weft_text *text, const struct weft_signature *call)
{
    static const char *const ops[WEFT_OP_COUNT] = {
        [WEFT_SUM] = "sum", [WEFT_PROD] = "prod", [WEFT_MAX] = "max",
        [WEFT_MIN] = "min", [WEFT_AVG] = "avg",   [WEFT_PREMUL_SUM] = "premulsum"};
    const char *peer_is = weft_collective_peer_is(call->collective);

    weft_text_add(text, "%s(%" PRIu64 " x %s", weft_collective_name(call->collective), call->count,
                  weft_datatypes[call->datatype].name);
    if (weft_collective_reduces(call->collective))
        weft_text_add(text, ", %s", ops[call->op]);
    if (peer_is)
        weft_text_add(text, ", %s %d", peer_is, call->peer);
    weft_text_add(text, ")");
}

static bool is_among(const struct weft_status_table *table, int rank, unsigned rows)
{
    return rows & ROW(weft_status_table_row(table, rank));
}

static int count_ranks(const struct weft_status_table *table, unsigned rows)
{
    int count = 0;

    for (int rank = 0; rank < table->nranks; rank++)
        count += is_among(table, rank, rows);
    return count;
}

/* If `rows` has any ranks, appends `before`, those ranks, and the verb `one` or `many`. */
static void add_ranks(struct weft_text *text, const char *before,
                      const struct weft_status_table *table, unsigned rows, const char *one,
                      const char *many)
{
    bool chosen[WEFT_MAX_JOB_RANKS];
    char ranges[WEFT_RANK_RANGES_BYTES];
    int count = count_ranks(table, rows);

    for (int rank = 0; rank < table->nranks; rank++)
        chosen[rank] = is_among(table, rank, rows);
    if (count > 0)
        weft_text_add(text, "%s%s %s", before, weft_rank_ranges_text(chosen, table->nranks, ranges),
                      count == 1 ? one : many);
}

/* Lists the hosts of the ranks in `rows`. Stops at HOSTS_NAMED + 1, to show there are more. */
static int find_hosts(const struct weft_control *control, const struct weft_status_table *table,
                      unsigned rows, char hosts[HOSTS_NAMED + 1][WEFT_HOST_NAME_BYTES + 1])
{
    int count = 0;

    for (int rank = 0; rank < table->nranks && count <= HOSTS_NAMED; rank++) {
        int first = 0;

        if (!is_among(table, rank, rows))
            continue;
        memcpy(hosts[count], weft_control_identity(control, rank).host, sizeof hosts[count]);
        while (first < count && strcmp(hosts[first], hosts[count]) != 0)
            first++;
        count += first == count;
    }
    return count;
}

static void add_hosts(struct weft_text *text, const char *before,
                      const struct weft_control *control, const struct weft_status_table *table,
                      unsigned rows)
{
    char hosts[HOSTS_NAMED + 1][WEFT_HOST_NAME_BYTES + 1];
    int count = find_hosts(control, table, rows, hosts);

    add_ranks(text, before, table, rows, "is on host", count > 1 ? "are on hosts" : "are on host");
    for (int i = 0; i < count && i < HOSTS_NAMED; i++)
        weft_text_add(text, "%c%s", i ? ',' : ' ', hosts[i]);
    if (count > HOSTS_NAMED)
        weft_text_add(text, " and more");
}

static int first_rank(const struct weft_status_table *table, int row)
{
    int rank = 0;

    while (rank < table->nranks && weft_status_table_row(table, rank) != row)
        rank++;
    return rank;
}

/* Sorts rows by number of ranks, as the smallest is the likely culprit, and alike on every rank. */
static size_t sort_rows(const struct weft_status_table *table, int order[WEFT_STATUS_ROWS])
{
    int keys[WEFT_STATUS_ROWS + 1];
    size_t count = 0;

    for (int row = 1; row <= (int)table->row_count; row++) {
        if (table->question.mismatch && table->rows[row - 1].call_count == 0)
            continue;
        size_t at = count++;
        keys[row] = count_ranks(table, ROW(row)) * table->nranks + first_rank(table, row);
        for (; at > 0 && keys[order[at - 1]] > keys[row]; at--)
            order[at] = order[at - 1];
        order[at] = row;
    }
    return count;
}

void weft_text_add_mismatch(struct weft_text *text, const struct weft_control *control,
                            const struct weft_status_table *table)
{
    char hosts[HOSTS_NAMED + 1][WEFT_HOST_NAME_BYTES + 1];
    char name[WEFT_CONTROL_NAME_BYTES];
    unsigned absent = ~(ROW(WEFT_ROW_SILENT) | ROW(WEFT_ROW_OTHER));
    int order[WEFT_STATUS_ROWS];
    size_t count = sort_rows(table, order);

    weft_text_add(text, "call %" PRIu64 " differs across ranks", table->question.number);
    for (size_t i = 0; i < count; i++) {
        add_ranks(text, i ? ", " : ": ", table, ROW(order[i]), "called ", "called ");
        weft_text_add_call(text, table->rows[order[i] - 1].calls);
        absent &= ~ROW(order[i]);
    }
    add_ranks(text, ", ", table, ROW(WEFT_ROW_OTHER), "is not listed", "are not listed");
    add_ranks(text, ", ", table, absent, "has not made it yet", "have not made it yet");
    add_ranks(text, ", ", table, ROW(WEFT_ROW_SILENT), "does not answer", "do not answer");
    if (find_hosts(control, table, EVERY_ROW, hosts) == 1)
        weft_text_add(text, "; all are on host %s", hosts[0]);
    else
        for (size_t i = 0; i < count; i++)
            add_hosts(text, i ? ", " : "; ", control, table, ROW(order[i]));
    if (count > 1 && count_ranks(table, ROW(order[0])) == 1 &&
        count_ranks(table, ROW(order[1])) > 1)
        weft_text_add(text, "; look first at %s",
                      weft_control_name(control, first_rank(table, order[0]), name));
    weft_text_add(text, "; every rank must make the same collectives in the same order");
}

static void add_p2p_op(struct weft_text *text, const struct weft_control *control, int rank,
                       const struct weft_signature *call)
{
    char name[WEFT_CONTROL_NAME_BYTES];

    weft_text_add(text, "%s called ", weft_control_name(control, rank, name));
    weft_text_add_call(text, call);
}

void weft_text_add_p2p_mismatch(struct weft_text *text, const struct weft_control *control,
                                int sender, const struct weft_signature *send, int receiver,
                                const struct weft_signature *receive)
{
    weft_text_add(text, "a send and its receive differ: ");
    add_p2p_op(text, control, sender, send);
    weft_text_add(text, ", ");
    add_p2p_op(text, control, receiver, receive);
    weft_text_add(text,
                  "; each receive must be as large as the send that it meets, in the order made");
}

static void add_numbered_call(struct weft_text *text, uint64_t number,
                              const struct weft_signature *call)
{
    weft_text_add(text, "call %" PRIu64 ", ", number);
    weft_text_add_call(text, call);
}

void weft_text_add_blocked_call(struct weft_text *text, const struct weft_blocked_call *wait)
{
    bool is_p2p_op = wait->call.collective == WEFT_SEND || wait->call.collective == WEFT_RECV;

    if (wait->in_topic)
        weft_text_add(text, "a %s", weft_topic_name(wait->topic));
    else if (wait->for_signal)
        weft_text_add(text, "WaitSignal");
    else if (!wait->known)
        weft_text_add(text, "a %s",
                      is_p2p_op ? weft_collective_name(wait->call.collective) : "collective");
    else if (wait->number)
        add_numbered_call(text, wait->number, &wait->call);
    else
        weft_text_add_call(text, &wait->call);
}

const char *weft_exit_reason_text(weft_exit_reason exit_reason)
{
    static const char *const phrases[] = {
        [WEFT_ABORTED] = "has aborted the communicator",
        [WEFT_REVOKED] = "has revoked the communicator",
        [WEFT_DESTROYED] = "has destroyed the communicator",
        [WEFT_EXITED] = "has exited",
        [WEFT_FAILED] = "has failed",
        [WEFT_VANISHED] = "has gone without a word, as when a process is killed or crashes",
        [WEFT_UNREACHABLE] = "cannot be reached, as when its host or the network is down",
    };

    return phrases[exit_reason];
}

void weft_text_add_loss(struct weft_text *text, const struct weft_control *control,
                        const struct weft_blocked_call *wait, weft_exit_reason exit_reason)
{
    char name[WEFT_CONTROL_NAME_BYTES];

    weft_text_add(text, "%s %s, but rank %d waits for it in ",
                  weft_control_name(control, wait->peer, name), weft_exit_reason_text(exit_reason),
                  wait->rank);
    weft_text_add_blocked_call(text, wait);
    weft_text_add(text, "; look for the cause there, and abort or shrink the communicator");
}

static void add_who_made_call(struct weft_text *text, const struct weft_status_table *table,
                              uint64_t number)
{
    unsigned made = 0, absent = 0;

    for (size_t i = 0; i < table->row_count; i++)
        if (table->rows[i].wait_kind != WEFT_WAIT_RANK_GONE)
            *(table->rows[i].latest >= number ? &made : &absent) |= ROW(i + 1);
    add_ranks(text, "; ", table, made, "has made that call", "have made that call");
    add_ranks(text, ", ", table, absent, "has not", "have not");
}

static void add_row_status(struct weft_text *text, const struct weft_status_table *table, int row)
{
    static const char *const verbs[][2] = {
        [WEFT_WAIT_NONE] = {"is not waiting", "are not waiting"},
        [WEFT_WAIT_IN_COLLECTIVE] = {"waits in a collective", "wait in a collective"},
        [WEFT_WAIT_IN_RECV] = {"waits to receive", "wait to receive"},
        [WEFT_WAIT_IN_SEND] = {"waits to send", "wait to send"},
        [WEFT_WAIT_IN_SIGNAL] = {"waits for a signal", "wait for a signal"},
        [WEFT_WAIT_RANK_GONE] = {"has gone", "have gone"},
    };
    const struct weft_answer *answer = &table->rows[row - 1];

    add_ranks(text, "; ", table, ROW(row), verbs[answer->wait_kind][0],
              verbs[answer->wait_kind][1]);
    for (size_t i = 0; i < answer->call_count; i++) {
        weft_text_add(text, i ? " after " : " (last began ");
        add_numbered_call(text, answer->latest - i, &answer->calls[i]);
    }
    if (answer->wait_kind != WEFT_WAIT_RANK_GONE)
        weft_text_add(text, answer->call_count ? ")" : " (no collective yet)");
}

void weft_text_add_stall(struct weft_text *text, const struct weft_control *control,
                         const struct weft_blocked_call *wait, int64_t seconds,
                         const struct weft_status_table *table)
{
    char name[WEFT_CONTROL_NAME_BYTES];
    int order[WEFT_STATUS_ROWS];
    size_t count = sort_rows(table, order);

    weft_text_add(text, "rank %d has waited %" PRId64 " s for %s in ", wait->rank, seconds,
                  weft_control_name(control, wait->peer, name));
    weft_text_add_blocked_call(text, wait);
    if (wait->number)
        add_who_made_call(text, table, wait->number);
    add_ranks(text, "; ", table, ROW(WEFT_ROW_SILENT), "does not answer, and may be stopped",
              "do not answer, and may be stopped");
    for (size_t i = 0; i < count; i++)
        add_row_status(text, table, order[i]);
    add_ranks(text, "; ", table, ROW(WEFT_ROW_OTHER), "is elsewhere", "are elsewhere");
}
