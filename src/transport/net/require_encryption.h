/* Only TCP is encrypted, so a process that has a key opens no other carrier. */
#ifndef WEFT_TRANSPORT_NET_REQUIRE_ENCRYPTION_H
#define WEFT_TRANSPORT_NET_REQUIRE_ENCRYPTION_H

#include "transport/net/types.h"

/* Gives TCP as the rank's preference. Fails if NCCL_NET or netName asks for another network. */
weft_status weft_carrier_prefer_encrypted(const struct weft_net_self *self, uint8_t *preference);

#endif
