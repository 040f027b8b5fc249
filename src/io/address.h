/* IP addresses and endpoints, and the choice of the addresses on which a process listens. */
#ifndef WEFT_IO_ADDRESS_H
#define WEFT_IO_ADDRESS_H

#include "weft/types.h"

#include <ifaddrs.h>
#include <net/if.h>

#define WEFT_IPV4_BYTES 4
#define WEFT_IPV6_BYTES 16

/* The bytes that a unique ID has for addresses. Each takes its length plus one byte. */
#define WEFT_ADDRESS_ROOM 66
#define WEFT_ADDRESSES_MAX (WEFT_ADDRESS_ROOM / (1 + WEFT_IPV4_BYTES))

/* Name prefixes of container bridges, which come last: every host has the same address there. */
#define WEFT_CONTAINER_BRIDGES "docker,virbr,br-,cni"

struct weft_address {
    unsigned char length;                 /* WEFT_IPV4_BYTES or WEFT_IPV6_BYTES */
    unsigned char bytes[WEFT_IPV6_BYTES]; /* in network order; zero beyond `length` */
};

/* One port on several addresses, the best first. */
struct weft_endpoint {
    uint16_t port;
    unsigned count;
    struct weft_address addresses[WEFT_ADDRESSES_MAX];
};

bool weft_endpoint_has(const struct weft_endpoint *endpoint, const struct weft_address *address);

#define WEFT_ADDRESS_TEXT_MAX 56

/* "10.0.0.1:80" or "[fd00::1]:80". Returns `text`. */
char *weft_address_text(const struct weft_address *address, uint16_t port,
                        char text[WEFT_ADDRESS_TEXT_MAX]);

/*
 * Picks as many addresses as fit in an ID from the interfaces that `filter` (as NCCL_SOCKET_IFNAME)
 * admits, and always ends with one loopback address. False if `filter` admitted no interface that
 * has an address. `family` is AF_INET, AF_INET6, or AF_UNSPEC for both.
 */
bool weft_address_choose(const struct ifaddrs *interfaces, const char *filter, int family,
                         struct weft_endpoint *endpoint);

/*
 * Calls weft_address_choose() for this host, NCCL_SOCKET_IFNAME and NCCL_SOCKET_FAMILY, or with
 * `local_only` gives just a loopback address. The port is left 0.
 */
weft_status weft_address_find(bool local_only, struct weft_endpoint *endpoint);

struct weft_address weft_address_of(const struct sockaddr *any);

/* Whether the address is in 127.0.0.0/8, or ::1. The loopback interface may have others too. */
bool weft_address_is_loopback(const struct weft_address *address);

/* The length of the prefix that two addresses of one family have in common. */
int weft_address_equal_bits(const struct weft_address *a, const struct weft_address *b);

bool weft_address_is_link_local(const struct weft_address *address);

/*
 * The IPv6 scope ID. For a link-local address it is the index of the interface that has the
 * address, or else of the one in NCCL_SOCKET_IFNAME by which to reach it. Otherwise it is 0.
 */
unsigned weft_address_scope(const struct weft_address *address);

/*
 * The entry of `interfaces` that has the address, or NULL. `device` gets the interface's name,
 * without an alias's ":N", or "unknown".
 */
const struct ifaddrs *weft_address_owner(const struct ifaddrs *interfaces,
                                         const struct weft_address *address,
                                         char device[IF_NAMESIZE]);

/* Writes the name of this host's interface that has the address. Returns `name`. */
char *weft_address_interface(const struct weft_address *address, char name[IF_NAMESIZE]);

/* A packed endpoint is a 16-bit port, each address after its length, and a zero if room is left. */
#define WEFT_ENDPOINT_BYTES (2 + WEFT_ADDRESS_ROOM)

/* Both return the packed length in bytes. Unpacking gives 0 for a damaged or empty list. */
size_t weft_endpoint_pack(const struct weft_endpoint *endpoint,
                          unsigned char packed[WEFT_ENDPOINT_BYTES]);
size_t weft_endpoint_unpack(const unsigned char packed[WEFT_ENDPOINT_BYTES],
                            struct weft_endpoint *endpoint);

#endif
