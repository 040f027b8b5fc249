/*
 * Where several interfaces share a subnet, the kernel routes all of it through one, even when that
 * one's cable is dead. A *detour* is a connection that is bound to one of the others, which are
 * *shadowed*. The end whose cable is dead has to be bound, whether it dials or listens.
 */
#ifndef WEFT_IO_DETOUR_H
#define WEFT_IO_DETOUR_H

#include "io/tcp.h"

/* The length of the subnet prefix of `entry`, which has an IP address. */
uint8_t weft_detour_subnet_bits(const struct ifaddrs *entry);

/* Whether the route to the subnet of `address`, which is ours, leaves by another interface. */
bool weft_detour_is_shadowed(const struct ifaddrs *list, const struct weft_address *address);

/*
 * Fills in up to `room` sources for detours to `to`, from the interfaces that NCCL_SOCKET_IFNAME
 * admits. Returns how many.
 */
unsigned weft_detour_sources(const struct ifaddrs *list, const struct weft_address *to,
                             struct weft_tcp_source *sources, unsigned room);

/*
 * Whether packets for the interface's address keep arriving on that interface. By default every
 * interface on a subnet answers ARP for all the host's addresses, so packets may move to another at
 * any time, and a socket that is bound to this one would miss them.
 */
bool weft_detour_keeps_packets(const char *device, const struct weft_address *address);

/*
 * Returns a socket beside `listener`, which has address `index` of `bound`. It takes the
 * connections that come in by that address's own interface, and answers by it. That cannot reach a
 * peer behind the other's gateway, so this gives -1 unless `bound` also has the interface that
 * shadows this one.
 */
int weft_detour_listen(const struct ifaddrs *list, int listener, const struct weft_endpoint *bound,
                       unsigned index);

#endif
