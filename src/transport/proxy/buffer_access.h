/*
 * Keeps the network out of the buffers of a call that has been cut short. An "access" is a put from
 * a registered buffer that is not yet delivered, or a peer's permission to write into one.
 *
 * A call that succeeds ends after its accesses. Once the rank is aborted no new one begins, and its
 * call waits for the host flag `proxy_has_access` to be cleared. The proxy gives the accesses that
 * are under way a moment to end, and then hangs up on their peers. Only its thread calls these.
 */
#ifndef WEFT_TRANSPORT_PROXY_BUFFER_ACCESS_H
#define WEFT_TRANSPORT_PROXY_BUFFER_ACCESS_H

#include "transport/proxy/state.h"

/*
 * Begins an access, unless the peer has gone or we are aborted. After an abort it hangs up, since
 * the peer would take a later slice or signal for the one that is left out.
 */
bool weft_proxy_begin_access(struct weft_proxy *proxy, int peer);

/* Ends up to `most` of the accesses for that peer. */
void weft_proxy_end_access(struct weft_proxy *proxy, int peer, uint32_t most);

/* Hangs up on peers whose accesses outlast an abort. Returns when to call again, or INT64_MAX. */
int64_t weft_proxy_check_access(struct weft_proxy *proxy, int64_t now);

#endif
