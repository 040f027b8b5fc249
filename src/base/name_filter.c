#include "base/name_filter.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SEPARATORS ", \t"

static bool word_matches(const char *word, size_t length, const char *name, int port, bool exact)
{
    const char *colon = port ? memchr(word, ':', length) : NULL;

    if (colon) {
        if (colon + 1 < word + length && colon[1] != ':' && strtol(colon + 1, NULL, 10) != port)
            return false;
        length = (size_t)(colon - word);
    }
    return strncasecmp(word, name, length) == 0 && (!exact || name[length] == '\0');
}

static int find_word(const char *list, const char *name, int port, bool exact)
{
    for (int index = 0;; index++) {
        list += strspn(list, SEPARATORS);
        size_t length = strcspn(list, SEPARATORS);
        if (length == 0)
            return WEFT_NAME_FILTER_REFUSED;
        if (word_matches(list, length, name, port, exact))
            return index;
        list += length;
    }
}

static bool skip_prefix(const char **filter, char prefix)
{
    *filter += strspn(*filter, SEPARATORS);
    bool found = **filter == prefix;
    *filter += found;
    return found;
}

int weft_name_filter_index(const char *filter, const char *name, int port)
{
    bool exclude = skip_prefix(&filter, '^');
    bool exact = skip_prefix(&filter, '=');
    int index = find_word(filter, name, port, exact);

    if (!exclude && filter[0] != '\0')
        return index;
    return index >= 0 ? WEFT_NAME_FILTER_REFUSED : WEFT_NAME_FILTER_UNNAMED;
}

long weft_name_filter_field(const char *filter, int index, int field)
{
    skip_prefix(&filter, '^');
    skip_prefix(&filter, '=');
    filter += strspn(filter, SEPARATORS);
    for (int word = 0; word < index; word++) {
        filter += strcspn(filter, SEPARATORS);
        filter += strspn(filter, SEPARATORS);
    }
    for (; index >= 0 && field > 0; field--) {
        filter += strcspn(filter, ":" SEPARATORS);
        if (*filter++ != ':')
            return -1;
    }
    return index >= 0 && *filter >= '0' && *filter <= '9' ? strtol(filter, NULL, 10) : -1;
}
