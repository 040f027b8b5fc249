/* Builds the text of diagnoses and stall reports. Each function appends as much as fits. */
#ifndef WEFT_MONITOR_DIAGNOSIS_TEXT_H
#define WEFT_MONITOR_DIAGNOSIS_TEXT_H

#include "monitor/call_history.h"
#include "monitor/status_table.h"
#include "weft/log.h"

/* Leaves room in a line of the log for its prefix. */
#define WEFT_TEXT_BYTES 3000

/* A string that is being built. Starts as zeros. */
struct weft_text {
    size_t length;
    char chars[WEFT_TEXT_BYTES];
};

/* The call in which `rank` waits for `peer`. */
struct weft_blocked_call {
    int rank, peer;
    bool in_topic; /* the call is a split, or another that `topic` names */
    weft_topic topic;
    bool for_signal; /* the call is ncclWaitSignal */
    bool known;      /* if false, only call.collective is valid */
    uint64_t number; /* 0 for a send or receive */
    struct weft_signature call;
};

void weft_text_add(struct weft_text *text, const char *format, ...) WEFT_PRINTF(2);

/* Appends a call in the form "Reduce(8 x float32, sum, root 0)". */
void weft_text_add_call(struct weft_text *text, const struct weft_signature *call);

/* Appends, for example, "call 12, AllReduce(4 x float32, sum)". */
void weft_text_add_blocked_call(struct weft_text *text, const struct weft_blocked_call *wait);

/* What a rank has done, such as "has exited". Not for WEFT_PRESENT. */
const char *weft_exit_reason_text(weft_exit_reason exit_reason);

/* Each of these appends a whole diagnosis. `control` gives the ranks' hosts and process IDs. */
void weft_text_add_mismatch(struct weft_text *text, const struct weft_control *control,
                            const struct weft_status_table *table);
void weft_text_add_p2p_mismatch(struct weft_text *text, const struct weft_control *control,
                                int sender, const struct weft_signature *send, int receiver,
                                const struct weft_signature *receive);
void weft_text_add_loss(struct weft_text *text, const struct weft_control *control,
                        const struct weft_blocked_call *wait, weft_exit_reason exit_reason);
void weft_text_add_stall(struct weft_text *text, const struct weft_control *control,
                         const struct weft_blocked_call *wait, int64_t seconds,
                         const struct weft_status_table *table);

#endif
