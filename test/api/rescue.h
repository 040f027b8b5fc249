/*
 * Ends a stuck process's kernels before it is killed. Killing an MPS client while one of its
 * kernels runs leaves the MPS server in an undefined state.
 */
#ifndef TEST_RESCUE_H
#define TEST_RESCUE_H

#include "nccl_api.h"

/* Starts a thread that, once the watcher posts `board->rescue`, aborts communicators and exits. */
void rescue_start(void);

/* Adds a communicator to those. The library refuses one that has been destroyed by then. */
void rescue_note(ncclComm_t comm);

#endif
