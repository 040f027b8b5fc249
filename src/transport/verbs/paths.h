/*
 * Chooses the paths of a link, each of which joins a port of one rank to a port of the other. Both
 * ranks call this with the same two hellos, and so get the same paths. Nothing here touches a
 * device.
 */
#ifndef WEFT_TRANSPORT_VERBS_PATHS_H
#define WEFT_TRANSPORT_VERBS_PATHS_H

#include "transport/verbs/conn_info.h"

#define WEFT_VERBS_PATHS_MAX (2 * WEFT_VERBS_OWN_MAX)

/* Index 0 is the lower rank, and 1 the higher. */
struct weft_verbs_path {
    uint8_t ports[2];   /* each rank's, as an index into the ports that it sent its peer */
    bool carries_to[2]; /* whether puts to that rank take this path */
    unsigned rate;      /* in Mb/s, and never 0 */
};

/* Returns how many paths there are. If any, at least one carries puts in each direction. */
int weft_verbs_choose_paths(const struct weft_verbs_hello *lower,
                            const struct weft_verbs_hello *higher,
                            struct weft_verbs_path paths[WEFT_VERBS_PATHS_MAX]);

#endif
