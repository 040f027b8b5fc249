/* Verbs carriers in one thread, joined by loopback sockets, with the news that each was told. */
#ifndef WEFT_TEST_VERBS_RIG_H
#define WEFT_TEST_VERBS_RIG_H

#include "../unit/support.h"
#include "transport/verbs/link.h"

#define RANKS 130
#define RANGE_BYTES ((size_t)16 << 10)
#define BOX (RANKS * RANGE_BYTES)

struct side {
    int rank;
    struct weft_verbs *verbs; /* NULL unless open */
    struct weft_carrier_offer offer;
    struct weft_net_memory inbox, outbox;
    char *in, *out; /* the same bytes, where the CPU can reach them */
    unsigned event[RANKS][WEFT_NET_FAILED + 1];
    uint32_t sent[RANKS];
    unsigned breaks, renewals; /* how often the carrier has asked for a new link */
    char reason[160];          /* for the latest */
};

extern struct side sides[RANKS];

/* The ID holds 0x00, 0x7f, 0x80 and 0xff. */
struct weft_net_self describe(int rank);

void open_side(struct weft_net_self self);

/* On the double, with these devices, and a GPU that sysfs lacks. */
void open_on(int rank, const char *devices);

/* Opens and starts ranks 0 and 1 anew on those. The second also joins them. */
void start_on(const char *first, const char *second);
void join_on(const char *first, const char *second);

/* As GPU memory, the boxes are dmabufs that the CPU cannot touch. */
void make_boxes(int rank, bool on_gpu);
weft_status try_start(int rank, bool *accepted);
void start_side(int rank, bool on_gpu);

/* Opens and starts it on host memory. */
void add_side(int rank);
void close_side(int rank);

/* A cmocka teardown. It also unsets every setting. */
int close_sides(void **state);
#define TEST(name) cmocka_unit_test_teardown(name, close_sides)

/* These give sockets to loopback. */
int listen_here(uint16_t *port);
int dial_here(uint16_t port);
int accept_here(int listener);
void make_sockets(int sockets[2]);

void attach_sides(int one, int other);

/* Attaches them, and waits until both are connected. */
void join_sides(int one, int other);

/*
 * Puts are tagged with their count. An arrival is checked as it is told: its tag, and for the size
 * that size_of() gives, its bytes. Deliveries must be in order too.
 */
extern uint32_t (*size_of)(uint32_t tag);
void send_puts(int rank, int peer, unsigned count);

/* Sends puts both ways, and waits until all have arrived and been delivered. */
void exchange(int one, int other, unsigned count);

bool poll_sides(void);
void await_event(int rank, int peer, weft_net_event event, unsigned count);

/* Waits until one of the two asks for a new link, and gives its side. */
const struct side *await_request(int one, int other);

/* As net does: ends their link, and attaches them again. Puts that have not arrived are resent. */
void replace_link(int one, int other);

/* Returns CLOSED or FAILED. */
weft_net_event await_end(int rank, int peer);

/* Polls only this rank, and sleeps on its descriptor in between. */
void await_event_asleep(int rank, int peer, weft_net_event event, unsigned count);

#endif
