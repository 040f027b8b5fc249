/*
 * This host's interfaces. One that this process has seen up counts as up from then on, while it
 * keeps its IPv4 address. Otherwise a communicator that is made during an outage would never use
 * that interface, and might have none.
 */
#ifndef WEFT_IO_INTERFACE_LIST_H
#define WEFT_IO_INTERFACE_LIST_H

#include <ifaddrs.h>
#include <stdbool.h>

/* As getifaddrs(), but false on failure. Free the list with freeifaddrs(). */
bool weft_interface_list(struct ifaddrs **list);

/* Notes which interfaces are up, unless they have been listed before. */
void weft_interface_list_note(void);

#endif
