#include "io/detour.h"

#include "base/config.h"

#include <stdio.h>
#include <string.h>

uint8_t weft_detour_subnet_bits(const struct ifaddrs *entry)
{
    struct weft_address mask = weft_address_of(entry->ifa_netmask);
    int count = 0;

    for (unsigned i = 0; i < mask.length; i++)
        count += __builtin_popcount(mask.bytes[i]);
    return (uint8_t)count;
}

static bool is_switched_on(const char *device, const char *setting)
{
    char path[96];

    snprintf(path, sizeof path, "/proc/sys/net/ipv4/conf/%s/%s", device, setting);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    int digit = fgetc(file);
    fclose(file);
    return digit == '1' || digit == '2';
}

bool weft_detour_keeps_packets(const char *device, const struct weft_address *address)
{
    return address->length == WEFT_IPV6_BYTES || is_switched_on("all", "arp_ignore") ||
           is_switched_on(device, "arp_ignore") || is_switched_on("all", "arp_filter") ||
           is_switched_on(device, "arp_filter");
}

/* If `address` is shadowed, gives our address on the interface that has the route. */
static bool find_shadowing(const struct ifaddrs *list, const struct weft_address *address,
                           struct weft_address *source)
{
    struct weft_address neighbour = *address;
    char own[IF_NAMESIZE], device[IF_NAMESIZE];
    const struct ifaddrs *owner = weft_address_owner(list, address, own);

    /* Tries the routes to two neighbouring addresses, since one may be this host's own. */
    for (unsigned flip = 1; owner && !(owner->ifa_flags & IFF_LOOPBACK) && flip <= 2; flip++) {
        neighbour.bytes[neighbour.length - 1] ^= flip;
        if (weft_detour_subnet_bits(owner) + flip <= 8U * neighbour.length &&
            !weft_address_owner(list, &neighbour, device) && weft_tcp_route(&neighbour, source) &&
            weft_address_owner(list, source, device))
            return strcmp(device, own) != 0;
    }
    return false;
}

bool weft_detour_is_shadowed(const struct ifaddrs *list, const struct weft_address *address)
{
    return find_shadowing(list, address, &(struct weft_address){0});
}

unsigned weft_detour_sources(const struct ifaddrs *list, const struct weft_address *to,
                             struct weft_tcp_source *sources, unsigned room)
{
    char filter[WEFT_SETTING_TEXT_MAX], routed_device[IF_NAMESIZE];
    struct weft_address routed;
    struct weft_endpoint own;
    unsigned count = 0;

    if (weft_address_owner(list, to, routed_device) || weft_address_is_loopback(to) ||
        !weft_tcp_route(to, &routed) || !weft_address_owner(list, &routed, routed_device))
        return 0;
    weft_address_choose(list, weft_config_text(WEFT_SETTING_SOCKET_IFNAME, filter),
                        to->length == WEFT_IPV4_BYTES ? AF_INET : AF_INET6, &own);
    for (unsigned i = 0; i < own.count && count < room; i++) {
        struct weft_tcp_source source = {.address = own.addresses[i]};
        const struct ifaddrs *owner = weft_address_owner(list, &source.address, source.device);

        if (owner && source.address.length == routed.length &&
            strcmp(source.device, routed_device) != 0 &&
            weft_address_equal_bits(&source.address, &routed) >= weft_detour_subnet_bits(owner))
            sources[count++] = source;
    }
    return count;
}

int weft_detour_listen(const struct ifaddrs *list, int listener, const struct weft_endpoint *bound,
                       unsigned index)
{
    struct weft_tcp_source at = {.address = bound->addresses[index]};
    struct weft_address routed;

    if (!find_shadowing(list, &at.address, &routed) || !weft_endpoint_has(bound, &routed) ||
        !weft_address_owner(list, &at.address, at.device) ||
        !weft_detour_keeps_packets(at.device, &at.address))
        return -1;
    return weft_tcp_listen_beside(listener, &at, bound->port);
}
