#include "bootstrap/relay.h"

#include "base/descriptor.h"

#include <stdlib.h>

struct relay {
    struct weft_meeting meeting;
    int owner;
    size_t nranks;

    unsigned char *queue; /* messages for the uplink, which ranks may send before there is one */
    size_t capacity;
    size_t queued;
    size_t sent;
    bool queued_failure;
};

/* Bounds a RESULT, and also what the ranks below can send before they have to wait for one. */
static size_t round_limit(const struct relay *relay)
{
    return relay->nranks * WEFT_WIRE_MESSAGE_MAX;
}

static void fail_for_memory(struct relay *relay)
{
    weft_meeting_blame(&relay->meeting, relay->owner, "it is out of memory");
}

static bool enqueue(struct relay *relay, const unsigned char *message)
{
    size_t bytes = weft_wire_size(message);

    if (relay->queued + bytes > relay->capacity) {
        size_t larger = 2 * (relay->queued + bytes);
        unsigned char *queue = realloc(relay->queue, larger);
        if (!queue)
            return false;
        relay->queue = queue;
        relay->capacity = larger;
    }
    memcpy(relay->queue + relay->queued, message, bytes);
    relay->queued += bytes;
    return true;
}

static void seat_rank(struct weft_meeting *meeting, struct weft_root_link *link,
                      const struct weft_wire_join *join)
{
    (void)join;
    if (!meeting->failed_at)
        weft_meeting_seat(link, &(struct weft_wire_seat){0});
}

static bool take(struct weft_meeting *meeting, const unsigned char *message)
{
    struct relay *relay = (struct relay *)meeting;

    if (relay->queued > round_limit(relay))
        return false;
    if (!enqueue(relay, message))
        fail_for_memory(relay);
    return true;
}

static bool expects_ranks(const struct weft_meeting *meeting)
{
    return !meeting->retired;
}

static bool settle(struct weft_meeting *meeting)
{
    struct relay *relay = (struct relay *)meeting;
    struct weft_root_link *uplink = meeting->uplink;

    if (!uplink || uplink->finished)
        return true;
    if (meeting->failure && !relay->queued_failure)
        relay->queued_failure = enqueue(relay, meeting->failure);
    if (relay->queued == 0)
        return true;

    uplink->output = relay->queue + relay->sent;
    uplink->output_left = relay->queued - relay->sent;
    if (weft_link_flush(uplink))
        relay->queued = 0;
    relay->sent = relay->queued - uplink->output_left;
    return relay->queued == 0;
}

static void destroy(struct weft_meeting *meeting)
{
    /* Not with a reset, which could lose our last words. */
    if (meeting->uplink) {
        weft_descriptor_close(meeting->uplink->fd);
        free(meeting->uplink->input);
        free(meeting->uplink);
    }
    free(((struct relay *)meeting)->queue);
    free(meeting);
}

struct weft_meeting *weft_relay_make(int owner, int nranks)
{
    static const struct weft_role role = {seat_rank, take, expects_ranks, settle, destroy};
    struct relay *relay = malloc(sizeof *relay);

    if (relay)
        *relay = (struct relay){.meeting.role = &role, .owner = owner, .nranks = (size_t)nranks};
    return (struct weft_meeting *)relay;
}

void weft_relay_attach(struct weft_meeting *meeting, int fd, int parent)
{
    meeting->uplink = weft_link_make(fd);
    if (!meeting->uplink) {
        fail_for_memory((struct relay *)meeting);
        return;
    }
    meeting->uplink->meeting = meeting;
    meeting->uplink->rank = parent;
}

static bool pass_down(struct weft_meeting *meeting, struct weft_root_link *uplink)
{
    if (weft_wire_is_missing(uplink->input)) {
        weft_meeting_mention(meeting, uplink->input);
        return true;
    }
    if (weft_wire_kind(uplink->input) != WEFT_WIRE_RESULT)
        return weft_meeting_share_failure(meeting, uplink->input);
    if (!meeting->failed_at)
        weft_meeting_publish(meeting, weft_link_take_input(uplink));
    return true;
}

void weft_relay_hear(struct weft_meeting *meeting)
{
    struct weft_root_link *uplink = meeting->uplink;
    enum weft_link_progress progress = weft_link_read(uplink, round_limit((struct relay *)meeting));

    if (progress == WEFT_LINK_PARTIAL ||
        (progress == WEFT_LINK_WHOLE && pass_down(meeting, uplink)))
        return;
    uplink->finished = true;
    if (uplink->rank == WEFT_NO_RANK)
        weft_meeting_fail(meeting, WEFT_WIRE_FAULT_ROOT, "the root has gone");
    else
        weft_meeting_blame(meeting, uplink->rank, WEFT_WIRE_BROKE);
}
