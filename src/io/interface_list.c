#include "io/interface_list.h"

#include <net/if.h>
#include <netinet/in.h>
#include <stdatomic.h>

#define SEEN_MAX 64

/* IPv4 addresses, and then zeros. */
static _Atomic in_addr_t seen[SEEN_MAX];

/* Whether the address has been up. Adds it to `seen` if it is up now. */
static bool was_up(in_addr_t address, bool is_up)
{
    for (int i = 0; address && i < SEEN_MAX; i++) {
        in_addr_t found = 0;

        if (atomic_compare_exchange_strong(&seen[i], &found, is_up ? address : 0))
            break;
        if (found == address)
            return true;
    }
    return is_up;
}

bool weft_interface_list(struct ifaddrs **list)
{
    if (getifaddrs(list) != 0)
        return false;
    for (struct ifaddrs *at = *list; at; at = at->ifa_next) {
        if (at->ifa_addr && at->ifa_addr->sa_family == AF_INET &&
            was_up(((struct sockaddr_in *)at->ifa_addr)->sin_addr.s_addr, at->ifa_flags & IFF_UP))
            at->ifa_flags |= IFF_UP;
    }
    return true;
}

void weft_interface_list_note(void)
{
    struct ifaddrs *list;

    if (!seen[0] && weft_interface_list(&list))
        freeifaddrs(list);
}
