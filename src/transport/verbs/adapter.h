/*
 * Opens a port, and registers memory with it. Each port has a device context of its own, as if it
 * were an adapter of its own, which on current cards it is.
 */
#ifndef WEFT_TRANSPORT_VERBS_ADAPTER_H
#define WEFT_TRANSPORT_VERBS_ADAPTER_H

#include "transport/net/carrier.h"
#include "transport/verbs/load_libibverbs.h"
#include "transport/verbs/port_select.h"

struct weft_verbs_adapter {
    int rank;
    char name[64]; /* such as "mlx5_0:1" */
    struct weft_verbs_port port;
    struct ibv_context *context; /* NULL until opened */
    struct ibv_pd *domain;
    struct ibv_comp_channel *channel;
    int max_completions;   /* the most entries that a completion queue may have */
    uint32_t inline_bytes; /* the inline size that queue pairs ask for; halved when refused */
    uint8_t timeout, retries, service_level, traffic_class;
    uint16_t pkey_index;
    bool uses_ece;
    uint32_t adaptive_above; /* a put of more bytes is sent so that switches may route it freely */
};

/* Describes the host, and marks this rank's own ports. If there is none, `offer` says why. */
void weft_verbs_find_ports(const struct weft_net_self *self, bool afresh,
                           struct weft_verbs_host *host, struct weft_carrier_offer *offer);

/* Reads the settings. The adapter is not yet open, but may be closed. */
void weft_verbs_adapter_init(struct weft_verbs_adapter *adapter, const struct weft_net_self *self,
                             const struct weft_verbs_port *port);

/* Also reads the port's state. The context's and the channel's descriptors are non-blocking. */
weft_status weft_verbs_adapter_open(struct weft_verbs_adapter *adapter);
void weft_verbs_adapter_close(struct weft_verbs_adapter *adapter);

/* Whether the settings, the distance and the driver allow GPUDirect with this open adapter. */
bool weft_verbs_adapter_reaches_gpu(const struct weft_verbs_adapter *adapter);

/* Work requests will address the memory from `iova` on. NULL, with errno set, on failure. */
struct ibv_mr *weft_verbs_register(const struct weft_verbs_adapter *adapter,
                                   const struct weft_net_memory *memory, uint64_t iova,
                                   unsigned access);

/* Registers an inbox or outbox. Gives NULL with no error for GPU memory that is out of reach. */
weft_status weft_verbs_register_box(const struct weft_verbs_adapter *adapter,
                                    const struct weft_net_memory *memory, unsigned access,
                                    struct ibv_mr **mr);

/* Logs that we cannot do `what` with the adapter, because of errno. */
weft_status weft_verbs_fail(const struct weft_verbs_adapter *adapter, const char *what);

#endif
