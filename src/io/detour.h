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
 * Returns a socket beside `listener`, at the same address and port, or -1 unless `address` is
 * shadowed. It takes the connections that come in by that address's own interface, and answers by
 * it.
 */
int weft_detour_listen(const struct ifaddrs *list, int listener, const struct weft_address *address,
                       uint16_t port);

#endif
