#include "place.h"

#include "board.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

bool place_is_here(const struct world *world, int process)
{
    const char *guest = getenv("RXE_VM_ID");
    return world->place != TWO_GUESTS || !guest ||
           world_host_of(world, process) - 'a' == guest[0] - '1';
}

void place_enter_namespace(const char *name)
{
    char path[64];

    snprintf(path, sizeof path, "/run/netns/weft-%s", name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        report_unavailable("this world runs under test/api/namespaces.sh");
    if (setns(fd, CLONE_NEWNET) != 0)
        report_fatal("cannot enter %s: %m", path);
    close(fd);
}

static const char *find_own_folder(char program[PATH_MAX])
{
    ssize_t length = readlink("/proc/self/exe", program, PATH_MAX - 1);

    if (length < 0)
        report_fatal("cannot find this program: %m");
    program[length] = '\0';
    return dirname(program);
}

/* WEFT_TEST_PLUGIN gives the version for the worlds whose own is 0. */
static void name_plugin(const char *plugin)
{
    char program[PATH_MAX], path[PATH_MAX], *settings;
    const char *chosen = getenv("WEFT_TEST_PLUGIN");
    long version = strtol(plugin, &settings, 10);

    snprintf(path, sizeof path, "%s/../plugin/libnccl-net-double%ld.so", find_own_folder(program),
             version ? version : strtol(chosen ? chosen : "12", NULL, 10));
    setenv("NCCL_NET_PLUGIN", path, 1);
    setenv("WEFT_TEST_DOUBLE", settings, 1);
}

/* Once it is loaded, whoever opens libibverbs.so.1 gets it. */
static void load_double(const char *adapters)
{
    char program[PATH_MAX], path[PATH_MAX];

    snprintf(path, sizeof path, "%s/../verbs/double/libibverbs.so.1", find_own_folder(program));
    if (!dlopen(path, RTLD_NOW))
        report_fatal("cannot load the double of libibverbs: %s", dlerror());
    setenv("WEFT_VERBS_DOUBLE", adapters, 1);
}

/* Some scenes of namespaces.sh choose a setting, through the variable `override`. */
static void set_unless_overridden(const char *name, const char *value, const char *override)
{
    const char *chosen = getenv(override);

    setenv(name, chosen ? chosen : value, 1);
}

void place_enter(const struct world *world, int process)
{
    static const char *const interfaces[] = {
        [LOOPBACK] = "lo", [NAMESPACES] = "", [ONE_GUEST] = "lo", [TWO_GUESTS] = "rail0"};
    const char host[] = {(char)world_host_of(world, process), '\0'};

    if (world->place == NAMESPACES)
        place_enter_namespace(host);
    if (world->place >= ONE_GUEST && !getenv("RXE_VM_ID"))
        report_unavailable("this world runs under test/vm/rxe-vm");
    set_unless_overridden("NCCL_SOCKET_IFNAME", interfaces[world->place], "WEFT_TEST_IFNAME");
    if (!world->hosts || world->by_settings)
        return;
    set_unless_overridden("NCCL_HOSTID", host, "WEFT_TEST_HOSTID");
    if (world->plugin)
        name_plugin(world->plugin);
    if (world->adapters[0])
        load_double(world->adapters[host[0] != 'a' && world->adapters[1]]);
}
