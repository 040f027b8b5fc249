#include "monitor/status_commands.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define MOST_TIMEOUT_S 60

/* Makes the line lower case, with one space between words and none around them. */
static void normalise(char *line)
{
    char *to = line;

    for (const unsigned char *from = (unsigned char *)line; *from; from++) {
        if (!isspace(*from))
            *to++ = (char)tolower(*from);
        else if (to > line && from[1] && !isspace(from[1]))
            *to++ = ' ';
    }
    *to = '\0';
}

/* The rest of the line if it starts with `words`, or else NULL. */
static const char *after(const char *line, const char *words)
{
    return strncmp(line, words, strlen(words)) == 0 ? line + strlen(words) : NULL;
}

/* To NCCL, 0 means no limit. Here a stopped process would then hold up every other caller. */
static const char *set_timeout(struct weft_status_request *request, const char *digits)
{
    unsigned long seconds = strtoul(digits, NULL, 10);

    if (digits[strspn(digits, "0123456789")] != '\0')
        return "ERROR: the timeout must be a whole number of seconds\n";
    request->timeout_s =
        seconds == 0 || seconds > MOST_TIMEOUT_S ? MOST_TIMEOUT_S : (uint32_t)seconds;
    return "OK\n";
}

static const char *set_format(struct weft_status_request *request, const char *format)
{
    if (strcmp(format, "text") != 0 && strcmp(format, "json") != 0)
        return "ERROR: the format must be text or json\n";
    request->is_json = *format == 'j';
    return "OK\n";
}

const char *weft_status_command(struct weft_status_request *request, char *line)
{
    normalise(line);
    if (after(line, "client protocol "))
        return "SERVER PROTOCOL 2\n";
    if (after(line, "timeout "))
        return set_timeout(request, after(line, "timeout "));
    if (after(line, "set format "))
        return set_format(request, after(line, "set format "));
    if (strcmp(line, "list processes") == 0) {
        request->lists_processes = true;
        return "OK\n";
    }
    request->monitors = strcmp(line, "monitor") == 0 || after(line, "monitor ");
    request->is_verbose = strcmp(line, "verbose status") == 0;
    request->is_complete = request->monitors || request->is_verbose || strcmp(line, "status") == 0;
    if (request->is_complete || !*line)
        return request->monitors ? "OK\n" : "";
    return "ERROR: unknown command; try STATUS, VERBOSE STATUS or SET FORMAT json\n";
}
