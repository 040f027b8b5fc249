#include "profiler/load.h"

#include "base/config.h"
#include "base/fork.h"
#include "weft/log.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define DEFAULT_FILE "libnccl-profiler.so"
#define PROBLEM_BYTES 512

/* Why no plugin was loaded. */
struct problem {
    char text[PROBLEM_BYTES];
    bool is_absent; /* no such file was found */
};

static struct weft_profiler_library library;
static void *handle;
static int references;
static bool has_warned;
WEFT_FORK_SAFE_MUTEX(lock, WEFT_FORK_LEVEL_BOOTSTRAP, (void)0)

/* Of two reasons it keeps the first, unless that is only that its file is absent. */
static void *open_file(const char *file, int flags, struct problem *problem)
{
    void *opened = dlopen(file, RTLD_NOW | RTLD_LOCAL | flags);
    const char *error = opened ? NULL : dlerror();

    if (error && problem->is_absent) {
        problem->is_absent =
            strncmp(error, file, strlen(file)) == 0 && strstr(error, "No such file");
        snprintf(problem->text, sizeof problem->text, "%s", error);
    }
    return opened;
}

/* A name is a file, or else the suffix in libnccl-KIND-SUFFIX.so. STATIC_PLUGIN is the program. */
static void *open_name(const char *kind, const char *name, int flags, struct problem *problem)
{
    char file[WEFT_SETTING_TEXT_MAX + sizeof DEFAULT_FILE + 1];
    bool may_be_suffix = !strchr(name, '/') && !strstr(name, ".so");

    if (strcasecmp(name, "STATIC_PLUGIN") == 0)
        return dlopen(NULL, RTLD_NOW);
    snprintf(file, sizeof file, "libnccl-%s%s%s.so", kind, name[0] ? "-" : "", name);
    void *opened = name[0] ? open_file(name, flags, problem) : NULL;
    return opened || !may_be_suffix ? opened : open_file(file, flags, problem);
}

/* Takes over the reference to `opened`, which may be NULL, and keeps it if it is a profiler. */
static bool adopt(void *opened)
{
    char symbol[32];
    Dl_info found;

    for (int version = WEFT_PROFILER_NEWEST_VERSION; opened && version > 0; version--) {
        snprintf(symbol, sizeof symbol, "ncclProfiler_v%d", version);
        const struct weft_profiler_functions *functions = dlsym(opened, symbol);

        if (!functions || !functions->init_v1 || !functions->start || !functions->stop ||
            !functions->record_state || !functions->finalize)
            continue;
        library = (struct weft_profiler_library){
            functions, version, dladdr(functions, &found) ? found.dli_fname : symbol};
        handle = opened;
        return true;
    }
    if (opened)
        dlclose(opened);
    return false;
}

/* One library may be both kinds of plugin. This loads none that the network has not loaded. */
static bool adopt_network_plugin(void)
{
    char list[WEFT_SETTING_TEXT_MAX], *rest = weft_config_text(WEFT_SETTING_NET_PLUGIN, list);
    struct problem ignored = {.is_absent = false};

    while (rest)
        if (adopt(open_name("net", strsep(&rest, ", "), RTLD_NOLOAD, &ignored)))
            return true;
    return false;
}

static bool load(int rank)
{
    char name[WEFT_SETTING_TEXT_MAX];
    struct problem problem = {.is_absent = true};

    if (strcasecmp(weft_config_text(WEFT_SETTING_PROFILER_PLUGIN, name), "none") == 0)
        return false;
    void *opened = open_name("profiler", name, 0, &problem);
    if (opened)
        problem = (struct problem){.text = "it has none of versions 1 to 7 of NCCL's profiler "
                                           "interface, or lacks one of their functions"};
    if (opened ? adopt(opened) : adopt_network_plugin())
        return true;
    if ((name[0] || !problem.is_absent) && !has_warned) {
        weft_log_warning(rank,
                         "not using the profiler plugin %s: %s; set NCCL_PROFILER_PLUGIN to "
                         "another, or to none",
                         name[0] ? name : DEFAULT_FILE, problem.text);
        has_warned = true;
    }
    return false;
}

const struct weft_profiler_library *weft_profiler_library_acquire(int rank)
{
    pthread_mutex_lock(&lock);
    bool is_loaded = references > 0 || load(rank);
    references += is_loaded;
    pthread_mutex_unlock(&lock);
    return is_loaded ? &library : NULL;
}

void weft_profiler_library_release(void)
{
    pthread_mutex_lock(&lock);
    if (--references == 0)
        dlclose(handle);
    pthread_mutex_unlock(&lock);
}
