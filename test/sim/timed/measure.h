/* One collective on a described cluster, with its figures beside the best that the links allow. */
#ifndef SIM_TIMED_MEASURE_H
#define SIM_TIMED_MEASURE_H

#include "run.h"

struct sim_job {
    const int *host_ranks; /* consecutive ranks share a host */
    int hosts;
    weft_exec_mode exec_mode;
    bool over_verbs;
    int blocks; /* that a rank may launch */
    struct sim_cluster cluster;
};

struct sim_measurement {
    weft_collective collective; /* WEFT_SEND is one message, from the root to the last rank */
    uint64_t bytes;             /* of the larger buffer, as in nccl-tests */
    int root;
    int calls; /* back to back */
    bool in_bfloat16;
};

/* For one call. */
struct sim_figures {
    struct sim_verdict verdict;
    uint64_t ns, least_ns;
    uint64_t ring_ns;                      /* on a machine: the least for rings */
    uint64_t host_bytes, least_host_bytes; /* of the busiest host, in its busier direction */
    double bus_gbs;                        /* as nccl-tests defines it */
    uint32_t sms;
    uint64_t memory; /* of the mailboxes of the rank with the most */
};

/* GPUs take verbs, and the SMs that they do by default. */
struct sim_job sim_job_on_gpus(const int *host_ranks, int hosts, uint64_t adapters);
struct sim_job sim_job_on_machine(const struct rig_machine *machine);
struct sim_job sim_job_on_shaped_links(const int *host_ranks, int hosts, uint64_t bits_a_second);

/* The data is float32, unless it is bfloat16. A block is rounded down to whole elements, but has at
 * least one. */
struct sim_figures sim_measure(const struct sim_job *job, struct sim_measurement measurement);

/* As `weft bench` spells them. */
extern const char *const sim_collective_names[WEFT_SEND + 1];

#endif
