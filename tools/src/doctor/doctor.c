#include "doctor.h"

#include "../fail.h"
#include "../locate.h"
#include "../parse.h"
#include "checks.h"
#include "findings.h"
#include "verify/verify.h"

#include <getopt.h>

enum { SMALLEST_BYTES = 16, LONGEST_SECONDS = 86400, VERIFY = 256, RANKS };

static const char help[] =
    "Usage: weft doctor [FLAGS]\n"
    "       weft doctor --verify [FLAGS]\n"
    "       weft doctor PROGRAM\n\n"
    "Shows the settings in force and this machine's GPUs, topology, RDMA ports, interfaces\n"
    "and limits, with what Weft would pick. Then it runs a checked all-reduce on each path\n"
    "that the machine has.\n\n"
    "With --verify, it checks and times every pair of GPUs and every collective, beside the\n"
    "times that Weft predicts. That report has no secret, host name or network address, so\n"
    "you can attach it to a bug report.\n\n"
    "With a PROGRAM, it says whether `weft run` will take effect, and names the imported\n"
    "NCCL functions that Weft refuses. That may be an executable, a shared library, or a\n"
    "Python script or interpreter, for which it looks at PyTorch, CuPy, JAX and TensorFlow.\n\n"
    "Each problem comes with its fix, and makes the exit status 1, or 3 if the only one is\n"
    "that calls are slow.\n\n"
    "Flags (defaults in brackets):\n"
    "  --verify               check every pair of GPUs and every collective\n"
    "  --ranks N              processes for --verify; rank r uses GPU r % count (one for\n"
    "                         each GPU, and at least 2)\n"
    "  -e, --maxbytes SIZE    the largest call, such as 64k, 1M or 1GiB (4M; 64M for\n"
    "                         --verify on GPUs)\n"
    "  -t, --timeout SECONDS  how long each path, or all of --verify, may take (60)\n"
    "  -h, --help             print this help\n\n"
    "Examples:\n"
    "  weft doctor\n"
    "  weft doctor --verify > report.txt\n"
    "  weft doctor ./app\n"
    "  weft doctor train.py\n";

struct options {
    struct doctor_trial_limits limits;
    bool verifies;
    int ranks; /* 0 if not given */
};

static bool read_flag(int key, struct options *options)
{
    struct doctor_trial_limits *limits = &options->limits;
    double seconds;
    if (key == VERIFY)
        return options->verifies = true;
    if (key == RANKS && tool_parse_int(optarg, 2, DOCTOR_MAX_GPUS, &options->ranks))
        return true;
    if (key == 'e' && tool_parse_size(optarg, &limits->bytes) && limits->bytes >= SMALLEST_BYTES)
        return true;
    if (key == 't' && tool_parse_seconds(optarg, &seconds) && seconds <= LONGEST_SECONDS) {
        limits->seconds = seconds < 1 ? 1 : (int)seconds;
        return true;
    }
    if (key == RANKS)
        tool_print_error("--ranks needs a number from 2 to %d, not '%s'", DOCTOR_MAX_GPUS, optarg);
    else if (key == 'e')
        tool_print_error("--maxbytes needs a size from %d up, such as 64k, 1M or 1GiB, not '%s'",
                         SMALLEST_BYTES, optarg);
    else if (key == 't')
        tool_print_error("--timeout needs a number of seconds up to %d, not '%s'", LONGEST_SECONDS,
                         optarg);
    else
        tool_print_error("`weft doctor --help` lists the flags");
    return false;
}

static const char *find_conflict(const struct options *options, bool has_program)
{
    if (!options->verifies)
        return options->ranks ? "--ranks needs --verify" : NULL;
    if (has_program)
        return "--verify checks the machine, and takes no program";
    if (options->limits.bytes && options->limits.bytes < VERIFY_FIRST_LARGE_BYTES)
        return "--verify needs a --maxbytes of 64k or more";
    return NULL;
}

static void check_machine(struct doctor_trial_limits limits)
{
    struct doctor_machine machine = {0};
    limits.bytes = limits.bytes ? limits.bytes : DOCTOR_USUAL_BYTES;
    doctor_findings_listen(false);
    doctor_settings(false);
    doctor_gpus(&machine);
    doctor_pci_tree(machine.sites, machine.gpus);
    doctor_pairs(machine.sites, machine.gpus);
    doctor_rdma(&machine);
    doctor_interfaces();
    doctor_limits(&machine);
    doctor_paths(&machine, &limits);
}

int doctor_main(int argc, char **argv)
{
    static const struct option flags[] = {
        {"verify", no_argument, NULL, VERIFY},      {"ranks", required_argument, NULL, RANKS},
        {"maxbytes", required_argument, NULL, 'e'}, {"timeout", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},           {0}};
    struct options options = {.limits.seconds = 60};
    char library[PATH_MAX];

    /* It stops at the program, so that a whole command line can be pasted. */
    for (int key; (key = getopt_long(argc, argv, "+e:t:h", flags, NULL)) != -1;) {
        if (key == 'h') {
            fputs(help, stdout);
            return TOOL_EXIT_OK;
        }
        if (!read_flag(key, &options))
            return TOOL_EXIT_USAGE;
    }
    const char *conflict = find_conflict(&options, optind < argc);
    if (conflict) {
        tool_print_error("%s", conflict);
        return TOOL_EXIT_USAGE;
    }
    if (!tool_locate_library(library))
        return TOOL_EXIT_FAILED;
    if (options.verifies)
        return doctor_verify(library, options.ranks, options.limits);
    printf("Weft " WEFT_VERSION ": %s\n", library);
    if (optind < argc)
        doctor_program(argv[optind], library);
    else
        check_machine(options.limits);
    return doctor_findings_conclude() ? TOOL_EXIT_FAILED : TOOL_EXIT_OK;
}
