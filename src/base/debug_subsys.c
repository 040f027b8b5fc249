#include "base/debug_subsys.h"

#include "base/config.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <strings.h>

#define SEPARATORS ", \t"
#define ORDINARY (~WEFT_SUBSYS_COLL)

/* A name's index is its bit. */
static const char *const names[] = {
    "INIT", "COLL",  "P2P",  "SHM",       "NET", "GRAPH",   "TUNING", "ENV",     "ALLOC",
    "CALL", "PROXY", "NVLS", "BOOTSTRAP", "REG", "PROFILE", "RAS",    "DESTROY", "ALLOC_HOST"};

#define NAME_COUNT (sizeof names / sizeof *names)
#define EVERY_SUBSYS ((1UL << NAME_COUNT) - 1)

static _Thread_local bool logs_selected_line;

/* Gives 0 for an unknown name. */
static unsigned long bits_of(const char *name)
{
    for (size_t bit = 0; bit < NAME_COUNT; bit++)
        if (strcasecmp(name, names[bit]) == 0)
            return 1UL << bit;
    return strcasecmp(name, "ALL") == 0 ? EVERY_SUBSYS : 0;
}

/* A list that has no known name gives the default, so that a typo does not silence the log. */
static unsigned long read_selection(void)
{
    static atomic_bool has_warned;
    char text[WEFT_SETTING_TEXT_MAX], *rest = NULL;
    bool excludes = weft_config_text(WEFT_SETTING_DEBUG_SUBSYS, text)[0] == '^';
    unsigned long listed = 0;

    for (const char *name = strtok_r(text + excludes, SEPARATORS, &rest); name;
         name = strtok_r(NULL, SEPARATORS, &rest)) {
        listed |= bits_of(name);
        if (!bits_of(name) && !atomic_exchange(&has_warned, true))
            weft_log_warning(WEFT_NO_RANK,
                             "ignoring \"%s\" in NCCL_DEBUG_SUBSYS: it is none of NCCL's "
                             "subsystems, such as INIT, COLL, NET or ALL",
                             name);
    }
    return EVERY_SUBSYS & (!listed ? ORDINARY : excludes ? ~listed : listed);
}

bool weft_subsys_is_selected(unsigned long subsystems)
{
    int saved = errno; /* the line may have a %m */
    bool is_selected = read_selection() & subsystems;

    errno = saved;
    return is_selected;
}

bool weft_subsys_wants_info(void)
{
    return logs_selected_line || weft_subsys_is_selected(ORDINARY);
}

void weft_subsys_log(unsigned long subsystems, int rank, const char *text)
{
    logs_selected_line = weft_subsys_is_selected(subsystems);
    if (logs_selected_line)
        weft_log_info(rank, "%s", text);
    logs_selected_line = false;
}
