/* Runs the pools of several ranks against each other, under random and hostile schedules. */
#include "base/sizes.h"
#include "transport/proxy/p2p_slot_pool.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define RANKS 6
#define LANES 2
#define DEPTH WEFT_MAX_DEPTH
#define SLOT_CHUNKS 8
#define P2P_OPS 4
#define RING 512
#define FIXED WEFT_POOL_FIXED

/* An executor's request, a put, or news of a delivery. */
struct event {
    enum { BEGIN_SEND, BEGIN_RECEIVE, FILLED, READ, ASK, ANSWER, SLICE, CREDIT, DELIVERY } kind;
    struct weft_pool_lane lane;
    uint32_t number;
    struct weft_pool_put put;
};

struct ring {
    struct event events[RING];
    uint32_t head, tail;
};

/* One end of one lane, as its executor sees it. */
struct end {
    uint32_t p2p_op, chunk, count;
    uint32_t limit; /* of `transfer` */
    bool begun;
    uint32_t ready; /* the count of credits, or of slices that have arrived */
    uint64_t notes[DEPTH];
    uint64_t fixed[DEPTH];
};

struct multihost {
    uint32_t chunks[P2P_OPS]; /* a transfer is pooled if it has more than DEPTH */
    struct end out, in;
    uint32_t put_count;
};

/* A slot holds a stamp of its slice, or 0 when nobody needs what it holds. */
struct rank {
    struct weft_pool *pool;
    struct ring requests, wire[RANKS], deliveries[RANKS];
    struct multihost multihost_plans[RANKS][LANES];
    uint64_t outbox[WEFT_POOL_MAX_SLOTS], inbox[WEFT_POOL_MAX_SLOTS];
    bool stopped, lost[RANKS];
    int64_t due;
};

static struct world {
    struct rank ranks[RANKS];
    int64_t now;
    uint64_t seed;
    uint32_t pooled_slices, fallbacks;
    int asked[RING], ask_count; /* by rank 2 */
} world;

static uint32_t draw(uint32_t limit)
{
    world.seed = world.seed * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)(world.seed >> 33) % limit;
}

static void push(struct ring *ring, struct event event)
{
    assert_true(ring->tail - ring->head < RING);
    ring->events[ring->tail++ % RING] = event;
}

static bool pop(struct ring *ring, struct event *event)
{
    if (ring->head == ring->tail)
        return false;
    *event = ring->events[ring->head++ % RING];
    return true;
}

static uint64_t note_of(uint32_t slot, uint32_t count)
{
    return weft_placement_meta((struct weft_placement){
        .at = -(int32_t)slot, .chunks = slot == FIXED ? 1 : SLOT_CHUNKS, .count = (uint16_t)count});
}

static void act(void *context, const struct weft_pool_action *action)
{
    struct rank *rank = context;
    struct weft_pool_lane lane = action->lane;

    if (action->verb == WEFT_POOL_PLACE)
        rank->multihost_plans[lane.peer][lane.lane].out.notes[action->count % DEPTH] =
            note_of(action->slot, action->count);
    else
        push(&rank->wire[lane.peer],
             (struct event){.kind = action->verb == WEFT_POOL_ASK ? ASK : ANSWER,
                            .lane = lane,
                            .number = action->slot});
    if (action->verb == WEFT_POOL_ASK && rank == &world.ranks[2] && world.ask_count < RING)
        world.asked[world.ask_count++] = lane.peer;
}

static int close_world(void **state)
{
    (void)state;
    for (int i = 0; i < RANKS; i++)
        weft_pool_destroy(world.ranks[i].pool);
    memset(&world, 0, sizeof world);
    return 0;
}

/* Counts start just before they wrap. */
static void open_world(uint64_t seed, uint32_t slots)
{
    close_world(NULL);
    world.seed = seed;
    uint32_t first = -draw(16);
    for (int i = 0; i < RANKS; i++) {
        struct rank *rank = &world.ranks[i];

        rank->pool = weft_pool_create(&(struct weft_pool_params){.rank = i,
                                                                 .nranks = RANKS,
                                                                 .lanes = LANES,
                                                                 .slots = slots,
                                                                 .slot_chunks = SLOT_CHUNKS,
                                                                 .first_count = first,
                                                                 .act = act,
                                                                 .context = rank});
        assert_non_null(rank->pool);
        for (int n = 0; n < RANKS * LANES; n++) {
            struct multihost *multihost = &rank->multihost_plans[n / LANES][n % LANES];

            multihost->out = multihost->in = (struct end){.count = first, .ready = first};
            multihost->put_count = first;
        }
    }
}

/* Adds a send to each lane, and its receive unless that is to come later. */
static void add_p2p_op(int from, int to, uint32_t chunks, bool received)
{
    for (int lane = 0; lane < LANES; lane++) {
        struct multihost *multihost = &world.ranks[from].multihost_plans[to][lane];

        multihost->chunks[multihost->out.limit++] = chunks;
        multihost->in.limit = received ? multihost->out.limit : multihost->in.limit;
    }
}

/* Moves one slice at one end of a flow, as an executor does. */
static bool execute(int from, int to, uint32_t lane, bool receiving)
{
    struct multihost *multihost = &world.ranks[from].multihost_plans[to][lane];
    struct rank *rank = &world.ranks[receiving ? to : from];
    struct end *end = receiving ? &multihost->in : &multihost->out;
    struct event request = {.lane = {.peer = receiving ? from : to, .lane = lane}};

    if (end->p2p_op == end->limit)
        return false;
    uint32_t chunks = request.number = multihost->chunks[end->p2p_op], index = end->count % DEPTH;
    bool pooled = chunks > DEPTH;
    if (pooled && !end->begun) {
        request.kind = receiving ? BEGIN_RECEIVE : BEGIN_SEND;
        push(&rank->requests, request);
        return end->begun = true;
    }
    struct weft_placement at = weft_placement_of(pooled ? end->notes[index] : note_of(FIXED, 0));
    if (receiving ? end->ready == end->count
        : pooled  ? !weft_placement_is_for(at, end->count)
                  : end->count - end->ready == DEPTH)
        return false;
    uint32_t run = (uint32_t)weft_span(end->chunk, at.chunks, chunks);
    uint64_t stamp = (uint64_t)((from * RANKS + to) * LANES + lane) << 48 |
                     (uint64_t)end->p2p_op << 32 | end->chunk << 8 | run;
    uint64_t *slot =
        -at.at == FIXED ? &end->fixed[index] : &(receiving ? rank->inbox : rank->outbox)[-at.at];

    assert_int_equal(*slot, receiving ? stamp : 0);
    *slot = receiving ? 0 : stamp;
    world.pooled_slices += receiving && -at.at != FIXED;
    world.fallbacks += receiving && pooled && -at.at == FIXED;
    request.kind = receiving ? READ : FILLED;
    push(&rank->requests, request);
    end->count++;
    if ((end->chunk += run) == chunks) {
        end->p2p_op++;
        end->chunk = end->begun = 0;
    }
    return true;
}

static uint64_t *source_of(struct rank *rank, struct event slice)
{
    struct multihost *multihost = &rank->multihost_plans[slice.lane.peer][slice.lane.lane];

    return slice.put.from == FIXED ? &multihost->out.fixed[slice.number % DEPTH]
                                   : &rank->outbox[slice.put.from];
}

static bool serve_request(struct rank *rank)
{
    struct event event;

    if (!pop(&rank->requests, &event))
        return false;
    struct multihost *multihost = &rank->multihost_plans[event.lane.peer][event.lane.lane];
    if (event.kind == BEGIN_SEND) {
        weft_pool_begin_send(rank->pool, event.lane, event.number);
    } else if (event.kind == BEGIN_RECEIVE) {
        weft_pool_begin_receive(rank->pool, event.lane, event.number);
    } else if (event.kind == READ) {
        assert_int_equal(weft_pool_read(rank->pool, event.lane), event.number > DEPTH);
        push(&rank->wire[event.lane.peer], (struct event){.kind = CREDIT, .lane = event.lane});
    } else {
        event.kind = SLICE;
        event.number = multihost->put_count++;
        event.put = weft_pool_filled(rank->pool, event.lane);
        multihost->out.notes[event.number % DEPTH] = 0;
        if (rank->lost[event.lane.peer])
            *source_of(rank, event) = 0;
        else
            push(&rank->wire[event.lane.peer], event);
    }
    return true;
}

/* A slice leaves its outbox only now, which is the latest that it may. */
static void land(int from, int to, struct event slice)
{
    struct rank *rank = &world.ranks[to];
    struct end *end = &world.ranks[from].multihost_plans[to][slice.lane.lane].in;
    uint64_t *source = source_of(&world.ranks[from], slice);
    uint64_t *target =
        slice.put.to == FIXED ? &end->fixed[slice.number % DEPTH] : &rank->inbox[slice.put.to];
    uint32_t slot = 0;

    assert_int_equal(*target, 0);
    *target = *source;
    *source = 0;
    assert_true(weft_pool_arrived(rank->pool, (struct weft_pool_lane){from, slice.lane.lane},
                                  slice.put.to != FIXED, &slot));
    end->notes[end->ready % DEPTH] = note_of(slot, end->ready);
    end->ready++;
    push(&world.ranks[from].deliveries[to], (struct event){.kind = DELIVERY, .lane = slice.lane});
}

static bool take_put(int from, int to)
{
    struct rank *rank = &world.ranks[to];
    struct event event;

    if (rank->lost[from] || !pop(&world.ranks[from].wire[to], &event))
        return false;
    struct weft_pool_lane lane = {.peer = from, .lane = event.lane.lane};
    if (event.kind == SLICE)
        land(from, to, event);
    else
        assert_true(event.kind == ASK      ? weft_pool_asked(rank->pool, lane)
                    : event.kind == ANSWER ? weft_pool_answered(rank->pool, lane, event.number)
                                           : weft_pool_credited(rank->pool, lane, 1));
    rank->multihost_plans[from][lane.lane].out.ready += event.kind == CREDIT;
    return true;
}

static bool take_delivery(struct rank *rank, int peer)
{
    struct event event;

    if (rank->lost[peer] || !pop(&rank->deliveries[peer], &event))
        return false;
    weft_pool_delivered(rank->pool, event.lane);
    return true;
}

#define DEEDS (2 * LANES + 3)
#define CHOICES (RANKS * RANKS * DEEDS)

static bool try_choice(uint32_t choice)
{
    int own = (int)(choice / DEEDS / RANKS), peer = (int)(choice / DEEDS % RANKS);
    uint32_t deed = choice % DEEDS;
    struct rank *rank = &world.ranks[own];

    if (rank->stopped)
        return false;
    if (deed < 2 * LANES)
        return deed < LANES ? execute(own, peer, deed, false)
                            : execute(peer, own, deed - LANES, true);
    bool moved = deed == 2 * LANES       ? serve_request(rank)
                 : deed == 2 * LANES + 1 ? take_put(peer, own)
                                         : take_delivery(rank, peer);
    if (moved)
        rank->due = weft_pool_step(rank->pool, world.now);
    return moved;
}

/* Lets time pass until a pool has something to do. False if none ever will. */
static bool pass_time(void)
{
    struct rank *first = NULL;

    for (struct rank *rank = world.ranks; rank < world.ranks + RANKS; rank++)
        if (!rank->stopped && rank->due != WEFT_POOL_NEVER && (!first || rank->due < first->due))
            first = rank;
    if (!first)
        return false;
    world.now = first->due > world.now ? first->due : world.now;
    first->due = weft_pool_step(first->pool, world.now);
    return true;
}

/*
 * Takes up to that many steps, fewer if nothing can move. If `hasty`, time also passes at random.
 */
static void run(uint32_t steps, bool hasty)
{
    for (; steps > 0; steps--) {
        uint32_t first = draw(CHOICES), tried = 0;

        if (hasty && draw(64) == 0)
            pass_time();
        while (tried < CHOICES && !try_choice((first + tried) % CHOICES))
            tried++;
        if (tried == CHOICES && !pass_time())
            return;
    }
}

static bool is_done(int from, int to, bool receiving)
{
    bool done = true;

    for (int lane = 0; lane < LANES; lane++) {
        const struct multihost *multihost = &world.ranks[from].multihost_plans[to][lane];

        done &= (receiving ? multihost->in : multihost->out).p2p_op == multihost->out.limit;
    }
    return done;
}

static void add_random_p2p_ops(void)
{
    for (int n = 0; n < RANKS * RANKS * (P2P_OPS - 1); n++)
        if (n % RANKS != n / RANKS % RANKS && draw(4) > 0)
            add_p2p_op(n % RANKS, n / RANKS % RANKS, 1 + draw(draw(2) ? DEPTH : 70), true);
}

static void expect_done_among(int ranks)
{
    for (int from = 0; from < ranks; from++)
        for (int to = 0; to < ranks; to++)
            assert_true(is_done(from, to, true));
}

static void all_arrives_under_any_schedule(void **state)
{
    uint32_t pooled = 0, fallbacks = 0;

    (void)state;
    for (uint32_t seed = 0; seed < 192; seed++) {
        open_world(seed, seed % 2 ? 1 + seed / 2 % 8 : WEFT_POOL_MAX_SLOTS - seed / 2 % 64);
        add_random_p2p_ops();
        run(UINT32_MAX, true);
        expect_done_among(RANKS);
        pooled += world.pooled_slices;
        fallbacks += world.fallbacks;
    }
    assert_true(pooled > 0 && fallbacks > 0);
}

static void stopped_ranks_block_no_others(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 128; seed++) {
        open_world(seed, 1 + seed % 12);
        add_random_p2p_ops();
        for (int rank = RANKS - 1; rank >= 3; rank--) {
            run(draw(600), true);
            world.ranks[rank].stopped = true;
        }
        run(UINT32_MAX, true);
        expect_done_among(3);
        for (int rank = 3; rank < RANKS; rank++)
            world.ranks[rank].stopped = false;
        run(UINT32_MAX, true);
        expect_done_among(RANKS);
    }
}

static void lose_rank(int lost)
{
    struct event event;

    world.ranks[lost].stopped = true;
    for (struct rank *rank = world.ranks; rank < world.ranks + lost; rank++) {
        rank->lost[lost] = true;
        while (pop(&rank->wire[lost], &event))
            if (event.kind == SLICE)
                *source_of(rank, event) = 0;
        weft_pool_lose(rank->pool, lost);
        rank->due = weft_pool_step(rank->pool, world.now);
    }
}

/* The last sends need every slot of the outbox, and all that early sends may have of the inbox. */
static void a_lost_peer_gives_its_leases_back(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 64; seed++) {
        open_world(seed, 2 * DEPTH * LANES * 3 / 4);
        for (int rank = 0; rank < 2; rank++) {
            add_p2p_op(rank, RANKS - 1, 200, true);
            add_p2p_op(RANKS - 1, rank, 200, true);
        }
        run(draw(400), false);
        lose_rank(RANKS - 1);
        run(UINT32_MAX, false);
        add_p2p_op(0, 1, DEPTH * SLOT_CHUNKS, false);
        run(UINT32_MAX, false);
        assert_true(is_done(0, 1, false));

        world.ranks[3].stopped = world.ranks[4].stopped = true;
        add_p2p_op(1, 3, 200, true);
        add_p2p_op(1, 4, 200, true);
        run(UINT32_MAX, false);
        uint32_t asks = 0;
        for (struct event event;
             pop(&world.ranks[1].wire[3], &event) || pop(&world.ranks[1].wire[4], &event);)
            asks += event.kind == ASK;
        assert_int_equal(asks, 2 * DEPTH * LANES * 3 / 4);
    }
}

static void early_sends_finish_but_leave_room_for_receives_that_have_begun(void **state)
{
    (void)state;
    open_world(1, 3 * DEPTH * LANES);
    for (int from = 1; from < RANKS - 1; from++) {
        add_p2p_op(from, 0, DEPTH * SLOT_CHUNKS, false);
        run(UINT32_MAX, false);
        assert_int_equal(is_done(from, 0, false), from <= 2);
    }
    add_p2p_op(RANKS - 1, 0, 50 * SLOT_CHUNKS, true);
    for (uint32_t lane = 0; lane < LANES; lane++)
        assert_true(execute(RANKS - 1, 0, lane, true) && serve_request(&world.ranks[0]));
    run(UINT32_MAX, false);
    assert_int_equal(world.pooled_slices, 50 * LANES);
    assert_int_equal(world.fallbacks, 0);
}

static void a_busy_pool_makes_lanes_wait_and_not_fall_back(void **state)
{
    (void)state;
    for (uint32_t seed = 0; seed < 32; seed++) {
        open_world(seed, 2 + seed % 8);
        for (int rank = 1; rank < RANKS; rank++)
            add_p2p_op(seed % 2 ? rank : 0, seed % 2 ? 0 : rank, 100, true);
        run(UINT32_MAX, false);
        expect_done_among(RANKS);
        assert_int_equal(world.fallbacks, 0);
    }
}

static void a_sender_starts_with_the_next_rank(void **state)
{
    (void)state;
    open_world(1, WEFT_POOL_MAX_SLOTS);
    for (int peer = 0; peer < RANKS; peer++)
        if (peer != 2)
            weft_pool_begin_send(world.ranks[2].pool, (struct weft_pool_lane){.peer = peer},
                                 2 * SLOT_CHUNKS);
    assert_int_equal(weft_pool_step(world.ranks[2].pool, 0), WEFT_POOL_NEVER);
    assert_int_equal(world.ask_count, 2 * (RANKS - 1));
    for (int i = 0; i < world.ask_count; i++)
        assert_int_equal(world.asked[i], (3 + i % (RANKS - 1)) % RANKS);
}

static void a_sender_asks_ahead_only_once_its_receive_has_begun(void **state)
{
    (void)state;
    open_world(1, WEFT_POOL_MAX_SLOTS);
    add_p2p_op(2, 0, 100 * SLOT_CHUNKS, false);
    run(UINT32_MAX, false);
    assert_int_equal(world.ask_count, LANES * DEPTH);
    assert_true(weft_pool_credited(world.ranks[2].pool, (struct weft_pool_lane){.peer = 0}, 1));
    weft_pool_step(world.ranks[2].pool, world.now);
    assert_int_equal(world.ask_count, LANES * DEPTH + 1 + WEFT_POOL_AHEAD);
}

static void a_request_carries_any_count_of_chunks(void **state)
{
    (void)state;
    for (uint32_t bit = 0; bit < 32; bit++) {
        struct weft_proxy_request request = weft_request_unpack(weft_request_pack(
            weft_request_to_begin(WEFT_MAX_JOB_RANKS, 3, bit % 2, UINT32_MAX >> bit)));

        assert_int_equal(request.kind, WEFT_REQUEST_BEGIN);
        assert_int_equal(request.remote, WEFT_MAX_JOB_RANKS);
        assert_int_equal(weft_request_receives(request), bit % 2);
        assert_int_equal(weft_request_chunks(request), UINT32_MAX >> bit);
    }
}

static void what_breaks_the_rules_is_refused(void **state)
{
    struct weft_pool_lane lane = {.peer = 1};
    uint32_t slot = 0;

    (void)state;
    open_world(1, 8);
    struct weft_pool *pool = world.ranks[0].pool;
    assert_false(weft_pool_answered(pool, lane, 0));
    assert_false(weft_pool_credited(pool, lane, 1));
    assert_false(weft_pool_arrived(pool, lane, true, &slot));
    for (int i = 0; i < DEPTH + WEFT_POOL_AHEAD; i++)
        assert_true(weft_pool_asked(pool, lane));
    assert_false(weft_pool_asked(pool, lane));
    for (int i = 0; i < DEPTH; i++)
        assert_true(weft_pool_arrived(pool, lane, false, &slot));
    assert_false(weft_pool_arrived(pool, lane, false, &slot));
    weft_pool_begin_send(pool, lane, 1);
    weft_pool_step(pool, 0);
    assert_false(weft_pool_answered(pool, lane, 8));
    assert_true(weft_pool_answered(pool, lane, 7));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_arrives_under_any_schedule),
        cmocka_unit_test(stopped_ranks_block_no_others),
        cmocka_unit_test(a_lost_peer_gives_its_leases_back),
        cmocka_unit_test(early_sends_finish_but_leave_room_for_receives_that_have_begun),
        cmocka_unit_test(a_busy_pool_makes_lanes_wait_and_not_fall_back),
        cmocka_unit_test(a_sender_starts_with_the_next_rank),
        cmocka_unit_test(a_sender_asks_ahead_only_once_its_receive_has_begun),
        cmocka_unit_test(a_request_carries_any_count_of_chunks),
        cmocka_unit_test(what_breaks_the_rules_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, close_world);
}
