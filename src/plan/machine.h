/*
 * How the ranks of a host reach each other: as much of its topology as layouts and plans depend on.
 * Each host is described from its own ranks, and all ranks then combine the descriptions.
 */
#ifndef WEFT_PLAN_MACHINE_H
#define WEFT_PLAN_MACHINE_H

#include "base/sizes.h"
#include "weft/types.h"

/* How a rank's stores reach a local peer's inbox, from the quickest way to the slowest. */
typedef enum {
    WEFT_REACH_NVLINK, /* by NVLink, or within a GPU that the two ranks share */
    WEFT_REACH_PCIE,   /* by peer access over PCIe */
    WEFT_REACH_STAGED, /* through an inbox in host memory */
} weft_reach;

/* Where one rank is. The first three are only compared, so any numbering will do. */
struct weft_rank_place {
    uint32_t island; /* equal for ranks that reach each other by WEFT_REACH_NVLINK */
    uint32_t uplink; /* its GPU's PCIe root port, which a switch's GPUs share; equal if unknown */
    uint32_t socket; /* the CPU package that its GPU is attached to; all equal if unknown */
    uint32_t reach;  /* a weft_reach: the slowest by which it reaches any local peer */
    /* What all its GPU's links of a kind carry in one direction, as data, in MB/s; 0 if unknown. */
    uint32_t nvlink_mbs, pcie_mbs;
};

/* A host with more ranks is taken to be one island, on one uplink and socket. */
#define WEFT_MACHINE_RANKS 32

/*
 * All zeros describe ranks on one GPU, or on NVLink of unknown speed. There is no padding, so it
 * can be all-gathered as it is. Local ranks are numbered in rank order.
 */
struct weft_machine {
    uint32_t reach;                /* a weft_reach: the slowest of any pair */
    uint32_t nvlink_mbs, pcie_mbs; /* the lowest that are known, or 0 */
    /* Bit r is set if local rank r is on another island, uplink or socket than local rank r - 1. */
    uint32_t island_starts, uplink_starts, socket_starts;
};

/*
 * Describes a job on two unlike hosts, or sets of hosts: the slower of everything, and only
 * the boundaries that both have. The order in which hosts are combined does not matter.
 */
static inline struct weft_machine weft_machine_combine(struct weft_machine a, struct weft_machine b)
{
    return (struct weft_machine){.reach = a.reach > b.reach ? a.reach : b.reach,
                                 .nvlink_mbs = (uint32_t)weft_min_known(a.nvlink_mbs, b.nvlink_mbs),
                                 .pcie_mbs = (uint32_t)weft_min_known(a.pcie_mbs, b.pcie_mbs),
                                 .island_starts = a.island_starts & b.island_starts,
                                 .uplink_starts = a.uplink_starts & b.uplink_starts,
                                 .socket_starts = a.socket_starts & b.socket_starts};
}

/* Describes one host, from the places of its `ranks` ranks, in rank order. */
static inline struct weft_machine weft_machine_of(const struct weft_rank_place *places, int ranks)
{
    struct weft_machine machine = {0};

    for (int rank = 0; rank < ranks; rank++)
        machine = weft_machine_combine(machine,
                                       (struct weft_machine){.reach = places[rank].reach,
                                                             .nvlink_mbs = places[rank].nvlink_mbs,
                                                             .pcie_mbs = places[rank].pcie_mbs});
    for (int rank = 1; rank < ranks && ranks <= WEFT_MACHINE_RANKS; rank++) {
        machine.island_starts |= (uint32_t)(places[rank].island != places[rank - 1].island) << rank;
        machine.uplink_starts |= (uint32_t)(places[rank].uplink != places[rank - 1].uplink) << rank;
        machine.socket_starts |= (uint32_t)(places[rank].socket != places[rank - 1].socket) << rank;
    }
    /* NVLinks that lead to no rank of ours are of no use. */
    if (__builtin_popcount(machine.island_starts) == ranks - 1)
        machine.nvlink_mbs = 0;
    return machine;
}

/* Whether the host has several islands, and NVLink joins each even rank to the next. */
static inline bool weft_machine_has_pairs(const struct weft_machine *machine, int ranks)
{
    return ranks % 2 == 0 && machine->island_starts && !(machine->island_starts & 0xaaaaaaaa);
}

/*
 * The blocks that a rank on a GPU of its own takes, unless minCTAs or maxCTAs say otherwise: enough
 * to fill its links, while most of the GPU goes on computing.
 */
static inline int weft_machine_blocks(const struct weft_machine *machine, bool on_one_host)
{
    bool has_nvlink = machine->reach == WEFT_REACH_NVLINK || machine->nvlink_mbs;

    return on_one_host && !has_nvlink ? 8 : 32;
}

#endif
