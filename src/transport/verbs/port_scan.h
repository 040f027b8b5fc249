/* Looks through this host's RDMA adapters for the ports that ranks can use. */
#ifndef WEFT_TRANSPORT_VERBS_PORT_SCAN_H
#define WEFT_TRANSPORT_VERBS_PORT_SCAN_H

#include "transport/verbs/port_select.h"

/* Opens each of `devices`, which ends with NULL or is NULL, and lists its usable ports. */
void weft_verbs_scan(struct ibv_device **devices, struct weft_verbs_host *host);

/*
 * The same with only the ports of one fabric, and with the GPUs. That is slow, so a process reuses
 * the result for a minute, unless `afresh` is set or the adapters or settings have changed.
 */
void weft_verbs_describe_host(struct ibv_device **devices, bool afresh,
                              struct weft_verbs_host *host);

/* Brings `is_up` up to date, and if it is set the rate and the address. */
void weft_verbs_read_port(struct ibv_context *context, struct weft_verbs_port *port);

#endif
