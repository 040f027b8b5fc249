#include "holdings.h"

#include "board.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define POLL_MICROSECONDS 1000
#define PATIENCE_POLLS 10000

static int count_lines(const char *path, const char *word)
{
    FILE *file = fopen(path, "re");
    char line[BOARD_LINE];
    int count = 0;

    while (file && fgets(line, sizeof line, file))
        count += strstr(line, word) != NULL;
    if (file)
        fclose(file);
    return count;
}

/* Counts the files, or with a `word`, their lines that have it. */
static int count(const char *pattern, const char *word)
{
    glob_t found;
    int total = 0;

    if (glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
        report_fatal("cannot list %s", pattern);
    for (size_t i = 0; i < found.gl_pathc; i++)
        total += word ? count_lines(found.gl_pathv[i], word) : 1;
    globfree(&found);
    return total;
}

static struct holdings measure(void)
{
    return (struct holdings){count("/proc/self/fd/*", NULL), count("/proc/self/task/*", NULL)};
}

struct holdings holdings_at_rest(void)
{
    report_doing("waiting for the library's threads to end");
    while (count("/proc/self/task/*/comm", "weft") > 0)
        usleep(POLL_MICROSECONDS);
    report_doing("waiting for the library's shared memory to be unmapped");
    while (count("/proc/self/maps", "memfd:weft") > 0)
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
