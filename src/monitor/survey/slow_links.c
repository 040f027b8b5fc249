#include "monitor/survey/slow_links.h"

#include <stdlib.h>
#include <string.h>

/* A rank that has sent less than this lately may not have had one undisturbed burst. */
#define LEAST_KIB 4096

struct link {
    const struct weft_job_member *member;
    size_t ranks_on_host;
};

static const struct weft_rank_report *report_of(const void *link)
{
    return &((const struct link *)link)->member->report;
}

static int compare_hosts(const void *a, const void *b)
{
    return strcmp(((const struct link *)a)->member->worker->identity.host,
                  ((const struct link *)b)->member->worker->identity.host);
}

static int compare_loads(const void *a, const void *b)
{
    size_t x = ((const struct link *)a)->ranks_on_host, y = ((const struct link *)b)->ranks_on_host;

    return x != y ? (x > y) - (x < y)
                  : (report_of(a)->sent_kib > report_of(b)->sent_kib) -
                        (report_of(a)->sent_kib < report_of(b)->sent_kib);
}

static int compare_speeds(const void *a, const void *b)
{
    return (report_of(a)->link_bytes_per_s > report_of(b)->link_bytes_per_s) -
           (report_of(a)->link_bytes_per_s < report_of(b)->link_bytes_per_s);
}

/* Lists the communicator's ranks that have sent enough. Returns how many there are. */
static size_t list_links(const struct weft_job_comm *comm, struct link *links)
{
    size_t count = 0, kept = 0;

    for (int rank = 0; rank < comm->nranks; rank++)
        if (comm->ranks[rank].member)
            links[count++].member = comm->ranks[rank].member;
    qsort(links, count, sizeof *links, compare_hosts);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_hosts(&links[first], &links[end]) == 0)
            end++;
        for (size_t i = first; i < end; i++)
            links[i].ranks_on_host = end - first;
    }
    for (size_t i = 0; i < count; i++)
        if (report_of(&links[i])->sent_kib >= LEAST_KIB)
            links[kept++] = links[i];
    return kept;
}

/* A link that is quick in any communicator is not slow, so a worker keeps its best comparison. */
static void keep_better(struct weft_link_speed *kept, struct weft_link_speed speed)
{
    if (kept->usual == 0 ? speed.usual > 0 || speed.own > kept->own
                         : speed.usual > 0 && (double)speed.own / (double)speed.usual >
                                                  (double)kept->own / (double)kept->usual)
        *kept = speed;
}

static void compare_links(struct link *links, size_t count, struct weft_link_speed *speeds)
{
    qsort(links, count, sizeof *links, compare_loads);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && links[end].ranks_on_host == links[first].ranks_on_host &&
               report_of(&links[end])->sent_kib / 2 <= report_of(&links[first])->sent_kib)
            end++;
        qsort(links + first, end - first, sizeof *links, compare_speeds);
        uint64_t usual =
            end - first > 1 ? report_of(&links[(first + end) / 2])->link_bytes_per_s : 0;

        for (size_t i = first; i < end; i++)
            keep_better(&speeds[links[i].member->worker->index],
                        (struct weft_link_speed){report_of(&links[i])->link_bytes_per_s, usual});
    }
}

struct weft_link_speed *weft_slow_links_find(const struct weft_job *job)
{
    struct weft_link_speed *speeds = calloc(job->worker_count + 1, sizeof *speeds);
    struct link *links = speeds ? malloc(WEFT_MAX_JOB_RANKS * sizeof *links) : NULL;

    if (!links) {
        free(speeds);
        return NULL;
    }
    for (const struct weft_job_comm *comm = job->comms; comm; comm = comm->next)
        compare_links(links, list_links(comm, links), speeds);
    free(links);
    return speeds;
}
