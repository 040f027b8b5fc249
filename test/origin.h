/* Errors and warnings end with their time and process, in brackets. Most tests want the rest. */
#ifndef TEST_ORIGIN_H
#define TEST_ORIGIN_H

#include <fnmatch.h>
#include <string.h>

/* Removes those brackets from every line. Returns `text`. */
static inline char *without_origins(char *text)
{
    char *to = text;

    for (const char *from = text; *from;) {
        if (from[0] == ' ' && from[1] == '[' && fnmatch(" ?2[0-9][0-9][0-9]-*", from, 0) == 0)
            from += strcspn(from, "\n");
        else
            *to++ = *from++;
    }
    *to = '\0';
    return text;
}

#endif
