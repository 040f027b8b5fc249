/*
 * The network between hosts: proxies, adapters and a fat tree of two levels.
 *
 * A put waits for its rank's proxy, and then behind earlier puts to the same peer, unless it
 * overtakes. An adapter takes its connections in turn, a packet at a time, and a window
 * for each stands for congestion control. Each further link sends packets in the order in which
 * they reach it, cuts through, and never drops one. The spine is chosen by the destination alone
 * (D-mod-k), so two flows can collide while other spines are idle.
 */
#ifndef SIM_TIMED_FABRIC_H
#define SIM_TIMED_FABRIC_H

#include "clock.h"
#include "cluster.h"

struct sim_put {
    int from, to; /* ranks */
    uint32_t bytes;
    bool overtakes; /* any earlier puts that its connection's socket has not yet taken */
    uint32_t tag;   /* this and `cargo` are the user's */
    void *cargo;
};

struct sim_fabric_user {
    void *context;
    void (*arrive)(void *context, const struct sim_put *put);
    void (*note_room)(void *context, int rank); /* when sim_fabric_queued() falls; may be NULL */
};

/* When each direction of a rank's link within its host is next free. */
struct sim_local_link {
    uint64_t out_free_at, in_free_at;
};

/* `hosts` gives each rank a label below `nranks`. */
struct sim_fabric *sim_fabric_create(const struct sim_cluster *cluster, const int *hosts,
                                     int nranks, struct sim_clock *clock,
                                     struct sim_fabric_user user);
void sim_fabric_destroy(struct sim_fabric *fabric);

void sim_fabric_put(struct sim_fabric *fabric, struct sim_put put);

/* The rank into whose GPU `from` stores its slices for `to`: itself, unless rails are apart. */
int sim_fabric_forwarder(const struct sim_fabric *fabric, int from, int to);

/* The unsent bytes of a connection beyond those that its socket holds. */
uint64_t sim_fabric_queued(const struct sim_fabric *fabric, int from, int to);

/* By rank. */
struct sim_local_link *sim_fabric_local_links(struct sim_fabric *fabric);

/* The most bytes, with headers, that any host has sent or received. */
uint64_t sim_fabric_busiest_host(const struct sim_fabric *fabric);

#endif
