/*
 * All ranks' inboxes: a FIFO for each lane of each link, each way. A task that finds it must wait
 * is left with the FIFO, which hands it back to the scheduler when there is news. News for another
 * host is carried by a task of the network, and so takes as long as the schedule likes.
 */
#ifndef SIM_INBOX_H
#define SIM_INBOX_H

#include "costs.h"
#include "oracle.h"
#include "schedule.h"

struct sim_inbox {
    const struct sim_scenario *scenario;
    struct sim_scheduler *scheduler;
    struct sim_verdict *verdict;
    struct sim_row *rows;       /* by receiver, then lane */
    struct sim_fifo *newest;    /* each leads to the one made before */
    struct sim_sender *senders; /* by rank */
    struct sim_costs costs;
};

/* One rank's ends of the FIFOs of one lane. */
struct sim_port {
    struct sim_inbox *inbox;
    struct sim_task *task;
    int channel;
    uint32_t lane; /* numbered through all channels */
    bool packed;
    bool wide; /* as the plan's slices are */
};

struct sim_inbox sim_inbox_make(const struct sim_scenario *scenario,
                                struct sim_scheduler *scheduler, struct sim_verdict *verdict);
void sim_inbox_check_drained(const struct sim_inbox *inbox);
void sim_inbox_free(struct sim_inbox *inbox);

/* Runs a task of SIM_NETWORK, which delivers one slice or credit. */
void sim_inbox_carry(struct sim_inbox *inbox, struct sim_task *task);

/* Whether all the far slices of the task's rank have arrived. If not, the task now waits. */
bool sim_inbox_await_delivery(struct sim_inbox *inbox, struct sim_task *task);

struct sim_port sim_port_open(struct sim_inbox *inbox, struct sim_task *task, int channel,
                              uint32_t lane);

/* Whether the link's counters allow that traffic. If not, the task now waits. */
bool sim_port_await(const struct sim_port *port, int link, struct weft_traffic traffic);

/* How many slices could be received, or sent, at once. */
uint32_t sim_port_ready(const struct sim_port *port, int link, bool receiving);

/* Slices are named by their `position` among those since the last signal. */

/* Whether a packed slice's flags are up. If not, the task now waits. */
bool sim_port_await_packed(const struct sim_port *port, int link, uint32_t position);
void sim_port_put(const struct sim_port *port, int link, uint32_t position, struct sim_data data);
struct sim_data sim_port_get(const struct sim_port *port, int link, uint32_t position,
                             uint32_t bytes);

void sim_port_signal(const struct sim_port *port, int link, struct weft_traffic traffic);

#endif
