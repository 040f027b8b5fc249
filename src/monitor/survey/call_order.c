#include "monitor/survey/call_order.h"

#include <string.h>

/* A call that a rank has made or is to make. */
struct call {
    const struct weft_job_member *member;
    bool is_p2p_op;
    uint64_t number; /* among the rank's collectives, or its P2P ops */
};

static bool waits_in_p2p_op(const struct weft_rank_report *report)
{
    const struct weft_blocked_call *blocked = &report->blocked_call;

    return !blocked->in_topic && (blocked->for_signal || blocked->call.collective == WEFT_SEND ||
                                  blocked->call.collective == WEFT_RECV);
}

bool weft_call_order_is_absent(const struct weft_job_member *waiter,
                               const struct weft_job_member *awaited)
{
    const struct weft_rank_report *ours = &waiter->report, *theirs = &awaited->report;

    return theirs->awaited_count == 0 || waits_in_p2p_op(ours) || waits_in_p2p_op(theirs) ||
           ours->blocked_call.in_topic != theirs->blocked_call.in_topic;
}

static uint64_t count_of(const struct weft_rank_report *report, bool p2p_ops)
{
    return p2p_ops ? report->p2p_ops : report->collectives;
}

static bool are_alike(const struct weft_job_comm *a, const struct weft_job_comm *b)
{
    return a->nranks == b->nranks && strcmp(a->name, b->name) == 0;
}

/*
 * The rank of `worker` that has the role which `model` has in its own worker, such as its rank of
 * a tensor-parallel group. The communicators have one name and size, and were made in the same
 * turn.
 */
static const struct weft_job_member *counterpart(const struct weft_job_worker *worker,
                                                 const struct weft_job_member *model)
{
    const struct weft_job_member *found = NULL;
    int turn = 0;

    for (const struct weft_job_member *at = model->worker->members; at != model; at = at->next)
        turn += are_alike(at->comm, model->comm);
    for (const struct weft_job_member *at = worker->members; at; at = at->next) {
        if (at->comm == model->comm)
            return at;
        if (are_alike(at->comm, model->comm) && turn-- == 0)
            found = at;
    }
    return found;
}

/* The same call on another worker. P2P ops match only at equal ranks, as at a pipeline's stage. */
static struct call call_on(const struct weft_job_worker *worker, struct call call)
{
    const struct weft_job_member *member = counterpart(worker, call.member);

    call.member = member && (!call.is_p2p_op || member->report.rank == call.member->report.rank)
                      ? member
                      : NULL;
    return call;
}

static bool is_begun(struct call call)
{
    return count_of(&call.member->report, call.is_p2p_op) >= call.number;
}

static bool is_blocked(struct call call)
{
    const struct weft_rank_report *report = &call.member->report;

    return report->awaited_count > 0 && waits_in_p2p_op(report) == call.is_p2p_op &&
           count_of(report, call.is_p2p_op) == call.number;
}

/* Whether the counts show that a worker makes `first` before `second`. */
static bool comes_before(struct call first, struct call second)
{
    return is_begun(first) && (!is_begun(second) || (is_blocked(second) && !is_blocked(first)));
}

long weft_call_order_support(const struct weft_job *job, const struct weft_job_member *blocked,
                             const struct weft_job_member *awaited,
                             const struct weft_job_member *waiter)
{
    struct call made = {blocked, waits_in_p2p_op(&blocked->report), 0};
    struct call missing = {awaited, waits_in_p2p_op(&waiter->report), 0};
    long support = 0;

    made.number = count_of(&blocked->report, made.is_p2p_op);
    missing.number = missing.is_p2p_op ? awaited->report.p2p_ops + 1 : waiter->report.collectives;
    /* Counts cannot show the order of two calls that they number together, or do not number. */
    if ((blocked == awaited && made.is_p2p_op == missing.is_p2p_op) ||
        blocked->report.blocked_call.in_topic || waiter->report.blocked_call.in_topic)
        return 0;
    for (size_t i = 0; i < job->worker_count; i++) {
        struct call first = call_on(job->workers[i], made);
        struct call second = call_on(job->workers[i], missing);

        if (first.member && second.member)
            support += comes_before(first, second) - comes_before(second, first);
    }
    return support;
}
