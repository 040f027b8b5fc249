/*
 * Zero-copy calls on host memory. Each rank offers its registered buffers, moves its share of the
 * data once all peers have offered theirs, and waits until all are done: three phases.
 */
#include "base/futex.h"
#include "exec/host/protocols.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>

/* Seconds after which an abandoned call warns that a peer is still touching its buffers. */
#define MOVE_WARNING_S 5

/*
 * A rank holds its move lock, which lies in shared memory, while it touches its peers' buffers. The
 * mutex is robust, so it also becomes free if the rank's process dies.
 */
static pthread_mutex_t *move_lock_of(const struct weft_host *host, int link)
{
    struct weft_host_flags *host_flags =
        (struct weft_host_flags *)host->connections->inbox->peers[link].host->base;

    _Static_assert(sizeof host_flags->move_lock >= sizeof(pthread_mutex_t), "it fits");
    return (pthread_mutex_t *)host_flags->move_lock;
}

void weft_host_prepare_zcopy(const struct weft_host *host)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(move_lock_of(host, host->connections->inbox->params.position), &attributes);
    pthread_mutexattr_destroy(&attributes);
}

static bool is_taken(pthread_mutex_t *lock, int result)
{
    return result == 0 || (result == EOWNERDEAD && pthread_mutex_consistent(lock) == 0);
}

bool weft_host_try_move_lock(const struct weft_host *host)
{
    pthread_mutex_t *lock = move_lock_of(host, host->dev_comm.own);

    return is_taken(lock, pthread_mutex_trylock(lock));
}

void weft_host_move_unlock(const struct weft_host *host)
{
    pthread_mutex_unlock(move_lock_of(host, host->dev_comm.own));
}

static const struct weft_links *links_of(const struct weft_host *host)
{
    return &host->dev_comm.protocols[WEFT_PROTOCOL_SIMPLE];
}

/* The acquire pairs with the release in the peer's weft_host_publish_zcopy_state(). */
static uint64_t state_of(const struct weft_host *host, int link)
{
    return __atomic_load_n(&links_of(host)->of[link].in_flags->zcopy_state, __ATOMIC_ACQUIRE);
}

void weft_host_publish_zcopy_state(const struct weft_host *host, const struct weft_plan *plan,
                                   int state)
{
    const struct weft_links *links = links_of(host);

    for (int index = 0; index < (int)links->count; index++) {
        const struct weft_link *link = &links->of[index];

        if (index == host->dev_comm.own)
            continue;
        if (state == WEFT_ZCOPY_STATE_OFFERED) {
            link->out_flags->offer = weft_offer_make(plan, index, weft_host_scalar(plan));
            __atomic_store_n(&link->out_flags->offer_mark,
                             weft_mark_high(weft_host_mark(host, plan)), __ATOMIC_RELAXED);
        }
        /* Publishes our offer, or our writes to the peer's buffer. Pairs with state_of(). */
        __atomic_store_n(
            &link->out_flags->zcopy_state,
            weft_zcopy_state_make(weft_host_mark(host, plan), weft_host_call_number(host), state),
            __ATOMIC_RELEASE);
        weft_futex_wake(link->doorbell);
    }
}

void weft_host_await_move(const struct weft_host *host, int rank)
{
    pthread_mutex_t *lock =
        move_lock_of(host, weft_position(host->dev_comm.route.addresses[rank], 0));
    struct timespec deadline;

    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += MOVE_WARNING_S;
    int result = pthread_mutex_timedlock(lock, &deadline);
    if (result == ETIMEDOUT) {
        weft_log_warning(
            host->dev_comm.rank,
            "the call cannot end yet: rank %d has stopped while it writes to this rank's "
            "registered buffer; continue or kill its process",
            rank);
        result = pthread_mutex_lock(lock);
    }
    if (is_taken(lock, result))
        pthread_mutex_unlock(lock);
}

/* The stores can be relaxed: a peer that takes its move lock after we have held it sees them. */
void weft_host_withdraw_offer(const struct weft_host *host)
{
    const struct weft_links *links = links_of(host);

    for (int link = 0; link < (int)links->count; link++)
        if (link != host->dev_comm.own)
            __atomic_store_n(&links->of[link].out_flags->zcopy_state, WEFT_ZCOPY_STATE_WITHDRAWN,
                             __ATOMIC_RELAXED);
    for (int link = 0; link < (int)links->count; link++)
        if (link != host->dev_comm.own)
            weft_host_await_move(host, link);
}

bool weft_host_zcopy_awaits(const struct weft_host *host, uint32_t phase, int link)
{
    return phase != WEFT_ZCOPY_PHASE_OFFER && link != host->dev_comm.own &&
           !weft_zcopy_state_reached(state_of(host, link), weft_host_call_number(host),
                                     weft_zcopy_phase_awaited_state(phase));
}

static void move_slice(const struct weft_host *host, const struct weft_plan *plan,
                       const struct weft_offer *offers, const struct weft_step *step)
{
    const char *sources[WEFT_MAX_LOCAL_RANKS] = {0};
    char *targets[WEFT_MAX_LOCAL_RANKS];
    uint64_t scalars[WEFT_MAX_LOCAL_RANKS];
    struct weft_reduction reduction =
        weft_host_step_reduction(plan, step, step->bytes, sources, targets, scalars);

    for (int i = 0; i < reduction.source_count; i++) {
        const struct weft_offer *offer = &offers[weft_set_member(step->from, i)];

        sources[i] = (const char *)(uintptr_t)offer->input + step->input_at;
        scalars[i] = plan->op == WEFT_PREMUL_SUM ? offer->scalar : 1;
    }
    for (int i = 0; i < reduction.target_count; i++) {
        targets[i] =
            (char *)(uintptr_t)offers[weft_set_member(step->to, i)].output + step->output_at;
        if (step->kind == WEFT_STEP_COPY && sources[0] && targets[i] != sources[0])
            memmove(targets[i], sources[0], step->bytes);
    }
    if (step->kind == WEFT_STEP_REDUCE)
        weft_host_reduce(host->isa, &reduction);
}

static bool any_has_withdrawn(const struct weft_host *host)
{
    for (int link = 0; link < (int)links_of(host)->count; link++)
        if (link != host->dev_comm.own && state_of(host, link) == WEFT_ZCOPY_STATE_WITHDRAWN)
            return true;
    return false;
}

/* Copies or reduces our share between the ranks' buffers. The caller must hold our move lock. */
static enum weft_host_outcome move_share(const struct weft_host *host, const struct weft_plan *plan)
{
    const struct weft_links *links = links_of(host);
    struct weft_offer offers[WEFT_MAX_LOCAL_RANKS] = {0};
    int own = host->dev_comm.own, nranks = (int)links->count;

    for (int link = 0; link < nranks; link++) {
        if (link == own)
            continue;
        uint64_t word = state_of(host, link);
        uint32_t offer_mark =
            __atomic_load_n(&links->of[link].in_flags->offer_mark, __ATOMIC_RELAXED);
        if (!weft_zcopy_state_accepts(word, offer_mark, weft_host_mark(host, plan),
                                      weft_host_call_number(host)))
            return word == WEFT_ZCOPY_STATE_WITHDRAWN ? WEFT_HOST_WAITS : WEFT_HOST_FALLS_BACK;
    }
    /* Offers are read only once all ranks have offered, as no peer can then overwrite its own. */
    for (int link = 0; link < nranks; link++)
        offers[link] = link != own
                           ? links->of[link].in_flags->offer
                           : (struct weft_offer){(uintptr_t)plan->input, (uintptr_t)plan->output,
                                                 weft_host_scalar(plan)};
    for (uint32_t round = 0; round < plan->zcopy.rounds; round++) {
        struct weft_step step =
            weft_zcopy_step(plan, own, (int)host->dev_comm.route.nranks, round, 0);

        if (any_has_withdrawn(host))
            return WEFT_HOST_WAITS;
        if (step.bytes)
            move_slice(host, plan, offers, &step);
    }
    return WEFT_HOST_RAN;
}

/* Only a peer that has withdrawn takes our move lock, so if it is busy the call cannot go on. */
static enum weft_host_outcome try_move(const struct weft_host *host, const struct weft_plan *plan)
{
    if (!weft_host_try_move_lock(host))
        return WEFT_HOST_WAITS;
    enum weft_host_outcome outcome = move_share(host, plan);
    weft_host_move_unlock(host);
    if (outcome == WEFT_HOST_RAN) {
        host->dev_comm.recorder->zcopy_calls++;
        weft_host_publish_zcopy_state(host, plan, WEFT_ZCOPY_STATE_DONE);
    }
    return outcome;
}

enum weft_host_outcome weft_host_try_zcopy(struct weft_host *host, const struct weft_plan *plan,
                                           uint32_t phase)
{
    for (int link = 0; link < (int)links_of(host)->count; link++)
        if (weft_host_zcopy_awaits(host, phase, link))
            return WEFT_HOST_WAITS;
    if (phase == WEFT_ZCOPY_PHASE_MOVE)
        return try_move(host, plan);
    if (phase == WEFT_ZCOPY_PHASE_FINISH) {
        weft_host_finish_call(host, plan);
    } else {
        weft_host_record_plan(host, plan);
        weft_host_publish_zcopy_state(host, plan, WEFT_ZCOPY_STATE_OFFERED);
    }
    return WEFT_HOST_RAN;
}
