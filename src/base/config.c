#include "base/config.h"

#include "base/config_sources.h"
#include "weft/log.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>

struct choice {
    const char *word;
    int value;
};

/* Each list ends with a NULL word. */
static const struct choice booleans[] = {{"0", 0},     {"1", 1},    {"no", 0},
                                         {"yes", 1},   {"off", 0},  {"on", 1},
                                         {"false", 0}, {"true", 1}, {NULL, 0}};
static const struct choice debug_levels[] = {{"NONE", WEFT_DEBUG_NONE},
                                             {"VERSION", WEFT_DEBUG_VERSION},
                                             {"WARN", WEFT_DEBUG_WARN},
                                             {"INFO", WEFT_DEBUG_INFO},
                                             {"ABORT", WEFT_DEBUG_INFO},
                                             {"TRACE", WEFT_DEBUG_INFO},
                                             {NULL, 0}};
static const struct choice devices[] = {
    {"auto", WEFT_DEVICE_AUTO}, {"host", WEFT_DEVICE_HOST}, {"gpu", WEFT_DEVICE_GPU}, {NULL, 0}};
static const struct choice executors[] = {{"auto", WEFT_EXECUTOR_AUTO},
                                          {"spin", WEFT_EXECUTOR_SPIN},
                                          {"stream", WEFT_EXECUTOR_STREAM},
                                          {NULL, 0}};
static const struct choice simd_kinds[] = {{"auto", WEFT_SIMD_AUTO},
                                           {"portable", WEFT_SIMD_PORTABLE},
                                           {"avx2", WEFT_SIMD_AVX2},
                                           {"avx512", WEFT_SIMD_AVX512},
                                           {NULL, 0}};
static const struct choice families[] = {{"AF_INET", AF_INET}, {"AF_INET6", AF_INET6}, {NULL, 0}};
static const struct choice distances[] = {
    {"LOC", WEFT_PCI_SAME_DEVICE},
    {"NVL", WEFT_PCI_NVLINK},
    {"PIX", WEFT_PCI_ONE_SWITCH},
    {"PXB", WEFT_PCI_SWITCHES},
    {"PHB", WEFT_PCI_ONE_CPU},
    {"SYS", WEFT_PCI_ANYWHERE},
    /* NCCL's other levels, each as the furthest of ours that does not exceed it. */
    {"NVB", WEFT_PCI_NVLINK},
    {"C2C", WEFT_PCI_NVLINK},
    {"P2C", WEFT_PCI_SWITCHES},
    {"PXN", WEFT_PCI_SWITCHES},
    {"0", WEFT_PCI_SAME_DEVICE},
    {"1", WEFT_PCI_ONE_SWITCH},
    {"2", WEFT_PCI_SWITCHES},
    {"3", WEFT_PCI_ONE_CPU},
    {"4", WEFT_PCI_ANYWHERE},
    {"5", WEFT_PCI_ANYWHERE},
    {NULL, 0}};

struct setting {
    const char *name;
    enum weft_setting_type type;
    int64_t fallback;             /* the value when it is unset or unreadable */
    int64_t min, max;             /* the limits, for a number */
    const struct choice *choices; /* the allowed words, for a choice */
};

#define TEXT(id, name) {name, .type = WEFT_SETTING_IS_TEXT},
#define NUMBER(id, name, fallback, low, high)                                                      \
    {name, WEFT_SETTING_IS_NUMBER, fallback, .min = (low), .max = (high)},
#define CHOICE(id, name, fallback, list)                                                           \
    {name, WEFT_SETTING_IS_CHOICE, fallback, .choices = (list)},
static const struct setting settings[WEFT_SETTING_COUNT] = {WEFT_SETTINGS(TEXT, NUMBER, CHOICE)};

/*
 * Whether to warn of a bad setting, which is done once. That also stops the recursion when printing
 * the warning makes the log read the same bad setting.
 */
static bool first_warning(weft_setting setting)
{
    static atomic_bool warned[WEFT_SETTING_COUNT];

    return !atomic_exchange(&warned[setting], true);
}

char *weft_config_text(weft_setting setting, char text[WEFT_SETTING_TEXT_MAX])
{
    const char *value = weft_config_source_find(setting).value;

    text[0] = '\0';
    if (!value)
        return text;
    while (isspace((unsigned char)*value))
        value++;
    size_t length = strlen(value);
    while (length > 0 && isspace((unsigned char)value[length - 1]))
        length--;

    if (length < WEFT_SETTING_TEXT_MAX)
        snprintf(text, WEFT_SETTING_TEXT_MAX, "%.*s", (int)length, value);
    else if (first_warning(setting))
        weft_log_warning(WEFT_NO_RANK, "ignoring %s: it must have at most %d characters",
                         settings[setting].name, WEFT_SETTING_TEXT_MAX - 1);
    return text;
}

/* Decimal, or hexadecimal after 0x; never octal. A number beyond 64 bits saturates. */
static bool parse_integer(const char *text, int64_t *value)
{
    char *end;

    *value = strtoll(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    return end != text && *end == '\0';
}

enum reading { UNREADABLE, EXACT, NEAREST };

/*
 * Picks the highest choice whose word is a number up to `typed`; lists give those in rising order.
 * A negative number, which is NCCL's "unset", picks none.
 */
static enum reading choose_by_number(const struct choice *choice, int64_t typed, int64_t *value)
{
    enum reading reading = UNREADABLE;
    int64_t number;

    for (; choice->word; choice++) {
        if (parse_integer(choice->word, &number) && number <= typed) {
            *value = choice->value;
            reading = number == typed ? EXACT : NEAREST;
        }
    }
    return reading;
}

static enum reading parse(const struct setting *setting, const char *text, int64_t *value)
{
    int64_t typed;
    bool is_integer = parse_integer(text, &typed);

    if (is_integer && setting->type == WEFT_SETTING_IS_NUMBER) {
        *value = typed < setting->min ? setting->min : typed > setting->max ? setting->max : typed;
        return *value == typed ? EXACT : NEAREST;
    }
    if (is_integer && setting->type == WEFT_SETTING_IS_CHOICE)
        return choose_by_number(setting->choices, typed, value);
    for (const struct choice *choice = setting->choices; choice && choice->word; choice++) {
        if (strcasecmp(text, choice->word) == 0) {
            *value = choice->value;
            return EXACT;
        }
    }
    return UNREADABLE;
}

static const char *word_for(const struct choice *choice, int64_t number)
{
    while (choice->word && choice->value != number)
        choice++;
    return choice->word ? choice->word : "";
}

/* Writes a number in digits, or a choice as its word. */
static void spell(const struct setting *setting, int64_t value, char text[WEFT_SETTING_TEXT_MAX])
{
    if (setting->type == WEFT_SETTING_IS_NUMBER)
        snprintf(text, WEFT_SETTING_TEXT_MAX, "%" PRId64, value);
    else
        snprintf(text, WEFT_SETTING_TEXT_MAX, "%s", word_for(setting->choices, value));
}

static void warn_out_of_range(weft_setting which, const char *text, int64_t value)
{
    const char *path = weft_config_source_find(which).path;
    char used[WEFT_SETTING_TEXT_MAX];

    spell(&settings[which], value, used);
    weft_log_warning(WEFT_NO_RANK, "%s=%s%s%s is out of range; using %s", settings[which].name,
                     text, path ? " in " : "", path ? path : "", used);
}

static void warn_unreadable(weft_setting which, const char *text)
{
    const struct setting *setting = &settings[which];
    const char *path = weft_config_source_find(which).path;
    char accepted[128] = "one of";

    if (setting->type == WEFT_SETTING_IS_NUMBER)
        snprintf(accepted, sizeof accepted, "a whole number from %" PRId64 " to %" PRId64,
                 setting->min, setting->max);
    for (const struct choice *choice = setting->choices; choice && choice->word; choice++) {
        size_t used = strlen(accepted);
        snprintf(accepted + used, sizeof accepted - used, " %s%s", choice->word,
                 choice[1].word ? "," : "");
    }
    weft_log_warning(WEFT_NO_RANK, "ignoring %s=%s%s%s: it must be %s", setting->name, text,
                     path ? " in " : "", path ? path : "", accepted);
}

/* Reads a number or a choice. Gives the default, and false, if it is unset or cannot be parsed. */
static bool read_number(weft_setting setting, int64_t *value)
{
    char text[WEFT_SETTING_TEXT_MAX];

    size_t length = strlen(weft_config_text(setting, text));
    if (length > 1 && text[length - 1] == ',')
        text[length - 1] = '\0';
    enum reading reading = parse(&settings[setting], text, value);
    if (reading == NEAREST && first_warning(setting))
        warn_out_of_range(setting, text, *value);
    if (reading != UNREADABLE)
        return true;
    if (length > 0 && first_warning(setting))
        warn_unreadable(setting, text);
    *value = settings[setting].fallback;
    return false;
}

int64_t weft_config_number(weft_setting setting)
{
    int64_t value;

    read_number(setting, &value);
    return value;
}

bool weft_config_is_set(weft_setting setting)
{
    int64_t value;

    return read_number(setting, &value);
}

void weft_settings_read(int setting, struct weft_setting_value *value)
{
    const struct setting *row = &settings[setting];
    const char *path = weft_config_source_find(setting).path;

    *value = (struct weft_setting_value){.name = row->name, .type = row->type};
    bool is_set = row->type == WEFT_SETTING_IS_TEXT
                      ? *weft_config_text(setting, value->text) != '\0'
                      : read_number(setting, &value->number);
    if (row->type != WEFT_SETTING_IS_TEXT)
        spell(row, value->number, value->text);
    /* WEFT_JOB is a secret, and lists of settings end up in logs and bug reports. */
    if (setting == WEFT_SETTING_JOB && is_set)
        snprintf(value->text, sizeof value->text, "(hidden)");
    value->origin = !is_set ? "default" : path ? path : "environment";
}
