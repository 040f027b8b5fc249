/*
 * A rank's network endpoint, which moves puts over whichever carrier was selected. A put is one of
 * three kinds:
 *
 * By default it copies from our outbox to the peer's inbox. Each of those buffers has a "range" for
 * every peer, and the put uses the same offset in both ranges.
 *
 * A pooled put copies from anywhere in our outbox's pool to anywhere in the pool of the peer's
 * inbox. The pool lies before the ranges, and all peers share it.
 *
 * A put with a `source` copies from a region that we have registered, and not from the outbox. With
 * a `key` as well, it copies to a region of the peer's, and not to its inbox.
 *
 * The callers agree on who may write where. A link that fails is replaced unseen, and each put
 * still arrives once. All puts to one peer are reported in order, but their bytes may land in any
 * order, so two that are under way must not overlap. One thread must make all calls, except those
 * that wake, register, deregister, describe the carrier, note an exit, or keep or read failures.
 * Only weft_net_sleep() waits for the network.
 */
#ifndef WEFT_TRANSPORT_NET_NET_H
#define WEFT_TRANSPORT_NET_NET_H

#include "transport/net/types.h"

struct weft_net;

/* Opens this host's carriers, starts to listen, and fills in our `handle` for the peers. */
weft_status weft_net_open(const struct weft_net_self *self, struct weft_net_handle *handle,
                          struct weft_net **net);

/* Selects a carrier from every rank's handle; all ranks select the same. Copies the handles. */
weft_status weft_net_choose(struct weft_net *net, const struct weft_net_handle *handles);

/*
 * After weft_net_choose(). The first gives text such as "verbs (mlx5_0:1)" or "tcp (eth0)", and the
 * second whether the carrier is one that has an RDMA adapter.
 */
const char *weft_net_describe(const struct weft_net *net);
bool weft_net_is_rdma(const struct weft_net *net);

/* After weft_net_choose(): whether the thread that polls needs the rank's CUDA context. */
bool weft_net_calls_cuda(const struct weft_net *net);

/* The rank's rail, if it uses verbs, or before weft_net_choose() if it may. Otherwise zeros. */
struct weft_net_rail weft_net_rail(const struct weft_net *net);

/* After weft_net_choose(): whether it is worth passing GPU memory to weft_net_start(). */
bool weft_net_reaches_gpu(const struct weft_net *net);

/*
 * Registers the inbox and outbox, which are page-aligned. `*accepted` is false, with no error, if
 * GPU memory cannot be used after all: call again with host memory.
 */
weft_status weft_net_start(struct weft_net *net, const struct weft_net_memory *inbox,
                           const struct weft_net_memory *outbox,
                           const struct weft_net_callbacks *callbacks, bool *accepted);

/*
 * Makes memory a source and a target of puts. It need not be aligned. Verbs pins its pages, so they
 * must stay mapped. Gives NULL, with errno set and nothing logged, if the carrier cannot use it.
 * It takes GPU memory only if the inbox is there too.
 */
struct weft_net_region *weft_net_register(struct weft_net *net,
                                          const struct weft_net_memory *memory);

/*
 * No put writes to the region once this has returned. A put that still names its key arrives
 * without its bytes over TCP, and fails that peer's link over verbs. Our own puts from the region
 * must be DELIVERED first, or their links have ended. Accepts NULL. Deregister every region before
 * weft_net_close().
 */
void weft_net_deregister(struct weft_net *net, struct weft_net_region *region);

/* The longest round trip to any connected peer, in nanoseconds, as measured when it connected. */
int64_t weft_net_round_trip(const struct weft_net *net);

/* Starts to connect to `peer`, unless that has begun. Both sides may. A put does so too. */
void weft_net_connect(struct weft_net *net, int peer);

/*
 * Hangs up on the peer for good. Once this has returned, no put to or from that peer touches our
 * memory, and no event about the peer is reported.
 */
void weft_net_disconnect(struct weft_net *net, int peer);

/* The same, but then reports CLOSED, as if the peer had hung up. Do not call it from `on_event`. */
void weft_net_hang_up(struct weft_net *net, int peer);

/* Queues a put, which leaves in the next poll. The caller must bound how many are outstanding. */
void weft_net_put(struct weft_net *net, int peer, const struct weft_net_put *put);

/*
 * The bytes of puts to a connected peer that wait for room in a socket; 0 on verbs. Puts from
 * regions count only if they are slices, since the proxy holds back slices while this is high.
 */
uint64_t weft_net_queued(const struct weft_net *net, int peer);

/* Moves whatever can move, and reports events. Returns whether anything happened. */
bool weft_net_poll(struct weft_net *net);

/* Sleeps until a poll has work, weft_net_wake() is or was called, or a non-negative time is up. */
void weft_net_sleep(struct weft_net *net, int64_t nanoseconds);
void weft_net_wake(struct weft_net *net);

/*
 * From now on a link that fails is neither logged nor reported as FAILED, and its puts just never
 * arrive. The monitor looks for such links, and decides whether they are an error.
 */
void weft_net_keep_failures(struct weft_net *net);
bool weft_net_has_failures(const struct weft_net *net);

/* Any thread may ask whether some peer's main connection is silent while it answers by RDMA. */
bool weft_net_bypasses_sockets(const struct weft_net *net);

/* Why the link to `peer` failed since weft_net_keep_failures(), or NULL if it has not. */
const char *weft_net_failure(const struct weft_net *net, int peer);

/*
 * Says that the peer's process has left the job. If the link to it is down, the next poll can then
 * report CLOSED without waiting for the network.
 */
void weft_net_note_exit(struct weft_net *net, int peer);

/* Accepts NULL. Never waits for peers. */
void weft_net_close(struct weft_net *net);

#endif
