#include "pool.h"

#include <errno.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A watcher exits with this plus its outcome, which tells that from a sanitizer's exit. */
#define FIRST_OUTCOME 100

static struct slot {
    pid_t pid;
    int number;
} slots[MAX_JOBS];

static int passed, failed, skipped;

static void start(struct slot *slot, int number, crew_outcome (*run)(int))
{
    fflush(stdout);
    *slot = (struct slot){fork(), number};
    if (slot->pid < 0) {
        perror("fork");
        exit(EXIT_FAILURE);
    }
    if (slot->pid > 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    exit(FIRST_OUTCOME + (int)run(number));
}

/* Waits for any run to end, and returns its slot. */
static struct slot *finish(void (*note)(int, bool))
{
    struct slot *slot = slots;
    int status = 0;
    pid_t pid = wait(&status);

    while (slot < slots + MAX_JOBS - 1 && slot->pid != pid)
        slot++;
    int outcome = WIFEXITED(status) ? WEXITSTATUS(status) - FIRST_OUTCOME : CREW_FAILED;

    slot->pid = 0;
    if (outcome == CREW_UNAVAILABLE) {
        skipped++;
        return slot;
    }
    ++*(outcome == CREW_PASSED ? &passed : &failed);
    if (note)
        note(slot->number, outcome == CREW_PASSED);
    return slot;
}

/* Shared memory should never get a name. */
static size_t count_named_memory(void)
{
    glob_t found = {0};

    glob("/dev/shm/*weft*", GLOB_NOSORT, NULL, &found);
    size_t count = found.gl_pathc;

    globfree(&found);
    return count;
}

int pool_run(int runs, int jobs, crew_outcome (*run)(int), void (*note)(int, bool))
{
    static char output[64 * KIB];
    size_t named_before = count_named_memory();
    double began = seconds_now();

    /* Keeps each run's report in one piece. */
    setvbuf(stdout, output, _IOFBF, sizeof output);
    crew_save_signal_handlers();
    for (int number = 0; number < runs; number++)
        start(number < jobs ? &slots[number] : finish(note), number, run);
    while (passed + failed + skipped < runs)
        finish(note);
    if (count_named_memory() > named_before) {
        puts("FAILED: files were left in /dev/shm");
        failed++;
    }
    printf("%d passed, %d failed, %d skipped, %.1f s\n", passed, failed, skipped,
           seconds_now() - began);
    if (failed)
        return EXIT_FAILURE;
    return passed ? EXIT_SUCCESS : EXIT_SKIPPED;
}

crew_outcome pool_watch(const struct world *world, const struct test_case *job)
{
    /* A process that a rank leaves behind becomes our child. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    crew_outcome outcome = crew_start(world);

    if (outcome == CREW_PASSED)
        outcome = crew_run(job);
    if (outcome != CREW_PASSED || (waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD))
        return outcome;
    printf("%s: a process was left behind\n", world->name);
    return CREW_FAILED;
}
