/* Starts runs side by side, each under a watching process of its own, and counts their outcomes. */
#include "plot.h"
#include "run.h"

#include <fnmatch.h>
#include <getopt.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_JOBS 64

/* A watcher exits with this plus its outcome, which tells that from a sanitizer's exit. */
#define FIRST_OUTCOME 100

enum { EXIT_USAGE = 2, EXIT_SKIPPED = 77 };

static const char usage[] =
    "usage: chaos [OPTION]... SETTING...\n"
    "Runs random jobs in which one rank is killed, stopped, late or makes another call than the\n"
    "rest, and checks errors, recovery and results. The runs take the settings in turn:\n"
    "  host-shm  host-tcp  host-double  host-rdma  gpu-spin  gpu-stream  gpu-tcp\n"
    "A SETTING may hold shell wildcards. host-rdma needs an adapter, as under test/vm/rxe-vm.\n"
    "  --seed N      of the first run; each further run takes the next (1)\n"
    "  --runs N      how many (1)\n"
    "  --jobs N      how many at once (1)\n"
    "  --watchdog S  seconds until a run counts as stuck (60)\n"
    "Exit status: 0 passed, 1 failed, 77 all skipped.\n";

#define ON_HOST(title) .name = "host-" title, .processes = MAX_PLAYERS
#define ON_GPU(title) .name = "gpu-" title, .gpu = true, .processes = 4

// clang-format off
static const struct world settings[] = {
    {ON_HOST("shm")},
    {ON_HOST("tcp"), .network = "tcp", .settings = {"NCCL_NET=Socket", "WEFT_NET_TIMEOUT=3"}},
    {ON_HOST("double"), .network = "verbs", .settings = {"NCCL_NET=IB"}, .adapters = {"double0"}},
    /* Soft-RoCE takes the default of 7 retries as "for ever". */
    {.name = "host-rdma", .processes = 4, .network = "verbs", .max_bytes = 160 * KIB,
     .settings = {"NCCL_NET=IB", "NCCL_IB_RETRY_CNT=6"}},
    {ON_GPU("spin"), .settings = {"WEFT_EXECUTOR=spin"}},
    {ON_GPU("stream"), .settings = {"WEFT_EXECUTOR=stream"}},
    {ON_GPU("tcp"), .network = "tcp", .settings = {"NCCL_NET=Socket"}},
};
// clang-format on

struct job {
    pid_t pid; /* 0 if the slot is free */
    const struct world *setting;
    uint64_t seed;
};

static struct job jobs[MAX_JOBS];
static const struct world *chosen[LENGTH(settings)];
static int chosen_count, run_count = 1, job_count = 1;
static int passed[MISHAPS], total_passed, failed, skipped;

static _Noreturn void exit_with_usage(int status)
{
    fputs(usage, status ? stderr : stdout);
    exit(status);
}

static int up_to(long limit)
{
    char *end = NULL;
    long number = strtol(optarg, &end, 0);

    if (*end != '\0' || number < 1 || number > limit)
        exit_with_usage(EXIT_USAGE);
    return (int)number;
}

static void parse_arguments(int argc, char **argv)
{
    static const struct option known[] = {
        {"seed", required_argument, NULL, 's'}, {"runs", required_argument, NULL, 'r'},
        {"jobs", required_argument, NULL, 'j'}, {"watchdog", required_argument, NULL, 'w'},
        {"help", no_argument, NULL, 'h'},       {0},
    };

    options.watchdog_seconds = 60;
    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (letter == 's')
            options.seed = (uint64_t)up_to(INT32_MAX / 2);
        else if (letter == 'r')
            run_count = up_to(INT32_MAX / 2);
        else if (letter == 'j')
            job_count = up_to(MAX_JOBS);
        else if (letter == 'w')
            options.watchdog_seconds = up_to(INT32_MAX / 4);
        else
            exit_with_usage(letter == 'h' ? EXIT_SUCCESS : EXIT_USAGE);
    }
    for (size_t i = 0; i < LENGTH(settings); i++) {
        int pattern = optind;

        while (pattern < argc && fnmatch(argv[pattern], settings[i].name, 0) != 0)
            pattern++;
        if (pattern < argc)
            chosen[chosen_count++] = &settings[i];
    }
    if (chosen_count == 0)
        exit_with_usage(EXIT_USAGE);
}

static void start(struct job *job, int run)
{
    *job = (struct job){0, chosen[run % chosen_count], options.seed + (uint64_t)run};
    fflush(stdout);
    job->pid = fork();
    if (job->pid < 0) {
        perror("fork");
        exit(EXIT_FAILURE);
    }
    if (job->pid > 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    options.seed = job->seed;
    exit(FIRST_OUTCOME + (int)run_chaos(job->setting));
}

/* Waits for any run to end, and returns its slot. */
static struct job *finish(void)
{
    struct job *job = jobs;
    struct plot plot;
    int status = 0;
    pid_t pid = wait(&status);

    while (job < jobs + job_count - 1 && job->pid != pid)
        job++;
    int outcome = WIFEXITED(status) ? WEXITSTATUS(status) - FIRST_OUTCOME : CREW_FAILED;

    plot_draw(&plot, job->setting, job->seed);
    if (outcome == CREW_PASSED) {
        passed[plot.mishap]++;
        total_passed++;
    } else if (outcome == CREW_UNAVAILABLE) {
        skipped++;
    } else {
        printf("FAILED; to replay it: chaos --seed %llu %s\n", (unsigned long long)job->seed,
               job->setting->name);
        failed++;
    }
    return job;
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

int main(int argc, char **argv)
{
    static char output[64 * KIB];
    size_t named_before = count_named_memory();
    double began = seconds_now();

    parse_arguments(argc, argv);
    /* Keeps each run's report in one piece. */
    setvbuf(stdout, output, _IOFBF, sizeof output);
    crew_save_signal_handlers();
    for (int run = 0; run < run_count; run++)
        start(run < job_count ? &jobs[run] : finish(), run);
    while (total_passed + failed + skipped < run_count)
        finish();
    if (count_named_memory() > named_before) {
        puts("FAILED: files were left in /dev/shm");
        failed++;
    }
    printf("%d passed (", total_passed);
    for (int kind = 0; kind < MISHAPS; kind++)
        printf("%s%d %s", kind ? ", " : "", passed[kind], mishap_names[kind]);
    printf("), %d failed, %d skipped, %.1f s\n", failed, skipped, seconds_now() - began);
    if (failed)
        return EXIT_FAILURE;
    return total_passed ? EXIT_SUCCESS : EXIT_SKIPPED;
}
