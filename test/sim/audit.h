/* The checks that need no schedule. The model relies on them, as the executors do. */
#ifndef SIM_AUDIT_H
#define SIM_AUDIT_H

#include "program.h"
#include "verdict.h"

/* Every port and slot lies in the mailbox, aligned, and overlaps nothing. */
void sim_audit_layout(const struct weft_layout *layout, struct sim_verdict *verdict);

/* Plans and transfers have the form that executors assume, and ranks agree on their sizes. */
void sim_audit_program(const struct sim_program *program, struct sim_verdict *verdict);

#endif
