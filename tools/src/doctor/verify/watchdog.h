/*
 * A thread that aborts a rank's communicator if a step takes too long, if a peer has failed, or if
 * a signal asks the rank to end. So no kernel is left spinning, and none is killed, which under MPS
 * would harm the GPU's other clients.
 */
#ifndef WEFT_DOCTOR_VERIFY_WATCHDOG_H
#define WEFT_DOCTOR_VERIFY_WATCHDOG_H

#include "../../library.h"

/* Call it before the process has other threads. At the time `end`, it ends the process. */
void verify_watchdog_start(struct tool_library *library, double end);

/* Watches the library's next communicator, whose ranks share `failure`. */
void verify_watchdog_attach(atomic_int *failure);

/* The next step is a hang if it takes longer than `seconds`. */
void verify_watchdog_allow(double seconds);

/* Stops watching the communicator, and aborts it if it has failed. */
void verify_watchdog_detach(void);

#endif
