/*
 * Every rank's answer to one question: "which call did you make as number N?" or, in a stall, "what
 * are you waiting in?". Ranks with equal answers share a row of the table. Ranks merge each other's
 * partial tables in any order, so no rank leads, and any may be missing.
 */
#ifndef WEFT_MONITOR_STATUS_TABLE_H
#define WEFT_MONITOR_STATUS_TABLE_H

#include "monitor/message.h"

#define WEFT_STATUS_ROWS 6
#define WEFT_ANSWER_CALLS 2

/* A rank's entry is the number of its row, counted from 1, or SILENT or OTHER. */
enum {
    WEFT_ROW_SILENT = 0,                   /* the rank has not answered */
    WEFT_ROW_OTHER = WEFT_STATUS_ROWS + 1, /* its answer was new, but all rows were taken */
    WEFT_ROW_OVERDUE = 8, /* a flag beside the row: the rank is halfway to a stall report it owes */
};

typedef enum {
    WEFT_WAIT_NONE,
    WEFT_WAIT_IN_COLLECTIVE,
    WEFT_WAIT_IN_RECV,
    WEFT_WAIT_IN_SEND,
    WEFT_WAIT_IN_SIGNAL,
    WEFT_WAIT_RANK_GONE,
} weft_wait_kind;

/* One rank's answer. For a mismatch only `calls` is set, to the call in question if it was made. */
struct weft_answer {
    weft_wait_kind wait_kind;
    uint64_t latest; /* the number of the rank's latest collective */
    size_t call_count;
    struct weft_signature calls[WEFT_ANSWER_CALLS]; /* from the latest back */
};

struct weft_question {
    bool mismatch;   /* the question is about a mismatch, and not a stall */
    uint64_t number; /* of the collective that differs, or a serial number of the stall */
};

struct weft_status_table {
    struct weft_question question;
    int nranks, answered;
    size_t row_count;
    struct weft_answer rows[WEFT_STATUS_ROWS];
    uint8_t *entries; /* by rank */
};

/* Empties the table for a new question. The caller has set `nranks` and allocated `entries`. */
void weft_status_table_restart(struct weft_status_table *table, struct weft_question question);

/* Does nothing if that rank has answered already. */
void weft_status_table_add(struct weft_status_table *table, int rank,
                           const struct weft_answer *answer, bool overdue);

static inline int weft_status_table_row(const struct weft_status_table *table, int rank)
{
    return table->entries[rank] & ~WEFT_ROW_OVERDUE;
}

void weft_status_table_write(const struct weft_status_table *table, struct weft_msg *message);

/* These read a message in two parts. Merge the answers only if the question is the table's own. */
struct weft_question weft_status_table_read_question(struct weft_msg_reader *reader);
void weft_status_table_merge(struct weft_status_table *table, struct weft_msg_reader *reader);

#endif
