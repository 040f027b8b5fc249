#include "holdings.h"

#include "board.h"
#include "gpu.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define POLL_MICROSECONDS 1000
#define PATIENCE_POLLS 10000

static bool is_anything(const char *path)
{
    (void)path;
    return true;
}

static bool has_line_with(const char *path, const char *word)
{
    FILE *file = fopen(path, "re");
    char line[BOARD_LINE];
    bool found = false;

    while (file && !found && fgets(line, sizeof line, file))
        found = strstr(line, word);
    if (file)
        fclose(file);
    return found;
}

static bool names_the_library(const char *path)
{
    return has_line_with(path, "weft");
}

static bool is_socket_or_memory(const char *path)
{
    char target[64] = "";

    return readlink(path, target, sizeof target - 1) > 0 &&
           (strstr(target, "socket:") || strstr(target, "memfd:weft"));
}

static int count(const char *pattern, bool (*counts)(const char *path))
{
    glob_t found;
    int total = 0;

    if (glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
        report_fatal("cannot list %s", pattern);
    for (size_t i = 0; i < found.gl_pathc; i++)
        total += counts(found.gl_pathv[i]);
    globfree(&found);
    return total;
}

/* The CUDA driver starts threads and opens devices whenever it sees fit. */
static struct holdings measure(void)
{
    if (gpu.count)
        return (struct holdings){count("/proc/self/fd/*", is_socket_or_memory), 0};
    return (struct holdings){count("/proc/self/fd/*", is_anything),
                             count("/proc/self/task/*", is_anything)};
}

struct holdings holdings_at_rest(void)
{
    report_doing("waiting for the library's threads to end");
    while (count("/proc/self/task/*/comm", names_the_library) > 0)
        usleep(POLL_MICROSECONDS);
    report_doing("waiting for the library's shared memory to be unmapped");
    while (has_line_with("/proc/self/maps", "memfd:weft"))
        usleep(POLL_MICROSECONDS);
    return measure();
}

void holdings_expect(struct holdings before, const char *after)
{
    struct holdings now = holdings_at_rest();

    for (int polls = 0; now.descriptors > before.descriptors || now.threads > before.threads;
         now = measure()) {
        if (++polls > PATIENCE_POLLS)
            report_fatal("after %s, descriptors and threads went from %d and %d to %d and %d",
                         after, before.descriptors, before.threads, now.descriptors, now.threads);
        usleep(POLL_MICROSECONDS);
    }
}
