#include "run.h"

#include "../executors.h"
#include "../proxy.h"
#include "../support.h"
#include "base/sizes.h"
#include "fabric.h"
#include "format/kernel_args.h"
#include "host_links.h"

#include <stdlib.h>

/* The most workers whose slices a team moves in one pass: see multihost_simple.cuh and p2p.cuh. */
#define CURSORS_A_PASS 6
#define QUEUES_A_PASS WEFT_MAX_LOCAL_RANKS

/* Each pass polls, moves whatever is ready, and signals it all at the end. */
struct team {
    struct sim_event event;
    struct rank *rank;
    struct sim_worker *first_woken, *last_woken, *moved;
    struct team *mate;   /* on the same SM, or NULL */
    uint64_t moving_ns;  /* that the pass would take with all of the SM */
    uint64_t sm_done_at; /* which the mate's next pass can still put off */
    uint64_t links_done_at;
    struct sim_news *news;
    uint32_t news_count, most_news;
    bool busy; /* its event is set */
};

/* It may be set for several times at once. */
struct proxy {
    struct sim_event event;
    struct run *run;
    struct sim_proxy *proxy;
    int64_t due; /* the last time that it asked for */
};

struct rank {
    struct sim_event event; /* of its stream */
    struct run *run;
    struct sim_stream *stream;
    struct team *teams;
    uint32_t team_count;
    struct proxy proxy;
};

struct acknowledgement {
    struct sim_event event;
    struct run *run;
    struct sim_fifo *fifo;
};

/* A flag on its way within a machine. */
struct flag {
    struct sim_event event;
    struct run *run;
    struct sim_news news;
};

struct run {
    struct sim_executors executors;
    const struct sim_cluster *cluster;
    struct sim_clock clock;
    struct sim_fabric *fabric;
    struct sim_host_links host_links;
    struct rank *ranks;
    struct team *passing; /* whose workers are being tried */
    struct sim_timing timing;
};

static void start_pass(struct sim_event *event);

static void set_team(struct team *team, uint64_t at, void (*fire)(struct sim_event *event))
{
    team->busy = true;
    team->event.fire = fire;
    sim_clock_set(&team->rank->run->clock, at, &team->event);
}

/* The fixed cost takes nothing from the SM, so the other team can use that meanwhile. */
static uint64_t end_of_pass(const struct team *team)
{
    const struct sim_processor *processor = &team->rank->run->cluster->processor;

    return weft_max(team->sm_done_at, team->links_done_at) +
           (team->moving_ns || team->news_count ? processor->pass_ns : processor->look_ns);
}

static void show_flag(struct sim_event *event)
{
    struct flag *flag = (struct flag *)event;

    sim_proxy_publish(&flag->run->executors.inbox, flag->news);
    free(flag);
}

static void publish(struct run *run, struct sim_news news)
{
    const struct rig_machine *machine = run->cluster->machine;

    if (!machine) {
        sim_proxy_publish(&run->executors.inbox, news);
        return;
    }
    struct flag *flag = sim_allocate(1, sizeof *flag);

    *flag = (struct flag){.event = {show_flag}, .run = run, .news = news};
    sim_clock_set(&run->clock,
                  run->clock.now + sim_host_links_latency(machine, news.fifo->from, news.fifo->to),
                  &flag->event);
}

static void end_pass(struct sim_event *event)
{
    struct team *team = (struct team *)event;
    struct sim_executors *executors = &team->rank->run->executors;

    if (end_of_pass(team) > team->rank->run->clock.now) {
        set_team(team, end_of_pass(team), end_pass);
        return;
    }
    for (uint32_t i = 0; i < team->news_count; i++)
        publish(team->rank->run, team->news[i]);
    for (struct sim_worker *worker; (worker = team->moved);) {
        team->moved = worker->next_woken;
        sim_worker_go_on(executors, worker);
    }
    start_pass(event);
}

/*
 * A local slice is stored straight into the peer's memory, over both ranks' links. So is one for
 * another rail, into the GPU that forwards it.
 */
static uint64_t store_local(struct run *run, struct sim_news news)
{
    struct sim_local_link *links = sim_fabric_local_links(run->fabric);
    int from = news.fifo->from, to = news.fifo->remote
                                         ? sim_fabric_forwarder(run->fabric, from, news.fifo->to)
                                         : news.fifo->to;
    uint64_t *out = &links[from].out_free_at, *in = &links[to].in_free_at;
    uint64_t rate = run->cluster->processor.local_rate;

    if (!rate || news.kind != SIM_NEWS_SLICE || from == to)
        return 0;
    uint64_t duration = sim_duration(news.bytes, rate);

    sim_reserve(out, run->clock.now, duration);
    sim_reserve(in, run->clock.now, duration);
    return weft_max(*out, *in);
}

/*
 * Within a machine. The fence after a store waits for a round trip, beyond the pass's fixed cost.
 */
static uint64_t cross_host_links(struct run *run, struct sim_news news)
{
    int from = news.fifo->from, to = news.fifo->to;

    if (news.kind == SIM_NEWS_CREDIT)
        return sim_host_links_read(&run->host_links, run->clock.now, from, to, news.bytes);
    return weft_max(sim_host_links_write(&run->host_links, run->clock.now, from, to, news.bytes),
                    run->passing->sm_done_at) +
           2 * sim_host_links_latency(run->cluster->machine, from, to);
}

/* While both teams move data, each has half of the SM. */
static void share_sm(struct team *team, uint64_t now, uint64_t percent)
{
    struct team *mate = team->mate;
    uint64_t left = mate && mate->sm_done_at > now ? (mate->sm_done_at - now) * percent / 100 : 0;
    uint64_t shared = weft_min(left, team->moving_ns);

    team->sm_done_at = now + 2 * shared + (team->moving_ns - shared) * 100 / percent;
    if (shared)
        mate->sm_done_at =
            weft_max(mate->sm_done_at, now + 2 * shared + (left - shared) * 100 / percent);
}

static void try_workers(struct run *run, struct team *team)
{
    bool on_host = team->rank->stream->on_host;
    struct sim_worker **last = &team->moved;

    run->passing = team;
    team->moving_ns = team->news_count = 0;
    for (int count = 0; team->first_woken;) {
        struct sim_worker *worker = team->first_woken;

        if (count >= (on_host ? 1 : worker->kind == SIM_HOPS ? CURSORS_A_PASS : QUEUES_A_PASS))
            break;
        team->first_woken = worker->next_woken;
        if (sim_worker_try(&run->executors, worker, (struct sim_manner){.batches = !on_host})) {
            *last = worker;
            last = &worker->next_woken;
            count++;
        }
    }
    *last = NULL;
}

static void start_pass(struct sim_event *event)
{
    struct team *team = (struct team *)event;
    struct run *run = team->rank->run;

    try_workers(run, team);
    team->busy = false;
    if (!team->moved)
        return;
    share_sm(team, run->clock.now, run->cluster->processor.team_percent);
    for (uint32_t i = 0; i < team->news_count; i++)
        team->links_done_at =
            weft_max(team->links_done_at,
                     (run->cluster->machine ? cross_host_links : store_local)(run, team->news[i]));
    set_team(team, end_of_pass(team), end_pass);
}

static void wake_worker(struct rank *rank, struct sim_worker *worker)
{
    struct team *team = &rank->teams[worker->item % rank->team_count];

    worker->next_woken = NULL;
    *(team->first_woken ? &team->last_woken->next_woken : &team->first_woken) = worker;
    team->last_woken = worker;
    if (!team->busy)
        set_team(team, rank->run->clock.now, start_pass);
}

static void free_teams(struct rank *rank)
{
    for (uint32_t team = 0; team < rank->team_count; team++)
        free(rank->teams[team].news);
    free(rank->teams);
}

static void launch(struct sim_event *event)
{
    struct rank *rank = (struct rank *)event;
    struct run *run = rank->run;
    struct sim_block_range block_range = sim_stream_block_range(&run->executors, rank->stream);

    free_teams(rank);
    rank->team_count = block_range.teams;
    rank->teams = sim_allocate(block_range.teams, sizeof *rank->teams);
    for (uint32_t team = 0; team < block_range.teams; team++) {
        struct team *mate = &rank->teams[(team + block_range.blocks) % block_range.teams];

        rank->teams[team] = (struct team){
            .rank = rank, .mate = block_range.teams > block_range.blocks ? mate : NULL};
    }
    run->timing.sms = (uint32_t)weft_max(run->timing.sms, block_range.blocks);
    sim_stream_launch(&run->executors, rank->stream);
}

/* A wait takes one small kernel to arm it, and a ready range another to find its chunks. */
static uint64_t kernels_of(const struct sim_launch *next)
{
    return 1 + (next->ready_ranges ? 2 : next->wait_count > 0) + next->begins_group;
}

static void run_stream(struct sim_event *event)
{
    struct rank *rank = (struct rank *)event;
    struct run *run = rank->run;

    run->timing.ns = run->clock.now;
    if (!sim_stream_is_ready(&run->executors, rank->stream))
        return;
    event->fire = launch;
    sim_clock_set(&run->clock,
                  run->clock.now +
                      kernels_of(sim_launch_of(rank->stream)) * run->cluster->processor.launch_ns,
                  event);
}

static void run_proxy(struct sim_event *event)
{
    struct proxy *proxy = (struct proxy *)event;
    struct sim_clock *clock = &proxy->run->clock;
    int64_t now = (int64_t)clock->now,
            due =
                sim_proxy_step(proxy->proxy, now, 2 * (int64_t)proxy->run->cluster->network.hop_ns);

    if (due != INT64_MAX && (proxy->due <= now || due < proxy->due))
        sim_clock_set(clock, (uint64_t)(proxy->due = due), event);
}

static void wake(void *context, struct sim_task *task)
{
    struct run *run = context;
    struct rank *rank = &run->ranks[task->rank];

    if (task->kind == SIM_TASK_WORKER) {
        wake_worker(rank, (struct sim_worker *)task);
    } else if (task->kind == SIM_TASK_PROXY) {
        rank->proxy = (struct proxy){.event = {run_proxy},
                                     .run = run,
                                     .proxy = (struct sim_proxy *)task,
                                     .due = rank->proxy.due};
        sim_clock_set(&run->clock, run->clock.now, &rank->proxy.event);
    } else {
        rank->event.fire = run_stream;
        rank->run = run;
        rank->stream = (struct sim_stream *)task;
        sim_clock_set(&run->clock, run->clock.now, &rank->event);
    }
}

static void note_move(void *context, uint64_t read, uint64_t written)
{
    const struct run *run = context;
    const struct sim_processor *processor = &run->cluster->processor;

    run->passing->moving_ns += weft_max(sim_duration(read, processor->read_rate),
                                        sim_duration(written, processor->write_rate));
}

static void keep_news(void *context, struct sim_news news)
{
    struct team *team = ((struct run *)context)->passing;

    if (team->news_count == team->most_news)
        team->news = sim_grow(team->news, team->most_news++, sizeof news);
    team->news[team->news_count++] = news;
}

static void carry(void *context, struct sim_news news)
{
    bool back = sim_news_goes_back(news);

    sim_fabric_put(((struct run *)context)->fabric,
                   (struct sim_put){.from = back ? news.fifo->to : news.fifo->from,
                                    .to = back ? news.fifo->from : news.fifo->to,
                                    .bytes = news.bytes,
                                    .tag = (uint32_t)news.slot << 8 | news.kind,
                                    .overtakes = news.overtakes,
                                    .cargo = news.fifo});
}

static uint64_t queued(void *context, int rank, int peer)
{
    return sim_fabric_queued(((struct run *)context)->fabric, rank, peer);
}

static void note_room(void *context, int rank)
{
    sim_proxy_note_room(&((struct run *)context)->executors.inbox, rank);
}

static void acknowledge(struct sim_event *event)
{
    struct acknowledgement *acknowledgement = (struct acknowledgement *)event;

    sim_proxy_acknowledge(&acknowledgement->run->executors.inbox, acknowledgement->fifo);
    free(acknowledgement);
}

/* An acknowledgement takes a hop's time, but waits in no queue. */
static void arrive(void *context, const struct sim_put *put)
{
    struct run *run = context;
    struct sim_news news = {.fifo = put->cargo,
                            .bytes = put->bytes,
                            .kind = (uint8_t)put->tag,
                            .slot = (uint8_t)(put->tag >> 8)};

    sim_proxy_arrive(&run->executors.inbox, news);
    if (news.kind != SIM_NEWS_SLICE)
        return;
    struct acknowledgement *acknowledgement = sim_allocate(1, sizeof *acknowledgement);

    *acknowledgement =
        (struct acknowledgement){.event = {acknowledge}, .run = run, .fifo = news.fifo};
    sim_clock_set(&run->clock, run->clock.now + run->cluster->network.hop_ns,
                  &acknowledgement->event);
}

struct sim_timing sim_timed_run(const struct sim_program *program,
                                const struct sim_cluster *cluster)
{
    const struct sim_scenario *scenario = program->scenario;
    int nranks = scenario->shape.nranks;
    struct run run = {.cluster = cluster,
                      .host_links.machine = cluster->machine,
                      .ranks = sim_allocate(nranks, sizeof(struct rank))};
    struct sim_medium medium = {.context = &run,
                                .wake = wake,
                                .move = note_move,
                                .signal = keep_news,
                                .carry = carry,
                                .queued = queued};

    run.fabric = sim_fabric_create(
        cluster, scenario->hosts, nranks, &run.clock,
        (struct sim_fabric_user){.context = &run,
                                 .arrive = arrive,
                                 .note_room = scenario->shape.over_verbs ? NULL : note_room});
    /* Rounds on one host need the oracle. Between hosts it would take too long. */
    sim_executors_start(&run.executors, program, medium, cluster->machine != NULL);
    sim_clock_run(&run.clock);
    sim_executors_finish(&run.executors);
    run.timing.verdict = run.executors.verdict;
    run.timing.host_bytes = sim_fabric_busiest_host(run.fabric);
    for (int rank = 0; rank < nranks; rank++)
        free_teams(&run.ranks[rank]);
    free(run.ranks);
    sim_fabric_destroy(run.fabric);
    sim_clock_free(&run.clock);
    return run.timing;
}
