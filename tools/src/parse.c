#include "parse.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Returns the text after the number, or NULL. strtod alone would take signs, "inf" and hex too. */
static const char *read_decimal(const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    return end > text && end == text + strspn(text, "0123456789.") ? end : NULL;
}

bool weft_parse_size(const char *text, size_t *bytes)
{
    static const char units[] = "kmgt";
    double value;
    const char *rest = read_decimal(text, &value);
    if (!rest)
        return false;
    rest += strspn(rest, " ");
    const char *unit = *rest ? strchr(units, tolower((unsigned char)*rest)) : NULL;
    if (unit) {
        value = floor(ldexp(value, 10 * (int)(unit - units + 1)));
        rest += tolower((unsigned char)rest[1]) == 'i' ? 2 : 1;
    }
    /* From 2^53 on, a double no longer holds every byte count. */
    if ((*rest && strcasecmp(rest, "b") != 0) || value != floor(value) || value >= 0x1p53)
        return false;
    *bytes = (size_t)value;
    return true;
}

bool weft_parse_int(const char *text, int least, int most, int *value)
{
    char *end;
    long long number = strtoll(text, &end, 10);
    if (end == text || *end || number < least || number > most)
        return false;
    *value = (int)number;
    return true;
}

bool weft_parse_seconds(const char *text, double *seconds)
{
    const char *rest = read_decimal(text, seconds);
    return rest && (!*rest || strcmp(rest, "s") == 0) && *seconds > 0 && isfinite(*seconds);
}
