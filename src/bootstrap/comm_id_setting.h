/*
 * Parses the root's address in NCCL_COMM_ID: "host:port", where the host is a name, an IPv4
 * address, or an IPv6 address in brackets.
 */
#ifndef WEFT_BOOTSTRAP_COMM_ID_SETTING_H
#define WEFT_BOOTSTRAP_COMM_ID_SETTING_H

#include "io/address.h"

#define WEFT_ROOT_ADDRESS_TEXT_MAX 272

/* Checks `text`, and rewrites it so that equal addresses are spelt alike. Uses no DNS. */
weft_status weft_root_address_spell(const char *text, char spelling[WEFT_ROOT_ADDRESS_TEXT_MAX]);

weft_status weft_root_address_resolve(const char *text, int rank, struct weft_endpoint *endpoint);

bool weft_root_address_is_local(const struct weft_endpoint *endpoint);

#endif
