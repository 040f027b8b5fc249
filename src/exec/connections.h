/* All of a rank's links and the memory behind them, in a form that any executor can use. */
#ifndef WEFT_EXEC_CONNECTIONS_H
#define WEFT_EXEC_CONNECTIONS_H

#include "format/gate.h"
#include "plan/host_tree.h"
#include "plan/layout.h"
#include "transport/local/inbox.h"
#include "transport/proxy/proxy.h"

/* Lets a higher layer keep an object alive until the rank's connections are destroyed. */
struct weft_destructor_hook {
    struct weft_destructor_hook *next;
    void (*destroy)(
        /* Called with the GPU's context current, if any. */
        struct weft_destructor_hook *hook);
};

struct weft_connections {
    int rank;
    struct weft_host_tree tree;
    struct weft_tree_route route;
    struct weft_neighbours neighbours;
    struct weft_layout layout;
    struct weft_inbox *inbox;
    struct weft_proxy *proxy; /* NULL on one host */
    struct weft_destructor_hook *destructor_hooks;
    struct weft_region *recorder_region;
    struct weft_recorder *recorder;
    struct weft_recorder *gpu_recorder; /* `recorder` at the executor's address */
    /* Calls that the CPU records at launch. NULL unless kernels run concurrently on one host. */
    struct weft_launch_log *launch_log;
    /* Finished waits for co-located ranks' threads. The monitor counts a change as progress. */
    atomic_uint waits_ended;
    /* For `weft status`: the sends and receives made, and the host executor's time in waits. */
    _Atomic uint64_t p2p_op_count, waited_ns;
    /* A host copy of the tables at the start of the executor's private memory. */
    char *tables;
    size_t table_bytes;
    struct weft_gate_counts *gate_counts; /* gates' counts of calls by peer, in that memory */
};

static inline bool weft_connections_is_local(const struct weft_connections *connections, int rank)
{
    return connections->tree.host_of[rank] == connections->tree.host_of[connections->rank];
}

static inline size_t weft_connections_gate_bytes(const struct weft_connections *connections)
{
    return connections->route.nranks * sizeof(struct weft_gate_counts);
}

/* Tells the proxy of every link to a remote peer, and how many slots their P2P ops share. */
void weft_connections_add_remote_links(struct weft_connections *connections);

/* Allocates the flight recorder. Call with the GPU's context current, if there is one. */
weft_status weft_connections_add_recorder(struct weft_connections *connections);

/* How many bytes of private memory the executor must provide: GPU memory, if it runs kernels. */
size_t weft_connections_state_bytes(const struct weft_connections *connections);

/* Fills in `dev_comm` for private memory at `state`. The executor must then copy `tables` there. */
weft_status weft_connections_dev_comm(struct weft_connections *connections, char *state,
                                      struct weft_dev_comm *dev_comm);

/* The index of the doorbell that the peer on `link` rings. For P2P, `link` is the peer's rank. */
uint16_t weft_connections_doorbell(const struct weft_connections *connections, int protocol,
                                   int link);

/*
 * The slices sent less the slices received, on all links. `state` is the executor's private memory,
 * into which `dev_comm` points, and `copy` is that memory where the CPU can read it.
 */
uint32_t weft_count_unread(const struct weft_dev_comm *dev_comm, const char *state,
                           const char *copy);

/* Tells the monitor of a CPU wait on `link` (for P2P, a rank). Repeat it at least every 50 ms. */
void weft_connections_record_wait(const struct weft_connections *connections, int protocol,
                                  int link, enum weft_await reason);

/* Records a wait for the remote peer that is late to acknowledge a slice, if there is one. */
void weft_connections_record_late_ack(const struct weft_connections *connections);

/* The error with which the rank has failed, or WEFT_OK. */
static inline weft_status weft_connections_fault(const struct weft_connections *connections)
{
    return (weft_status)__atomic_load_n(&connections->inbox->host_flags->fault, __ATOMIC_RELAXED);
}

/* Frees the proxy, inbox and recorder, if any. Call with the GPU's context current, if any. */
void weft_connections_destroy(struct weft_connections *connections);

#endif
