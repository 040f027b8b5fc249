#include "verify.h"

#include "../../fail.h"
#include "../findings.h"
#include "run.h"

#include "base/toolkit.h"

#include <errno.h>
#include <gnu/libc-version.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { GPU_BYTES = 64 << 20, EXIT_ONLY_SLOW = 3 };

/* For ranks that are stuck, beyond the run's own time. */
#define OVERTIME_SECONDS 2

/* The process that starts the ranks. */
struct launcher {
    pid_t pid;
    int go;       /* a pipe, on which a byte tells it to start them */
    FILE *errors; /* its stderr and theirs */
};

/* CUDA does not survive a fork, so this must come before the doctor looks at the GPUs. */
static struct launcher fork_launcher(const struct verify_run *run)
{
    struct launcher launcher = {.errors = doctor_findings_scratch()};
    int ends[2];
    char byte;

    signal(SIGCHLD, SIG_DFL); /* an inherited SIG_IGN would hide how it ends */
    if (pipe(ends) != 0 || (launcher.pid = fork()) < 0)
        TOOL_FAIL("cannot start a process: %s; check `ulimit -a`", strerror(errno));
    if (launcher.pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        close(ends[1]);
        dup2(fileno(launcher.errors), STDERR_FILENO);
        /* A rank that never ends must not keep the reader of the report waiting. */
        if (!freopen("/dev/null", "w", stdout) || read(ends[0], &byte, 1) != 1)
            _exit(TOOL_EXIT_FAILED);
        _exit(tool_world_run(run->size, verify_schedule_run, run));
    }
    close(ends[0]);
    launcher.go = ends[1];
    return launcher;
}

/* False unless all ranks have run to their end. */
static bool run_ranks(const struct launcher *launcher, const struct verify_run *run)
{
    int status = 0;

    if (write(launcher->go, "", 1) != 1)
        return false;
    while (waitpid(launcher->pid, &status, WNOHANG) == 0) {
        if (tool_world_clock() > run->start + run->seconds + OVERTIME_SECONDS) {
            kill(launcher->pid, SIGTERM);
            waitpid(launcher->pid, &status, 0);
            return false;
        }
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    }
    return status == 0;
}

static void show_versions(void)
{
    struct utsname system = {0};

    uname(&system);
    printf("Weft " WEFT_VERSION ", built with CUDA " WEFT_CUDA_RELEASE ", on %s %s %s, glibc %s\n",
           system.sysname, system.release, system.machine, gnu_get_libc_version());
}

/* Draws the GPUs as the ranks saw them, or as the doctor does if it sees more. */
static void show_topology(const struct verify_run *run, const struct doctor_machine *machine)
{
    const struct weft_site *sites = run->sites;
    int gpus = 0;

    /* Ranks take the GPUs in turn, so the first to come again is rank 0's. */
    while (gpus < run->size && sites[gpus].pci.address &&
           (gpus == 0 || sites[gpus].pci.address != sites[0].pci.address))
        gpus++;
    if (gpus < machine->gpus) {
        sites = machine->sites;
        gpus = machine->gpus;
    }
    doctor_pci_tree(sites, gpus);
    doctor_pairs(sites, gpus);
}

int doctor_verify(const char *library, int ranks, struct doctor_trial_limits limits)
{
    struct doctor_machine machine = {0};
    struct verify_run *run =
        mmap(NULL, sizeof *run, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (run == MAP_FAILED)
        TOOL_FAIL("cannot map memory for the results: %s", strerror(errno));
    run->library = library;
    run->start = tool_world_clock();
    run->seconds = limits.seconds;
    struct launcher launcher = fork_launcher(run);

    show_versions();
    doctor_findings_listen(true);
    doctor_settings(true);
    doctor_gpus(&machine);
    doctor_limits(&machine);
    run->size = ranks ? ranks : MAX(machine.gpus, 2);
    run->max_bytes = limits.bytes ? limits.bytes : machine.gpus ? GPU_BYTES : DOCTOR_USUAL_BYTES;
    bool ended = run_ranks(&launcher, run);
    show_topology(run, &machine);
    bool is_slow = verify_report(run);

    doctor_findings_adopt(launcher.errors);
    if (!ended)
        doctor_findings_problem("the ranks did not run to their end");
    int problems = doctor_findings_conclude();
    return problems > is_slow ? TOOL_EXIT_FAILED : is_slow ? EXIT_ONLY_SLOW : TOOL_EXIT_OK;
}
