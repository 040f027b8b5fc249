/* Opens and accepts a link's stripes. One that cannot connect only costs speed, and is no error. */
#include "transport/tcp/stripe_set.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "io/connector.h"
#include "io/handshake.h"

#include <sys/resource.h>

/*
 * Large puts wait up to this long for the first stripe, or else a whole call could take one path,
 * or pair of interfaces. The wait runs out only if no path at all answers.
 */
#define DEFER_NS (200 * WEFT_NS_PER_MS)

#define MAIN_PATH WEFT_PATHS_MAX

struct weft_stripe_attempt {
    LIST_ENTRY(weft_stripe_attempt) link;
    unsigned path;
    unsigned char handshake[WEFT_HANDSHAKE_BYTES], answer[WEFT_HANDSHAKE_BYTES];
    struct weft_connector connector;
};

/*
 * Whether a stripe may have the descriptor `socket`. Stripes leave a descriptor for each rank, and
 * half of the rest for the program. Linux gives out the lowest free number, so `socket` shows how
 * many are in use.
 */
static bool can_spare(const struct weft_carrier_env *env, int socket)
{
    struct rlimit limit;

    return socket >= 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
           2 * (rlim_t)socket + (rlim_t)env->self->nranks < limit.rlim_cur;
}

static bool has_spare_descriptor(const struct weft_carrier_env *env)
{
    int probe = weft_descriptor_event();
    bool spare = can_spare(env, probe);

    weft_descriptor_close(probe);
    return spare;
}

bool weft_stripe_set_answer(struct weft_stripe_set *stripes, int socket)
{
    const struct weft_carrier_env *env = stripes->env;

    if (stripes->rx_count == WEFT_STRIPES_MAX || !can_spare(env, socket) ||
        !weft_copy_threads_open(stripes->copy_threads) ||
        !weft_carrier_answer_handshake(env, stripes->framer->peer, socket))
        return false;
    weft_carrier_tune(env, stripes->framer->peer, socket);
    weft_stripe_set_add_rx(stripes, socket);
    return true;
}

/* Where to connect. The main connection's remote address is used only if the peer listens on it. */
static struct weft_endpoint endpoint_of(const struct weft_stripe_set *stripes, unsigned path)
{
    struct weft_net_info info;
    struct weft_address ours, theirs;

    if (path != MAIN_PATH)
        return (struct weft_endpoint){
            .port = stripes->paths[path].port, .count = 1, .addresses = {stripes->paths[path].to}};
    weft_net_handle_read(&stripes->env->handles[stripes->framer->peer], &info);
    weft_tcp_ends(stripes->framer->fd, &ours, &theirs);
    if (!weft_endpoint_has(&info.endpoint, &theirs))
        return info.endpoint;
    return (struct weft_endpoint){.port = info.endpoint.port, .count = 1, .addresses = {theirs}};
}

static void end_attempt(struct weft_stripe_attempt *attempt)
{
    LIST_REMOVE(attempt, link);
    weft_connector_stop(&attempt->connector);
    free(attempt);
}

static void take_socket(struct weft_stripe_set *stripes, unsigned path, int socket)
{
    const struct weft_path *taken = path == MAIN_PATH ? NULL : &stripes->paths[path];

    weft_carrier_tune(stripes->env, stripes->framer->peer, socket);
    if (!weft_stripe_set_add_tx(stripes, socket, taken))
        return;
    stripes->working_paths |= UINT32_C(1) << path;
    stripes->balance.paths = (unsigned)__builtin_popcount(stripes->working_paths);
}

/* Steps the attempt, and frees it if it has ended. Returns when it is next due, or INT64_MAX. */
static int64_t advance(struct weft_stripe_set *stripes, struct weft_stripe_attempt *attempt,
                       int64_t now)
{
    int result = weft_connector_advance(&attempt->connector, now);

    if (result == WEFT_CONNECTOR_WAITING)
        return weft_connector_due(&attempt->connector);
    if (result == WEFT_CONNECTOR_FAILED)
        stripes->failed_paths |= UINT32_C(1) << attempt->path;
    else
        take_socket(stripes, attempt->path, result);
    end_attempt(attempt);
    return INT64_MAX;
}

/* The attempt opens its socket at once, so that the next sees how many descriptors are left. */
static bool start_attempt(struct weft_stripe_set *stripes, unsigned path)
{
    const struct weft_net_self *self = stripes->env->self;
    int peer = stripes->framer->peer;
    struct weft_stripe_attempt *attempt =
        has_spare_descriptor(stripes->env) ? malloc(sizeof *attempt) : NULL;

    if (!attempt)
        return false;
    attempt->path = path;
    weft_handshake_write(weft_carrier_key(stripes->env, peer), self->rank,
                         peer | WEFT_CARRIER_STRIPE_FLAG, attempt->handshake);
    weft_handshake_write(weft_carrier_key(stripes->env, self->rank), peer, self->rank,
                         attempt->answer);
    attempt->connector = (struct weft_connector){
        .endpoint = endpoint_of(stripes, path),
        .from = path == MAIN_PATH ? NULL : &stripes->paths[path].from,
        .handshake = attempt->handshake,
        .answer = attempt->answer,
        .handshake_bytes = WEFT_HANDSHAKE_BYTES,
        .answer_bytes = WEFT_HANDSHAKE_BYTES,
        .timeout_s = stripes->env->timeout_s,
        .epoll = stripes->copy_threads->outer_epoll,
        .cookie = WEFT_STRIPE_SET_CONNECT_FLAG | (uint64_t)peer,
    };
    LIST_INSERT_HEAD(&stripes->attempts, attempt, link);
    stripes->attempted[path]++;
    advance(stripes, attempt, weft_now_ns());
    return true;
}

static unsigned count_attempted(const struct weft_stripe_set *stripes)
{
    unsigned count = 0;

    for (unsigned path = 0; path <= MAIN_PATH; path++)
        count += stripes->attempted[path];
    return count;
}

/* A bit for each path that has not failed, or if all have, for that of the main connection. */
static uint32_t candidate_paths(const struct weft_stripe_set *stripes)
{
    uint32_t paths = ((UINT32_C(1) << stripes->path_count) - 1) & ~stripes->failed_paths;

    return paths ? paths : (UINT32_C(1) << MAIN_PATH) & ~stripes->failed_paths;
}

void weft_stripe_set_widen(struct weft_stripe_set *stripes, unsigned width)
{
    uint32_t paths = candidate_paths(stripes);
    unsigned count = (unsigned)__builtin_popcount(paths);

    if (!weft_copy_threads_open(stripes->copy_threads) || count == 0)
        return;
    if (stripes->defer_until == 0 && stripes->path_count > 0) {
        stripes->defer_until = weft_now_ns() + DEFER_NS;
        stripes->framer->large_puts = WEFT_LARGE_PUTS_DEFERRED;
        stripes->balance.next = (unsigned)(stripes->env->self->rank + stripes->framer->peer);
    }
    for (unsigned round = 0; round * count < width; round++) {
        for (unsigned path = 0; path <= MAIN_PATH; path++) {
            if ((paths >> path & 1) && stripes->attempted[path] == round &&
                (count_attempted(stripes) == WEFT_STRIPES_MAX || !start_attempt(stripes, path)))
                return;
        }
    }
}

/* An attempt that has not connected is replaced, since TCP's retries come ever more seldom. */
void weft_stripe_set_retry(struct weft_stripe_set *stripes, uint32_t interfaces, unsigned width)
{
    uint32_t paths = 0;

    for (unsigned path = 0; path < stripes->path_count; path++)
        paths |= (interfaces >> stripes->paths[path].interface & 1) << path;
    paths &= ~stripes->working_paths;
    for (struct weft_stripe_attempt *attempt = LIST_FIRST(&stripes->attempts); attempt;
         attempt = LIST_NEXT(attempt, link))
        paths &= ~((uint32_t)weft_connector_is_connected(&attempt->connector) << attempt->path);
    if (!paths)
        return;
    for (struct weft_stripe_attempt *attempt = LIST_FIRST(&stripes->attempts), *next; attempt;
         attempt = next) {
        next = LIST_NEXT(attempt, link);
        if (paths >> attempt->path & 1)
            end_attempt(attempt);
    }
    for (unsigned path = 0; path < stripes->path_count; path++)
        stripes->attempted[path] *= !(paths >> path & 1);
    stripes->failed_paths &= ~paths;
    weft_stripe_set_widen(stripes, width);
}

int64_t weft_stripe_set_advance(struct weft_stripe_set *stripes, int64_t now)
{
    int64_t due = INT64_MAX;

    for (struct weft_stripe_attempt *attempt = LIST_FIRST(&stripes->attempts), *next; attempt;
         attempt = next) {
        next = LIST_NEXT(attempt, link);
        due = (int64_t)weft_min(due, advance(stripes, attempt, now));
    }
    stripes->balance.paced =
        __builtin_popcount(stripes->working_paths | candidate_paths(stripes)) > 1;
    if (stripes->framer->large_puts != WEFT_LARGE_PUTS_DEFERRED)
        return due;
    if (now < stripes->defer_until && !LIST_EMPTY(&stripes->attempts))
        return (int64_t)weft_min(due, stripes->defer_until);
    stripes->framer->large_puts = WEFT_LARGE_PUTS_FRAMED;
    return due;
}

void weft_stripe_set_check_attempts(struct weft_stripe_set *stripes)
{
    for (struct weft_stripe_attempt *attempt = LIST_FIRST(&stripes->attempts); attempt;
         attempt = LIST_NEXT(attempt, link))
        weft_connector_check(&attempt->connector);
}

void weft_stripe_set_stop_attempts(struct weft_stripe_set *stripes)
{
    for (struct weft_stripe_attempt *attempt = LIST_FIRST(&stripes->attempts), *next; attempt;
         attempt = next) {
        next = LIST_NEXT(attempt, link);
        end_attempt(attempt);
    }
}
