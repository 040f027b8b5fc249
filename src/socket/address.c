#include "socket/address.h"

#include "base/config.h"
#include "weft/log.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

#define SEPARATORS ", \t"

char *weft_address_text(const struct weft_address *address, uint16_t port,
                        char text[WEFT_ADDRESS_TEXT_MAX])
{
    bool ipv6 = address->length == WEFT_IPV6_BYTES;
    char host[INET6_ADDRSTRLEN];

    inet_ntop(ipv6 ? AF_INET6 : AF_INET, address->bytes, host, sizeof host);
    snprintf(text, WEFT_ADDRESS_TEXT_MAX, ipv6 ? "[%s]:%u" : "%s:%u", host, port);
    return text;
}

/* False for an interface that is down, and for an address that means nothing on another link. */
static bool read_address(const struct ifaddrs *interface, struct weft_address *address)
{
    const struct sockaddr *any = interface->ifa_addr;

    *address = (struct weft_address){0};
    if (!any || !(interface->ifa_flags & IFF_UP))
        return false;
    if (any->sa_family == AF_INET) {
        address->length = WEFT_IPV4_BYTES;
        memcpy(address->bytes, &((const struct sockaddr_in *)any)->sin_addr, address->length);
        return true;
    }
    if (any->sa_family != AF_INET6)
        return false;
    const struct in6_addr *ipv6 = &((const struct sockaddr_in6 *)any)->sin6_addr;
    address->length = WEFT_IPV6_BYTES;
    memcpy(address->bytes, ipv6, address->length);
    return !IN6_IS_ADDR_LINKLOCAL(ipv6);
}

/* The place of the first word in `list` that matches `name`, or -1. */
static int find_name(const char *list, const char *name, bool exact)
{
    for (int place = 0;; place++) {
        list += strspn(list, SEPARATORS);
        size_t length = strcspn(list, SEPARATORS);
        if (length == 0)
            return -1;
        if (strncasecmp(list, name, length) == 0 && (!exact || name[length] == '\0'))
            return place;
        list += length;
    }
}

static bool skip_mark(const char **filter, char mark)
{
    *filter += strspn(*filter, SEPARATORS);
    bool found = **filter == mark;
    *filter += found;
    return found;
}

/* Lower is better, and -1 is excluded. The filter reads [^][=]name,... */
static int preference(const char *filter, const char *name)
{
    bool exclude = skip_mark(&filter, '^');
    bool exact = skip_mark(&filter, '=');
    int place = find_name(filter, name, exact);

    if (!exclude && filter[0] != '\0')
        return place;
    /* Bridges for containers have the same address on every host, so they come after the rest. */
    return place >= 0 ? -1 : find_name("docker,virbr,br-,cni", name, false) >= 0;
}

static struct weft_address find_loopback(const struct ifaddrs *interfaces)
{
    struct weft_address best = {0};
    struct weft_address address;

    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
        if ((at->ifa_flags & IFF_LOOPBACK) && read_address(at, &address) &&
            (best.length == 0 || address.length < best.length))
            best = address;
    }
    return best.length ? best : (struct weft_address){WEFT_IPV4_BYTES, {127, 0, 0, 1}};
}

static void add_if_it_fits(struct weft_endpoint *endpoint, const struct weft_address *address,
                           size_t *room)
{
    for (unsigned i = 0; i < endpoint->count; i++) {
        if (memcmp(&endpoint->addresses[i], address, sizeof *address) == 0)
            return;
    }
    if (*room > address->length) {
        *room -= 1 + address->length;
        endpoint->addresses[endpoint->count++] = *address;
    }
}

bool weft_address_choose(const struct ifaddrs *interfaces, const char *filter,
                         struct weft_endpoint *endpoint)
{
    struct weft_address loopback = find_loopback(interfaces);
    struct weft_address address;
    size_t room = WEFT_ADDRESS_ROOM - 1 - loopback.length;
    int last_turn = -1;

    /* Each preference has two turns: IPv4, then IPv6. The first pass finds how many there are. */
    memset(endpoint, 0, sizeof *endpoint);
    for (int turn = 0; turn == 0 || turn <= last_turn; turn++) {
        for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
            int place = read_address(at, &address) ? preference(filter, at->ifa_name) : -1;
            if (place < 0)
                continue;
            int its_turn = 2 * place + (address.length == WEFT_IPV6_BYTES);
            if (its_turn > last_turn)
                last_turn = its_turn;
            if (its_turn == turn && !(at->ifa_flags & IFF_LOOPBACK))
                add_if_it_fits(endpoint, &address, &room);
        }
    }
    endpoint->addresses[endpoint->count++] = loopback;
    return last_turn >= 0;
}

weft_status weft_address_find(bool local_only, struct weft_endpoint *endpoint)
{
    char filter[WEFT_SETTING_TEXT_MAX];
    struct ifaddrs *interfaces;

    if (getifaddrs(&interfaces) != 0)
        return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK,
                         "cannot list the network interfaces: %m; check `ulimit -n`");
    weft_config_text(WEFT_SETTING_SOCKET_IFNAME, filter);
    if (local_only)
        *endpoint = (struct weft_endpoint){.count = 1, .addresses = {find_loopback(interfaces)}};
    else if (!weft_address_choose(interfaces, filter, endpoint) && filter[0] != '\0')
        weft_log_warning(WEFT_NO_RANK,
                         "NCCL_SOCKET_IFNAME=%s matches no interface that is up and has an "
                         "address, so only ranks on this host can join; see `ip address`",
                         filter);
    freeifaddrs(interfaces);
    return WEFT_OK;
}
