#include "options.h"

#include "../fail.h"
#include "../locate.h"
#include "../parse.h"
#include "buffers.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#define DEFAULT_BYTES ((size_t)32 << 20)
#define SIZE_NOT_GIVEN SIZE_MAX

/* Flags with no short form. */
enum {
    RANKS = 256,
    HOSTS,
    LINK_RATE,
    LINKS,
    RENDEZVOUS,
    SIZES,
    PLACEMENT,
    MISALIGN,
    MAX_TIME,
    REPEATS,
    TIME_INIT,
    TIME_COPY,
    BESIDE_COMPUTE,
    EXEC,
    LIBRARY,
    AGAINST,
    AGAINST_ENV,
    JSON
};

static const char a_size[] = "a size such as 8, 64k, 1M or 1GiB";
static const char any_count[] = "a whole number, 0 or more";
static const char positive_count[] = "a whole number, 1 or more";
static const char a_library[] = "the path of a library file that exists";

static const struct flag {
    int key;
    const char *name;
    const char *value; /* NULL for a switch */
    const char *help;
    const char *expected;
} flags[] = {
    {RANKS, "ranks", "N", "processes to start; rank r uses GPU r % count (2)",
     "a number from 1 to 1024"},
    {HOSTS, "hosts", "HOSTS", "pretend hosts: how many, or their ranks, as in 4,2,1,1 or 8x4",
     "a number of hosts, each host's ranks (4,2,1,1) or hosts x ranks (8x4), with 1 to 1024 ranks "
     "in all"},
    {LINK_RATE, "link-rate", "RATE", "join those hosts by links of this rate, such as 2Gb/s",
     "bits per second, such as 2Gb/s or 100Mbit"},
    {LINKS, "links", "N", "such links for each host (1)", "a number from 1 to 8"},
    {RENDEZVOUS, "rendezvous", "HOST:PORT", "under a launcher: where rank 0 listens",
     "a host and a port, such as node1:29501 or [fd00::1]:29501"},
    {'b', "minbytes", "SIZE", "first size, such as 8, 64k, 1M or 1GiB (32M)", a_size},
    {'e', "maxbytes", "SIZE", "largest size (32M)", a_size},
    {'i', "stepbytes", "SIZE", "add this from one size to the next (1M)", "a size above 0"},
    {'f', "stepfactor", "N", "multiply by this instead", positive_count},
    {SIZES, "sizes", "LIST", "these sizes instead, such as 8,64k,1M",
     "up to 64 rising sizes, such as 8,64k,1M"},
    {'d', "datatype", "LIST", "datatypes, with commas between, or all (float)",
     "datatypes that --help lists, with commas between, or all"},
    {'o', "op", "OP", "an op, or all (sum)", "sum, prod, max, min, avg or all"},
    {'r', "root", "RANK", "a root, or all (0)", "a rank, or all"},
    {PLACEMENT, "placement", "WHICH", "out (of place), in, or both (both)", "out, in or both"},
    {MISALIGN, "misalign", NULL, "shift buffers by a few elements, differently on each rank", NULL},
    {'R', "local_register", "N", "buffers from ncclMemAlloc: 1 registered, 2 as windows (0)",
     "0, 1 or 2"},
    {'n', "iters", "N", "timed calls (20)", positive_count},
    {'m', "agg_iters", "N", "make each call a group of N (1)", "a number from 1 to 65536"},
    {'w', "warmup_iters", "N", "calls before those (1)", any_count},
    {'c', "check", "N", "calls whose results are checked (1)", any_count},
    {'G', "cudagraph", "N", "capture the timed calls in a graph and launch it N times (0)",
     any_count},
    {MAX_TIME, "max-time", "SECONDS", "lower -n, down to 2, to fit each measurement in this time",
     "a number of seconds above 0"},
    {REPEATS, "repeats", "N", "report the median of N measurements (1; 3 with --against)",
     "a number from 1 to 99"},
    {TIME_INIT, "time-init", NULL, "also time from init to the first finished all-reduce", NULL},
    {TIME_COPY, "time-copy", NULL, "also measure the device's copy bandwidth", NULL},
    {BESIDE_COMPUTE, "beside-compute", NULL, "time what calls cost matrix products on rank 0",
     NULL},
    {EXEC, "exec", "COMMAND", "measure nothing, and run this shell command as each rank",
     "a shell command"},
    {LIBRARY, "library", "LIB", "the library to test (Weft)", a_library},
    {AGAINST, "against", "LIB", "also run this NCCL library; ratio = its time / Weft's", a_library},
    {AGAINST_ENV, "against-env", "NAME=VALUE", "a variable for that library alone; repeatable",
     "NAME=VALUE, at most 32 times"},
    {JSON, "json", NULL, "print one JSON document on stdout, and the table on stderr", NULL},
    {'h', "help", NULL, "print this help", NULL},
};
enum { FLAGS = sizeof flags / sizeof *flags };

static bool has_short_form(const struct flag *flag)
{
    return flag->key < RANKS;
}

static void print_help(void)
{
    printf("Usage: weft bench [COLLECTIVE,...] [FLAGS]\n\n"
           "Times and checks collectives on GPUs, or else on host memory. It starts its own\n"
           "ranks, unless mpirun, srun or torchrun has started it.\n\n"
           "Flags (defaults in brackets):\n");
    for (const struct flag *flag = flags; flag < flags + FLAGS; flag++) {
        char form[32];
        snprintf(form, sizeof form, "%s %s", flag->name, flag->value ? flag->value : "");
        if (has_short_form(flag))
            printf("  -%c, --%-19s%s\n", flag->key, form, flag->help);
        else
            printf("  --%-23s%s\n", form, flag->help);
    }
    printf("\nCollectives (the first is the default):\n ");
    for (int i = 0; i < BENCH_COLLECTIVES; i++)
        printf(" %s", bench_collectives[i].name);
    printf(" all\nDatatypes:\n ");
    for (int i = 0; i < BENCH_TYPES; i++)
        printf(" %s", bench_types[i].names[0]);
    printf("\nOps:\n ");
    for (int i = 0; i < BENCH_OPS; i++)
        printf(" %s", bench_ops[i].name);
    printf("\n\nExamples:\n"
           "  weft bench all_reduce --ranks 4 -b 8 -e 256M -f 2\n"
           "  weft bench all --hosts 4x2 --link-rate 1Gb/s -e 16M --max-time 1\n"
           "  weft bench all -b 1k -e 16M -f 4 --against /usr/lib/libnccl.so.2\n");
}

/* Ignores letter case, '-' and '_', and the "_perf" that ends the names of nccl-tests' programs. */
static bool spells(const char *text, const char *name)
{
    for (;; text++, name++) {
        text += strspn(text, "-_");
        name += strspn(name, "_");
        if (!*name)
            return !*text || strcasecmp(text, "perf") == 0;
        if (tolower((unsigned char)*text) != *name)
            return false;
    }
}

static bool names_collective(const char *text, int index)
{
    return spells(text, bench_collectives[index].name);
}

static bool names_type(const char *text, int index)
{
    const struct bench_type *type = &bench_types[index];
    for (size_t i = 0; i < sizeof type->names / sizeof *type->names; i++) {
        if (type->names[i] && spells(text, type->names[i]))
            return true;
    }
    return false;
}

static bool names_op(const char *text, int index)
{
    return spells(text, bench_ops[index].name);
}

static bool names_placement(const char *text, int index)
{
    return spells(text, index == BENCH_IN_PLACE ? "in" : "out");
}

/* Selects one of `count` choices, or all of them. */
static bool choose(const char *text, bool (*names)(const char *, int), int count,
                   struct bench_range *range)
{
    *range = (struct bench_range){0, count};
    for (int i = 0; i < count; i++) {
        if (names(text, i)) {
            *range = (struct bench_range){i, i + 1};
            return true;
        }
    }
    return spells(text, "all") || (count == 2 && spells(text, "both"));
}

/* Passes each word between commas to `take`, until it refuses one. */
static bool take_list(struct bench_options *options, const char *text,
                      bool (*take)(struct bench_options *, const char *))
{
    for (;; text++) {
        char word[32];
        size_t length = strcspn(text, ",");
        snprintf(word, sizeof word, "%.*s", (int)length, text);
        if (length >= sizeof word || !take(options, word))
            return false;
        text += length;
        if (!*text)
            return true;
    }
}

static bool add_choice(const char *text, bool (*names)(const char *, int), int count,
                       bench_set *set)
{
    struct bench_range range;
    if (!choose(text, names, count, &range))
        return false;
    *set |= (1U << range.end) - (1U << range.begin);
    return true;
}

static bool add_collective(struct bench_options *options, const char *text)
{
    return add_choice(text, names_collective, BENCH_COLLECTIVES, &options->collectives);
}

static bool add_type(struct bench_options *options, const char *text)
{
    return add_choice(text, names_type, BENCH_TYPES, &options->types);
}

static bool add_size(struct bench_options *options, const char *text)
{
    int at = options->size_count++;
    return at < BENCH_MAX_SIZES && tool_parse_size(text, &options->sizes[at]) &&
           (at == 0 || options->sizes[at] > options->sizes[at - 1]);
}

static bool choose_roots(const char *text, struct bench_range *roots)
{
    *roots = (struct bench_range){0, TOOL_LAUNCHER_MAX_RANKS};
    if (!tool_parse_int(text, 0, TOOL_LAUNCHER_MAX_RANKS, &roots->begin))
        return spells(text, "all");
    roots->end = roots->begin + 1;
    return true;
}

static bool add_variable(struct bench_options *options, const char *text)
{
    if (*text == '=' || !strchr(text, '=') || options->variable_count == BENCH_MAX_VARIABLES)
        return false;
    options->variables[options->variable_count++] = text;
    return true;
}

static bool set_rate(struct bench_links *links, const char *text, const char **cause)
{
    if (!tool_parse_rate(text, &links->bits_per_second, cause))
        return false;
    *cause = "the rate must be from 1 Mb/s to 1000 Gb/s";
    return links->bits_per_second >= 1e6 && links->bits_per_second <= 1e12;
}

/* A refusal may set `cause`, if the flag's `expected` does not say enough. */
static bool set_flag(struct bench_options *options, int key, const char *text, const char **cause)
{
    switch (key) {
    case RANKS:
        return tool_parse_int(text, 1, TOOL_WORLD_MAX_RANKS, &options->ranks);
    case HOSTS:
        return bench_hosts_parse(text, &options->hosts);
    case LINK_RATE:
        return set_rate(&options->links, text, cause);
    case LINKS:
        return tool_parse_int(text, 1, BENCH_MAX_LINKS, &options->links.count);
    case RENDEZVOUS:
        return tool_endpoint_parse(text, &options->rendezvous);
    case 'b':
        return tool_parse_size(text, &options->min_bytes);
    case 'e':
        return tool_parse_size(text, &options->max_bytes);
    case 'i':
        return tool_parse_size(text, &options->step_bytes) && options->step_bytes > 0;
    case 'f':
        return tool_parse_int(text, 1, INT_MAX, &options->step_factor);
    case SIZES:
        options->size_count = 0;
        return take_list(options, text, add_size);
    case 'd':
        options->types = 0;
        return take_list(options, text, add_type);
    case 'o':
        return choose(text, names_op, BENCH_OPS, &options->ops);
    case 'r':
        return choose_roots(text, &options->roots);
    case PLACEMENT:
        return choose(text, names_placement, BENCH_PLACEMENTS, &options->placements);
    case 'R':
        return tool_parse_int(text, TOOL_UNREGISTERED, TOOL_WINDOW, &options->registration);
    case 'm':
        return tool_parse_int(text, 1, 65536, &options->group_calls);
    case 'n':
        return tool_parse_int(text, 1, INT_MAX, &options->iterations);
    case 'w':
        return tool_parse_int(text, 0, INT_MAX, &options->warmups);
    case 'c':
        return tool_parse_int(text, 0, INT_MAX, &options->checks);
    case 'G':
        return tool_parse_int(text, 0, INT_MAX, &options->graph_launches);
    case MAX_TIME:
        return tool_parse_seconds(text, &options->max_seconds);
    case REPEATS:
        return tool_parse_int(text, 1, BENCH_MAX_REPEATS, &options->repeats);
    case LIBRARY:
        return realpath(text, options->paths[BENCH_TESTED]);
    case AGAINST:
        options->libraries = 2;
        return realpath(text, options->paths[BENCH_AGAINST]);
    case AGAINST_ENV:
        return add_variable(options, text);
    case EXEC:
        options->command = text;
        return *text;
    default:
        options->beside_compute |= key == BESIDE_COMPUTE;
        options->misalign |= key == MISALIGN;
        options->time_init |= key == TIME_INIT;
        options->time_copy |= key == TIME_COPY;
        options->json |= key == JSON;
        return true;
    }
}

static int next_flag(int argc, char **argv)
{
    /* The colon makes getopt quiet, and tells a missing value from an unknown flag. */
    char letters[2 * FLAGS + 2] = ":";
    struct option words[FLAGS + 1] = {0};
    for (int i = 0; i < FLAGS; i++) {
        const struct flag *flag = &flags[i];
        words[i] = (struct option){flag->name, flag->value ? required_argument : no_argument, NULL,
                                   flag->key};
        if (has_short_form(flag))
            snprintf(strchr(letters, '\0'), 3, "%c%s", flag->key, flag->value ? ":" : "");
    }
    return getopt_long(argc, argv, letters, words, NULL);
}

static const struct flag *find_flag(int key)
{
    for (const struct flag *flag = flags; flag < flags + FLAGS; flag++) {
        if (flag->key == key)
            return flag;
    }
    return NULL;
}

/* Takes what getopt just returned. */
static bool take_flag(struct bench_options *options, int key, char **argv)
{
    const struct flag *flag = find_flag(key == ':' ? optopt : key);
    if (!flag) {
        bool is_letter = optopt && !find_flag(optopt);
        char letter[] = {'-', (char)optopt, '\0'};
        tool_print_error("unknown flag '%s'; `weft bench --help` lists the flags",
                         is_letter ? letter : argv[optind - 1]);
        return false;
    }
    if (key == ':') {
        tool_print_error("%s needs %s", argv[optind - 1], flag->expected);
        return false;
    }
    const char *cause = NULL;
    if (set_flag(options, key, optarg, &cause))
        return true;
    if (has_short_form(flag))
        tool_print_error("-%c (--%s) needs %s, not '%s'", key, flag->name, flag->expected, optarg);
    else
        tool_print_error("--%s needs %s, not '%s'%s%s", flag->name, flag->expected, optarg,
                         cause ? ": " : "", cause ? cause : "");
    return false;
}

static bool take_collective(struct bench_options *options, int count, char **words)
{
    if (count > 1) {
        tool_print_error("unexpected '%s' after '%s'; join collectives with commas", words[1],
                         words[0]);
        return false;
    }
    if (!take_list(options, count ? words[0] : bench_collectives[0].name, add_collective)) {
        tool_print_error("unknown collective in '%s'; `weft bench --help` lists them", words[0]);
        return false;
    }
    return true;
}

static bool find_ranks(struct bench_options *options)
{
    struct tool_launch_info *launch = &options->launch;
    if (!tool_launcher_detect(launch))
        return false;
    /* A lone task, such as an interactive shell under srun, may start ranks of its own. */
    if (launch->size == 1 && (options->ranks || options->hosts.count))
        launch->launcher = NULL;
    if (options->rendezvous.port)
        launch->endpoint = options->rendezvous;
    int listed = bench_hosts_total(&options->hosts);
    if (!options->ranks && launch->launcher)
        options->ranks = launch->size;
    if (!options->ranks)
        options->ranks = listed ? listed : MAX(2, options->hosts.count);
    if (options->hosts.count && !listed && !launch->launcher)
        bench_hosts_fill(&options->hosts, options->ranks);
    return true;
}

static void complete_timing(struct bench_options *options)
{
    bool beside = options->beside_compute;
    if (!options->placements.end)
        options->placements.end = beside ? BENCH_OUT_OF_PLACE + 1 : BENCH_PLACEMENTS;
    if (!options->iterations)
        options->iterations = beside ? 8 : 20;
    if (!options->repeats)
        options->repeats = beside ? 9 : options->libraries > 1 ? 3 : 1;
    if (beside && options->max_seconds == 0)
        options->max_seconds = 1;
}

/* The defaults that depend on other flags. */
static bool complete(struct bench_options *options)
{
    if (!find_ranks(options))
        return false;
    if (options->size_count) {
        options->min_bytes = options->sizes[0];
        options->max_bytes = options->sizes[options->size_count - 1];
    }
    if (options->min_bytes == SIZE_NOT_GIVEN)
        options->min_bytes = MIN(options->max_bytes, DEFAULT_BYTES);
    if (options->max_bytes == SIZE_NOT_GIVEN)
        options->max_bytes = MAX(options->min_bytes, DEFAULT_BYTES);
    if (!options->links.count && options->links.bits_per_second > 0)
        options->links.count = 1;
    complete_timing(options);
    options->roots.end = MIN(options->roots.end, options->ranks);
    return *options->paths[BENCH_TESTED] || tool_locate_library(options->paths[BENCH_TESTED]);
}

static const char *find_host_conflict(const struct bench_options *options)
{
    const struct bench_hosts *hosts = &options->hosts;
    if (hosts->count && options->launch.launcher)
        return "--hosts is for ranks that weft bench starts itself; under a launcher, set "
               "NCCL_HOSTID";
    if (hosts->count > options->ranks)
        return "there are more hosts (--hosts) than ranks (--ranks)";
    if (hosts->count && bench_hosts_total(hosts) != options->ranks)
        return "--ranks differs from the ranks that --hosts lists; leave it out";
    if (options->links.count && options->links.bits_per_second == 0)
        return "--links needs --link-rate";
    if (options->links.count && (hosts->count < 2 || hosts->count > BENCH_MAX_LINKED_HOSTS))
        return "--link-rate needs --hosts, with 2 to 254 hosts";
    return NULL;
}

static const char *find_launch_conflict(const struct bench_options *options)
{
    const struct tool_launch_info *launch = &options->launch;
    if (!launch->launcher)
        return options->rendezvous.port ? "--rendezvous needs mpirun, srun or torchrun" : NULL;
    if (options->command)
        return "--exec is for ranks that weft bench starts itself, not under a launcher";
    if (options->ranks != launch->size)
        return "--ranks differs from the number of processes that the launcher started; leave it "
               "out";
    if (!*launch->endpoint.host)
        return "the launcher does not say where rank 0 is; give --rendezvous HOST:PORT, with rank "
               "0's host and a free port";
    return NULL;
}

static const char *find_conflict(const struct bench_options *options)
{
    if (options->min_bytes > options->max_bytes)
        return "the first size (-b) is above the largest (-e)";
    if (options->min_bytes == 0 && options->step_factor > 1)
        return "-f cannot multiply a first size of 0; raise -b, or step with -i";
    if (options->max_bytes > SIZE_MAX / 2 / (size_t)options->group_calls)
        return "no buffer can hold a group (-m) of the largest size (-e)";
    if (options->roots.begin >= options->ranks)
        return "the root (-r) must be below the number of ranks (--ranks)";
    if (options->max_seconds > 0 && options->warmups == 0)
        return options->beside_compute
                   ? "--beside-compute needs a warm-up, so -w must be 1 or more"
                   : "--max-time goes by the warm-up's time, so -w must be 1 or more";
    if (options->variable_count && options->libraries == 1)
        return "--against-env needs --against";
    if (strcmp(options->paths[BENCH_TESTED], options->paths[BENCH_AGAINST]) == 0)
        return "--against names the library under test; to compare it with itself, give a copy";
    const char *conflict = find_host_conflict(options);
    return conflict ? conflict : find_launch_conflict(options);
}

bool bench_options_parse(struct bench_options *options, int argc, char **argv, int *exit_status)
{
    *options = (struct bench_options){
        .ops = {0, 1},
        .roots = {0, 1},
        .min_bytes = SIZE_NOT_GIVEN,
        .max_bytes = SIZE_NOT_GIVEN,
        .step_bytes = (size_t)1 << 20,
        .group_calls = 1,
        .warmups = 1,
        .checks = 1,
        .libraries = 1,
    };
    add_type(options, "float");
    *exit_status = TOOL_EXIT_USAGE;
    optind = 0;
    for (int key; (key = next_flag(argc, argv)) != -1;) {
        if (key == 'h') {
            print_help();
            *exit_status = TOOL_EXIT_OK;
            return false;
        }
        if (!take_flag(options, key, argv))
            return false;
    }
    if (!take_collective(options, argc - optind, argv + optind) || !complete(options))
        return false;
    const char *conflict = find_conflict(options);
    if (conflict)
        tool_print_error("%s", conflict);
    return !conflict;
}
