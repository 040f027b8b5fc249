/*
 * The addresses at which this process has talked to ranks of other hosts, whichever side connected.
 * Such an address leads to that host, so a refusal there means that the rank has gone. Any thread
 * may call these. An address is forgotten if a later one hashes to its bucket.
 */
#ifndef WEFT_IO_KNOWN_ADDRESSES_H
#define WEFT_IO_KNOWN_ADDRESSES_H

#include "io/address.h"

void weft_known_address_add(const struct weft_address *address);
bool weft_known_address_has(const struct weft_address *address);

#endif
