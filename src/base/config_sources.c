#include "base/config_sources.h"

#include "base/conf_file.h"
#include "base/environment.h"
#include "base/sizes.h"
#include "weft/log.h"
#include "weft/settings.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef WEFT_SYSTEM_CONF
#define WEFT_SYSTEM_CONF "/etc/nccl.conf"
#endif

#define PREFIX 5 /* the length of NCCL_ and of WEFT_ */
#define NAME_BYTES 64

/* Values from files are kept here, because setenv() would race with the program's other threads. */
static struct weft_config_source from_files[WEFT_SETTING_COUNT];

/* NCCL's variables that are set but that Weft does not read, each after a space. */
static char unused[1536];

/* Set during load(). A warning makes the log read its settings, which must not wait for load(). */
static _Thread_local bool loading;

/* The fewest letters to add, drop or change to get `known`, which is shorter than NAME_BYTES. */
static size_t distance(const char *typed, const char *known)
{
    size_t length = strlen(known);
    size_t row[NAME_BYTES];

    for (size_t i = 0; i <= length; i++)
        row[i] = i;
    for (; *typed; typed++) {
        size_t diagonal = row[0]++;

        for (size_t i = 1; i <= length; i++) {
            size_t changed = diagonal + (toupper((unsigned char)*typed) != known[i - 1]);

            diagonal = row[i];
            row[i] = weft_min(changed, weft_min(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

/*
 * The setting that `typed` is closest to. NCCL_ for WEFT_ counts as half an edit, so that
 * WEFT_DEBUG finds NCCL_DEBUG.
 */
static const char *nearest_name(const char *typed)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;

    for (weft_setting setting = 0; setting < WEFT_SETTING_COUNT; setting++) {
        const char *name = weft_config_name(setting);
        size_t cost = 2 * distance(typed + PREFIX, name + PREFIX) + (name[0] != 'W');

        if (cost < least) {
            least = cost;
            nearest = name;
        }
    }
    return nearest;
}

/* Whether a variable is meant as a setting of Weft's. The test suite's own variables are not. */
static bool has_weft_prefix(const char *name)
{
    return strncasecmp(name, "WEFT_", PREFIX) == 0 && strstr(name, "WEFT_TEST_") != name &&
           strstr(name, "WEFT_VERBS_DOUBLE") != name;
}

static void warn_misspelt(const char *name, const char *place)
{
    weft_log_warning(WEFT_NO_RANK, "ignoring %s in %s: there is no such setting; did you mean %s?",
                     name, place, nearest_name(name));
}

/* Profiler plugins, such as NCCL's inspector, read these themselves. */
static bool is_for_profiler(const char *name)
{
    return strstr(name, "NCCL_INSPECTOR_") == name || strstr(name, "NCCL_PROFILE") == name;
}

static void note_unused(const char *name, const char *value)
{
    size_t length = strlen(unused);

    if (strncmp(name, "NCCL_", PREFIX) != 0 || !*value || is_for_profiler(name))
        return;
    for (const char *at = unused; (at = strstr(at, name)); at++) {
        if (at[strlen(name)] == ' ' || at[strlen(name)] == '\0')
            return;
    }
    snprintf(unused + length, sizeof unused - length, " %s", name);
}

static void check_environment(void)
{
    for (char **variable = weft_environment(); variable && *variable; variable++) {
        const char *equals = strchrnul(*variable, '=');
        char name[NAME_BYTES];

        snprintf(name, sizeof name, "%.*s", (int)(equals - *variable), *variable);
        if (weft_settings_find(name) >= 0)
            continue;
        if (has_weft_prefix(name))
            warn_misspelt(name, "the environment");
        else if (*equals)
            note_unused(name, equals + 1);
    }
}

/* Stores an entry unless the setting has one: as in NCCL the first counts, even in one file. */
static void keep(struct weft_config_source *kept, const struct weft_conf_entry *entry)
{
    if (!kept->value) {
        *kept = (struct weft_config_source){strdup(entry->value), entry->path};
        if (!kept->value)
            weft_log_warning(WEFT_NO_RANK, "ignoring %s in %s: %m", entry->name, entry->path);
    } else if (kept->path == entry->path && strcmp(kept->value, entry->value) != 0) {
        weft_log_warning(WEFT_NO_RANK, "ignoring line %d of %s: an earlier line sets %s=%s",
                         entry->line, entry->path, entry->name, kept->value);
    }
}

static void take_entry(const struct weft_conf_entry *entry)
{
    char name[NAME_BYTES] = "";

    for (size_t i = 0; i < sizeof name - 1 && entry->name[i]; i++)
        name[i] = (char)toupper((unsigned char)entry->name[i]);
    int setting = weft_settings_find(name);

    if (setting >= 0)
        keep(&from_files[setting], entry);
    else if (has_weft_prefix(name) && !weft_getenv(name))
        warn_misspelt(name, entry->path);
    else
        note_unused(name, entry->value);
}

static void load(void)
{
    static char user_path[PATH_MAX];
    const char *named = weft_getenv(weft_config_name(WEFT_SETTING_CONF_FILE));
    const char *home = weft_getenv("HOME");
    bool is_named = named && *named;
    int saved = errno;

    loading = true;
    if (is_named)
        snprintf(user_path, sizeof user_path, "%s", named);
    else if (home)
        snprintf(user_path, sizeof user_path, "%s/.nccl.conf", home);
    if (*user_path)
        weft_conf_read(user_path, is_named, take_entry);
    weft_conf_read(WEFT_SYSTEM_CONF, false, take_entry);
    check_environment();
    loading = false;
    errno = saved;
}

static pthread_once_t once = PTHREAD_ONCE_INIT;

struct weft_config_source weft_config_source_find(weft_setting setting)
{
    const char *value = weft_getenv(weft_config_name(setting));

    if (!loading)
        pthread_once(&once, load);
    return value ? (struct weft_config_source){.value = value} : from_files[setting];
}

void weft_config_source_log_unused(void)
{
    static atomic_bool logged;

    pthread_once(&once, load);
    if (*unused && !atomic_exchange(&logged, true))
        weft_log_info(WEFT_NO_RANK, "these variables are set, but have no effect on Weft:%s",
                      unused);
}
