/* Memory that a world's drivers share with each other and with the process that watches them. */
#ifndef TEST_BOARD_H
#define TEST_BOARD_H

#include "world.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#define BOARD_LINE 1024
#define BOARD_COMPLAINTS 6
#define BOARD_PRINTF __attribute__((format(printf, 1, 2)))

struct board {
    const struct test_case *job;
    sem_t start[MAX_RANKS];
    sem_t done;   /* posted by each driver that has finished the job */
    sem_t rescue; /* posted for each process of a broken world under MPS: see rescue.h */
    pthread_barrier_t barrier;
    char shared[128];
    atomic_bool signal; /* for a case's own use */

    atomic_bool broken;      /* a driver has stopped, so the others may never finish */
    atomic_bool unavailable; /* the world cannot run here */
    atomic_bool skipped;
    char skip_reason[BOARD_LINE];
    atomic_int complaint_count;
    char complaints[BOARD_COMPLAINTS][BOARD_LINE];
    char doing[MAX_RANKS][BOARD_LINE];
};

extern struct board *board;

/* Both for the watching process. */
bool board_open(int drivers);
void board_close(void);

/* Makes the calling thread the given driver. */
void board_join(int driver);

/* Returns once every driver has called it. */
void board_meet(void);

/* Every driver calls it; all get the bytes of the one that is `owner`. */
void board_share(bool owner, void *data, size_t bytes);

/* What the watchdog will say of this driver if the case gets stuck. */
void report_doing(const char *format, ...) BOARD_PRINTF;

/* Fails the case, but lets it go on, so that the ranks stay in step. */
void report_wrong(const char *format, ...) BOARD_PRINTF;

/* Fails the case, and has the world's processes ended. */
_Noreturn void report_fatal(const char *format, ...) BOARD_PRINTF;

void report_skipped(const char *reason);

/* Skips the whole world. */
_Noreturn void report_unavailable(const char *reason);

#define EXPECT(condition)                                                                          \
    ((condition) ? (void)0 : report_wrong("%s:%d: expected %s", __FILE__, __LINE__, #condition))

#endif
