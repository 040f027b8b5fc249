#include "monitor/survey/causes.h"

#include "base/sizes.h"
#include "monitor/survey/call_order.h"

#include <stdlib.h>

/* Judging a worker's order of calls reads the whole job, so only this many are judged. */
#define MOST_SUSPECTS 128

/* A breadth-first search along waits. All arrays are by the index of the worker. */
struct search {
    const struct weft_job *job;
    struct weft_causes *causes;
    size_t *seen_in, serial;              /* a worker is seen if it has the search's serial */
    struct weft_wait_link *came_by;       /* the wait by which each worker was first reached */
    const struct weft_job_worker **queue; /* the workers seen, in order */
    size_t count;
};

static bool waits(const struct weft_job_worker *worker)
{
    for (const struct weft_job_member *member = worker->members; member; member = member->next)
        for (size_t i = 0; i < member->report.awaited_count; i++)
            if (member->comm->ranks[member->report.awaited[i]].worker)
                return true;
    return false;
}

/* Queues the unseen workers that `worker` waits for: all, or only those absent from its call. */
static void follow(struct search *search, const struct weft_job_worker *worker, bool only_absent)
{
    for (const struct weft_job_member *member = worker->members; member; member = member->next)
        for (size_t i = 0; i < member->report.awaited_count; i++) {
            int peer = member->report.awaited[i];
            const struct weft_job_rank *rank = &member->comm->ranks[peer];

            if (!rank->worker || search->seen_in[rank->worker->index] == search->serial ||
                (only_absent && rank->member && !weft_call_order_is_absent(member, rank->member)))
                continue;
            search->seen_in[rank->worker->index] = search->serial;
            search->came_by[rank->worker->index] =
                (struct weft_wait_link){.member = member, .peer = peer};
            search->queue[search->count++] = rank->worker;
        }
}

/*
 * Searches from `start` for `goal`, or if that is NULL, for a worker that waits for nobody or has a
 * cause. Returns NULL if there is none. The queue then has all that `start` waits for, however
 * indirectly, and so has `start` itself only if that is on a cycle.
 */
static const struct weft_job_worker *search_from(struct search *search,
                                                 const struct weft_job_worker *start,
                                                 const struct weft_job_worker *goal)
{
    const struct weft_job_worker *worker = start;

    search->serial++;
    search->count = 0;
    for (size_t next = 0;; worker = search->queue[next++]) {
        size_t first = search->count;

        follow(search, worker, true);
        follow(search, worker, false);
        for (size_t i = first; i < search->count; i++) {
            const struct weft_job_worker *found = search->queue[i];

            if (goal ? found == goal : search->causes->links[found->index].cause || !waits(found))
                return found;
        }
        if (next == search->count)
            return NULL;
    }
}

/* Gives the cause of `end` to each worker on the path by which the last search reached it. */
static void assign_path(struct search *search, const struct weft_job_worker *start,
                        const struct weft_job_worker *end)
{
    struct weft_wait_link *links = search->causes->links;
    struct weft_wait_link after = links[end->index];

    do {
        struct weft_wait_link link = search->came_by[end->index];

        end = link.member->worker;
        link.cause = after.cause;
        link.distance = end == link.cause->culprit ? 0 : after.distance + 1;
        links[end->index] = after = link;
    } while (end != start);
}

static struct weft_cause *add_cause(struct search *search, enum weft_cause_kind kind,
                                    const struct weft_job_worker *culprit)
{
    struct weft_cause *cause = malloc(sizeof *cause);

    if (!cause)
        return NULL;
    *cause = (struct weft_cause){
        .kind = kind, .culprit = culprit, .furthest = culprit, .next = search->causes->first};
    search->causes->links[culprit->index].cause = cause;
    return search->causes->first = cause;
}

/* The worker on a cycle whose order of calls has the least support, as far as it is judged. */
struct suspect {
    const struct weft_job_worker *worker;
    long support;
    bool is_tied;
};

static void judge(const struct weft_job *job, const struct weft_job_member *waiter,
                  const struct weft_job_member *awaited, struct suspect *suspect)
{
    const struct weft_job_worker *worker = awaited->worker;

    for (const struct weft_job_member *blocked = worker->members; blocked;
         blocked = blocked->next) {
        if (blocked->report.awaited_count == 0)
            continue;
        long support = weft_call_order_support(job, blocked, awaited, waiter);

        if (!suspect->worker || support < suspect->support) {
            *suspect = (struct suspect){.worker = worker, .support = support};
        } else if (support == suspect->support && worker != suspect->worker) {
            suspect->is_tied = true;
            suspect->worker = worker->index < suspect->worker->index ? worker : suspect->worker;
        }
    }
}

/* Judges the absent ranks that the queue's workers wait for, each once. */
static struct suspect find_suspect(struct search *search)
{
    struct suspect suspect = {0};
    const struct weft_job_member *judged[MOST_SUSPECTS];
    size_t count = 0;

    for (size_t at = 0; at < search->count; at++)
        for (const struct weft_job_member *waiter = search->queue[at]->members; waiter;
             waiter = waiter->next)
            for (size_t i = 0; i < waiter->report.awaited_count && count < MOST_SUSPECTS; i++) {
                const struct weft_job_member *awaited =
                    waiter->comm->ranks[waiter->report.awaited[i]].member;
                bool is_new = awaited && weft_call_order_is_absent(waiter, awaited);

                for (size_t earlier = 0; earlier < count && is_new; earlier++)
                    is_new = judged[earlier] != awaited;
                if (is_new)
                    judge(search->job, waiter, judged[count++] = awaited, &suspect);
            }
    return suspect;
}

/*
 * Every wait from the queue's workers leads to another of them. Returns one that is on a cycle, and
 * leaves in the queue all that it waits for. Searching again drops workers that only wait for it.
 */
static const struct weft_job_worker *find_cycle(struct search *search)
{
    for (;;) {
        const struct weft_job_worker *outer = search->queue[0];
        const struct weft_job_worker *inner = search->queue[search->count - 1];
        size_t count = search->count;

        search_from(search, inner, NULL);
        if (search->count == count)
            search_from(search, outer, NULL);
        if (search->count == count)
            return outer;
    }
}

static bool add_cycle(struct search *search)
{
    const struct weft_job_worker *culprit = find_cycle(search);
    struct suspect suspect = find_suspect(search);
    enum weft_cause_kind kind = suspect.worker ? WEFT_CAUSE_DEADLOCK : WEFT_CAUSE_TRANSFER;

    if (suspect.worker && search_from(search, suspect.worker, suspect.worker)) {
        culprit = suspect.worker;
        kind = suspect.is_tied ? WEFT_CAUSE_DEADLOCK : WEFT_CAUSE_ORDER;
    }
    search_from(search, culprit, culprit);
    if (!add_cause(search, kind, culprit))
        return false;
    assign_path(search, culprit, culprit);
    return true;
}

static bool find_cause_of(struct search *search, const struct weft_job_worker *worker)
{
    const struct weft_wait_link *links = search->causes->links;

    while (!links[worker->index].cause) {
        const struct weft_job_worker *end = search_from(search, worker, NULL);

        if (!end && !add_cycle(search))
            return false;
        if (end && !links[end->index].cause &&
            !add_cause(search, end->process->has_answered ? WEFT_CAUSE_LATE : WEFT_CAUSE_SILENT,
                       end))
            return false;
        if (end)
            assign_path(search, worker, end);
    }
    return true;
}

static void count_waiter(const struct weft_job_worker *worker, struct weft_wait_link *links)
{
    struct weft_cause *cause = links[worker->index].cause;
    bool has_end = !links[cause->culprit->index].member;

    cause->waiters += worker != cause->culprit;
    if (has_end && links[worker->index].distance > links[cause->furthest->index].distance)
        cause->furthest = worker;
    for (const struct weft_job_member *member = worker->members; member; member = member->next) {
        if (member->report.awaited_count == 0)
            continue;
        cause->longest_ms = (uint32_t)weft_max(cause->longest_ms, member->report.blocked_ms);
        cause->is_stalled |= member->report.is_stalled;
        cause->is_reported |= member->report.blamed == cause->culprit->process->id;
    }
}

/* Moves the cause that has the most waiters to the front. */
static void put_greatest_first(struct weft_causes *causes)
{
    struct weft_cause **greatest = &causes->first;

    for (struct weft_cause **at = greatest; *at; at = &(*at)->next)
        if ((*at)->waiters >= (*greatest)->waiters)
            greatest = at;
    struct weft_cause *cause = *greatest;
    if (!cause)
        return;
    *greatest = cause->next;
    cause->next = causes->first;
    causes->first = cause;
}

bool weft_causes_find(const struct weft_job *job, struct weft_causes *causes)
{
    size_t count = job->worker_count + 1;
    struct search search = {.job = job,
                            .causes = causes,
                            .seen_in = calloc(count, sizeof *search.seen_in),
                            .came_by = calloc(count, sizeof *search.came_by),
                            .queue = calloc(count, sizeof(void *))};

    *causes = (struct weft_causes){.links = calloc(count, sizeof *causes->links)};
    bool has_memory = search.seen_in && search.came_by && search.queue && causes->links;

    for (size_t i = 0; i < job->worker_count && has_memory; i++)
        has_memory = !waits(job->workers[i]) || find_cause_of(&search, job->workers[i]);
    for (size_t i = 0; i < job->worker_count && has_memory; i++)
        if (causes->links[i].cause)
            count_waiter(job->workers[i], causes->links);
    put_greatest_first(causes);
    free(search.seen_in);
    free(search.came_by);
    free(search.queue);
    return has_memory;
}

void weft_causes_free(struct weft_causes *causes)
{
    for (struct weft_cause *cause = causes->first, *next; cause; cause = next) {
        next = cause->next;
        free(cause);
    }
    free(causes->links);
    *causes = (struct weft_causes){0};
}
