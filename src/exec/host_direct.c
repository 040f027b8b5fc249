#include "exec/host_direct.h"

#include "base/futex.h"
#include "exec/host_lane.h"

#include <string.h>

static const struct weft_links *links_of(const struct weft_host *host)
{
    return &host->view.channels[WEFT_CHANNEL_BULK];
}

/* The acquire pairs with the release in the peer's weft_host_tell_turn(). */
static uint64_t turn_of(const struct weft_host *host, int link)
{
    return __atomic_load_n(&links_of(host)->of[link].in_ports->turn, __ATOMIC_ACQUIRE);
}

void weft_host_tell_turn(const struct weft_host *host, const struct weft_plan *plan, int turn)
{
    const struct weft_links *links = links_of(host);

    for (int index = 0; index < (int)links->count; index++) {
        const struct weft_link *link = &links->of[index];

        if (index == host->view.own)
            continue;
        if (turn == WEFT_TURN_OFFERED)
            link->out_ports->offer = weft_offer_make(plan, index, weft_host_scalar(plan));
        /* Covers our offer, or our moves. Pairs with turn_of(). */
        __atomic_store_n(
            &link->out_ports->turn,
            weft_turn_make(weft_host_mark(host, plan), weft_host_call_number(host), turn),
            __ATOMIC_RELEASE);
        weft_futex_wake(link->bell);
    }
}

/* The stores pair with turn_of(), and are seen before the program can reuse its buffers. */
void weft_host_withdraw(const struct weft_host *host)
{
    const struct weft_links *links = links_of(host);

    for (int link = 0; link < (int)links->count; link++)
        if (link != host->view.own)
            __atomic_store_n(&links->of[link].out_ports->turn, WEFT_TURN_WITHDRAWN,
                             __ATOMIC_SEQ_CST);
}

bool weft_host_stage_awaits(const struct weft_host *host, uint32_t stage, int link)
{
    return stage != WEFT_STAGE_OFFER && link != host->view.own &&
           !weft_turn_reached(turn_of(host, link), weft_host_call_number(host),
                              weft_stage_awaited_turn(stage));
}

static void move_slice(const struct weft_host *host, const struct weft_plan *plan,
                       const struct weft_offer *offers, const struct weft_step *step)
{
    const char *sources[WEFT_MAX_LOCAL_RANKS] = {0};
    char *targets[WEFT_MAX_LOCAL_RANKS];
    uint64_t scalars[WEFT_MAX_LOCAL_RANKS];
    struct weft_fold fold = {plan->datatype,   step->op,       step->bytes,
                             step->from.count, step->to.count, (int)step->ranks,
                             sources,          targets,        scalars};

    for (int i = 0; i < fold.source_count; i++) {
        const struct weft_offer *offer = &offers[weft_set_member(step->from, i)];

        sources[i] = (const char *)(uintptr_t)offer->input + step->input_at;
        scalars[i] = plan->op == WEFT_PREMUL_SUM ? offer->scalar : 1;
    }
    for (int i = 0; i < fold.target_count; i++) {
        targets[i] =
            (char *)(uintptr_t)offers[weft_set_member(step->to, i)].output + step->output_at;
        if (step->kind == WEFT_STEP_COPY && sources[0] && targets[i] != sources[0])
            memmove(targets[i], sources[0], step->bytes);
    }
    if (step->kind == WEFT_STEP_FOLD)
        weft_host_fold(host->isa, &fold);
}

static enum weft_host_outcome move_share(const struct weft_host *host, const struct weft_plan *plan)
{
    const struct weft_links *links = links_of(host);
    struct weft_offer offers[WEFT_MAX_LOCAL_RANKS] = {0};
    int own = host->view.own, nranks = (int)links->count;

    for (int link = 0; link < nranks; link++) {
        if (link == own)
            continue;
        uint64_t word = turn_of(host, link);
        if (!weft_turn_accepts(word, weft_host_mark(host, plan), weft_host_call_number(host)))
            return word == WEFT_TURN_WITHDRAWN ? WEFT_HOST_WAITS : WEFT_HOST_FALLS_BACK;
    }
    /* Only now is it sure that no peer has gone on to write its next offer. */
    for (int link = 0; link < nranks; link++)
        offers[link] = link != own
                           ? links->of[link].in_ports->offer
                           : (struct weft_offer){(uintptr_t)plan->input, (uintptr_t)plan->output,
                                                 weft_host_scalar(plan)};
    for (uint32_t round = 0; round < plan->direct.rounds; round++) {
        struct weft_step step = weft_direct_step(plan, own, (int)host->view.route.nranks, round, 0);

        if (step.bytes)
            move_slice(host, plan, offers, &step);
    }
    host->view.journal->direct_calls++;
    weft_host_tell_turn(host, plan, WEFT_TURN_DONE);
    return WEFT_HOST_RAN;
}

enum weft_host_outcome weft_host_try_stage(struct weft_host *host, const struct weft_plan *plan,
                                           uint32_t stage)
{
    for (int link = 0; link < (int)links_of(host)->count; link++)
        if (weft_host_stage_awaits(host, stage, link))
            return WEFT_HOST_WAITS;
    if (stage == WEFT_STAGE_MOVE)
        return move_share(host, plan);
    if (stage == WEFT_STAGE_SETTLE) {
        weft_host_finish_call(host, plan);
    } else {
        weft_host_enter_plan(host, plan);
        weft_host_tell_turn(host, plan, WEFT_TURN_OFFERED);
    }
    return WEFT_HOST_RAN;
}
