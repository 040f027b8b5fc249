/* How a communicator divides its inbox. Every rank works out the same layout from the same facts.
 */
#ifndef WEFT_PLAN_LAYOUT_H
#define WEFT_PLAN_LAYOUT_H

#include "kernels/mailbox.h"

/* What a round of waiting costs, which decides how large chunks should be. */
typedef enum {
    WEFT_PACE_HOST,       /* host memory */
    WEFT_PACE_CONCURRENT, /* kernels that run at the same time */
    WEFT_PACE_SLICED,     /* some rank waits in its stream, and each round costs a context switch */
} weft_pace;

/* The most that all of a rank's mailboxes take together. */
#define WEFT_INBOX_BYTES ((size_t)56 << 20)

struct weft_layout {
    weft_pace pace;
    int nranks;
    uint32_t lanes;       /* of all channels together */
    size_t mailbox_bytes; /* a multiple of any page size */
    struct weft_channel channels[WEFT_CHANNEL_COUNT];
};

/* `blocks` is the fewest that any rank may launch; `sharers` the most ranks on one GPU. */
struct weft_layout weft_layout_make(weft_pace pace, int nranks, int blocks, int sharers);

#endif
