#include "exec/match.h"

#include "base/sizes.h"

#include <stdlib.h>

void weft_roster_add(struct weft_roster *roster, int rank)
{
    roster->ranks[roster->count++] = rank;
    roster->has[rank] = true;
}

void weft_post_init(struct weft_post *post, const struct weft_gpu_job *job)
{
    const struct weft_work *work = &job->work;

    *post = (struct weft_post){.job = *job};
    for (size_t first = 0, end = 0; first < work->transfer_count; first = end) {
        int key = weft_queue_key(&work->transfers[first]);

        end = weft_queue_end(work->transfers, work->transfer_count, first);
        post->next[key] = (uint32_t)first;
        post->end[key] = (uint32_t)end;
    }
}

static uint32_t untaken(const struct weft_post *post, int peer, bool receiving)
{
    int key = weft_queue_key_of(peer, receiving);

    return post ? post->end[key] - post->next[key] : 0;
}

bool weft_post_needs(const struct weft_post *post, int sibling)
{
    return post->next_plan < post->job.work.plan_count || untaken(post, sibling, false) ||
           untaken(post, sibling, true);
}

static weft_status start_match(struct weft_match *match, size_t transfers)
{
    match->count = 0;
    match->transfers = malloc((transfers + 1) * sizeof *match->transfers);
    return match->transfers ? WEFT_OK : weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK, "out of memory");
}

/* Jobs lay their transfers out one after another. */
static struct weft_gpu_job *start_job(struct weft_match *match, const struct weft_post *post)
{
    struct weft_gpu_job *job = &match->jobs[match->count];
    const struct weft_transfer *free_space = match->transfers;

    if (match->count)
        free_space = job[-1].work.transfers + job[-1].work.transfer_count;
    *job = (struct weft_gpu_job){post->job.gpu, {.transfers = free_space}};
    return job;
}

/* Copies the next `count` transfers of a queue to the job. */
static void add_queue(struct weft_match *match, struct weft_gpu_job *job,
                      const struct weft_post *post, int key, uint32_t count)
{
    struct weft_transfer *to = match->transfers + (job->work.transfers - match->transfers);

    for (uint32_t i = 0; i < count; i++)
        to[job->work.transfer_count++] = post->job.work.transfers[post->next[key] + i];
}

static void end_job(struct weft_match *match, const struct weft_gpu_job *job)
{
    if (job->work.plan_count || job->work.transfer_count)
        match->count++;
}

static void mark_taken(struct weft_post *post, const struct weft_work *work)
{
    post->next_plan += work->plan_count;
    for (size_t i = 0; i < work->transfer_count; i++)
        post->next[weft_queue_key(&work->transfers[i])]++;
}

weft_status weft_match_outside(const struct weft_roster *roster, struct weft_post *posts,
                               size_t count, struct weft_match *match)
{
    size_t transfers = 0;

    for (size_t i = 0; i < count; i++)
        transfers += posts[i].job.work.transfer_count;
    WEFT_TRY(start_match(match, transfers));
    for (struct weft_post *post = posts; post < posts + count; post++) {
        struct weft_gpu_job *job = start_job(match, post);

        for (int key = 0; key < WEFT_QUEUE_KEYS; key++) {
            int peer = key % WEFT_MAX_RANKS;

            if (!roster->has[peer] || peer == post->job.gpu->view.rank)
                add_queue(match, job, post, key, post->end[key] - post->next[key]);
        }
        mark_taken(post, &job->work);
        end_job(match, job);
    }
    return WEFT_OK;
}

static void add_matched(const struct weft_roster *roster, struct weft_match *match, int rank,
                        size_t plans)
{
    const struct weft_post *post = roster->posts[rank];
    struct weft_gpu_job *job = start_job(match, post);

    job->work.plans = plans ? post->job.work.plans + post->next_plan : NULL;
    job->work.plan_count = plans;
    for (int receiving = 0; receiving < 2; receiving++)
        for (size_t i = 0; i < roster->count; i++) {
            int peer = roster->ranks[i];
            uint64_t count = weft_min(untaken(post, peer, receiving),
                                      untaken(roster->posts[peer], rank, !receiving));

            add_queue(match, job, post, weft_queue_key_of(peer, receiving), (uint32_t)count);
        }
    end_job(match, job);
}

weft_status weft_match_inside(struct weft_roster *roster, struct weft_match *match)
{
    size_t plans = SIZE_MAX, transfers = 0;

    for (size_t i = 0; i < roster->count; i++) {
        const struct weft_post *post = roster->posts[roster->ranks[i]];

        plans = weft_min(plans, post ? post->job.work.plan_count - post->next_plan : 0);
        transfers += post ? post->job.work.transfer_count : 0;
    }
    WEFT_TRY(start_match(match, transfers));
    for (size_t i = 0; i < roster->count; i++)
        if (roster->posts[roster->ranks[i]])
            add_matched(roster, match, roster->ranks[i], plans);
    /* Only now, so that both ends of each pair counted the same transfers. */
    for (size_t i = 0; i < match->count; i++)
        mark_taken(roster->posts[match->jobs[i].gpu->view.rank], &match->jobs[i].work);
    return WEFT_OK;
}

void weft_match_free(struct weft_match *match)
{
    free(match->transfers);
}
