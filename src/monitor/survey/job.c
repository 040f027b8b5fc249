#include "monitor/survey/job.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_keys(const void *a, const void *b)
{
    return COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void *find_node(void *const *tree, uint64_t key)
{
    void **found = tfind(&key, tree, compare_keys);

    return found ? *found : NULL;
}

/* Adds a node of zeros that starts with `key`. NULL if memory has run out. */
static void *add_node(struct weft_job *job, void **tree, uint64_t key, size_t bytes)
{
    uint64_t *node = calloc(1, bytes);

    if (node)
        *node = key;
    if (node && tsearch(node, tree, compare_keys))
        return node;
    free(node);
    job->lacks_memory = true;
    return NULL;
}

static bool make_room_for_worker(struct weft_job *job)
{
    size_t room = 2 * job->worker_room + 16;

    if (job->worker_count < job->worker_room)
        return true;
    struct weft_job_worker **workers = reallocarray(job->workers, room, sizeof(void *));
    if (workers) {
        job->workers = workers;
        job->worker_room = room;
    }
    return workers;
}

static struct weft_job_worker *add_worker(struct weft_job *job, struct weft_job_process *process,
                                          const struct weft_identity *identity)
{
    struct weft_job_worker *worker = make_room_for_worker(job) ? malloc(sizeof *worker) : NULL;

    job->lacks_memory |= !worker;
    if (!worker)
        return NULL;
    *worker = (struct weft_job_worker){.identity = *identity,
                                       .process = process,
                                       .next_in_process = process->workers,
                                       .index = job->worker_count};
    return job->workers[job->worker_count++] = process->workers = worker;
}

struct weft_job_worker *weft_job_add_process(struct weft_job *job,
                                             const struct weft_identity *identity)
{
    struct weft_job_process *process = find_node(&job->process_tree, identity->process);

    if (!process)
        process = add_node(job, &job->process_tree, identity->process, sizeof *process);
    if (!process)
        return NULL;
    return process->workers ? process->workers : add_worker(job, process, identity);
}

/* The worker that has the reported rank. A worker that has no ranks yet becomes that one. */
static struct weft_job_worker *worker_for(struct weft_job *job,
                                          const struct weft_identity *identity,
                                          const struct weft_rank_report *report)
{
    struct weft_job_worker *first = weft_job_add_process(job, identity), *worker = first;

    while (worker && worker->members &&
           (worker->identity.gpu != report->gpu || worker->number != report->worker))
        worker = worker->next_in_process;
    if (first && !worker)
        worker = add_worker(job, first->process, identity);
    if (worker) {
        worker->identity.gpu = (int16_t)report->gpu;
        worker->number = report->worker;
    }
    return worker;
}

static struct weft_job_comm *comm_for(struct weft_job *job, const struct weft_rank_report *report)
{
    struct weft_job_comm *comm = find_node(&job->comm_tree, report->fingerprint);

    if (comm)
        return comm->nranks == report->nranks ? comm : NULL;
    comm = add_node(job, &job->comm_tree, report->fingerprint,
                    sizeof *comm + (size_t)report->nranks * sizeof *comm->ranks);
    if (!comm)
        return NULL;
    comm->nranks = report->nranks;
    memcpy(comm->name, report->name, sizeof comm->name);
    *(job->comms ? &job->last_comm->next : &job->comms) = comm;
    return job->last_comm = comm;
}

void weft_job_add_rank(struct weft_job *job, const struct weft_identity *identity,
                       const struct weft_rank_report *report)
{
    struct weft_job_comm *comm = comm_for(job, report);

    if (!comm || comm->ranks[report->rank].member)
        return;
    struct weft_job_worker *worker = worker_for(job, identity, report);
    struct weft_job_member *member = worker ? malloc(sizeof *member) : NULL;

    job->lacks_memory |= !member;
    if (!member)
        return;
    *member = (struct weft_job_member){*report, comm, worker, NULL};
    struct weft_job_member **end = &worker->members;
    while (*end)
        end = &(*end)->next;
    *end = comm->ranks[report->rank].member = member;
    comm->ranks[report->rank].worker = worker;
    worker->process->has_answered = true;
}

struct weft_job_rank *weft_job_find_rank(const struct weft_job *job, uint64_t fingerprint, int rank)
{
    struct weft_job_comm *comm = find_node(&job->comm_tree, fingerprint);

    return comm && rank < comm->nranks ? &comm->ranks[rank] : NULL;
}

static int compare_workers(const void *a, const void *b)
{
    const struct weft_job_worker *x = *(struct weft_job_worker *const *)a;
    const struct weft_job_worker *y = *(struct weft_job_worker *const *)b;
    int orders[] = {COMPARE(x->identity.job_rank, y->identity.job_rank),
                    strverscmp(x->identity.host, y->identity.host),
                    COMPARE(x->identity.pid, y->identity.pid),
                    COMPARE(x->identity.process, y->identity.process),
                    COMPARE(x->identity.gpu, y->identity.gpu)};

    for (size_t i = 0; i < sizeof orders / sizeof *orders; i++)
        if (orders[i])
            return orders[i];
    return COMPARE(x->number, y->number);
}

void weft_job_sort(struct weft_job *job)
{
    if (job->worker_count > 0)
        qsort(job->workers, job->worker_count, sizeof(void *), compare_workers);
    for (size_t i = 0; i < job->worker_count; i++)
        job->workers[i]->index = i;
}

void weft_job_free(struct weft_job *job)
{
    for (size_t i = 0; i < job->worker_count; i++) {
        for (struct weft_job_member *member = job->workers[i]->members, *next; member;
             member = next) {
            next = member->next;
            free(member);
        }
        free(job->workers[i]);
    }
    free(job->workers);
    tdestroy(job->process_tree, free);
    tdestroy(job->comm_tree, free);
    *job = (struct weft_job){0};
}
