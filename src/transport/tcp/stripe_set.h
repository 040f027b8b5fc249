/*
 * All of one link's stripes, the extra TCP connections for large puts, in both directions. Each
 * rank opens and checks those that it sends on. A "path" is a pair of interfaces that they can use.
 * stripe_set.c moves the puts, and stripe_connect.c makes the connections.
 */
#ifndef WEFT_TRANSPORT_TCP_STRIPE_SET_H
#define WEFT_TRANSPORT_TCP_STRIPE_SET_H

#include "transport/net/carrier.h"
#include "transport/net/interface_pairs.h"
#include "transport/tcp/copy_threads.h"
#include "transport/tcp/framer.h"
#include "transport/tcp/stripe.h"
#include "transport/tcp/stripe_balance.h"

#include <sys/queue.h>

/* Marks an event of the carrier's epoll set whose other bits are a peer with stripes to connect. */
#define WEFT_STRIPE_SET_CONNECT_FLAG (UINT64_C(1) << 63)

/* The carrier fills in the first four members, and leaves the rest as zeros. */
struct weft_stripe_set {
    const struct weft_carrier_env *env;
    struct weft_copy_threads *copy_threads;
    struct weft_meter *meters; /* one for each of our interfaces, by its number */
    struct weft_framer *framer;

    struct weft_path paths[WEFT_PATHS_MAX];
    unsigned path_count; /* 0 if the main connection takes the only path */
    /* A bit for each path, and bit WEFT_PATHS_MAX for wherever the main connection goes. */
    uint32_t working_paths, failed_paths;
    unsigned attempted[WEFT_PATHS_MAX + 1];
    LIST_HEAD(, weft_stripe_attempt) attempts;
    int64_t defer_until; /* until then, large puts wait for the first stripe */

    struct weft_stripe_balance balance;
    struct weft_tx_stripe {
        struct weft_stripe *stripe;
        struct weft_tcp_watch watch;
        uint8_t interface; /* the number of ours, or 0 on the main connection's path */
        char address[WEFT_ADDRESS_TEXT_MAX];
    } tx[WEFT_STRIPES_MAX];           /* `balance.count` of them */
    uint32_t puts_given, bytes_given; /* whole puts given to stripes, and bytes of the next */

    struct weft_stripe *rx[WEFT_STRIPES_MAX];
    unsigned rx_count;
    uint32_t puts_reported;
    _Atomic uint32_t landed[WEFT_STRIPE_SLOTS];
};

/* stripe_set.c. Both take over the socket. `path` is NULL for the main connection's path. */
void weft_stripe_set_add_rx(struct weft_stripe_set *stripes, int socket);
bool weft_stripe_set_add_tx(struct weft_stripe_set *stripes, int socket,
                            const struct weft_path *path);

/* Whether any put is on the stripes, or waits for them. */
bool weft_stripe_set_is_busy(const struct weft_stripe_set *stripes);

/*
 * These return 0 or an errno value, and set `*moved` if they did anything. The first passes the
 * framer's large puts to stripes, and the second reports the puts whose pieces have all arrived.
 */
int weft_stripe_set_send(struct weft_stripe_set *stripes, int64_t now, bool *moved);
int weft_stripe_set_report(struct weft_stripe_set *stripes, bool *moved);

/* Closes every stripe and stops connecting. The set may then be freed. */
void weft_stripe_set_end(struct weft_stripe_set *stripes);

/* stripe_connect.c. Takes over the socket of a stripe that the peer opened, or returns false. */
bool weft_stripe_set_answer(struct weft_stripe_set *stripes, int socket);

/* Starts a stripe on every path, and further rounds of them until there are at least `width`. */
void weft_stripe_set_widen(struct weft_stripe_set *stripes, unsigned width);

/*
 * Call when the local interfaces in the bit mask `interfaces` may work again. Forgets the failures
 * of their paths that have no stripe, and connects those again, up to `width` stripes in all.
 */
void weft_stripe_set_retry(struct weft_stripe_set *stripes, uint32_t interfaces, unsigned width);

/* Steps the attempts to connect. Returns when to call this again without an event, or INT64_MAX. */
int64_t weft_stripe_set_advance(struct weft_stripe_set *stripes, int64_t now);

/* Times out attempts to connect. Call it WEFT_TCP_CHECKS times in each timeout. */
void weft_stripe_set_check_attempts(struct weft_stripe_set *stripes);
void weft_stripe_set_stop_attempts(struct weft_stripe_set *stripes);

#endif
