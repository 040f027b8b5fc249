/* What a process tells a survey about itself, and about each of its ranks. */
#ifndef WEFT_MONITOR_SURVEY_REPORT_H
#define WEFT_MONITOR_SURVEY_REPORT_H

#include "monitor/diagnosis_text.h"

/* "Lately" means the last four periods of five seconds. */
#define WEFT_PERIODS 4
#define WEFT_PERIOD_MS 5000

#define WEFT_REPORT_AWAITED 64

/* The most bytes that weft_rank_report_write() takes. */
#define WEFT_RANK_REPORT_BYTES (WEFT_COMM_NAME_BYTES + 128 + 2 * WEFT_REPORT_AWAITED)

struct weft_rank_report {
    uint64_t fingerprint; /* of the communicator */
    char name[WEFT_COMM_NAME_BYTES];
    int rank, nranks;
    int gpu, worker; /* ranks of a process that have both in common are called by one thread */
    weft_status error;
    bool is_paused;
    uint64_t collectives, p2p_ops;     /* how many it has begun, and made */
    bool has_collectives, has_p2p_ops; /* whether it has made any lately */

    /* Its longest wait at present. The rest of this paragraph is valid only if it has awaited
     * ranks. */
    uint32_t blocked_ms;
    struct weft_blocked_call blocked_call;
    bool is_stalled; /* the wait has lasted for WEFT_STALL_REPORT or WEFT_TIMEOUT */
    uint64_t blamed; /* the process that a report has already named as this wait's cause, or 0 */
    size_t awaited_count;
    uint16_t awaited[WEFT_REPORT_AWAITED];

    /* How long it has waited for other ranks in each period, from the latest back. */
    uint16_t waited_ms[WEFT_PERIODS];
    uint8_t periods; /* how many whole periods it has existed for, up to WEFT_PERIODS */
    /* What it has lately sent to other hosts in long bursts, and the speed of the quickest. */
    uint64_t sent_kib, link_bytes_per_s;
};

void weft_identity_write(const struct weft_identity *identity, struct weft_msg *message);
struct weft_identity weft_identity_read(struct weft_msg_reader *reader);

void weft_rank_report_write(const struct weft_rank_report *report, struct weft_msg *message);

/* False if the message is damaged, or names a rank that the communicator does not have. */
bool weft_rank_report_read(struct weft_msg_reader *reader, struct weft_rank_report *report);

#endif
