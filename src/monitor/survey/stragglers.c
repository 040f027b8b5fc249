#include "monitor/survey/stragglers.h"

#include "base/sizes.h"

#include <stdlib.h>

/* A straggler takes this much longer than its peers, and costs them this much of their time. */
#define LEAST_PERCENT_SLOWER 5
#define LEAST_PERCENT_AWAITED 2

/* It must show in this many periods, so that one checkpoint or pause names nobody. */
#define LEAST_PERIODS 3

/* A GPU's waits are sampled this often, so a difference must also exceed three standard errors. */
#define SAMPLE_MS 100
#define LEAST_VARIANCES 9

/* In a larger job than this, some worker would exceed that by chance. */
#define SMALL_JOB_WORKERS 64

/* Enough for a pipeline of 64 stages. */
#define STAGE_ROUNDS 32

/* A worker's waits, or those of the peers that it is held against. */
struct waits {
    int ms[WEFT_PERIODS];
};

struct worker_waits {
    struct waits own, in_comm, in_role; /* the last two are medians of its peers' */
    int periods;
    /* Sums of hashes, equal for workers with the same work: by communicators, and also by stage. */
    uint64_t role, stage, neighbours;
    bool has_role_peers;
};

static int compare_ints(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* The upper median, which for a worker in the lower half is also the median of the others. */
static struct waits median_of(struct worker_waits *const *group, size_t count, int *scratch)
{
    struct waits median;

    for (size_t period = 0; period < WEFT_PERIODS; period++) {
        for (size_t i = 0; i < count; i++)
            scratch[i] = group[i]->own.ms[period];
        qsort(scratch, count, sizeof *scratch, compare_ints);
        median.ms[period] = scratch[count / 2];
    }
    return median;
}

static int sum_of(const struct waits *waits, int periods)
{
    int sum = 0;

    for (int period = 0; period < periods; period++)
        sum += waits->ms[period];
    return sum;
}

static uint64_t hash_of(uint64_t value)
{
    value = (value + 1) * 0x9e3779b97f4a7c15;
    return value ^ value >> 29;
}

/* Adds a communicator's waits to its workers', if it has been used lately. */
static void add_waits(const struct weft_job_comm *comm, struct worker_waits *all)
{
    bool has_collectives = false, has_p2p_ops = false;

    for (int rank = 0; rank < comm->nranks; rank++) {
        const struct weft_job_member *member = comm->ranks[rank].member;

        has_collectives |= member && member->report.has_collectives;
        has_p2p_ops |= member && member->report.has_p2p_ops;
    }
    for (int rank = 0; rank < comm->nranks && (has_collectives || has_p2p_ops); rank++) {
        const struct weft_job_member *member = comm->ranks[rank].member;

        if (!member)
            continue;
        struct worker_waits *waits = &all[member->worker->index];

        waits->periods = (int)weft_max(waits->periods, member->report.periods);
        waits->role += hash_of((uint64_t)comm->nranks);
        waits->stage += has_p2p_ops ? hash_of((uint64_t)comm->nranks << 32 | (uint64_t)rank) : 0;
        for (size_t period = 0; period < WEFT_PERIODS; period++)
            waits->own.ms[period] = (int)weft_min(
                waits->own.ms[period] + member->report.waited_ms[period], WEFT_PERIOD_MS);
    }
}

/*
 * PyTorch gives each two stages of a pipeline a communicator of their own, so all middle stages
 * look alike. Each round adds a worker's neighbours' stages to its own, which tells one more stage
 * from each end apart.
 */
static void tell_stages_apart(const struct weft_job *job, struct worker_waits *all)
{
    for (int round = 0; round < STAGE_ROUNDS; round++) {
        for (const struct weft_job_comm *comm = job->comms; comm; comm = comm->next) {
            const struct weft_job_member *low = comm->nranks == 2 ? comm->ranks[0].member : NULL;
            const struct weft_job_member *high = low ? comm->ranks[1].member : NULL;

            if (!high || !(low->report.has_p2p_ops || high->report.has_p2p_ops))
                continue;
            all[low->worker->index].neighbours += hash_of(all[high->worker->index].stage);
            all[high->worker->index].neighbours += hash_of(~all[low->worker->index].stage);
        }
        for (struct worker_waits *at = all; at < all + job->worker_count; at++) {
            at->stage += at->neighbours;
            at->neighbours = 0;
        }
    }
}

/* Keeps for each worker the median of that communicator of its own in which peers waited most. */
static void compare_in_comm(const struct weft_job_comm *comm, struct worker_waits *all,
                            struct worker_waits **group, size_t most, int *scratch)
{
    size_t count = 0;
    bool is_used = false;

    for (int rank = 0; rank < comm->nranks && count < most; rank++) {
        const struct weft_job_member *member = comm->ranks[rank].member;

        is_used |= member && (member->report.has_collectives || member->report.has_p2p_ops);
        if (member)
            group[count++] = &all[member->worker->index];
    }
    if (!is_used)
        return;
    struct waits median = median_of(group, count, scratch);

    for (size_t i = 0; i < count; i++)
        if (sum_of(&median, WEFT_PERIODS) > sum_of(&group[i]->in_comm, WEFT_PERIODS))
            group[i]->in_comm = median;
}

static int compare_roles(const void *a, const void *b)
{
    const struct worker_waits *x = *(struct worker_waits *const *)a;
    const struct worker_waits *y = *(struct worker_waits *const *)b;

    return x->role != y->role ? (x->role > y->role) - (x->role < y->role)
                              : (x->stage > y->stage) - (x->stage < y->stage);
}

/*
 * A pipeline's stages differ in their work, so a worker is held against those of its own stage.
 * Only one that is alone in its stage is held against all who have communicators like its own.
 */
static void compare_in_roles(struct worker_waits **sorted, size_t count, int *scratch)
{
    qsort(sorted, count, sizeof(void *), compare_roles);
    for (int by_stage = 0; by_stage < 2; by_stage++)
        for (size_t first = 0, end = 0; first < count; first = end) {
            while (end < count && sorted[end]->role == sorted[first]->role &&
                   (!by_stage || sorted[end]->stage == sorted[first]->stage))
                end++;
            if (end - first < 2)
                continue;
            struct waits median = median_of(sorted + first, end - first, scratch);

            for (size_t i = first; i < end; i++) {
                sorted[i]->in_role = median;
                sorted[i]->has_role_peers = true;
            }
        }
}

/* How many variances a squared difference must exceed: one more for each doubling of the job. */
static int variances_for(size_t workers)
{
    int variances = LEAST_VARIANCES;

    for (; workers > SMALL_JOB_WORKERS; workers /= 2)
        variances++;
    return variances;
}

/* Whether sampling could well give `own` and `others` for workers that wait equally long. */
static bool may_be_noise(double own, double others, double span, int variances)
{
    double variance = (own * (span - own) + others * (span - others)) * SAMPLE_MS / span;

    return (others - own) * (others - own) < variances * variance;
}

/* `variances` is 0 for a worker whose waits are timed, and not sampled. */
static int percent_slower(const struct worker_waits *waits, int variances)
{
    const struct waits *others = &waits->in_comm;
    int span = waits->periods * WEFT_PERIOD_MS, slow_periods = 0;

    if (waits->has_role_peers &&
        sum_of(&waits->in_role, waits->periods) < sum_of(others, waits->periods))
        others = &waits->in_role;
    for (int period = 0; period < waits->periods; period++)
        slow_periods += (others->ms[period] - waits->own.ms[period]) * 100 >=
                        LEAST_PERCENT_AWAITED * WEFT_PERIOD_MS;
    int own = sum_of(&waits->own, waits->periods), theirs = sum_of(others, waits->periods);
    int percent = (theirs - own) * 100 / (int)weft_max(span - theirs, span / 100 + 1);

    if (slow_periods < LEAST_PERIODS || percent < LEAST_PERCENT_SLOWER ||
        (theirs - own) * 100 < LEAST_PERCENT_AWAITED * span ||
        may_be_noise(own, theirs, span, variances))
        return 0;
    return percent;
}

static struct weft_pace pace_of(const struct worker_waits *waits, int variances)
{
    int own = sum_of(&waits->own, waits->periods), others = sum_of(&waits->in_comm, waits->periods);

    return (struct weft_pace){.span_ms = (uint32_t)(waits->periods * WEFT_PERIOD_MS),
                              .waited_ms = (uint32_t)own,
                              .awaited_ms = others > own ? (uint32_t)(others - own) : 0,
                              .percent_slower = percent_slower(waits, variances)};
}

static void find_paces(const struct weft_job *job, struct worker_waits *all,
                       struct worker_waits **group, int *scratch, struct weft_pace *paces)
{
    size_t count = job->worker_count;

    for (const struct weft_job_comm *comm = job->comms; comm; comm = comm->next)
        add_waits(comm, all);
    tell_stages_apart(job, all);
    for (const struct weft_job_comm *comm = job->comms; comm; comm = comm->next)
        compare_in_comm(comm, all, group, count, scratch);
    for (size_t i = 0; i < count; i++)
        group[i] = &all[i];
    compare_in_roles(group, count, scratch);
    for (size_t i = 0; i < count; i++)
        paces[i] = pace_of(&all[i], job->workers[i]->identity.gpu >= 0 ? variances_for(count) : 0);
}

struct weft_pace *weft_stragglers_find(const struct weft_job *job)
{
    size_t count = job->worker_count + 1;
    struct weft_pace *paces = calloc(count, sizeof *paces);
    struct worker_waits *all = calloc(count, sizeof *all), **group = calloc(count, sizeof(void *));
    int *scratch = calloc(count, sizeof *scratch);
    bool has_memory = paces && all && group && scratch;

    if (has_memory)
        find_paces(job, all, group, scratch, paces);
    else
        free(paces);
    free(all);
    free(group);
    free(scratch);
    return has_memory ? paces : NULL;
}
