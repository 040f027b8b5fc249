/*
 * Opens and closes a *control*, which is one rank's end of the control connections, and passes
 * *notes*: the one-way messages between the ranks' monitors.
 *
 * One thread serves all the controls of a process, under one lock. A rank connects to a peer only
 * to send to it or probe it, and closes the connection once it has been idle for a few seconds.
 */
#ifndef WEFT_CONTROL_ENDPOINT_H
#define WEFT_CONTROL_ENDPOINT_H

#include "base/clock.h"
#include "base/identity.h"
#include "control/control.h"

#define WEFT_CONTROL_NOTE_MAX (WEFT_MAX_JOB_RANKS + 1024)
#define WEFT_CONTROL_TICK_NS (100 * WEFT_NS_PER_MS)
#define WEFT_CONTROL_NAME_BYTES (WEFT_IDENTITY_TEXT_BYTES + 24)

/* A rank's listening addresses, identity and handshake key, as they are sent to its peers. */
struct weft_control_address {
    unsigned char bytes[160];
};

struct weft_control_self {
    int rank, nranks;
    bool one_host;
    int gpu_plus_one; /* as nvidia-smi counts, plus 1; 0 on host memory */
    /* Whether a host whose sockets are silent still answers by RDMA, so is alive. May be NULL. */
    bool (*excuses_silence)(const void *context);
    const void *context;
};

/* A control's callbacks, which run with weft_control_lock() held. Any may be NULL. */
struct weft_control_user {
    void *context;
    void (*on_note)(void *context, int peer, const unsigned char *note, size_t bytes);
    void (*tick)(void *context);
    void (*exit)(void *context); /* the process is ending: a last chance to post */

    /*
     * A collective has lost a rank, as `text` says. Returns whether the communicator will shortly
     * fail because of that.
     */
    bool (*lose)(void *context, const char *text);

    /*
     * Returns the error that has failed the communicator, if any, and makes its message the calling
     * thread's last error.
     */
    weft_status (*failure)(void *context);

    void (*look)(void *context); /* see weft_control_look_soon() */
};

typedef enum {
    WEFT_PEER_STATUS_UNKNOWN,
    WEFT_PEER_STATUS_STARVED,     /* we lacked memory or descriptors to connect; we may try again */
    WEFT_PEER_STATUS_GONE,        /* the peer's process has ended, or has stopped its control */
    WEFT_PEER_STATUS_UNREACHABLE, /* the peer's host does not answer */
} weft_peer_status;

/* Starts to listen, and gives our address for the peers. Free the control even if this fails. */
weft_status weft_control_open(const struct weft_control_self *self,
                              struct weft_control_address *address, struct weft_control **control);

/* Takes over the array of all ranks' addresses, from malloc(), and starts to receive. */
void weft_control_start(struct weft_control *control, struct weft_control_address *addresses,
                        const struct weft_control_user *user);

/*
 * Gives posted notes a moment to leave this host, and waits for no other process except briefly in
 * a TLS handshake. Then ends all connections and collectives. Harmless on a control that has been
 * stopped.
 */
void weft_control_stop(struct weft_control *control);

/* Stops the control first. Accepts NULL. */
void weft_control_free(struct weft_control *control);

struct weft_identity weft_control_address_identity(const struct weft_control_address *address);
struct weft_identity weft_control_identity(const struct weft_control *control, int rank);

/* Writes, for example, "rank 3 (host gpu7, pid 4242, GPU 3, job rank 11)". Returns `text`. */
char *weft_control_name(const struct weft_control *control, int rank,
                        char text[WEFT_CONTROL_NAME_BYTES]);

bool weft_control_shares_process(const struct weft_control *control, int rank);

/* The lock of all controls in the process. Every function below needs it. */
void weft_control_lock(void);
void weft_control_unlock(void);

/* The event loop of all controls, on which a user may serve sockets until its control stops. */
struct weft_loop *weft_control_loop(const struct weft_control *control);

/* Call from `tick`, to have `look` called 2 ms later. */
void weft_control_look_soon(struct weft_control *control);

/* The wait of the collective that is running. `waited_ns` is 0 if none waits. */
struct weft_control_wait {
    weft_topic topic;
    int peer;
    int64_t waited_ns;
};

struct weft_control_wait weft_control_current_wait(const struct weft_control *control);

/* Never waits. Notes to one peer arrive in order, for as long as its status stays UNKNOWN. */
void weft_control_post(struct weft_control *control, int peer, const void *note, size_t bytes);

/*
 * For a note that the communicator can do without. If the peer cannot be reached, the note is
 * dropped and the peer's status stays UNKNOWN, so that the communicator outlasts the outage.
 */
void weft_control_post_best_effort(struct weft_control *control, int peer, const void *note,
                                   size_t bytes);

/*
 * Whether a note to `peer` needs no new connection, or one that fits the process's share of
 * descriptors. A `pressing` note may use twice that share. Ask before posting a note that can wait.
 */
bool weft_control_has_room(const struct weft_control *control, int peer, bool pressing);

/*
 * Probing connects to `peer`, or keeps the connection open, and returns its status. A peer's status
 * changes only while we post to it or keep probing it.
 */
weft_peer_status weft_control_probe(struct weft_control *control, int peer);
weft_peer_status weft_control_peer_status(const struct weft_control *control, int peer);

/* Whether `peer` has yet to ack something that we sent. A stopped process acks nothing. */
bool weft_control_is_behind(const struct weft_control *control, int peer);

/* Whether all posted notes have reached the kernel, and so would outlive this process. */
bool weft_control_is_flushed(const struct weft_control *control);

#endif
