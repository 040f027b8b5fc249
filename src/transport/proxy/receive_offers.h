/*
 * Lets the slices of a send go straight into a remote peer's registered receive buffer.
 *
 * As a lane of such a receive begins, its proxy sends an offer: the buffer's key, the offset of the
 * lane's first slice in it, and that slice's mark. A send from a registered buffer whose first
 * slice has the same mark is the same op, so its later slices lie equally far from the first in
 * both buffers. The sender never waits for an offer, and uses slots until it has one. Either way a
 * slice takes its turn in the FIFO, and its tag says where its bytes are.
 *
 * The sender's proxy cannot read an inbox in GPU memory, so an offer travels in the tags of empty
 * puts, 15 bits at a time. Only the bits that differ from the last offer to that peer are sent.
 */
#ifndef WEFT_TRANSPORT_PROXY_RECEIVE_OFFERS_H
#define WEFT_TRANSPORT_PROXY_RECEIVE_OFFERS_H

#include "transport/proxy/state.h"

/* The receiver's side: these send the peer an offer, and end it after its last slice. */
void weft_offers_open(struct weft_proxy *proxy, struct weft_proxy_request request);
void weft_offers_close(struct weft_proxy *proxy, struct weft_proxy_request request);

/* Counts a slice that the peer has put in our buffer. False if we had not offered one. */
bool weft_offers_admit(struct weft_proxy *proxy, const struct weft_remote_link *link,
                       uint32_t lane);

/* The sender's side. Takes one part of a peer's offer, from the `mark` of a put's tag. */
void weft_offers_take(struct weft_proxy *proxy, const struct weft_remote_link *link, uint32_t lane,
                      uint32_t bits);

/*
 * Aims a P2P slice's put at the peer's buffer, if that is on offer. `source` is the slice's place,
 * or 0 if it is staged. Call for every slice once `proxy->offers` is set or a slice is zero-copy.
 */
void weft_offers_use(struct weft_proxy *proxy, struct weft_proxy_request request, uint64_t source,
                     struct weft_net_put *put);

#endif
