/*
 * The links within one of the rig's machines, with a rank on each GPU: NVLink, each GPU's and each
 * switch's PCIe link, the link between sockets, and each socket's memory. Each carries one slice at
 * a time in each direction, and a slice has arrived once it has had its turn on all of its links.
 */
#ifndef SIM_TIMED_HOST_LINKS_H
#define SIM_TIMED_HOST_LINKS_H

#include "../scenario.h"
#include "rig/machines.h"

enum sim_link_kind {
    SIM_LINK_NVLINK,
    SIM_LINK_PCIE,
    SIM_LINK_UPLINK,
    SIM_LINK_SOCKETS,
    SIM_LINK_MEMORY, /* its reads and writes share one direction */
    SIM_LINK_KINDS
};

struct sim_host_links {
    const struct rig_machine *machine;
    /* By the number of the GPU, switch or socket; then towards it, and away from it. */
    uint64_t free_at[SIM_LINK_KINDS][RIG_MAX_GPUS][2];
};

/* What init would find on the machine. */
struct weft_machine sim_host_links_account(const struct rig_machine *machine);

/* From a store by one rank until the other's polling sees it, in nanoseconds. */
uint64_t sim_host_links_latency(const struct rig_machine *machine, int from, int to);

/* Both return when the team is done with the links: it writes a slice to a slot, or reads one. */
uint64_t sim_host_links_write(struct sim_host_links *links, uint64_t now, int from, int to,
                              uint64_t bytes);
uint64_t sim_host_links_read(struct sim_host_links *links, uint64_t now, int from, int to,
                             uint64_t bytes);

/*
 * The nanoseconds that any algorithm needs, and that rings in rank order need, on the links alone.
 */
struct sim_bounds {
    uint64_t least_ns, ring_ns;
};

struct sim_bounds sim_host_links_bounds(const struct rig_machine *machine,
                                        const struct sim_operation *operation);

#endif
