#include "base/timestamp.h"

#include "base/name_filter.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#define LONGEST_FRACTION 9

char *weft_timestamp_format(const char *format, struct timespec when,
                            char text[WEFT_TIMESTAMP_BYTES])
{
    char plain[2 * WEFT_TIMESTAMP_BYTES], fraction[24];
    size_t used = 0;
    struct tm local;

    snprintf(fraction, sizeof fraction, "%09ld", when.tv_nsec);
    while (*format && used + LONGEST_FRACTION < sizeof plain) {
        bool is_escape = format[0] == '%' && format[1];
        bool is_fraction = is_escape && format[1] >= '1' && format[1] <= '9' && format[2] == 'f';
        size_t count = is_fraction ? (size_t)(format[1] - '0') : 1u + is_escape;

        memcpy(plain + used, is_fraction ? fraction : format, count);
        used += count;
        format += is_fraction ? 3 : count;
    }
    plain[used] = '\0';
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    if (!localtime_r(&when.tv_sec, &local) || !strftime(text, WEFT_TIMESTAMP_BYTES, plain, &local))
        text[0] = '\0';
#pragma GCC diagnostic pop
    return text;
}

/* Whether NCCL_DEBUG_TIMESTAMP_LEVELS, as given in `list`, includes the level. */
static bool has_level(char *list, enum weft_debug_level level)
{
    static const char *const names[] = {
        [WEFT_DEBUG_VERSION] = "VERSION", [WEFT_DEBUG_WARN] = "WARN", [WEFT_DEBUG_INFO] = "INFO"};
    bool excludes = *list == '^';

    for (char *at = list; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    return (weft_name_filter_index(list + excludes, names[level], 0) >= 0 ||
            weft_name_filter_index(list + excludes, "ALL", 0) >= 0) != excludes;
}

char *weft_timestamp_prefix(enum weft_debug_level level, struct timespec when,
                            char text[WEFT_TIMESTAMP_BYTES])
{
    char format[WEFT_SETTING_TEXT_MAX], levels[WEFT_SETTING_TEXT_MAX];

    weft_config_text(WEFT_SETTING_TIMESTAMP_FORMAT, format);
    weft_config_text(WEFT_SETTING_TIMESTAMP_LEVELS, levels);
    text[0] = '\0';
    if (*levels ? !has_level(levels, level) : !*format || level != WEFT_DEBUG_WARN)
        return text;
    /* As in NCCL, an underscore stands for a space, which is awkward to pass through a launcher. */
    for (char *at = format; (at = strchr(at, '_'));)
        *at = ' ';
    size_t length = strlen(weft_timestamp_format(*format ? format : "[%F %T]", when, text));
    if (length > 0 && length < WEFT_TIMESTAMP_BYTES - 1 && text[length - 1] != ' ')
        memcpy(text + length, " ", 2);
    return text;
}
