/*
 * Runs jobs on networks that fail, and checks that each ends well. A run has a network namespace of
 * its own. Over TCP that holds two switches, and each host is a further namespace with a cable to
 * each; or one switch and one subnet, so that a host's routes all lead through its first cable.
 * The double of libibverbs works only within one namespace, so its hosts share loopback.
 */
#include "outage_job.h"
#include "pool.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static const char usage[] =
    "usage: outages [OPTION]... [tcp | verbs]\n"
    "Runs jobs while connections are reset, links go down and ports are lost. No job may end "
    "early\n"
    "or get a wrong result. Hosts have two interfaces for TCP, or two ports of the verbs double.\n"
    "Without a choice, even seeds use TCP and odd ones verbs.\n"
    "  --seed N     of the first run; each further run takes the next (2)\n"
    "  --runs N     how many (1)\n"
    "  --jobs N     how many at once (1)\n"
    "  --faults N   in each run (3)\n"
    "  --longest S  seconds for which a link may be down (20)\n"
    "  --verbose    print the faults and the ranks' messages of runs that pass, too\n"
    "Exit status: 0 passed, 1 failed, 77 namespaces cannot be made.\n";

#define HOSTS_MAX 3
#define PATIENCE_SECONDS 90

enum fault { RESET, LINK_DOWN, ALL_LINKS_DOWN, LOST_PORT, FAULT_KINDS };

static int first_seed = 2, run_count = 1, job_count = 1, fault_count = 3, longest_s = 20;
static bool is_verbose;
static const char *carrier; /* or NULL for both */

/* Over all runs that passed. */
static struct {
    atomic_int faults[2][FAULT_KINDS], init_faults[2], failovers[2];
} * totals;

static struct {
    struct outage_job *job;
    uint64_t random;
    bool is_verbs, has_one_subnet;
    int hosts, switches; /* the latter is the descriptor of the run's own namespace */
    int namespaces[HOSTS_MAX];
    pid_t ranks[OUTAGE_RANKS_MAX];
    int lost_link;    /* the interface that some host has lost for good, or -1 */
    char adapter[96]; /* the faulty device of the double, or "" */
    int faults[FAULT_KINDS], init_faults;
    bool has_failed;
} run;

static int draw(int below)
{
    return (int)outage_draw(&run.random, (uint32_t)below);
}

/* Runs a shell command in a namespace. It goes to the run's log, which is stderr. */
__attribute__((format(printf, 2, 3))) static bool in(int namespace, const char *format, ...)
{
    char command[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%.2f: %s\n", seconds_now(), command);
    /* NOLINTNEXTLINE(cert-env33-c): the commands are this file's own */
    bool worked = setns(namespace, CLONE_NEWNET) == 0 && system(command) == 0;

    run.has_failed |= !worked;
    return worked;
}

static int switch_of(int link)
{
    return run.has_one_subnet ? 0 : link;
}

static int make_namespace(void)
{
    return unshare(CLONE_NEWNET) == 0 ? open("/proc/thread-self/ns/net", O_RDONLY) : -1;
}

static bool make_network(void)
{
    run.switches = make_namespace();
    if (!in(run.switches, "ip link set lo up"))
        return false;
    for (int link = 0; link < 2 && !run.is_verbs; link++)
        in(run.switches, "ip link add switch%d up type bridge mcast_snooping 0", link);
    for (int host = 0; host < run.hosts; host++) {
        run.namespaces[host] = run.is_verbs ? run.switches : make_namespace();
        for (int link = 0; link < 2 && !run.is_verbs; link++) {
            in(run.switches,
               "ip link add port%d-%d up master switch%d type veth peer name e%d "
               "netns /proc/self/fd/%d",
               host, link, switch_of(link), link, run.namespaces[host]);
            in(run.namespaces[host],
               "printf 'link set lo up\\nlink set e%d up\\naddress add "
               "10.%d.0.%d/24 dev e%d\\n' | ip -batch -",
               link, switch_of(link) + 1, host + 1 + 100 * (link - switch_of(link)), link);
        }
        /* If both interfaces answered ARP for an address, peers could keep the dead one's MAC. */
        if (run.has_one_subnet)
            in(run.namespaces[host], "cd /proc/sys/net/ipv4/conf; echo 1 >all/arp_ignore; echo 2 "
                                     ">all/arp_announce; echo 0 | tee */rp_filter >/dev/null");
    }
    return !run.has_failed;
}

static void load_double(bool is_faulty)
{
    char program[PATH_MAX] = "", text[PATH_MAX];

    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        _exit(EXIT_FAILURE);
    snprintf(text, sizeof text, "%s/../verbs/double/libibverbs.so.1", dirname(program));
    if (!dlopen(text, RTLD_NOW))
        _exit(EXIT_FAILURE);
    snprintf(text, sizeof text, "double0 %s; double1", is_faulty ? run.adapter : "");
    setenv("WEFT_VERBS_DOUBLE", text, 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
}

static void start_ranks(void)
{
    int faulty = draw(run.job->nranks);

    for (int rank = 0; rank < run.job->nranks; rank++) {
        const char host[] = {(char)('a' + rank % run.hosts), '\0'};

        if ((run.ranks[rank] = fork()) != 0)
            continue;
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (setns(run.namespaces[rank % run.hosts], CLONE_NEWNET) != 0)
            _exit(EXIT_FAILURE);
        unsetenv("NCCL_SOCKET_IFNAME");
        setenv("NCCL_HOSTID", host, 1);
        setenv("WEFT_DEVICE", "host", 1);
        setenv("NCCL_NET", run.is_verbs ? "IB" : "Socket", 1);
        if (run.job->seed / 8 % 3 == 0)
            setenv("NCCL_SOCKET_NTHREADS", "2", 1);
        if (run.is_verbs)
            load_double(rank == faulty);
        outage_play(run.job, rank);
    }
}

/* Returns how many ranks are still running. One that has ended badly fails the run. */
static int count_running(void)
{
    int running = 0;

    for (int rank = 0; rank < run.job->nranks; rank++) {
        int status = 0;

        if (run.ranks[rank] > 0 && waitpid(run.ranks[rank], &status, WNOHANG) != 0)
            run.ranks[rank] = 0;
        run.has_failed |= status != 0;
        running += run.ranks[rank] > 0;
    }
    return running;
}

/* Waits until the counter has reached `least`, or all ranks have ended. */
static void await(const atomic_int *counter, int least)
{
    double deadline = seconds_now() + PATIENCE_SECONDS;

    while (*counter < least && count_running() > 0 && !run.has_failed) {
        usleep(20000);
        if (seconds_now() > deadline) {
            fputs("the job is stuck\n", stderr);
            run.has_failed = true;
        }
    }
}

/*
 * A link fails in one of three ways: at the host, at the switch, or in silence. On one subnet the
 * first would reorder the routes, which listeners do not follow.
 */
static void set_link(int host, int link, int way, bool is_up)
{
    if (run.is_verbs)
        in(run.switches, "ip link set lo %s", is_up ? "up" : "down");
    else if (way == 0 && !run.has_one_subnet)
        in(run.namespaces[host], "ip link set e%d %s # host %d", link, is_up ? "up" : "down", host);
    else if (way == 1)
        in(run.switches, "ip link set port%d-%d %s", host, link, is_up ? "up" : "down");
    else if (is_up)
        in(run.switches, "ip link set port%d-%d master switch%d", host, link, switch_of(link));
    else
        in(run.switches, "ip link set port%d-%d nomaster", host, link);
}

/* Resets all of a host's connections, or some half of them, and at times again soon after. */
static void reset_connections(int host)
{
    static const char *const filters[] = {"", "sport gt :46000", "dport gt :46000"};

    for (int times = draw(4) ? 1 : 3; times > 0; times--)
        in(run.namespaces[host], "ss -tK state established %s >/dev/null 2>&1 # host %d",
           filters[draw(3)], host);
}

static enum fault draw_fault(void)
{
    enum fault fault = draw(FAULT_KINDS);

    if (run.is_verbs)
        return fault == RESET || run.adapter[0] ? RESET : ALL_LINKS_DOWN;
    return fault == LOST_PORT && run.lost_link >= 0 ? RESET : fault;
}

static int draw_outage_ms(void)
{
    return draw(1000 * longest_s >> 2 * draw(2));
}

/*
 * Most faults come amid calls, or amid splits and grows. The first may come while ranks wait in
 * their first init, and the last just as they finish and exit.
 */
static void inject_fault(bool is_last)
{
    enum fault fault = draw_fault();
    int host = draw(run.hosts), link = draw(2), way = draw(3), outage_ms = draw_outage_ms();
    int count = fault == ALL_LINKS_DOWN && !run.is_verbs ? 2 : 1;

    if (run.lost_link >= 0) {
        link = !run.lost_link;
        count = 1;
    }
    run.job->is_busy = draw(4) > 0;
    run.job->regroups = draw(2);
    run.init_faults += run.job->holds_last_rank || (run.job->is_busy && run.job->regroups);
    usleep(50000 + (unsigned)draw(20000));
    run.job->must_end = is_last && draw(3) == 0;
    if (fault == RESET)
        reset_connections(host);
    for (int i = 0; fault != RESET && i < count; i++)
        set_link(host, link ^ i, way, false);
    run.job->is_busy = run.job->holds_last_rank = false;
    run.faults[fault]++;
    if (fault == LOST_PORT) {
        run.lost_link = link;
    } else if (fault != RESET) {
        usleep(1000 * (unsigned)outage_ms);
        for (int i = 0; i < count; i++)
            set_link(host, link ^ i, way, true);
    }
    await(&run.job->rounds, run.job->rounds + 2);
}

/* The double fails a port or a queue pair by itself, at one of its first requests. */
static void plan_adapter_fault(void)
{
    int after = 20 + draw(60), is_silent = draw(2);
    enum fault fault = draw(FAULT_KINDS);

    if (fault == RESET)
        snprintf(run.adapter, sizeof run.adapter, "event=qp_fatal event_after=%d", after);
    else if (fault == LINK_DOWN)
        snprintf(run.adapter, sizeof run.adapter, "down_after=%d silent=%d down_ms=%d", after,
                 is_silent, 1 + draw_outage_ms());
    else if (fault == LOST_PORT)
        snprintf(run.adapter, sizeof run.adapter, "down_after=%d silent=%d", after, is_silent);
    run.faults[fault] += run.adapter[0] != '\0';
    fprintf(stderr, "0: the faulty adapter has: %s\n", run.adapter);
}

static void play(void)
{
    if (run.is_verbs)
        plan_adapter_fault();
    int left = fault_count - (run.adapter[0] != '\0');

    run.job->holds_last_rank = left > 0 && draw(2);
    start_ranks();
    await(&run.job->waiting, run.job->nranks);
    if (run.job->holds_last_rank)
        inject_fault(left-- == 1);
    await(&run.job->initialised, run.job->nranks);
    run.job->is_busy = run.adapter[0];
    await(&run.job->rounds, run.adapter[0] ? 30 : 0);
    for (; left > 0 && !run.has_failed; left--)
        inject_fault(left == 1);
    run.job->must_end = true;
    await(&run.job->rounds, INT_MAX);
    for (int rank = 0; rank < run.job->nranks; rank++) {
        if (run.ranks[rank] > 0 && kill(run.ranks[rank], SIGKILL) == 0)
            waitpid(run.ranks[rank], NULL, 0);
    }
}

/* Counts the log's failovers. Weft may also say that a path is back, or that an init is slow. */
static int read_log(FILE *log)
{
    char line[2048];
    int failovers = 0;

    rewind(log);
    while (fgets(line, sizeof line, log)) {
        failovers += strstr(line, "has failed over") != NULL;
        run.has_failed |= strncmp(line, "weft:", 5) == 0 && !strstr(line, "; it now uses ") &&
                          !strstr(line, "is back") && !strstr(line, "still waiting for a process");
    }
    rewind(log);
    while ((run.has_failed || is_verbose) && fgets(line, sizeof line, log))
        printf("  %s", line);
    return failovers;
}

static crew_outcome run_one(int number)
{
    FILE *log = tmpfile();

    run.job =
        mmap(NULL, sizeof *run.job, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!log || run.job == MAP_FAILED || fcntl(fileno(log), F_SETFL, O_APPEND) != 0 ||
        dup2(fileno(log), STDERR_FILENO) < 0)
        return CREW_FAILED;
    run.job->seed = (uint64_t)first_seed + (uint64_t)number;
    run.random = run.job->seed * 0x9e3779b97f4a7c15;
    run.is_verbs = carrier ? strcmp(carrier, "verbs") == 0 : run.job->seed % 2;
    run.has_one_subnet = !run.is_verbs && draw(3) == 0;
    run.hosts = 2 + draw(HOSTS_MAX - 1);
    run.job->nranks = run.hosts + draw(2);
    run.lost_link = -1;
    if (!make_network())
        return CREW_UNAVAILABLE;
    play();
    int failovers = read_log(log);

    if (run.has_failed) {
        printf("FAILED; to replay it: outages --seed %d --faults %d --longest %d %s\n",
               first_seed + number, fault_count, longest_s, run.is_verbs ? "verbs" : "tcp");
        return CREW_FAILED;
    }
    totals->init_faults[run.is_verbs] += run.init_faults;
    totals->failovers[run.is_verbs] += failovers;
    for (int fault = 0; fault < FAULT_KINDS; fault++)
        totals->faults[run.is_verbs][fault] += run.faults[fault];
    return CREW_PASSED;
}

static _Noreturn void exit_with_usage(int status)
{
    fputs(usage, status ? stderr : stdout);
    exit(status);
}

static void parse_arguments(int argc, char **argv)
{
    static const struct option known[] = {
        {"seed", required_argument, NULL, 0},    {"runs", required_argument, NULL, 1},
        {"jobs", required_argument, NULL, 2},    {"faults", required_argument, NULL, 3},
        {"longest", required_argument, NULL, 4}, {"verbose", no_argument, NULL, 'v'},
        {"help", no_argument, NULL, 'h'},        {0},
    };
    int *const numbers[] = {&first_seed, &run_count, &job_count, &fault_count, &longest_s};
    const long limits[] = {INT_MAX / 2, INT_MAX / 2, MAX_JOBS, 1000, 25};

    for (int which; (which = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        char *end = NULL;

        is_verbose |= which == 'v';
        if (which == 'v')
            continue;
        if (which >= (int)LENGTH(numbers))
            exit_with_usage(which == 'h' ? EXIT_SUCCESS : EXIT_USAGE);
        long number = strtol(optarg, &end, 0);

        if (*end != '\0' || number < 1 || number > limits[which])
            exit_with_usage(EXIT_USAGE);
        *numbers[which] = (int)number;
    }
    carrier = argv[optind];
    if (optind + 1 < argc ||
        (carrier && strcmp(carrier, "tcp") != 0 && strcmp(carrier, "verbs") != 0))
        exit_with_usage(EXIT_USAGE);
}

/* `ip` keeps our rights in a new user namespace only if we are root there. */
static bool leave_this_network(void)
{
    unsigned user = getuid();

    if (unshare(CLONE_NEWNET) == 0)
        return true;
    int map =
        unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0 ? open("/proc/self/uid_map", O_WRONLY) : -1;

    return map >= 0 && dprintf(map, "0 %u 1", user) > 0 && close(map) == 0;
}

int main(int argc, char **argv)
{
    char path[PATH_MAX];

    parse_arguments(argc, argv);
    snprintf(path, sizeof path, "%s:/usr/sbin:/sbin", getenv("PATH"));
    setenv("PATH", path, 1);
    unsetenv("NCCL_DEBUG");
    totals = mmap(NULL, sizeof *totals, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (totals == MAP_FAILED || !leave_this_network()) {
        perror("skipped: cannot make a network namespace");
        return EXIT_SKIPPED;
    }
    int status = pool_run(run_count, job_count, run_one, NULL);

    for (int verbs = 0; verbs < 2; verbs++)
        printf("%s: passed %d resets, %d links down, %d hosts cut off and %d lost ports, %d of "
               "them amid inits, splits and grows, with %d failovers logged\n",
               verbs ? "verbs" : "tcp", totals->faults[verbs][RESET],
               totals->faults[verbs][LINK_DOWN], totals->faults[verbs][ALL_LINKS_DOWN],
               totals->faults[verbs][LOST_PORT], totals->init_faults[verbs],
               totals->failovers[verbs]);
    /* So many faults cannot all have missed. */
    if (status == EXIT_SUCCESS && run_count >= 8 &&
        totals->failovers[0] + totals->failovers[1] == 0)
        return EXIT_FAILURE;
    return status;
}
