/*
 * Remembers the addresses at which this process has talked to ranks of other hosts, so that dead
 * ranks are detected quickly. Such an address is known to lead to the rank's host, so a refused
 * connection there means that the rank has gone. Any thread may call these. An address is forgotten
 * if a later one hashes to its bucket.
 */
#ifndef WEFT_IO_KNOWN_ADDRESSES_H
#define WEFT_IO_KNOWN_ADDRESSES_H

#include "io/address.h"

void weft_known_address_add(const struct weft_address *address);
bool weft_known_address_has(const struct weft_address *address);

#endif
