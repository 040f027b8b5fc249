#include "model.h"

#include "executors.h"
#include "proxy.h"
#include "support.h"

#include <string.h>

/* A FIFO's slices or credits, and as many messages about their slots. */
#define MOST_NEWS (2 * WEFT_MAX_DEPTH)

/* Carries one FIFO's news in one direction. It is scheduled while it has any. */
struct courier {
    struct sim_task task;
    struct sim_news news[MOST_NEWS];
    size_t count;
};

struct model {
    struct sim_executors executors;
    struct sim_scheduler scheduler;
    int64_t now; /* for the proxies alone */
    const struct sim_stream *ran_last;
    struct sim_switches switches;
};

static void wake(void *context, struct sim_task *task)
{
    sim_scheduler_add(&((struct model *)context)->scheduler, task);
}

static void ignore_move(void *context, uint64_t read, uint64_t written)
{
    (void)context, (void)read, (void)written;
}

static void signal_at_once(void *context, struct sim_news news)
{
    sim_proxy_publish(&((struct model *)context)->executors.inbox, news);
}

static void carry(void *context, struct sim_news news)
{
    struct model *model = context;

    if (!news.fifo->carrier)
        news.fifo->carrier = sim_allocate(2, sizeof(struct courier));
    struct courier *courier = (struct courier *)news.fifo->carrier + sim_news_goes_back(news);

    if (courier->count == MOST_NEWS) {
        sim_fail(&model->executors.verdict, SIM_FAULT_OVERWRITE,
                 "more is on its way between ranks %d and %d than their FIFO holds",
                 news.fifo->from, news.fifo->to);
        return;
    }
    courier->task = (struct sim_task){.rank = SIM_NETWORK, .kind = SIM_TASK_COURIER};
    courier->news[courier->count++] = news;
    if (courier->count == 1)
        wake(model, &courier->task);
}

/* A socket takes all that waits for it, or nothing. */
static uint64_t queued(void *context, int rank, int peer)
{
    (void)rank, (void)peer;
    return sim_random(&((struct model *)context)->scheduler.schedule.seed, 2) ? UINT64_MAX : 0;
}

static void run_courier(struct model *model, struct courier *courier)
{
    struct sim_news news = courier->news[0];

    memmove(courier->news, courier->news + 1, --courier->count * sizeof news);
    if (courier->count > 0)
        wake(model, &courier->task);
    sim_proxy_arrive(&model->executors.inbox, news);
    if (news.kind == SIM_NEWS_SLICE)
        sim_proxy_acknowledge(&model->executors.inbox, news.fifo);
}

/* A pool that lacks slots, or a backlog that waits, loses its patience at a random one of its later
 * turns. */
static void run_proxy(struct model *model, struct sim_proxy *proxy)
{
    int64_t due = sim_proxy_step(proxy, model->now, 0);

    if (due == INT64_MAX)
        return;
    if (sim_random(&model->scheduler.schedule.seed, 16) == 0)
        model->now = due;
    proxy->woken = true;
    wake(model, &proxy->task);
}

static void run_worker(struct model *model, struct sim_worker *worker)
{
    const struct sim_stream *stream = &model->executors.streams[worker->task.rank];
    /* No barrier lies between a kernel's bulk steps, so their accesses can land in either order. */
    bool heads = !stream->on_host && sim_random(&model->scheduler.schedule.seed, 2);

    if (model->ran_last && model->ran_last != stream) {
        model->switches.count++;
        model->switches.spins += model->ran_last->running > 0;
    }
    model->ran_last = stream;
    if (sim_worker_try(
            &model->executors, worker,
            (struct sim_manner){.backwards = heads, .batches = heads, .misses_offer = heads}))
        sim_worker_go_on(&model->executors, worker);
}

static void run_task(struct model *model, struct sim_task *task)
{
    if (task->kind == SIM_TASK_COURIER)
        run_courier(model, (struct courier *)task);
    else if (task->kind == SIM_TASK_PROXY)
        run_proxy(model, (struct sim_proxy *)task);
    else if (task->kind == SIM_TASK_WORKER)
        run_worker(model, (struct sim_worker *)task);
    else if (sim_stream_is_ready(&model->executors, (struct sim_stream *)task))
        sim_stream_launch(&model->executors, (struct sim_stream *)task);
}

struct sim_outcome sim_model_run(const struct sim_program *program, struct sim_schedule schedule)
{
    struct model model = {.scheduler = {.schedule = schedule}};
    struct sim_medium medium = {.context = &model,
                                .wake = wake,
                                .move = ignore_move,
                                .signal = signal_at_once,
                                .carry = carry,
                                .queued = queued};
    struct sim_task *task = NULL;

    sim_executors_start(&model.executors, program, medium, true);
    while (!model.executors.verdict.fault && (task = sim_scheduler_take(&model.scheduler)))
        run_task(&model, task);
    sim_executors_finish(&model.executors);
    sim_scheduler_free(&model.scheduler);
    return (struct sim_outcome){.verdict = model.executors.verdict,
                                .costs = model.executors.inbox.costs,
                                .switches = model.switches};
}
