#include "io/address.h"

#include "base/bytes.h"
#include "base/config.h"
#include "base/name_filter.h"
#include "io/interface_list.h"
#include "weft/log.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#define PORT_BYTES (WEFT_ENDPOINT_BYTES - WEFT_ADDRESS_ROOM)

char *weft_address_text(const struct weft_address *address, uint16_t port,
                        char text[WEFT_ADDRESS_TEXT_MAX])
{
    bool ipv6 = address->length == WEFT_IPV6_BYTES;
    char host[INET6_ADDRSTRLEN];

    inet_ntop(ipv6 ? AF_INET6 : AF_INET, address->bytes, host, sizeof host);
    snprintf(text, WEFT_ADDRESS_TEXT_MAX, ipv6 ? "[%s]:%u" : "%s:%u", host, port);
    return text;
}

struct weft_address weft_address_of(const struct sockaddr *any)
{
    struct weft_address address = {.length = any->sa_family == AF_INET6 ? WEFT_IPV6_BYTES
                                                                        : WEFT_IPV4_BYTES};

    if (any->sa_family == AF_INET6)
        memcpy(address.bytes, &((const struct sockaddr_in6 *)any)->sin6_addr, address.length);
    else
        memcpy(address.bytes, &((const struct sockaddr_in *)any)->sin_addr, address.length);
    return address;
}

bool weft_address_is_loopback(const struct weft_address *address)
{
    return address->length == WEFT_IPV4_BYTES
               ? address->bytes[0] == IN_LOOPBACKNET
               : memcmp(address->bytes, &in6addr_loopback, WEFT_IPV6_BYTES) == 0;
}

int weft_address_equal_bits(const struct weft_address *a, const struct weft_address *b)
{
    int bits = 0;

    while (bits < 8 * a->length && !((a->bytes[bits / 8] ^ b->bytes[bits / 8]) & 0x80 >> bits % 8))
        bits++;
    return bits;
}

bool weft_address_is_link_local(const struct weft_address *address)
{
    return address->length == WEFT_IPV6_BYTES && address->bytes[0] == 0xfe &&
           (address->bytes[1] & 0xc0) == 0x80;
}

/* False for an interface that is down, and for an entry that is not an IP address. */
static bool read_address(const struct ifaddrs *interface, struct weft_address *address)
{
    const struct sockaddr *any = interface->ifa_addr;

    *address = (struct weft_address){0};
    if (!any || !(interface->ifa_flags & IFF_UP) ||
        (any->sa_family != AF_INET && any->sa_family != AF_INET6))
        return false;
    *address = weft_address_of(any);
    return true;
}

/*
 * Ranks an interface under `filter`: lower is better, and below 0 is excluded. Unless the filter
 * names it, the loopback interface comes last: on a routed fabric its extra addresses are the
 * host's own, but elsewhere many hosts share them.
 */
static int preference(const char *filter, const struct ifaddrs *interface)
{
    int place = weft_name_filter_index(filter, interface->ifa_name, 0);

    if (place != WEFT_NAME_FILTER_UNNAMED)
        return place;
    if (interface->ifa_flags & IFF_LOOPBACK)
        return 2;
    return weft_name_filter_index(WEFT_CONTAINER_BRIDGES, interface->ifa_name, 0) >= 0;
}

static bool is_of_family(const struct ifaddrs *interface, int family)
{
    return family == AF_UNSPEC || (interface->ifa_addr && interface->ifa_addr->sa_family == family);
}

/* A loopback address: of `family` if there is one, else IPv4 if there is one. */
static struct weft_address find_loopback(const struct ifaddrs *interfaces, int family)
{
    unsigned char wanted = family == AF_INET6 ? WEFT_IPV6_BYTES : WEFT_IPV4_BYTES;
    struct weft_address best = {0};
    struct weft_address address;

    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
        if (read_address(at, &address) && weft_address_is_loopback(&address) &&
            (best.length == 0 || (address.length == wanted && best.length != wanted)))
            best = address;
    }
    return best.length ? best : (struct weft_address){WEFT_IPV4_BYTES, {127, 0, 0, 1}};
}

bool weft_endpoint_has(const struct weft_endpoint *endpoint, const struct weft_address *address)
{
    for (unsigned i = 0; i < endpoint->count; i++) {
        if (memcmp(&endpoint->addresses[i], address, sizeof *address) == 0)
            return true;
    }
    return false;
}

static void add_if_it_fits(struct weft_endpoint *endpoint, const struct weft_address *address,
                           size_t *room)
{
    if (!weft_endpoint_has(endpoint, address) && *room > address->length) {
        *room -= 1 + address->length;
        endpoint->addresses[endpoint->count++] = *address;
    }
}

/* The entry of the first interface in `filter` that has a link-local address, or NULL. */
static const struct ifaddrs *find_link_local(const struct ifaddrs *interfaces, const char *filter)
{
    const struct ifaddrs *best = NULL;
    struct weft_address address;

    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
        int place = weft_name_filter_index(filter, at->ifa_name, 0);

        if (place >= 0 && read_address(at, &address) && weft_address_is_link_local(&address) &&
            (!best || place < preference(filter, best)))
            best = at;
    }
    return best;
}

bool weft_address_choose(const struct ifaddrs *interfaces, const char *filter, int family,
                         struct weft_endpoint *endpoint)
{
    const struct ifaddrs *link_local =
        family == AF_INET ? NULL : find_link_local(interfaces, filter);
    struct weft_address loopback = find_loopback(interfaces, family);
    struct weft_address address;
    size_t room = WEFT_ADDRESS_ROOM - 1 - loopback.length;
    int last_pass = -1;

    /* Each preference() gets two passes: IPv4, then IPv6. Pass 0 also finds `last_pass`. */
    memset(endpoint, 0, sizeof *endpoint);
    for (int pass = 0; pass == 0 || pass <= last_pass; pass++) {
        for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
            bool usable = is_of_family(at, family) && read_address(at, &address) &&
                          !weft_address_is_link_local(&address);
            int place = usable ? preference(filter, at) : -1;
            if (place < 0)
                continue;
            int its_pass = 2 * place + (address.length == WEFT_IPV6_BYTES);
            if (its_pass > last_pass)
                last_pass = its_pass;
            if (its_pass == pass && !weft_address_is_loopback(&address))
                add_if_it_fits(endpoint, &address, &room);
        }
    }
    /* Nearly every interface has a link-local address, so one is used only as a last resort. */
    if (endpoint->count == 0 && link_local)
        endpoint->addresses[endpoint->count++] = weft_address_of(link_local->ifa_addr);
    endpoint->addresses[endpoint->count++] = loopback;
    return last_pass >= 0 || link_local;
}

unsigned weft_address_scope(const struct weft_address *address)
{
    char filter[WEFT_SETTING_TEXT_MAX], device[IF_NAMESIZE];
    struct ifaddrs *interfaces;

    if (!weft_address_is_link_local(address) || getifaddrs(&interfaces) != 0)
        return 0;
    const struct ifaddrs *link = weft_address_owner(interfaces, address, device);
    if (!link)
        link = find_link_local(interfaces, weft_config_text(WEFT_SETTING_SOCKET_IFNAME, filter));
    unsigned scope = link ? ((const struct sockaddr_in6 *)link->ifa_addr)->sin6_scope_id : 0;
    freeifaddrs(interfaces);
    return scope;
}

weft_status weft_address_find(bool local_only, struct weft_endpoint *endpoint)
{
    int family = (int)weft_config_number(WEFT_SETTING_SOCKET_FAMILY);
    char filter[WEFT_SETTING_TEXT_MAX];
    struct ifaddrs *interfaces;

    if (!weft_interface_list(&interfaces))
        return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK,
                         "cannot list the network interfaces: %m; check `ulimit -n`");
    weft_config_text(WEFT_SETTING_SOCKET_IFNAME, filter);
    if (local_only)
        *endpoint =
            (struct weft_endpoint){.count = 1, .addresses = {find_loopback(interfaces, family)}};
    else if (!weft_address_choose(interfaces, filter, family, endpoint) &&
             (filter[0] != '\0' || family != AF_UNSPEC))
        weft_log_warning(WEFT_NO_RANK,
                         "NCCL_SOCKET_IFNAME=%s matches no interface that is up and has an "
                         "address%s, so only ranks on this host can join; see `ip address`",
                         filter, family == AF_UNSPEC ? "" : " in NCCL_SOCKET_FAMILY");
    freeifaddrs(interfaces);
    return WEFT_OK;
}

const struct ifaddrs *weft_address_owner(const struct ifaddrs *interfaces,
                                         const struct weft_address *address,
                                         char device[IF_NAMESIZE])
{
    struct weft_address found;

    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
        if (read_address(at, &found) && memcmp(&found, address, sizeof found) == 0) {
            snprintf(device, IF_NAMESIZE, "%.*s", (int)strcspn(at->ifa_name, ":"), at->ifa_name);
            return at;
        }
    }
    snprintf(device, IF_NAMESIZE, "unknown");
    return NULL;
}

char *weft_address_interface(const struct weft_address *address, char name[IF_NAMESIZE])
{
    struct ifaddrs *interfaces;
    bool listed = weft_interface_list(&interfaces);

    weft_address_owner(listed ? interfaces : NULL, address, name);
    if (listed)
        freeifaddrs(interfaces);
    return name;
}

size_t weft_endpoint_pack(const struct weft_endpoint *endpoint,
                          unsigned char packed[WEFT_ENDPOINT_BYTES])
{
    size_t at = PORT_BYTES;

    weft_put16(packed, endpoint->port);
    for (unsigned i = 0; i < endpoint->count; i++) {
        const struct weft_address *address = &endpoint->addresses[i];
        if (at + address->length >= WEFT_ENDPOINT_BYTES)
            break;
        packed[at] = address->length;
        memcpy(packed + at + 1, address->bytes, address->length);
        at += 1 + address->length;
    }
    if (at < WEFT_ENDPOINT_BYTES)
        packed[at++] = 0;
    return at;
}

size_t weft_endpoint_unpack(const unsigned char packed[WEFT_ENDPOINT_BYTES],
                            struct weft_endpoint *endpoint)
{
    size_t at = PORT_BYTES;

    memset(endpoint, 0, sizeof *endpoint);
    endpoint->port = weft_get16(packed);
    while (at < WEFT_ENDPOINT_BYTES) {
        unsigned char length = packed[at++];
        if (length == 0)
            break;
        if ((length != WEFT_IPV4_BYTES && length != WEFT_IPV6_BYTES) ||
            at + length > WEFT_ENDPOINT_BYTES)
            return 0;
        endpoint->addresses[endpoint->count].length = length;
        memcpy(endpoint->addresses[endpoint->count++].bytes, packed + at, length);
        at += length;
    }
    return endpoint->count > 0 ? at : 0;
}
