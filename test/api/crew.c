#include "crew.h"

#include "board.h"
#include "driver.h"
#include "place.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define POLL_NANOSECONDS 10000000
#define STDERR_SHOWN (6 * KIB)
#define DRIVERS_SHOWN 16
#define RESCUE_SECONDS 5

static const int crash_signals[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
static struct sigaction crash_handlers[LENGTH(crash_signals)];

static struct {
    const struct world *world;
    pid_t pids[MAX_RANKS]; /* 0 once reaped */
    int alive;
    int drivers; /* on this machine */
    bool has_killed;
    FILE *out;
    FILE *err;
    char *err_text;
    size_t err_seen; /* how much of it belongs to earlier cases */
} crew;

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void crew_save_signal_handlers(void)
{
    for (size_t i = 0; i < LENGTH(crash_signals); i++)
        sigaction(crash_signals[i], NULL, &crash_handlers[i]);
}

bool crew_is_running(void)
{
    return crew.alive > 0;
}

bool crew_has_killed(void)
{
    return crew.has_killed;
}

const char *crew_stderr(void)
{
    free(crew.err_text);
    crew.err_text = read_whole_file(fileno(crew.err));
    return crew.err_text;
}

static bool renew_capture(FILE **file)
{
    if (*file)
        fclose(*file);
    *file = tmpfile();
    return *file && fcntl(fileno(*file), F_SETFL, O_APPEND) == 0;
}

static _Noreturn void become_member(int process, pid_t watcher)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != watcher)
        _exit(EXIT_FAILURE);
    for (size_t i = 0; i < LENGTH(crash_signals); i++)
        sigaction(crash_signals[i], &crash_handlers[i], NULL);
    dup2(fileno(crew.out), STDOUT_FILENO);
    dup2(fileno(crew.err), STDERR_FILENO);
    drivers_run(crew.world, process);
    exit(EXIT_SUCCESS);
}

static void kill_members(void)
{
    for (int i = 0; i < crew.world->processes; i++)
        if (crew.pids[i] > 0)
            crew.has_killed |= kill(crew.pids[i], SIGKILL) == 0;
    for (int i = 0; i < crew.world->processes; i++) {
        if (crew.pids[i] > 0)
            waitpid(crew.pids[i], NULL, 0);
        crew.pids[i] = 0;
    }
    crew.alive = 0;
}

static bool is_expected(const struct test_case *job, int status)
{
    if (WIFSIGNALED(status))
        return WTERMSIG(status) == SIGKILL &&
               (job->ending == IS_KILLED || job->ending == SOME_ARE_KILLED);
    if (job->ending == EXITS_IN_FAILURE)
        return WEXITSTATUS(status) == EXIT_FAILURE;
    return status == 0 && (job->ending == EXITS || job->ending == SOME_ARE_KILLED);
}

static void reap_members(void)
{
    for (int i = 0; i < crew.world->processes; i++) {
        int status = 0;
        if (crew.pids[i] <= 0 || waitpid(crew.pids[i], &status, WNOHANG) <= 0)
            continue;
        crew.pids[i] = 0;
        crew.alive--;
        if (is_expected(board->job, status))
            continue;
        if (WIFSIGNALED(status))
            report_wrong("process %d died: %s", i, strsignal(WTERMSIG(status)));
        else
            report_wrong("process %d exited with status %d", i, WEXITSTATUS(status));
        crew.has_killed = true;
        board->broken = true;
    }
}

/* Has each process abort its communicators and exit, so that none is killed in mid-kernel. */
static void rescue_members(void)
{
    double deadline = seconds_now() + RESCUE_SECONDS;

    for (int i = 0; i < crew.alive; i++)
        sem_post(&board->rescue);
    for (int i = 0; i < crew.world->processes; i++)
        while (crew.pids[i] > 0 && seconds_now() < deadline) {
            if (waitpid(crew.pids[i], NULL, WNOHANG) > 0)
                crew.pids[i] = 0;
            else
                usleep(POLL_NANOSECONDS / 1000);
        }
}

static bool one_driver_finishes(void)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    long nanoseconds = until.tv_nsec + POLL_NANOSECONDS;
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    return sem_timedwait(&board->done, &until) == 0;
}

static void watch(const struct test_case *job)
{
    int limit = options.watchdog_seconds * (job->topics & (HUGE_COUNTS | MANY_REPLAYS) ? 4 : 1);
    double deadline = seconds_now() + limit;
    int busy = crew.drivers;

    while (!board->broken && (job->ending == GOES_ON ? busy : crew.alive) > 0) {
        if (one_driver_finishes()) {
            busy--;
            continue;
        }
        reap_members();
        if (seconds_now() > deadline) {
            printf("%s: %s is STUCK after %d s\n", crew.world->name, job->name, limit);
            board->broken = true;
        }
    }
}

static void print_failure(const struct test_case *job, const char *new_stderr)
{
    const struct world *world = crew.world;
    int complaints = board->complaint_count;

    printf("%s: %s failed with seed %llu:\n", world->name, job->name,
           (unsigned long long)options.seed);
    for (int i = 0; i < complaints && i < BOARD_COMPLAINTS; i++)
        printf("  %s\n", board->complaints[i]);
    if (complaints > BOARD_COMPLAINTS)
        printf("  and %d more\n", complaints - BOARD_COMPLAINTS);
    for (int i = 0; board->broken && i < world_drivers(world) && i < DRIVERS_SHOWN; i++)
        printf("  the thread of rank %d: %s\n", i * world->ranks_per_thread, board->doing[i]);

    size_t length = strlen(new_stderr);
    if (length > 0)
        printf("  stderr:\n%s", new_stderr + (length > STDERR_SHOWN ? length - STDERR_SHOWN : 0));
}

/* An earlier case's communicator is freed in the background, and logs its counts only then. */
static bool is_quiet(const char *text)
{
    static const char *const counts[] = {"*: copy engines carried *", "* buffers directly",
                                         "* took fewer SMs*", "*: the network read *"};
    char *copy = strdup(text), *rest = copy;
    bool quiet = copy;

    for (const char *line; (line = strsep(&rest, "\n"));) {
        bool is_allowed = line[0] == '\0';

        for (size_t i = 0; i < LENGTH(counts); i++)
            is_allowed |= fnmatch(counts[i], line, 0) == 0;
        quiet &= is_allowed;
    }
    free(copy);
    return quiet;
}

static crew_outcome judge(const struct test_case *job)
{
    const char *new_stderr = crew_stderr() + crew.err_seen;
    crew.err_seen += strlen(new_stderr);

    if (board->unavailable)
        return CREW_UNAVAILABLE;
    if (lseek(fileno(crew.out), 0, SEEK_END) != 0)
        report_wrong("something was written to stdout");
    if (strstr(new_stderr, "runtime error:"))
        report_wrong("UBSan found undefined behaviour");
    if (job == &last_case && !is_quiet(new_stderr))
        report_wrong("exiting was not quiet");
    if (!board->broken && board->complaint_count == 0)
        return board->skipped ? CREW_SKIPPED : CREW_PASSED;
    print_failure(job, new_stderr);
    return board->broken ? CREW_KILLED : CREW_FAILED;
}

crew_outcome crew_run(const struct test_case *job)
{
    board->job = job;
    board->complaint_count = 0;
    board->skipped = false;
    for (int i = 0; i < world_drivers(crew.world); i++)
        sem_post(&board->start[i]);
    watch(job);
    if (board->broken && options.expect_mps)
        rescue_members();
    if (board->broken)
        kill_members();

    crew_outcome outcome = judge(job);
    if (outcome == CREW_SKIPPED || outcome == CREW_UNAVAILABLE)
        printf("%s: skipping %s: %s\n", crew.world->name, job->name, board->skip_reason);
    if (!crew_is_running())
        board_close();
    return outcome;
}

crew_outcome crew_start(const struct world *world)
{
    pid_t watcher = getpid();

    crew.world = world;
    crew.err_seen = 0;
    crew.drivers = 0;
    for (int process = 0; process < world->processes; process++)
        crew.drivers += place_is_here(world, process) ? world->threads : 0;
    if (!renew_capture(&crew.out) || !renew_capture(&crew.err) || !board_open(crew.drivers)) {
        perror("cannot set up the world");
        exit(EXIT_FAILURE);
    }
    fflush(NULL);
    for (int process = 0; process < world->processes; process++) {
        if (!place_is_here(world, process))
            continue;
        pid_t pid = fork();
        if (pid == 0)
            become_member(process, watcher);
        if (pid < 0) {
            perror("fork");
            exit(EXIT_FAILURE);
        }
        crew.pids[process] = pid;
        crew.alive++;
    }
    return crew_run(&first_case);
}
