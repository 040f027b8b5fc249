/*
 * Connects to an endpoint without blocking, as "happy eyeballs" does. Any of its addresses may drop
 * packets or lead to some other program. So each gets a head start, after which the next is tried
 * as well. Every connection is sent the handshake, and the first to bring the right answer wins.
 * If none answers, the addresses are tried again by any detours that this host has (io/detour.h).
 * While the process has a key, all of that goes through TLS.
 */
#ifndef WEFT_IO_CONNECTOR_H
#define WEFT_IO_CONNECTOR_H

#include "io/tcp.h"

#define WEFT_CONNECTOR_REPORT_BYTES 1280

enum { WEFT_CONNECTOR_WAITING = -1, WEFT_CONNECTOR_FAILED = -2 };

/*
 * How likely an address is to lead to the other host, from least to most: our own host has it too;
 * it is not ours; we have already talked to a rank there.
 */
enum weft_connector_trust { WEFT_CONNECTOR_OURS, WEFT_CONNECTOR_REMOTE, WEFT_CONNECTOR_KNOWN };

struct weft_connector_attempt {
    int fd;                /* -1 when not open */
    int error;             /* the errno value with which the attempt last ended */
    unsigned hang_ups;     /* how often the listener has closed or reset the connection */
    bool is_connected;     /* the kernel has taken some of our bytes */
    size_t sent, received; /* bytes of the handshake and the answer */
    int64_t retry_at;      /* when to connect again, or 0 */
    int64_t started_at;
    struct weft_tcp_watch watch;
};

/*
 * The caller fills in the fields up to `cookie`, and leaves the rest as zeros. It may append to
 * `handshake` between calls.
 */
struct weft_connector {
    struct weft_endpoint endpoint;
    const struct weft_tcp_source *from; /* NULL lets the routing table choose */
    const unsigned char *handshake, *answer;
    size_t handshake_bytes, answer_bytes;
    bool in_clear_text; /* even if the process has a key */
    bool has_all_paths; /* no detours are to be added to `endpoint`; the connector sets it too */
    int timeout_s;
    int epoll;       /* gets an event when weft_connector_advance() has work */
    uint64_t cookie; /* that event's data.u64 */

    unsigned started;
    int64_t next_start;
    enum weft_connector_trust refused_at; /* the most trusted address that has refused */
    struct weft_connector_attempt attempts[WEFT_ADDRESSES_MAX];
    int64_t detours_at; /* when to add detours although an attempt has connected, or 0 */
    struct weft_tcp_source detours[WEFT_ADDRESSES_MAX]; /* by attempt; zeros for any other */
};

/* Returns the winning socket, which the caller then owns, or WEFT_CONNECTOR_WAITING or _FAILED. */
int weft_connector_advance(struct weft_connector *connector, int64_t now);

/* The weft_now_ns() time at which to advance even without an event, or INT64_MAX. */
int64_t weft_connector_due(const struct weft_connector *connector);

/*
 * Ends attempts whose host has been silent or unreachable for `timeout_s`. Call it WEFT_TCP_CHECKS
 * times in each `timeout_s`, and then advance. A live host whose process does not answer has no
 * time limit, since the process may only be stopped.
 */
void weft_connector_check(struct weft_connector *connector);

/* Whether the peer's host has taken an open attempt, which its process need not have seen. */
bool weft_connector_is_connected(const struct weft_connector *connector);

/* Whether an open attempt has sent its whole handshake, so that the peer may be answering. */
bool weft_connector_has_sent_handshake(const struct weft_connector *connector);

/*
 * Whether an address at which we once reached the host now refuses, and no other has connected in
 * its head start. The peer has then gone, though the other addresses may drop packets until the
 * timeout.
 */
bool weft_connector_is_refused(const struct weft_connector *connector, int64_t now);

/*
 * Whether address `i` leads to our own host, although the peer has others that do not. Loopback and
 * a container bridge's address are in every host's endpoint. A refusal there proves nothing.
 */
bool weft_connector_leads_back(const struct weft_connector *connector, unsigned i);

/* The head starts that the process's latest connection to another host may have waited for. */
int64_t weft_connector_recent_delay_ns(void);

/* Whether a listener has said that its encryption key, or its lack of one, differs from ours. */
bool weft_connector_is_key_rejected(const struct weft_connector *connector);

/* Lists the addresses tried, each with its error, for a message. Returns `report`. */
char *weft_connector_report(const struct weft_connector *connector,
                            char report[WEFT_CONNECTOR_REPORT_BYTES]);

/* Closes the attempts that are still open. */
void weft_connector_stop(struct weft_connector *connector);

/* Resets them instead. A listener that has answered one could take a clean close for our exit. */
void weft_connector_reset(struct weft_connector *connector);

#endif
