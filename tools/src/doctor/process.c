/* What a rank would inherit from this process: settings and limits. */
#include "checks.h"
#include "findings.h"

#include "base/config.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "weft/settings.h"

#include <inttypes.h>
#include <sched.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

/* Verbs locks a rank's mailboxes for other hosts, which come to about this in the largest jobs. */
#define ENOUGH_LOCKED (256 * WEFT_MIB)

/* The usual default. Each peer takes descriptors for its memory or its sockets. */
#define ENOUGH_FILES 1024

/* Other text can hold a secret, an address or a host's name, as can an interface's name. */
static bool is_shareable(int setting, const struct weft_setting_value *value)
{
    return value->type != WEFT_SETTING_IS_TEXT || setting == WEFT_SETTING_NET ||
           setting == WEFT_SETTING_IB_HCA || setting == WEFT_SETTING_TCP_CONGESTION;
}

static void list_ignored(bool shareable)
{
    char name[128];
    for (char **variable = environ; *variable; variable++) {
        snprintf(name, sizeof name, "%.*s", (int)strcspn(*variable, "="), *variable);
        if (strncmp(name, "NCCL_", strlen("NCCL_")) == 0 && weft_settings_find(name) < 0)
            doctor_findings_fact("%s has no effect on Weft", shareable ? name : *variable);
    }
}

void doctor_settings(bool shareable)
{
    struct weft_setting_value value;
    int count, defaults = 0;

    doctor_findings_section("Settings");
    weft_settings_names(&count);
    for (int setting = 0; setting < count; setting++) {
        weft_settings_read(setting, &value);
        bool hides = setting == WEFT_SETTING_JOB || (shareable && !is_shareable(setting, &value));
        if (strcmp(value.origin, "default") == 0)
            defaults++;
        else
            doctor_findings_fact(
                "%s=%s (%s)", value.name, hides ? DOCTOR_HIDDEN : value.text,
                shareable && strcmp(value.origin, "environment") != 0 ? "a file" : value.origin);
    }
    list_ignored(shareable);
    doctor_findings_fact("%d of %d settings have their defaults", defaults, count);
}

static uint64_t show_limit(int resource, const char *name, uint64_t unit, const char *units)
{
    struct rlimit limit = {0};
    getrlimit(resource, &limit);
    if (limit.rlim_cur == RLIM_INFINITY)
        doctor_findings_fact("%s: unlimited", name);
    else
        doctor_findings_fact("%s: %" PRIu64 "%s", name, (uint64_t)limit.rlim_cur / unit, units);
    return limit.rlim_cur;
}

void doctor_limits(const struct doctor_machine *machine)
{
    cpu_set_t cores;

    doctor_findings_section("Limits");
    if (sched_getaffinity(0, sizeof cores, &cores) == 0)
        doctor_findings_fact("cores: %d", CPU_COUNT(&cores));
    weft_descriptor_raise_limit();
    if (show_limit(RLIMIT_NOFILE, "open files", 1, "") < ENOUGH_FILES)
        doctor_findings_problem("a large job would run out of descriptors; raise the limit with "
                                "`ulimit -n %d` or more",
                                ENOUGH_FILES);
    if (show_limit(RLIMIT_MEMLOCK, "locked memory", WEFT_KIB, " KiB") < ENOUGH_LOCKED &&
        machine->has_verbs)
        doctor_findings_problem("verbs may need to lock %" PRIu64
                                " MiB for each rank; raise the limit "
                                "with `ulimit -l unlimited`, or for Docker `--ulimit memlock=-1`",
                                ENOUGH_LOCKED / WEFT_MIB);
}
