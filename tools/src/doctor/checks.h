/* The doctor's checks. Each prints a section of findings. */
#ifndef WEFT_DOCTOR_CHECKS_H
#define WEFT_DOCTOR_CHECKS_H

#include "topology/topology.h"

#include <stdbool.h>
#include <stddef.h>

enum { DOCTOR_MAX_GPUS = 64, DOCTOR_USUAL_BYTES = 4 << 20 };

/* What earlier checks have found, for later ones. */
struct doctor_machine {
    int gpus;
    char buses[DOCTOR_MAX_GPUS][16];
    struct weft_site sites[DOCTOR_MAX_GPUS];
    bool has_verbs, has_plugin;
};

struct doctor_trial_limits {
    size_t bytes; /* 0 if not given */
    int seconds;
};

/* As NCCL_P2P_LEVEL spells them. */
extern const char *const doctor_distance_names[WEFT_PCI_ANYWHERE + 1];

/* A report that is `shareable` leaves out all that could name a host, an address or a job. */
void doctor_settings(bool shareable);

void doctor_gpus(struct doctor_machine *machine);
void doctor_pci_tree(const struct weft_site *sites, int gpus);
void doctor_pairs(const struct weft_site *sites, int gpus);
void doctor_rdma(struct doctor_machine *machine);
void doctor_interfaces(void);
void doctor_limits(const struct doctor_machine *machine);
void doctor_paths(const struct doctor_machine *machine, const struct doctor_trial_limits *limits);

/* `library` is Weft's path. */
void doctor_program(const char *name, const char *library);

#endif
