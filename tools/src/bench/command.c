#include "command.h"

#include "../fail.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void set_number(const char *name, int value)
{
    char text[16];
    snprintf(text, sizeof text, "%d", value);
    if (setenv(name, text, 1) != 0)
        TOOL_FAIL("out of memory for the variable %s", name);
}

void bench_command_run(const struct bench_options *options, const struct tool_world *world)
{
    set_number("RANK", world->rank);
    set_number("LOCAL_RANK", world->local_rank);
    set_number("WORLD_SIZE", world->size);
    bench_hosts_pretend(&options->hosts, world->rank);
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        /* The command ends with this rank, however that ends. */
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        if (getppid() == parent)
            execl("/bin/sh", "sh", "-c", options->command, (char *)NULL);
        _exit(127);
    }
    int status;
    if (child < 0 || waitpid(child, &status, 0) != child)
        TOOL_FAIL("cannot run the command of --exec: %s", strerror(errno));
    if (WIFSIGNALED(status))
        TOOL_FAIL("the command of --exec died (%s)", strsignal(WTERMSIG(status)));
    if (WEXITSTATUS(status))
        TOOL_FAIL("the command of --exec ended with status %d", WEXITSTATUS(status));
}
