/* Picks worlds and cases, and reports each case in each world as a cmocka test. */
#include "cases.h"
#include "crew.h"

#include <fnmatch.h>
#include <getopt.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

#define MAX_CASES 256
#define MAX_PATTERNS 32

static const char usage[] =
    "usage: api [OPTION]... [WORLD]...\n"
    "Runs the suite in the given worlds, or in all. WORLD and CASE may hold shell wildcards.\n"
    "  --list          name the worlds, and run nothing\n"
    "  --case CASE     run only this case; may be repeated\n"
    "  --skip CASE     leave out this case; may be repeated\n"
    "  --seed N        other inputs and other random calls (1)\n"
    "  --watchdog S    seconds until a case counts as stuck; four times that for long ones (30)\n"
    "  --max-kills N   give up a world after N cases got stuck or crashed (2)\n"
    "  --sync          wait after each call, so that a stuck one is named\n"
    "  --long          run the long forms of cases that have one\n"
    "  --mps           fail unless the processes are clients of MPS\n"
    "Exit status: 0 passed, 1 failed, 3 failed and processes were killed, 77 all skipped.\n";

static const struct test_case *const case_lists[] = {
    setup_cases,    collective_cases, arithmetic_cases,  group_cases,          stream_cases,
    graph_cases,    lifetime_cases,   argument_cases,    scale_cases,          host_cases,
    fault_cases,    family_cases,     nonblocking_cases, register_cases,       window_cases,
    mismatch_cases, loss_cases,       config_cases,      direct_cases,         stall_cases,
    leak_cases,     pool_cases,       sm_cases,          gate_cases,           engine_cases,
    overlap_cases,  network_cases,    torch_cases,       torch_recovery_cases, vllm_cases,
    sglang_cases,   megatron_cases,
};

struct patterns {
    const char *items[MAX_PATTERNS];
    int count;
};

static struct patterns chosen_worlds, chosen_cases, skipped_cases;
static bool list_only;

static struct progress {
    const struct world *world;
    int kills;
    bool unavailable;
} current;

static int total_passed;

static bool matches(const struct patterns *patterns, const char *name, bool if_none)
{
    for (int i = 0; i < patterns->count; i++)
        if (fnmatch(patterns->items[i], name, 0) == 0)
            return true;
    return patterns->count == 0 && if_none;
}

/* Every world has such cases, so unless they were asked for they do not make a run count. */
static bool is_routine(const struct test_case *job)
{
    return (job->topics == 0 || job->topics == ALL_TOPICS) &&
           !matches(&chosen_cases, job->name, false);
}

static void run_case(void **state)
{
    const struct test_case *job = *state;
    crew_outcome outcome = CREW_PASSED;
    double start = seconds_now();

    if (current.unavailable || current.kills >= options.max_kills)
        skip();
    if (!crew_is_running())
        outcome = crew_start(current.world);
    if (outcome == CREW_PASSED && job != &first_case)
        outcome = crew_run(job);
    if (seconds_now() - start >= 1)
        printf("%s: %s took %.1f s\n", current.world->name, job->name, seconds_now() - start);

    current.unavailable =
        outcome == CREW_UNAVAILABLE || (job == &first_case && outcome == CREW_KILLED);
    current.kills += outcome == CREW_KILLED;
    total_passed += outcome == CREW_PASSED && !is_routine(job);
    if (outcome == CREW_SKIPPED || outcome == CREW_UNAVAILABLE)
        skip();
    if (outcome != CREW_PASSED)
        fail_msg("%s failed in %s", job->name, current.world->name);
}

static struct CMUnitTest as_test(const struct test_case *job)
{
    return (struct CMUnitTest){
        .name = job->name, .test_func = run_case, .initial_state = (void *)job};
}

static bool belongs(const struct test_case *job, const struct world *world)
{
    return (job->topics & world->topics) && (!job->applies || job->applies(world)) &&
           matches(&chosen_cases, job->name, true) && !matches(&skipped_cases, job->name, false);
}

/* Returns how many cases failed. */
static int run_world(const struct world *world)
{
    struct CMUnitTest tests[MAX_CASES] = {as_test(&first_case)};
    size_t count = 1;

    for (size_t list = 0; list < LENGTH(case_lists); list++)
        for (const struct test_case *job = case_lists[list]; job->name; job++)
            if (belongs(job, world))
                tests[count++] = as_test(job);
    if (count == 1 && is_routine(&first_case) && is_routine(&last_case))
        return 0;
    tests[count++] = as_test(&last_case);

    double start = seconds_now();
    current = (struct progress){.world = world};
    printf("%s: %d processes x %d threads x %d ranks\n", world->name, world->processes,
           world->threads, world->ranks_per_thread);
    int failed = _cmocka_run_group_tests(world->name, tests, count, NULL, NULL);
    printf("%s: %d of %zu failed, %.1f s\n", world->name, failed, count, seconds_now() - start);
    return failed;
}

static _Noreturn void exit_with_usage(int status)
{
    fputs(usage, status ? stderr : stdout);
    exit(status);
}

static void add_pattern(struct patterns *patterns, const char *pattern)
{
    if (patterns->count == MAX_PATTERNS)
        exit_with_usage(EXIT_USAGE);
    patterns->items[patterns->count++] = pattern;
}

static int positive(const char *text)
{
    char *end = NULL;
    long number = strtol(text, &end, 0);
    if (*end != '\0' || number < 1 || number > INT32_MAX / 4)
        exit_with_usage(EXIT_USAGE);
    return (int)number;
}

static void apply_option(int letter)
{
    switch (letter) {
    case 'l':
        list_only = true;
        break;
    case 'c':
        add_pattern(&chosen_cases, optarg);
        break;
    case 'x':
        add_pattern(&skipped_cases, optarg);
        break;
    case 's':
        options.seed = (uint64_t)positive(optarg);
        break;
    case 'w':
        options.watchdog_seconds = positive(optarg);
        break;
    case 'k':
        options.max_kills = positive(optarg);
        break;
    case 'y':
        options.wait_after_each_call = true;
        break;
    case 'g':
        options.long_forms = true;
        break;
    case 'm':
        options.expect_mps = true;
        break;
    default:
        exit_with_usage(letter == 'h' ? EXIT_SUCCESS : EXIT_USAGE);
    }
}

static void parse_arguments(int argc, char **argv)
{
    static const struct option known[] = {
        {"list", no_argument, NULL, 'l'},
        {"case", required_argument, NULL, 'c'},
        {"skip", required_argument, NULL, 'x'},
        {"seed", required_argument, NULL, 's'},
        {"watchdog", required_argument, NULL, 'w'},
        {"max-kills", required_argument, NULL, 'k'},
        {"sync", no_argument, NULL, 'y'},
        {"mps", no_argument, NULL, 'm'},
        {"long", no_argument, NULL, 'g'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };

    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;)
        apply_option(letter);
    for (int i = optind; i < argc; i++)
        add_pattern(&chosen_worlds, argv[i]);
}

int main(int argc, char **argv)
{
    int failed = 0;
    int found = 0;

    parse_arguments(argc, argv);
    setvbuf(stdout, NULL, _IOLBF, 0);
    crew_save_signal_handlers();
    for (const struct world *world = worlds; world->name; world++) {
        if (!matches(&chosen_worlds, world->name, true))
            continue;
        found++;
        if (list_only)
            puts(world->name);
        else
            failed += run_world(world);
    }
    if (found == 0) {
        fputs("api: no world has that name; --list shows them\n", stderr);
        return EXIT_USAGE;
    }
    if (failed)
        return crew_has_killed() ? EXIT_KILLED : EXIT_FAILURE;
    return total_passed || list_only ? EXIT_SUCCESS : EXIT_SKIPPED;
}
