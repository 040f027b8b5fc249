/*
 * Carries a survey's messages between the process that asks and one that may share no communicator
 * with it. Each message holds its whole route, so the processes on the way keep no state.
 */
#ifndef WEFT_MONITOR_SURVEY_ROUTE_H
#define WEFT_MONITOR_SURVEY_ROUTE_H

#include "monitor/message.h"

#define WEFT_MOST_HOPS 64

/* The most bytes that weft_route_write() takes. */
#define WEFT_ROUTE_BYTES (12 + 12 * WEFT_MOST_HOPS)

/* A step away from the process that asks, between two ranks of a communicator. */
struct weft_hop {
    uint64_t fingerprint;
    uint16_t from, to;
};

typedef enum {
    /* These go out, from the process that asks. */
    WEFT_SURVEY_ASK,
    WEFT_SURVEY_WHO,   /* answered before the last hop, by the peer of a rank that is silent */
    WEFT_SURVEY_CAUSE, /* the result of a survey of a stall */
    /* These come back. */
    WEFT_SURVEY_REPORT,      /* an identity, and some of its ranks' reports */
    WEFT_SURVEY_LAST_REPORT, /* the same, with the last of them */
    WEFT_SURVEY_NAME,        /* the answer to WHO: an identity and an exit reason */
    WEFT_SURVEY_YIELD,       /* the asked process is surveying the stall itself, and goes first */
    WEFT_SURVEY_KINDS
} weft_survey_kind;

struct weft_route {
    weft_survey_kind kind;
    uint64_t survey; /* random, and odd for the survey of a stall */
    size_t hop_count;
    size_t position; /* how many hops the message is from the process that asks */
    struct weft_hop hops[WEFT_MOST_HOPS];
};

/* Starts a message, to which the caller appends its body. */
void weft_route_write(const struct weft_route *route, struct weft_msg *message);

/* Reads what follows the message's first byte. False if that is damaged. */
bool weft_route_read(struct weft_msg_reader *reader, struct weft_route *route);

static inline bool weft_route_goes_out(const struct weft_route *route)
{
    return route->kind < WEFT_SURVEY_REPORT;
}

static inline bool weft_route_has_arrived(const struct weft_route *route)
{
    return route->position ==
           (weft_route_goes_out(route) ? route->hop_count - (route->kind == WEFT_SURVEY_WHO) : 0);
}

#endif
