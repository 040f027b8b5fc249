/* Finds which of this host's interfaces TCP stripes may use, and their speeds. */
#include "transport/net/interface_pairs.h"

#include "base/config.h"
#include "base/descriptor.h"
#include "base/name_filter.h"
#include "io/detour.h"
#include "io/interface_list.h"
#include "weft/log.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

/* Virtual devices that lead to this host, or run over a real device that large puts use already. */
#define OVERLAYS WEFT_CONTAINER_BRIDGES ",podman,lxcbr,lxdbr,flannel,cilium,vxlan"

/* Asks the driver by ioctl, since /sys shows the devices of whichever namespace mounted it. */
static uint32_t megabits_of(const char device[IF_NAMESIZE])
{
    struct ethtool_cmd settings = {.cmd = ETHTOOL_GSET};
    struct ifreq request = {.ifr_data = (void *)&settings};
    int fd = weft_descriptor_socket(AF_INET, SOCK_DGRAM);

    memcpy(request.ifr_name, device, IF_NAMESIZE);
    bool answered = fd >= 0 && ioctl(fd, SIOCETHTOOL, &request) == 0;
    uint32_t megabits = (uint32_t)settings.speed_hi << 16 | settings.speed;

    weft_descriptor_close(fd);
    return answered && megabits != (uint32_t)SPEED_UNKNOWN ? megabits : 0;
}

/* Fills in all of `interface` but its number, and returns whether large puts may use it. */
static bool examine(const struct ifaddrs *list, const char *filter,
                    struct weft_interface *interface)
{
    const struct ifaddrs *owner = weft_address_owner(list, &interface->address, interface->device);

    if (!owner || (owner->ifa_flags & IFF_LOOPBACK))
        return false;
    interface->subnet_bits = weft_detour_subnet_bits(owner);
    interface->is_shadowed = weft_detour_is_shadowed(list, &interface->address);
    interface->megabits = megabits_of(interface->device);
    if (weft_name_filter_index(filter, owner->ifa_name, 0) >= 0)
        return true;
    return !(owner->ifa_flags & (IFF_POINTOPOINT | IFF_NOARP)) &&
           weft_name_filter_index(OVERLAYS, interface->device, 0) < 0 &&
           (!interface->is_shadowed ||
            weft_detour_keeps_packets(interface->device, &interface->address));
}

weft_status weft_interfaces_probe(int rank, const struct weft_endpoint *listening,
                                  struct weft_interfaces *interfaces)
{
    char filter[WEFT_SETTING_TEXT_MAX];
    struct ifaddrs *list;

    if (!weft_interface_list(&list))
        return weft_fail(WEFT_ERR_SYSTEM, rank,
                         "cannot list the network interfaces: %m; check `ulimit -n`");
    weft_config_text(WEFT_SETTING_SOCKET_IFNAME, filter);
    *interfaces = (struct weft_interfaces){.count = listening->count, .are_chosen = *filter};
    for (unsigned i = 0; i < interfaces->count; i++) {
        struct weft_interface *interface = &interfaces->of[i];
        unsigned first = 0;

        interface->address = listening->addresses[i];
        if (!examine(list, filter, interface))
            continue;
        while (first < i && !(interfaces->of[first].number &&
                              strcmp(interfaces->of[first].device, interface->device) == 0))
            first++;
        interface->number = (uint8_t)(first + 1);
    }
    freeifaddrs(list);
    return WEFT_OK;
}

const struct weft_interface *weft_interfaces_find(const struct weft_interfaces *interfaces,
                                                  const struct weft_address *address)
{
    for (unsigned i = 0; i < interfaces->count; i++) {
        if (memcmp(&interfaces->of[i].address, address, sizeof *address) == 0)
            return &interfaces->of[i];
    }
    return NULL;
}

void weft_interfaces_describe(const struct weft_interfaces *interfaces, char *text, size_t room)
{
    size_t used = 0;

    snprintf(text, room, "%s", interfaces->of[0].device);
    for (unsigned i = 0; i < interfaces->count && used < room; i++) {
        if (interfaces->of[i].number == i + 1)
            used += (size_t)snprintf(text + used, room - used, "%s%s", used ? "," : "",
                                     interfaces->of[i].device);
    }
}
