/* Ranks in one thread, each with an endpoint and a record of the news that it was told. */
#ifndef WEFT_TEST_NET_ENDS_H
#define WEFT_TEST_NET_ENDS_H

#include "../unit/support.h"
#include "transport/net/net.h"

#define ENDS_MAX 8
#define TAGS_KEPT 4096
#define RANGE_BYTES ((size_t)1 << 20)
#define POOL_BYTES (2 * RANGE_BYTES)

struct record {
    unsigned counts[WEFT_NET_FAILED + 1];
    uint32_t arrived[TAGS_KEPT], delivered[TAGS_KEPT]; /* the first tags */
    unsigned after_the_end;                            /* news that came after CLOSED or FAILED */
};

struct end {
    struct weft_net *net; /* NULL once closed */
    char *inbox, *outbox;
    bool echoes;    /* answers each arrival with an empty put of the same tag, from inside `tell` */
    bool on_gpu;    /* its inbox and outbox pass for GPU memory */
    int arrival_ms; /* how long `tell` takes over each arrival */
    int namespace;  /* the descriptor of its network namespace, or 0 */
    struct record from[ENDS_MAX];
};

extern struct end ends[ENDS_MAX];
extern struct weft_net_handle handles[ENDS_MAX];

/* Holds 0x00, 0x7f, 0x80 and 0xff. */
struct weft_id job_id(void);

/* Moves this thread into the rank's network namespace, if it has one. The calls below do so too. */
void enter(int rank);

struct weft_net_self self_of(int rank, int nranks);
void open_end(const struct weft_net_self *self);
void start_end(int rank);

/* Opens them all, and then starts them. */
void start_job(int nranks);

void close_end(int rank);

/* A cmocka teardown. */
int close_job(void **state);

char *inbox_of(int rank, int peer);
char *outbox_of(int rank, int peer);
void fill(char *bytes, size_t count, uint32_t seed);
void put(int rank, int peer, size_t at, uint32_t bytes, uint32_t tag, bool confirm);
void put_pooled(int rank, int peer, size_t from, size_t at, uint32_t bytes, uint32_t tag);
struct weft_net_region *register_at(int rank, char *base, size_t bytes);
void put_to_region(int rank, int peer, const struct weft_net_region *source, size_t from,
                   uint64_t key, size_t at, uint32_t bytes);
unsigned told(int rank, weft_net_event event, int peer);

/* Polls every end once, and pauses if none had work. */
void poll_all(void);

/* Polls every end until `rank` has had that news `count` times. */
void await(int rank, weft_net_event event, int peer, unsigned count);

/* The same, but only `rank` is polled, and it sleeps with no time limit in between. */
void await_asleep(int rank, weft_net_event event, int peer, unsigned count);

/* Polls every end for a while, so that news that should not come has had its chance. */
void settle(void);

/* Checks that a put with bytes in it gets from `rank` to `peer`. */
void assert_reaches(int rank, int peer);

#endif
