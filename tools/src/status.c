/* `weft status`: finds the processes on this host that run on Weft, and asks one of each job. */
#include "status.h"

#include "fail.h"
#include "parse.h"
#include "weft/status_socket.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A process that does not greet us soon is passed over for another, and tried again at the end. */
#define QUICK_GREETING_MS 200
#define GREETING_MS 1500

/* Beyond the time that the job gives its silent processes. */
#define ANSWER_MS 15000

static const char usage[] =
    "Usage: weft status [--json] [--verbose] [--timeout SECONDS] [PID]\n\n"
    "Says what holds up the jobs that have a rank on this host, or only the job of process PID.\n"
    "It covers all of a job's hosts, and changes nothing.\n\n"
    "  -j, --json             one JSON object for each job, a line each\n"
    "  -v, --verbose          list every communicator and process\n"
    "  -t, --timeout SECONDS  how long a process may take to answer, from 1 to 60 (1)\n";

struct options {
    bool is_json, is_verbose;
    int timeout_s, pid; /* 0 when unset */
};

struct process {
    uint64_t id;
    pid_t pid; /* 0 until we have connected, or if it is in a namespace that we cannot see */
    enum { UNASKED, SILENT, DONE } state;
};

struct search {
    struct options options;
    struct process *processes;
    size_t count;
    int jobs;
};

static void find_processes(struct search *search)
{
    FILE *sockets = fopen("/proc/net/unix", "re");
    char line[256];

    if (!sockets)
        TOOL_FAIL("cannot read /proc/net/unix, which lists the processes to ask: %m");
    while (fgets(line, sizeof line, sockets)) {
        const char *name = strstr(line, " @" WEFT_STATUS_SOCKET_PREFIX);

        if (!name)
            continue;
        search->processes =
            reallocarray(search->processes, search->count + 1, sizeof *search->processes);
        if (!search->processes)
            TOOL_FAIL("out of memory");
        search->processes[search->count++] = (struct process){
            .id = strtoull(name + sizeof " @" WEFT_STATUS_SOCKET_PREFIX - 1, NULL, 16)};
    }
    fclose(sockets);
}

/* A socket that is accepted, or waits to be, is listed under its listener's name too. */
static void set_state(struct search *search, struct process like)
{
    for (size_t i = 0; i < search->count; i++)
        if (search->processes[i].id == like.id)
            search->processes[i].state = like.state;
}

/* Gives -1, and sets the process's state, if it has gone, is not wanted, or takes no caller. */
static int connect_to(const struct options *options, struct process *process)
{
    struct sockaddr_un address;
    socklen_t length = weft_status_socket_address(process->id, &address);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct ucred owner;

    if (fd < 0)
        TOOL_FAIL("cannot open a socket: %m");
    if (connect(fd, (struct sockaddr *)&address, length) != 0) {
        process->state = errno == EAGAIN && !options->pid ? SILENT : DONE;
    } else if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &(socklen_t){sizeof owner}) != 0 ||
               (owner.uid != geteuid() && geteuid() != 0) ||
               (options->pid && owner.pid != options->pid)) {
        process->state = DONE;
    } else {
        process->pid = owner.pid;
        return fd;
    }
    close(fd);
    return -1;
}

static bool is_readable(int fd, int milliseconds)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, milliseconds) == 1;
}

static bool send_text(int fd, const char *text)
{
    return send(fd, text, strlen(text), MSG_NOSIGNAL) == (ssize_t)strlen(text);
}

/* All that the process sends, to be freed. NULL unless it has ended that with a whole line. */
static char *read_answer(int fd, int milliseconds)
{
    char *answer = NULL, part[4096];
    size_t bytes = 0;
    FILE *all = open_memstream(&answer, &bytes);
    ssize_t count = 1;

    if (!all)
        TOOL_FAIL("out of memory");
    while (is_readable(fd, milliseconds) && (count = read(fd, part, sizeof part)) > 0)
        fwrite(part, 1, (size_t)count, all);
    if (fclose(all) == 0 && count == 0 && bytes > 0 && answer[bytes - 1] == '\n')
        return answer;
    free(answer);
    return NULL;
}

/* After its replies to our commands, an answer lists the job's processes. False if it does not. */
static bool print_answer(struct search *search, char *answer)
{
    while (strncmp(answer, "OK\n", 3) == 0)
        answer += 3;
    char *ids = strsep(&answer, "\n");

    if (!answer || !*answer)
        return false;
    for (const char *id; (id = strsep(&ids, " "));)
        set_state(search, (struct process){.id = strtoull(id, NULL, 16), .state = DONE});
    if (search->jobs++ > 0 && !search->options.is_json)
        puts("\n----\n");
    /* Any user can open a socket with our prefix, so what it says must not steer the terminal. */
    for (const unsigned char *at = (unsigned char *)answer; *at; at++)
        putchar(*at < ' ' && *at != '\n' ? '?' : *at);
    fflush(stdout);
    return true;
}

static void ask(struct search *search, struct process *process, int greeting_ms)
{
    const struct options *options = &search->options;
    int fd = connect_to(options, process);
    char commands[128], *answer = NULL;

    if (fd < 0) {
        set_state(search, *process);
        return;
    }
    int used = options->timeout_s
                   ? snprintf(commands, sizeof commands, "TIMEOUT %d\n", options->timeout_s)
                   : 0;

    snprintf(commands + used, sizeof commands - (size_t)used, "SET FORMAT %s\n%sSTATUS\n",
             options->is_json ? "json" : "text", options->is_verbose ? "VERBOSE " : "");
    /* A stopped process that goes on later then finds no request that nobody waits for. */
    if (send_text(fd, "LIST PROCESSES\n") && is_readable(fd, greeting_ms) &&
        send_text(fd, commands))
        answer = read_answer(fd, ANSWER_MS + 1000 * options->timeout_s);
    close(fd);
    process->state = answer && print_answer(search, answer) ? DONE : SILENT;
    set_state(search, *process);
    free(answer);
}

static bool parse(int argc, char **argv, struct options *options)
{
    static const struct option known[] = {{"json", no_argument, NULL, 'j'},
                                          {"verbose", no_argument, NULL, 'v'},
                                          {"timeout", required_argument, NULL, 't'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};

    for (int letter; (letter = getopt_long(argc, argv, "jvt:h", known, NULL)) != -1;) {
        if (letter == 'h') {
            fputs(usage, stdout);
            exit(TOOL_EXIT_OK);
        }
        if (letter == 't' && !tool_parse_int(optarg, 1, 60, &options->timeout_s))
            tool_print_error("--timeout takes whole seconds from 1 to 60, not '%s'", optarg);
        if (letter == '?' || (letter == 't' && !options->timeout_s))
            return false;
        options->is_json |= letter == 'j';
        options->is_verbose |= letter == 'v';
    }
    if (optind == argc ||
        (optind == argc - 1 && tool_parse_int(argv[optind], 1, INT_MAX, &options->pid)))
        return true;
    tool_print_error("status takes at most one process ID, not '%s'", argv[argc - 1]);
    return false;
}

/* Names the processes that are in no job that has answered. Returns how many there are. */
static int report_silent(struct search *search)
{
    int count = 0;

    for (struct process *at = search->processes; at < search->processes + search->count; at++) {
        if (at->state != SILENT)
            continue;
        if (at->pid)
            tool_print_error("process %d does not answer, and may be stopped", (int)at->pid);
        else
            tool_print_error("a process does not answer, and may be stopped");
        set_state(search, (struct process){.id = at->id, .state = DONE});
        count++;
    }
    return count;
}

int tool_status_main(int argc, char **argv)
{
    struct search search = {0};

    if (!parse(argc, argv, &search.options))
        return TOOL_EXIT_USAGE;
    find_processes(&search);
    for (size_t i = 0; i < search.count; i++)
        if (search.processes[i].state == UNASKED)
            ask(&search, &search.processes[i], QUICK_GREETING_MS);
    for (size_t i = 0; i < search.count; i++)
        if (search.processes[i].state == SILENT && search.processes[i].pid)
            ask(&search, &search.processes[i], GREETING_MS);
    int silent = report_silent(&search);

    free(search.processes);
    if (search.jobs + silent == 0)
        tool_print_error(
            "%s has a communicator of several ranks on Weft; run this as the job's user, "
            "and in its container, and check that NCCL_RAS_ENABLE is not 0",
            search.options.pid ? "no process with that ID" : "no process here");
    return search.jobs > 0 && silent == 0 ? TOOL_EXIT_OK : TOOL_EXIT_FAILED;
}
