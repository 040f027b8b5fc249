/* Runs a command on a described machine: writes its sysfs, and preloads the doubles. */
#include "job.h"
#include "sysfs.h"

#include <errno.h>
#include <ftw.h>
#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_USAGE 2

static const char usage[] =
    "usage: rig [OPTION]... MACHINE COMMAND...\n"
    "Runs the command so that Weft sees the first GPU as all those of a described machine.\n"
    "  --gpus LIST   the GPUs that the job uses, in order, as in 0,1,4,5 (all)\n"
    "  --ranks N     or N of them, chosen to have each kind of link that the machine has\n"
    "  --rank N      make the job's GPU N this process's device 0, as a framework needs\n"
    "  --sms N       the SMs that each GPU reports (under MPS, a share; otherwise all)\n"
    "  --transports  run nothing, but print a line for each of the job's GPUs: the transports\n"
    "                that Weft should log for a process on it\n"
    "  --list        name the machines, with their GPUs and how many CUDA shows a process\n";

static _Noreturn void refuse(const char *problem)
{
    fprintf(stderr, "rig: %s; see rig --help\n", problem);
    exit(EXIT_USAGE);
}

static int number_from(long least, long most)
{
    char *end = NULL;
    long number = strtol(optarg, &end, 10);

    if (end == optarg || *end || number < least || number > most)
        refuse("a number is malformed or out of range");
    return (int)number;
}

/* Two neighbours come first, then the furthest two, then those between. */
static void choose_gpus(const struct rig_machine *machine, int ranks, char *list)
{
    static const int order[RIG_MAX_GPUS] = {0, 1, 7, 2, 6, 3, 4, 5};
    unsigned chosen = 0;
    int length = 0;

    for (int i = 0; i < RIG_MAX_GPUS && __builtin_popcount(chosen) < ranks; i++)
        chosen |= (unsigned)(order[i] < machine->gpu_count) << order[i];
    for (int gpu = 0; gpu < machine->gpu_count; gpu++)
        if (chosen >> gpu & 1)
            length += sprintf(list + length, length ? ",%d" : "%d", gpu);
}

static void print_transports(const struct rig_job *job)
{
    for (int rank = 0; rank < job->count; rank++) {
        bool ipc = false, shm = false;

        for (int peer = 0; peer < job->count; peer++)
            if (peer != rank)
                *(rig_job_expects_peer_stores(job, rank, peer) ? &ipc : &shm) = true;
        puts(ipc && shm ? "ipc, shm" : ipc ? "ipc" : shm ? "shm" : "none");
    }
}

static void prepend(const char *variable, const char *value)
{
    const char *old = getenv(variable);
    char *both = NULL;

    if (asprintf(&both, "%s%s%s", value, old ? ":" : "", old ? old : "") < 0)
        abort();
    setenv(variable, both, 1);
    free(both);
}

static _Noreturn void become(char **command)
{
    char program[PATH_MAX], library[PATH_MAX];

    if (!realpath("/proc/self/exe", program) ||
        snprintf(library, sizeof library, "%.*s/librig.so", (int)(strrchr(program, '/') - program),
                 program) >= PATH_MAX)
        abort();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prepend("LD_PRELOAD", library);
    /* The doubles must come before a sanitizer's runtime, to see who calls them. */
    prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
    execvp(command[0], command);
    fprintf(stderr, "rig: cannot run %s: %s\n", command[0], strerror(errno));
    _exit(127);
}

static pid_t child;

static void pass_on(int number)
{
    kill(child, number);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

/* Gives the command's exit status, or as a shell does 128 and the signal that ended it. */
static int run(const struct rig_machine *machine, char **command)
{
    const char *temporary = getenv("TMPDIR");
    char folder[PATH_MAX];
    int status = 0;

    snprintf(folder, sizeof folder, "%s/weft-rig-XXXXXX", temporary ? temporary : "/tmp");
    bool started = mkdtemp(folder) && rig_write_sysfs(machine, folder) &&
                   setenv(RIG_SYSFS_VARIABLE, folder, 1) == 0 && (child = fork()) >= 0;
    if (!started) {
        fprintf(stderr, "rig: cannot set up the machine in %s: %s\n", folder, strerror(errno));
    } else if (child == 0) {
        become(command);
    } else {
        signal(SIGTERM, pass_on);
        signal(SIGINT, pass_on);
        waitpid(child, &status, 0);
    }
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    return !started            ? EXIT_FAILURE
           : WIFEXITED(status) ? WEXITSTATUS(status)
                               : 128 + WTERMSIG(status);
}

int main(int argc, char **argv)
{
    static const struct option known[] = {
        {"gpus", required_argument, NULL, 'g'}, {"ranks", required_argument, NULL, 'n'},
        {"rank", required_argument, NULL, 'r'}, {"sms", required_argument, NULL, 's'},
        {"transports", no_argument, NULL, 't'}, {"list", no_argument, NULL, 'l'},
        {"help", no_argument, NULL, 'h'},       {0},
    };
    char chosen[2 * RIG_MAX_GPUS];
    const char *gpus = NULL;
    bool prints_transports = false;
    int ranks = RIG_MAX_GPUS;
    struct rig_job job;

    for (int letter; (letter = getopt_long(argc, argv, "+", known, NULL)) != -1;) {
        if (letter == 'g') {
            gpus = optarg;
        } else if (letter == 'n') {
            ranks = number_from(1, RIG_MAX_GPUS);
        } else if (letter == 'r' || letter == 's') {
            number_from(letter == 's', 1024);
            setenv(letter == 'r' ? RIG_RANK_VARIABLE : RIG_SMS_VARIABLE, optarg, 1);
        } else if (letter == 't') {
            prints_transports = true;
        } else if (letter == 'l') {
            for (const struct rig_machine *machine = rig_machines; machine->name; machine++)
                printf("%s %d %s\n", machine->name, machine->gpu_count,
                       machine->view == RIG_SEES_ALL ? "all" : "one");
            return EXIT_SUCCESS;
        } else {
            fputs(usage, letter == 'h' ? stdout : stderr);
            return letter == 'h' ? EXIT_SUCCESS : EXIT_USAGE;
        }
    }
    if (optind == argc || !rig_job_parse(argv[optind], NULL, &job))
        refuse("name one of the machines of rig --list");
    choose_gpus(job.machine, ranks, chosen);
    if (!rig_job_parse(argv[optind], gpus ? gpus : chosen, &job))
        refuse("--gpus takes different GPUs of the machine, as in 0,1");
    if (prints_transports) {
        print_transports(&job);
        return EXIT_SUCCESS;
    }
    if (optind + 1 == argc)
        refuse("there is no command");
    setenv(RIG_MACHINE_VARIABLE, job.machine->name, 1);
    setenv(RIG_GPUS_VARIABLE, gpus ? gpus : chosen, 1);
    return run(job.machine, argv + optind + 1);
}
