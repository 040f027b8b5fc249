/* Looks through this host's RDMA adapters for a port that the rank can use. */
#ifndef WEFT_TRANSPORT_VERBS_PORT_SCAN_H
#define WEFT_TRANSPORT_VERBS_PORT_SCAN_H

#include "transport/net/carrier.h"
#include "transport/verbs/port_select.h"

/* Finds this rank's port in `devices`, which ends with NULL. If none will do, `offer` says why. */
bool weft_verbs_probe(struct ibv_device **devices, const struct weft_net_self *self,
                      struct weft_verbs_port *port, struct weft_carrier_offer *offer);

#endif
