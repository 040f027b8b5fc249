/*
 * The thread that sends and receives for a rank's remote peers. It reads the executor's requests,
 * puts slices and credits on the network, and raises the flags of those that arrive. It also
 * carries one-sided puts, by calling a struct weft_proxy_client. Only a plugin calls CUDA on it.
 */
#ifndef WEFT_TRANSPORT_PROXY_PROXY_H
#define WEFT_TRANSPORT_PROXY_PROXY_H

#include "transport/proxy/state.h"

/*
 * Makes a proxy with no links, and opens its network. `device` is the GPU whose kernels will use
 * its FIFOs, or NULL. Destroy `*proxy` even if this fails.
 */
weft_status weft_proxy_open(const struct weft_net_self *self, struct weft_device *device,
                            struct weft_net_handle *handle, struct weft_proxy **proxy);

/* Call once all links are added. Starts the thread, and connects to the peers of collectives. */
weft_status weft_proxy_start(struct weft_proxy *proxy, uint32_t first_epoch);

/* Call after the CPU has made a request, or when a kernel that may make some is launched. */
void weft_proxy_wake(struct weft_proxy *proxy);

/* Runs `function` on the proxy's thread, between two polls, and returns when it has. */
void weft_proxy_call(struct weft_proxy *proxy, void (*function)(void *), void *argument);

/*
 * Call when a call on host memory is given up. Returns once the network has stopped using the
 * rank's registered buffers, which it then never uses again.
 */
void weft_proxy_cancel_access(struct weft_proxy *proxy);

/* Stops the thread, closes the network and frees everything. Accepts NULL. */
void weft_proxy_destroy(struct weft_proxy *proxy);

#endif
