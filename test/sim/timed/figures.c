/* Prints what the timed simulator finds for a described cluster. See docs/simulator.md. */
#include "../support.h"
#include "base/sizes.h"
#include "measure.h"
#include "parse.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define MOST_SIZES 64

static const char usage[] =
    "usage: figures {--hosts HOSTS | --machine NAME} [OPTION]... [COLLECTIVE]... [SIZE]...\n"
    "\n"
    "Simulates each collective at each size, and prints a Markdown table. Collectives are named "
    "as\n"
    "in `weft bench`, and `send` is one message from the root to the last rank. The defaults are\n"
    "all eight, and 1GiB.\n"
    "\n"
    "  --hosts HOSTS       hosts x ranks (16x8), or each host's ranks (4,2,1,1)\n"
    "  --machine NAME      one host, as test/rig/machines.c describes it\n"
    "  --bfloat16          the data is bfloat16, and not float32\n"
    "  --link-rate RATE    host memory on shaped links (100Mb/s), in place of GPUs\n"
    "  --pcie              the GPUs of a host have PCIe 5 x16, and no NVLink\n"
    "  --tcp               the layout and plans are those for TCP\n"
    "  --streams           the GPUs wait in their streams, and do not spin\n"
    "  --set NAME=NUMBER   changes one of these:\n";

struct options {
    int host_ranks[WEFT_MAX_JOB_RANKS], hosts, nranks;
    double link_rate;
    const struct rig_machine *machine;
    bool pcie, tcp, streams, bfloat16;
    bool collectives[WEFT_SEND + 1];
    size_t sizes[MOST_SIZES], size_count;
    char **settings;
    size_t setting_count;
    uint64_t root, calls, blocks;
    struct sim_job job;
};

#define PROCESSOR(field) offsetof(struct options, job.cluster.processor.field)
#define NETWORK(field) offsetof(struct options, job.cluster.network.field)

static const struct setting {
    const char *name, *meaning;
    size_t at;
    uint64_t unit;
    int least, most;
} settings[] = {
    {"root", "a rank", offsetof(struct options, root), 1, 0, WEFT_MAX_JOB_RANKS},
    {"calls", "back to back; figures are for one", offsetof(struct options, calls), 1, 1, 1000},
    {"sms", "the most that a rank may take", offsetof(struct options, blocks), 1, 1, 512},
    {"read", "MB/s that an SM reads", PROCESSOR(read_rate), SIM_MB_S, 1, 10000000},
    {"write", "MB/s that an SM writes", PROCESSOR(write_rate), SIM_MB_S, 1, 10000000},
    {"team", "percent of those that one team reaches", PROCESSOR(team_percent), 1, 50, 100},
    {"pass", "ns for each pass of a team", PROCESSOR(pass_ns), 1, 0, 1000000000},
    {"look", "ns for a pass that only looks ahead", PROCESSOR(look_ns), 1, 0, 1000000000},
    {"launch", "ns for each kernel", PROCESSOR(launch_ns), 1, 0, 1000000000},
    {"near", "MB/s of NVLink or PCIe, each way", PROCESSOR(local_rate), SIM_MB_S, 1, 10000000},
    {"adapters", "on each host", NETWORK(adapters), 1, 1, WEFT_MAX_LOCAL_RANKS},
    {"adapter", "MB/s of one, each way", NETWORK(rate), SIM_MB_S, 1, 10000000},
    {"hop", "ns through both proxies", NETWORK(hop_ns), 1, 0, 1000000000},
    {"put", "ns of those for which a proxy is busy", NETWORK(put_ns), 1, 0, 1000000000},
    {"window", "KiB in flight on a connection", NETWORK(window_bytes), WEFT_KIB, 1, 1 << 20},
    {"socket", "unsent KiB that the kernel holds of a TCP connection", NETWORK(socket_bytes),
     WEFT_KIB, 1, 1 << 20},
    {"leaf", "hosts on a leaf switch", NETWORK(leaf_hosts), 1, 1, WEFT_MAX_JOB_RANKS},
    {"spines", "uplinks of a leaf switch", NETWORK(spines), 1, 1, 1024},
};

#define REFUSE(format, ...) (fprintf(stderr, "figures: " format "\n", __VA_ARGS__), exit(2))

static void print_usage(FILE *file)
{
    fputs(usage, file);
    for (const struct setting *each = settings; each < settings + SIM_LENGTH(settings); each++)
        fprintf(file, "      %-10s %s\n", each->name, each->meaning);
}

static void apply_setting(struct options *options, const char *text)
{
    size_t length = strcspn(text, "=");
    int value = 0;

    for (const struct setting *each = settings; each < settings + SIM_LENGTH(settings); each++) {
        if (!text[length] || strlen(each->name) != length ||
            strncasecmp(text, each->name, length) != 0)
            continue;
        if (!tool_parse_int(text + length + 1, each->least, each->most, &value))
            REFUSE("%s takes a whole number from %d to %d: %s", each->name, each->least, each->most,
                   each->meaning);
        *(uint64_t *)((char *)options + each->at) = (uint64_t)value * each->unit;
        return;
    }
    REFUSE("--set takes NAME=NUMBER with a name that --help lists, and not \"%s\"", text);
}

static void read_operand(struct options *options, const char *text)
{
    size_t bytes = 0;

    for (int collective = 0; collective <= WEFT_SEND; collective++)
        if (strcasecmp(text, sim_collective_names[collective]) == 0) {
            options->collectives[collective] = true;
            return;
        }
    if (!tool_parse_size(text, &bytes) || bytes == 0 || bytes > WEFT_MAX_BYTES)
        REFUSE("\"%s\" is neither a collective nor a size from 1 byte to 1 TiB", text);
    if (options->size_count == MOST_SIZES)
        REFUSE("give at most %d sizes", MOST_SIZES);
    options->sizes[options->size_count++] = bytes;
}

/* Each item of the list is a host's ranks, or hosts x ranks. */
static void read_hosts(struct options *options, char *list)
{
    options->hosts = options->nranks = 0;
    for (char *item = NULL; (item = strsep(&list, ","));) {
        char *first = strsep(&item, "xX*");
        int copies = 1, ranks = 0;

        if ((item && !tool_parse_int(first, 1, WEFT_MAX_JOB_RANKS, &copies)) ||
            !tool_parse_int(item ? item : first, 1, WEFT_MAX_LOCAL_RANKS, &ranks) ||
            (options->nranks += copies * ranks) > WEFT_MAX_JOB_RANKS)
            REFUSE("--hosts takes a form such as 16x8 or 4,2,1,1, with up to %d ranks on a host "
                   "and %d in all",
                   WEFT_MAX_LOCAL_RANKS, WEFT_MAX_JOB_RANKS);
        while (copies-- > 0)
            options->host_ranks[options->hosts++] = ranks;
    }
}

static void read_option(struct options *options, int letter)
{
    const char *cause = "";

    if (letter == 'H')
        read_hosts(options, optarg);
    if (letter == 'L' && !tool_parse_rate(optarg, &options->link_rate, &cause))
        REFUSE("--link-rate %s: %s", optarg, cause);
    if (letter == 'M' && !(options->machine = rig_machine_named(optarg)))
        REFUSE("test/rig/machines.c has no machine \"%s\": try nvswitch or pcie", optarg);
    if (letter == 's')
        SIM_APPEND(options->settings, options->setting_count, optarg);
    if (letter == 'h' || letter == '?') {
        print_usage(letter == 'h' ? stdout : stderr);
        exit(letter == 'h' ? 0 : 2);
    }
    options->pcie |= letter == 'P';
    options->bfloat16 |= letter == 'B';
    options->tcp |= letter == 'T';
    options->streams |= letter == 'S';
}

static void describe_job(struct options *options)
{
    struct sim_job *job = &options->job;

    *job = options->link_rate ? sim_job_on_shaped_links(options->host_ranks, options->hosts,
                                                        (uint64_t)options->link_rate)
                              : sim_job_on_gpus(options->host_ranks, options->hosts, 8);
    if (options->machine) {
        *job = sim_job_on_machine(options->machine);
        options->nranks = options->machine->gpu_count;
    }
    job->over_verbs &= !options->tcp;
    if (options->streams)
        job->exec_mode = WEFT_EXEC_TIME_SLICED;
    if (options->pcie)
        sim_cluster_use_pcie(&job->cluster);
    options->calls = 1;
    options->blocks = (uint64_t)job->blocks;
    for (size_t i = 0; i < options->setting_count; i++)
        apply_setting(options, options->settings[i]);
    job->blocks = (int)options->blocks;
    free(options->settings);
}

static void check_job(const struct options *options)
{
    const struct sim_network *network = &options->job.cluster.network;

    if (options->machine &&
        (options->hosts || options->link_rate || options->pcie || options->tcp || options->streams))
        REFUSE("%s describes the whole job, and takes no option for hosts or links", "--machine");
    if (!options->machine && options->hosts < 2)
        REFUSE("%s must describe at least two hosts, as 2x8 or 4,2 does", "--hosts");
    if (options->link_rate && (options->pcie || options->streams))
        REFUSE("%s is for GPUs, and --link-rate for host memory",
               options->pcie ? "--pcie" : "--streams");
    if (options->link_rate && (options->link_rate < 1e6 || options->link_rate > 1e12))
        REFUSE("%s takes from 1 Mb/s to 1000 Gb/s", "--link-rate");
    if (options->root >= (uint64_t)options->nranks)
        REFUSE("root %" PRIu64 " is not among the ranks", options->root);
    if (options->collectives[WEFT_SEND] && options->machine && options->root)
        REFUSE("a send within a machine is from rank 0, and not from %" PRIu64, options->root);
    if (options->collectives[WEFT_SEND] && !options->machine &&
        options->root >= (uint64_t)(options->nranks - options->host_ranks[options->hosts - 1]))
        REFUSE("a send goes to the last rank, so root %" PRIu64 " must be on another host",
               options->root);
    if (network->put_ns > network->hop_ns)
        REFUSE("put is a part of hop, which is only %" PRIu64 " ns", network->hop_ns);
}

static void read_options(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {
        {"hosts", required_argument, NULL, 'H'},   {"link-rate", required_argument, NULL, 'L'},
        {"pcie", no_argument, NULL, 'P'},          {"tcp", no_argument, NULL, 'T'},
        {"streams", no_argument, NULL, 'S'},       {"set", required_argument, NULL, 's'},
        {"machine", required_argument, NULL, 'M'}, {"bfloat16", no_argument, NULL, 'B'},
        {"help", no_argument, NULL, 'h'},          {0}};

    for (int letter = 0; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;)
        read_option(options, letter);
    while (optind < argc)
        read_operand(options, argv[optind++]);
    if (options->size_count == 0)
        options->sizes[options->size_count++] = 1024 * WEFT_MIB;
    if (!memchr(options->collectives, true, sizeof options->collectives))
        memset(options->collectives, true, WEFT_SEND);
    describe_job(options);
    check_job(options);
}

/* Returns false if the simulator found a fault. */
static bool print_row(const struct options *options, weft_collective collective, uint64_t bytes)
{
    struct sim_figures figures =
        sim_measure(&options->job, (struct sim_measurement){.collective = collective,
                                                            .bytes = bytes,
                                                            .root = (int)options->root,
                                                            .calls = (int)options->calls,
                                                            .in_bfloat16 = options->bfloat16});

    if (figures.verdict.fault) {
        fprintf(stderr, "figures: %s of %" PRIu64 " bytes: %s: %s\n",
                sim_collective_names[collective], bytes, sim_fault_name(figures.verdict.fault),
                figures.verdict.detail);
        return false;
    }
    printf("| %s | %" PRIu64 " | %.1f | %.4g | %.3f | %.3f | %u | %.1f |\n",
           sim_collective_names[collective], bytes, (double)figures.ns / 1000, figures.bus_gbs,
           (double)figures.ns / (double)figures.least_ns,
           options->machine ? (double)figures.ns / (double)figures.ring_ns
                            : (double)figures.host_bytes / (double)figures.least_host_bytes,
           figures.sms, (double)figures.memory / WEFT_MIB);
    fflush(stdout);
    return true;
}

int main(int argc, char **argv)
{
    static struct options options;
    bool sound = true;

    read_options(argc, argv, &options);
    printf("| Simulated | Bytes | µs | Bus GB/s | Time/least | %s | SMs | MiB a rank |\n"
           "|---|---:|---:|---:|---:|---:|---:|---:|\n",
           options.machine ? "Time/ring" : "Bytes/least");
    for (weft_collective collective = 0; collective <= WEFT_SEND; collective++)
        for (size_t i = 0; options.collectives[collective] && i < options.size_count; i++)
            sound &= print_row(&options, collective, options.sizes[i]);
    return sound ? EXIT_SUCCESS : EXIT_FAILURE;
}
