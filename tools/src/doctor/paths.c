/* A checked all-reduce on each path, by `weft bench` in a process of its own. */
#include "checks.h"
#include "child.h"
#include "findings.h"

#include "base/derived_settings.h"

#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SMALL_BYTES = 8 };

struct path {
    const char *name;
    bool on_gpu;
    int ranks, hosts;
    const char *variable; /* that forces this path; may be NULL */
    const char *fix;
};

static int run_bench(const struct path *path, const struct doctor_trial_limits *limits, FILE *log,
                     FILE *errors)
{
    char ranks[32], hosts[32], small[32], large[48], step[48], log_file[64];

    snprintf(ranks, sizeof ranks, "--ranks=%d", path->ranks);
    snprintf(hosts, sizeof hosts, "--hosts=%d", path->hosts);
    snprintf(small, sizeof small, "--minbytes=%d", SMALL_BYTES);
    snprintf(large, sizeof large, "--maxbytes=%zu", limits->bytes);
    snprintf(step, sizeof step, "--stepbytes=%zu", limits->bytes - SMALL_BYTES);
    snprintf(log_file, sizeof log_file, "NCCL_DEBUG_FILE=/proc/self/fd/%d", fileno(log));
    const char *command[] = {
        "/proc/self/exe", "bench", "all_reduce", ranks, hosts, small, large, step,
        "--iters=1",      NULL};
    /* The doctor may itself be a rank of a launcher's job, but this is a job apart. */
    const char *variables[] = {
        "RANK=0",        "WORLD_SIZE=1",
        "NCCL_COMM_ID=", "NCCL_DEBUG=INFO",
        log_file,        path->on_gpu ? "WEFT_DEVICE=gpu" : "WEFT_DEVICE=host",
        path->variable,  NULL};
    return doctor_child_run(
        &(struct doctor_child){command, variables, NULL, errors, limits->seconds});
}

/* What the library says that rank 0 ran on, which may be a fallback from what was asked for. */
static void show_success(const struct path *path, FILE *log)
{
    static const char start[] = "weft: rank 0: communicator of ";
    char line[512];

    rewind(log);
    while (fgets(line, sizeof line, log)) {
        const char *found = strstr(line, start);

        if (found) {
            line[strcspn(line, "\n")] = '\0';
            doctor_findings_fact("%s: ok, %s", path->name, found + sizeof start - 1);
            return;
        }
    }
    doctor_findings_fact("%s: ok", path->name);
}

static void try_path(struct path path, const struct doctor_trial_limits *limits)
{
    FILE *log = doctor_findings_scratch(), *errors = doctor_findings_scratch();
    int status = run_bench(&path, limits, log, errors);

    if (status == 0)
        show_success(&path, log);
    else if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
        doctor_findings_problem("%s: not finished after %d s; raise --timeout, or %s", path.name,
                                limits->seconds, path.fix);
    else
        doctor_findings_problem("%s: failed or gave wrong sums; %s", path.name, path.fix);
    doctor_findings_adopt(errors);
    fclose(log);
    fclose(errors);
}

void doctor_paths(const struct doctor_machine *machine, const struct doctor_trial_limits *limits)
{
    bool gpu = machine->gpus > 0;
    int ranks = machine->gpus > 2 ? machine->gpus : 2;

    doctor_findings_section("Checked all-reduce of %d and %zu bytes", SMALL_BYTES, limits->bytes);
    try_path((struct path){"host memory", false, 2, 1, NULL, "check `ulimit -a` and free memory"},
             limits);
    if (gpu && weft_settings_peer_level() != WEFT_PCI_SAME_DEVICE)
        try_path((struct path){"GPU to GPU", true, ranks, 1, NULL,
                               "set NCCL_P2P_DISABLE=1 if the next path works"},
                 limits);
    if (gpu)
        try_path((struct path){"GPU through the host", true, ranks, 1, "NCCL_P2P_DISABLE=1",
                               "check that `nvidia-smi` shows free memory and no exclusive user"},
                 limits);
    try_path((struct path){"TCP to this host", gpu, 2, 2, "NCCL_NET=Socket",
                           "check the firewall, or name an interface in NCCL_SOCKET_IFNAME"},
             limits);
    if (machine->has_plugin)
        try_path((struct path){"the plugin to this host", gpu, ranks, ranks, NULL,
                               "see its lines with NCCL_DEBUG=INFO, or set NCCL_NET_PLUGIN=none"},
                 limits);
    if (machine->has_verbs)
        try_path((struct path){"verbs to this host", gpu, ranks, ranks, "NCCL_NET=IB",
                               "choose a port with NCCL_IB_HCA and NCCL_IB_GID_INDEX, or set "
                               "NCCL_NET=Socket"},
                 limits);
}
