/* Opens and stops controls, and runs the one event loop that serves all those of the process. */
#include "base/derived_settings.h"
#include "base/fork.h"
#include "base/random.h"
#include "base/sizes.h"
#include "control/internal.h"
#include "io/tls_context.h"
#include "weft/log.h"

#include <stdlib.h>

/* Longer than a kernel that waits takes to flag that again. */
#define LOOK_AFTER_NS (2 * WEFT_NS_PER_MS)

static void forget_in_child(void);

WEFT_FORK_SAFE_MUTEX(lock, WEFT_FORK_LEVEL_CONTROL, forget_in_child())
static pthread_cond_t loop_has_run;
static struct weft_loop *loop; /* NULL while `controls` is empty */
static TAILQ_HEAD(, weft_control) controls = TAILQ_HEAD_INITIALIZER(controls);
static int64_t next_tick, next_look = INT64_MAX;
static _Atomic uint64_t own_process; /* for our identity; 0 until the first control opens */

void weft_control_lock(void)
{
    pthread_mutex_lock(&lock);
}

void weft_control_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

bool weft_control_wait(int64_t deadline)
{
    struct timespec until = {deadline / WEFT_NS_PER_S, deadline % WEFT_NS_PER_S};

    return weft_now_ns() < deadline && pthread_cond_timedwait(&loop_has_run, &lock, &until) == 0;
}

static bool admit(void *unused, const unsigned char *handshake, int socket)
{
    (void)unused;
    for (struct weft_control *at = TAILQ_FIRST(&controls); at; at = TAILQ_NEXT(at, link)) {
        int peer = weft_handshake_read(at->key, at->self.rank, at->self.nranks, handshake);

        if (peer >= 0)
            return weft_rx_open(at, peer, socket);
    }
    return false;
}

static void warn_of_starving(void *unused, struct weft_acceptor *acceptor)
{
    (void)unused;
    (void)acceptor;
    weft_log_warning(WEFT_NO_RANK, "cannot take a call from another rank: this process is out of "
                                   "file descriptors; raise `ulimit -n`");
}

static void tick(void)
{
    struct weft_control *first = TAILQ_FIRST(&controls);

    for (struct weft_control *at = first; at; at = TAILQ_NEXT(at, link)) {
        weft_tx_tick(at);
        if (at->user.tick)
            at->user.tick(at->user.context);
    }
    /* Controls take turns to go first, since the first may use up the share of connections. */
    if (first) {
        TAILQ_REMOVE(&controls, first, link);
        TAILQ_INSERT_TAIL(&controls, first, link);
    }
}

void weft_control_look_soon(struct weft_control *control)
{
    control->wants_look = true;
    next_look = weft_now_ns() + LOOK_AFTER_NS;
}

static void look(void)
{
    next_look = INT64_MAX;
    for (struct weft_control *at = TAILQ_FIRST(&controls); at; at = TAILQ_NEXT(at, link)) {
        if (at->wants_look && at->user.look)
            at->user.look(at->user.context);
        at->wants_look = false;
    }
}

struct weft_loop *weft_control_loop(const struct weft_control *control)
{
    return control->loop;
}

static int64_t tend(void *unused)
{
    (void)unused;
    if (weft_now_ns() >= next_look)
        look();
    if (weft_now_ns() >= next_tick) {
        tick();
        next_tick = weft_now_ns() + WEFT_CONTROL_TICK_NS;
    }
    int64_t due = weft_tx_advance_all();

    pthread_cond_broadcast(&loop_has_run);
    return (int64_t)weft_min(weft_min(due, next_tick), next_look);
}

static weft_status attach(struct weft_control *control, const struct weft_endpoint *wanted)
{
    static const struct weft_loop_owner owner = {.thread_name = "weft-monitor",
                                                 .lock = &lock,
                                                 .admit = admit,
                                                 .starved = warn_of_starving,
                                                 .tend = tend};

    if (!loop) {
        WEFT_TRY(weft_loop_start(&owner, control->self.rank, &loop));
        weft_tx_set_limit();
        next_tick = weft_now_ns() + WEFT_CONTROL_TICK_NS;
    }
    control->loop = loop;
    TAILQ_INSERT_HEAD(&controls, control, link);
    control->listener = weft_loop_listen(loop, wanted, 0);
    if (!control->listener)
        return weft_acceptor_fail(control->self.rank);
    control->listener->acceptor.expected += control->self.nranks;
    return WEFT_OK;
}

static void detach(struct weft_control *control)
{
    weft_tx_close_all(control);
    weft_rx_close_all(control);
    if (control->listener)
        control->listener->acceptor.expected -= control->self.nranks;
    weft_loop_unlisten(control->listener);
    TAILQ_REMOVE(&controls, control, link);
    control->loop = NULL;
}

weft_status weft_control_open(const struct weft_control_self *self,
                              struct weft_control_address *address, struct weft_control **control)
{
    struct weft_control *opened = *control = calloc(1, sizeof *opened);
    struct weft_endpoint wanted;
    uint64_t process;

    if (opened)
        opened->peers = calloc((size_t)self->nranks, sizeof *opened->peers);
    if (!opened || !opened->peers)
        return weft_fail(WEFT_ERR_SYSTEM, self->rank, "out of memory");
    opened->self = *self;
    opened->timeout_s = weft_settings_net_timeout_s();
    TAILQ_INIT(&opened->frames);
    WEFT_TRY(weft_random(opened->key, sizeof opened->key));
    WEFT_TRY(weft_random(&process, sizeof process));
    atomic_compare_exchange_strong(&own_process, &(uint64_t){0}, process | 1);
    if (self->nranks > 1) {
        WEFT_TRY(weft_acceptor_addresses(self->one_host, &wanted));
        weft_control_lock();
        weft_status status = attach(opened, &wanted);
        weft_control_unlock();
        WEFT_TRY(status);
    }
    weft_control_write_address(opened, own_process, address);
    return WEFT_OK;
}

void weft_control_start(struct weft_control *control, struct weft_control_address *addresses,
                        const struct weft_control_user *user)
{
    weft_control_lock();
    control->addresses = addresses;
    control->user = *user;
    weft_rx_start_all(control);
    weft_control_unlock();
}

/* Gives the last notes of `only`, or of all controls if that is NULL, time to leave this host. */
static void linger(const struct weft_control *only)
{
    int64_t start = weft_now_ns(), most;

    do {
        most = 0;
        for (const struct weft_control *at = TAILQ_FIRST(&controls); at; at = TAILQ_NEXT(at, link))
            if (!only || at == only)
                most = (int64_t)weft_max(most, weft_tx_linger_ns(at));
    } while (weft_control_wait(start + most));
}

void weft_control_stop(struct weft_control *control)
{
    weft_control_lock();
    control->user = (struct weft_control_user){0};
    linger(control);
    struct weft_loop *its_loop = control->loop;
    if (its_loop)
        detach(control);
    if (its_loop && TAILQ_EMPTY(&controls)) {
        loop = NULL;
        weft_loop_stop_and_unlock(its_loop);
    } else {
        weft_control_unlock();
    }
}

void weft_control_free(struct weft_control *control)
{
    if (!control)
        return;
    weft_control_stop(control);
    for (struct weft_frame *frame = TAILQ_FIRST(&control->frames), *next; frame; frame = next) {
        next = TAILQ_NEXT(frame, link);
        free(frame);
    }
    free(control->peers);
    free(control->addresses);
    free(control);
}

/* Locks with a time limit, since a signal handler may call exit() on a thread that has the lock. */
__attribute__((destructor)) static void flush_at_exit(void)
{
    struct timespec limit;

    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec++;
    if (pthread_mutex_timedlock(&lock, &limit) != 0)
        return;
    for (struct weft_control *at = TAILQ_FIRST(&controls); at; at = TAILQ_NEXT(at, link)) {
        if (at->user.exit)
            at->user.exit(at->user.context);
        at->user = (struct weft_control_user){0};
    }
    linger(NULL);
    weft_control_unlock();
}

__attribute__((constructor)) static void flush_before_libssl_ends(void)
{
    weft_tls_before_exit(flush_at_exit);
}

__attribute__((constructor)) static void make_condition(void)
{
    weft_cond_init_monotonic(&loop_has_run);
}

/* A fork's child has no loop thread, and its copies of our descriptors are closed already. */
static void forget_in_child(void)
{
    while (!TAILQ_EMPTY(&controls))
        detach(TAILQ_FIRST(&controls));
    if (loop)
        weft_loop_free(loop);
    loop = NULL;
    own_process = 0;
    make_condition();
}
