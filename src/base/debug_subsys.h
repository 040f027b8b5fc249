/*
 * NCCL_DEBUG_SUBSYS, which selects the lines that NCCL_DEBUG=INFO prints. Weft has two kinds: one
 * for each call, which COLL selects, and ordinary ones, which any other subsystem selects.
 */
#ifndef WEFT_BASE_DEBUG_SUBSYS_H
#define WEFT_BASE_DEBUG_SUBSYS_H

#include "weft/log.h"

/* A set of subsystems has NCCL's bits, since plugins pass those with their lines. */
#define WEFT_SUBSYS_COLL 0x2UL

/* Whether the setting selects any of `subsystems`. Warns once in a process of unknown names. */
bool weft_subsys_is_selected(unsigned long subsystems);

/*
 * For weft_log_info(): whether to print the INFO line that this thread is logging. True for an
 * ordinary line if the setting selects those, and for any line from weft_subsys_log().
 */
bool weft_subsys_wants_info(void);

/* Logs an INFO line if the setting selects any of `subsystems`. */
void weft_subsys_log(unsigned long subsystems, int rank, const char *text);

#endif
