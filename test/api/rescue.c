#include "rescue.h"

#include "board.h"
#include "driver.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define REMEMBERED 256

/* Aborted kernels end within milliseconds, unless they first wait for a zero-copy peer. */
#define KERNELS_END_MICROSECONDS 600000

/* The latest communicators, as a ring. */
static _Atomic(ncclComm_t) comms[REMEMBERED];
static atomic_uint noted;

void rescue_note(ncclComm_t comm)
{
    for (int i = 0; i < REMEMBERED; i++)
        if (comms[i] == comm)
            return;
    comms[noted++ % REMEMBERED] = comm;
}

static void *rescue(void *unused)
{
    (void)unused;
    while (sem_wait(&board->rescue) != 0)
        continue;
    /* The library's refusals would bury what the case itself wrote. */
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    for (int i = 0; i < REMEMBERED && comms[i]; i++)
        ncclCommAbort(comms[i]);
    usleep(KERNELS_END_MICROSECONDS);
    _exit(EXIT_FAILURE);
}

void rescue_start(void)
{
    pthread_t thread;

    start_thread(&thread, rescue, NULL);
    pthread_detach(thread);
}
