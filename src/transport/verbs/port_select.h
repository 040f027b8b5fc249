/* Chooses the ports that a rank takes, and their GIDs. Nothing here touches a device. */
#ifndef WEFT_TRANSPORT_VERBS_PORT_SELECT_H
#define WEFT_TRANSPORT_VERBS_PORT_SELECT_H

#include "base/pci.h"
#include "weft/types.h"

#include <infiniband/verbs.h>

#define WEFT_VERBS_PORTS_MAX 32
#define WEFT_VERBS_OWN_MAX 8
#define WEFT_VERBS_GPUS_MAX 32
#define WEFT_VERBS_NO_PLANE UINT16_MAX

enum weft_verbs_fabric { WEFT_VERBS_INFINIBAND = 1, WEFT_VERBS_ROCE };

/* What a peer must know about a port to connect to it. */
struct weft_verbs_address {
    uint8_t fabric;
    uint8_t mtu; /* enum ibv_mtu */
    bool needs_grh;
    uint16_t lid;
    uint32_t max_message;
    union ibv_gid gid;
};

/* A port that had a usable GID, and was active, when the host was scanned. */
struct weft_verbs_port {
    char device[IBV_SYSFS_NAME_MAX];
    uint8_t number, gid_index;
    uint8_t index; /* by name, among all the ports that NCCL_IB_HCA admits, even unusable ones */
    bool is_up;
    bool is_own;    /* the rank stripes over it; other ports serve other rails, and failover */
    uint16_t rail;  /* from NCCL_IB_HCA, or else from the InfiniBand subnet, or else `index` */
    uint16_t plane; /* from NCCL_IB_HCA, or WEFT_VERBS_NO_PLANE */
    unsigned rate;  /* in Mb/s */
    enum weft_pci_distance distance; /* from the rank's GPU */
    struct weft_pci_place place;
    struct weft_verbs_address address;
};

/* A host's ports in the order of their names, and its GPUs in the order of their addresses. */
struct weft_verbs_host {
    struct weft_verbs_port ports[WEFT_VERBS_PORTS_MAX];
    struct weft_pci_place gpus[WEFT_VERBS_GPUS_MAX];
    int count, gpu_count;
    bool names_rails;     /* NCCL_IB_HCA or the subnets tell rails apart */
    bool has_adapter;     /* usable or not */
    uint64_t fingerprint; /* of the adapters and the settings */
    char why_not[200];    /* if `count` is 0 */
};

/* What the NCCL_IB_ settings ask of a RoCE GID. */
struct weft_gid_settings {
    int index; /* the index to use, or -1 for any */
    enum ibv_gid_type type;
    int family; /* AF_INET, AF_INET6, or AF_UNSPEC for either */
    union ibv_gid range;
    unsigned range_bits; /* the prefix length of `range`; 0 admits any address */
};

struct weft_gid_settings weft_gid_read_settings(void);

bool weft_gid_is_ipv4(const union ibv_gid *gid);

/* A GID has no netmask, so this takes an IPv4 subnet to be a /24, and any other a /64. */
bool weft_gid_same_subnet(const union ibv_gid *one, const union ibv_gid *other);

/* The index of the best GID, or -1. Unused and unreadable entries of `table` must be zeros. */
int weft_gid_choose(const struct weft_gid_settings *wanted, const struct ibv_gid_entry *table,
                    int count);

unsigned weft_verbs_rate(const struct ibv_port_attr *port);

/* Drops the ports that no rank of the host should use, so that the rest are of one fabric. */
void weft_verbs_keep_one_fabric(struct weft_verbs_host *host);

/* Numbers the rails by subnet, if the GPUs' ports are in several. The host must have a port. */
void weft_verbs_name_rails_by_subnet(struct weft_verbs_host *host);

/*
 * Sets each port's `distance` and `is_own`. `gpu` is not `is_known` on host memory. `local_rank`
 * serves only where the host does not list that GPU. The rank takes at most `most` ports.
 */
void weft_verbs_choose_ports(struct weft_verbs_host *host, const struct weft_pci_place *gpu,
                             int local_rank, int most);

#endif
