#include "cluster.h"

#include "base/sizes.h"
#include "clock.h"

/* What the socket may hold unsent, and two batches of 64 KiB in the interface's queue. */
#define SOCKET_BYTES (192 * WEFT_KIB)

struct sim_cluster sim_cluster_of_gpus(uint64_t adapters)
{
    return (struct sim_cluster){
        .processor = {.read_rate = 49 * SIM_GB_S,
                      .write_rate = 60 * SIM_GB_S,
                      .team_percent = 100,
                      .pass_ns = 3900,
                      .look_ns = 500,
                      .launch_ns = 6000,
                      .local_rate = 370 * SIM_GB_S},
        .network = {.rate = 48500 * SIM_MB_S,
                    .hop_ns = 7000,
                    .put_ns = 250,
                    .packet_bytes = 64 * WEFT_KIB,
                    .window_bytes = 512 * WEFT_KIB,
                    .socket_bytes = SOCKET_BYTES,
                    .header_bytes = 64,
                    .adapters = adapters,
                    .leaf_hosts = 32,
                    .spines = 32},
    };
}

struct sim_cluster sim_cluster_of_machine(const struct rig_machine *machine)
{
    struct sim_cluster cluster = sim_cluster_of_gpus(1);

    cluster.processor.team_percent = 67;
    cluster.processor.pass_ns = 6000;
    cluster.machine = machine;
    return cluster;
}

void sim_cluster_use_pcie(struct sim_cluster *cluster)
{
    cluster->processor.local_rate = 52 * SIM_GB_S;
    cluster->processor.shares_link = true;
}

/*
 * An Ethernet frame of 9,014 bytes carries 8,948 of TCP's. A put also has the carrier's header, one
 * set of 66 bytes of TCP/IP and Ethernet headers, and every second put an acknowledgement as large.
 */
struct sim_cluster sim_cluster_of_shaped_links(uint64_t bits_a_second)
{
    uint64_t rate = bits_a_second / 8 / 1000;

    return (struct sim_cluster){
        .processor = {.read_rate = 5 * SIM_GB_S,
                      .write_rate = 5 * SIM_GB_S,
                      .team_percent = 100,
                      .pass_ns = 5000,
                      .launch_ns = 1000},
        .network = {.rate = rate,
                    .framing_permille = 7,
                    .burst_ns = sim_duration(128 * WEFT_KIB, rate),
                    .hop_ns = 50000,
                    .put_ns = 10000,
                    .packet_bytes = 16 * WEFT_KIB,
                    .window_bytes = 128 * WEFT_KIB,
                    .socket_bytes = SOCKET_BYTES,
                    .header_bytes = 24 + 66 + 66 / 2,
                    .adapters = 1,
                    .leaf_hosts = UINT16_MAX,
                    .spines = 1},
    };
}
