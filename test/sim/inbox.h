/*
 * All ranks' inboxes: a FIFO for each lane, sender and receiver. A task that finds it must wait is
 * left with the FIFO, which hands it back to the scheduler when there is news.
 */
#ifndef SIM_INBOX_H
#define SIM_INBOX_H

#include "oracle.h"
#include "schedule.h"

struct sim_inbox {
    const struct sim_scenario *scenario;
    struct sim_scheduler *scheduler;
    struct sim_verdict *verdict;
    struct sim_lane_fifos *lanes;
};

/* One rank's ends of the FIFOs of one lane. */
struct sim_port {
    struct sim_inbox *inbox;
    struct sim_task *task;
    const struct weft_channel *channel;
    struct sim_fifo *fifos;
    uint32_t lane;
    bool packed;
};

struct sim_inbox sim_inbox_make(const struct sim_scenario *scenario,
                                struct sim_scheduler *scheduler, struct sim_verdict *verdict);
void sim_inbox_check_drained(const struct sim_inbox *inbox);
void sim_inbox_free(struct sim_inbox *inbox);

struct sim_port sim_port_open(struct sim_inbox *inbox, struct sim_task *task, int channel,
                              uint32_t lane);

/* Whether the peer's counters allow that traffic. If not, the task now waits. */
bool sim_port_await(const struct sim_port *port, int peer, struct weft_traffic traffic);

/* Slices are named by their `position` among those since the last signal. */

/* Whether a packed slice's flags are up. If not, the task now waits. */
bool sim_port_await_packed(const struct sim_port *port, int peer, uint32_t position);
void sim_port_put(const struct sim_port *port, int peer, uint32_t position, struct sim_data data);
struct sim_data sim_port_get(const struct sim_port *port, int peer, uint32_t position,
                             uint32_t bytes);

void sim_port_signal(const struct sim_port *port, int peer, struct weft_traffic traffic);

#endif
