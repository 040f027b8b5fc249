#include "board.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct board *board;

static _Thread_local int own_driver;

bool board_open(int drivers)
{
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED)
        return false;

    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board->barrier, &attributes, (unsigned)drivers);
    pthread_barrierattr_destroy(&attributes);
    sem_init(&board->done, 1, 0);
    sem_init(&board->rescue, 1, 0);
    for (int i = 0; i < MAX_RANKS; i++)
        sem_init(&board->start[i], 1, 0);
    return true;
}

void board_close(void)
{
    munmap(board, sizeof *board);
    board = NULL;
}

void board_join(int driver)
{
    own_driver = driver;
}

void board_meet(void)
{
    report_doing("waiting for the other threads of the test");
    pthread_barrier_wait(&board->barrier);
    report_doing("running the test's own code");
}

void board_share(bool owner, void *data, size_t bytes)
{
    if (owner)
        memcpy(board->shared, data, bytes);
    board_meet();
    memcpy(data, board->shared, bytes);
    board_meet();
}

#define FORMAT_INTO(line, format)                                                                  \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(line, BOARD_LINE, format, arguments);                                            \
        va_end(arguments);                                                                         \
    } while (0)

void report_doing(const char *format, ...)
{
    FORMAT_INTO(board->doing[own_driver], format);
}

void report_wrong(const char *format, ...)
{
    int slot = atomic_fetch_add(&board->complaint_count, 1);
    if (slot < BOARD_COMPLAINTS)
        FORMAT_INTO(board->complaints[slot], format);
}

void report_fatal(const char *format, ...)
{
    char line[BOARD_LINE];
    FORMAT_INTO(line, format);
    report_wrong("%s", line);
    report_doing("stopped: %s", line);
    board->broken = true;
    for (;;)
        pause();
}

void report_skipped(const char *reason)
{
    if (!atomic_exchange(&board->skipped, true))
        snprintf(board->skip_reason, BOARD_LINE, "%s", reason);
}

void report_unavailable(const char *reason)
{
    report_skipped(reason);
    board->unavailable = true;
    report_fatal("%s", reason);
}
