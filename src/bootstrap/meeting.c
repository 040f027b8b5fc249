#include "bootstrap/meeting.h"

#include "base/clock.h"
#include "socket/tcp.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* After a failure, ranks that have yet to join can learn the reason for this long. */
#define LINGER_NS (60 * WEFT_NS_PER_S)

/* For this long, they also keep the news from a rank whose exit would take the root with it. */
#define HOLD_NS WEFT_NS_PER_S

void weft_meeting_init(struct weft_meeting *meeting, const struct weft_id *id)
{
    *meeting = (struct weft_meeting){.id = *id, .departed = WEFT_NO_RANK};
}

void weft_meeting_destroy(struct weft_meeting *meeting)
{
    weft_link_sweep(&meeting->links, true);
    free(meeting->claimed);
    free(meeting->gathering);
    free(meeting->result);
    free(meeting->failure);
}

void weft_meeting_fail(struct weft_meeting *meeting, enum weft_wire_fault fault, const char *format,
                       ...)
{
    char text[WEFT_WIRE_BODY_MAX];
    va_list arguments;

    if (meeting->failed_at)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    meeting->failed_at = weft_now_ns();
    meeting->failure = malloc(WEFT_WIRE_MESSAGE_MAX);
    if (meeting->failure)
        meeting->failure_bytes = weft_wire_put_failure(meeting->failure, fault, text);
}

void weft_meeting_abandon(struct weft_meeting *meeting, int rank, const char *reason)
{
    weft_meeting_fail(meeting, WEFT_WIRE_FAULT_PEER, "rank %d failed during init: %s", rank,
                      reason);
}

void weft_meeting_retire(struct weft_meeting *meeting, const char *reason)
{
    weft_meeting_fail(meeting, WEFT_WIRE_FAULT_PEER, "%s", reason);
    meeting->retired = true;
}

static void fail_for_memory(struct weft_meeting *meeting)
{
    weft_meeting_fail(meeting, WEFT_WIRE_FAULT_PEER,
                      "the process that made the unique ID is out of memory");
}

/* For a short message to a link that has been sent next to nothing, so that it fits at once. */
static void answer(struct weft_link *link, const unsigned char *message, size_t bytes)
{
    if (weft_tcp_send(link->fd, message, bytes) != (ssize_t)bytes)
        link->finished = true;
}

void weft_meeting_welcome(struct weft_meeting *meeting, struct weft_link *link)
{
    unsigned char message[WEFT_WIRE_HEADER_BYTES];

    link->meeting = meeting;
    link->next = meeting->links;
    meeting->links = link;
    weft_wire_put_header(message, WEFT_WIRE_WELCOME, 0);
    answer(link, message, sizeof message);
}

/* Every rank has contributed, so each has read the previous result and it can go. */
static void publish(struct weft_meeting *meeting)
{
    size_t length = (size_t)meeting->nranks * meeting->record_bytes;

    free(meeting->result);
    meeting->result = meeting->gathering;
    meeting->gathering = NULL;
    meeting->contributions = 0;
    meeting->complete = true;
    weft_wire_put_header(meeting->result, WEFT_WIRE_RESULT, length);
    for (struct weft_link *link = meeting->links; link; link = link->next) {
        if (link->contributed) {
            link->contributed = false;
            link->output = meeting->result;
            link->output_left = WEFT_WIRE_HEADER_BYTES + length;
        }
    }
}

/* Leaving in good order is a failure after all if the others still need the rank. */
static void check_departure(struct weft_meeting *meeting)
{
    if (meeting->departed != WEFT_NO_RANK && meeting->contributions > 0)
        weft_meeting_abandon(meeting, meeting->departed, "it left before the others had finished");
}

static void contribute(struct weft_meeting *meeting, struct weft_link *link,
                       const unsigned char *record, size_t bytes)
{
    if (meeting->failed_at)
        return;
    if (!meeting->gathering) {
        meeting->record_bytes = bytes;
        meeting->gathering = malloc(WEFT_WIRE_HEADER_BYTES + (size_t)meeting->nranks * bytes);
    }
    if (!meeting->gathering) {
        fail_for_memory(meeting);
        return;
    }
    if (bytes != meeting->record_bytes) {
        weft_meeting_fail(meeting, WEFT_WIRE_FAULT_USAGE,
                          "ranks are out of step in init: rank %d sent %zu bytes where another "
                          "sent %zu; load the same Weft in every process",
                          link->rank, bytes, meeting->record_bytes);
        return;
    }

    memcpy(meeting->gathering + WEFT_WIRE_HEADER_BYTES + (size_t)link->rank * bytes, record, bytes);
    link->contributed = true;
    meeting->contributions++;
    check_departure(meeting);
    if (!meeting->failed_at && meeting->contributions == meeting->nranks)
        publish(meeting);
}

static void claim(struct weft_meeting *meeting, int rank, int nranks)
{
    if (meeting->nranks == 0) {
        meeting->nranks = nranks;
        meeting->first_rank = rank;
        meeting->claimed = calloc((size_t)nranks, sizeof *meeting->claimed);
    }
    if (!meeting->claimed)
        fail_for_memory(meeting);
    else if (nranks != meeting->nranks)
        weft_meeting_fail(meeting, WEFT_WIRE_FAULT_USAGE,
                          "ranks disagree on the communicator's size: rank %d says %d, rank %d "
                          "says %d; pass the same size on every rank",
                          meeting->first_rank, meeting->nranks, rank, nranks);
    else if (meeting->claimed[rank])
        weft_meeting_fail(meeting, WEFT_WIRE_FAULT_USAGE,
                          "two callers both claim to be rank %d of %d; give each its own number",
                          rank, nranks);
    else
        meeting->claimed[rank] = true;
}

/* The ranks that did complete the meeting are left in peace. */
static void turn_away(struct weft_link *link)
{
    unsigned char message[WEFT_WIRE_MESSAGE_MAX];

    answer(link, message,
           weft_wire_put_failure(message, WEFT_WIRE_FAULT_USAGE,
                                 "the unique ID was already used: all its ranks have joined; give "
                                 "each rank its own number, and each communicator a new ID"));
}

static bool join(struct weft_meeting *meeting, struct weft_link *link, const unsigned char *body)
{
    uint32_t rank = weft_get32(body);
    uint32_t nranks = weft_get32(body + 4);

    if (rank >= nranks || nranks > WEFT_WIRE_RANKS_MAX)
        return false;
    if (meeting->complete) {
        turn_away(link);
        return true;
    }

    link->rank = (int)rank;
    link->beside_root = body[8] != 0;
    meeting->arrivals++;
    if (!meeting->failed_at)
        claim(meeting, (int)rank, (int)nranks);
    if ((int)nranks > meeting->nranks)
        meeting->nranks = (int)nranks;
    contribute(meeting, link, body + 8, 1);
    return true;
}

static void leave(struct weft_meeting *meeting, struct weft_link *link, const unsigned char *body,
                  size_t length)
{
    char reason[WEFT_WIRE_BODY_MAX];

    link->finished = true;
    if (length > 0) {
        snprintf(reason, sizeof reason, "%.*s", (int)length, (const char *)body);
        weft_meeting_abandon(meeting, link->rank, reason);
    }
    meeting->departed = link->rank;
    check_departure(meeting);
}

/* False if the message is out of place. */
static bool obey(struct weft_meeting *meeting, struct weft_link *link)
{
    const unsigned char *body = link->input + WEFT_WIRE_HEADER_BYTES;
    uint32_t kind = weft_wire_kind(link->input);
    size_t length = weft_wire_length(link->input);

    if (link->rank == WEFT_NO_RANK)
        return kind == WEFT_WIRE_JOIN && length == WEFT_WIRE_JOIN_BYTES &&
               join(meeting, link, body);
    if (kind == WEFT_WIRE_LEAVE)
        leave(meeting, link, body, length);
    else if (kind == WEFT_WIRE_RECORD && !link->contributed &&
             (link->output_left == 0 || meeting->failed_at))
        contribute(meeting, link, body, length);
    else
        return false;
    return true;
}

void weft_meeting_hear(struct weft_meeting *meeting, struct weft_link *link)
{
    enum weft_link_progress progress = weft_link_read(link);

    if (progress == WEFT_LINK_PARTIAL || (progress == WEFT_LINK_WHOLE && obey(meeting, link)))
        return;
    link->finished = true;
    if (link->rank != WEFT_NO_RANK)
        weft_meeting_abandon(meeting, link->rank,
                             "its connection broke, so it has probably died; see its own output");
}

static bool expects_latecomers(const struct weft_meeting *meeting, int64_t patience)
{
    return !meeting->retired && (meeting->nranks == 0 || meeting->arrivals < meeting->nranks) &&
           weft_now_ns() - meeting->failed_at < patience;
}

/* True once the link is owed nothing. */
static bool deliver_to(const struct weft_meeting *meeting, struct weft_link *link)
{
    if (!weft_link_flush(link))
        return false;
    if (!meeting->failed_at || link->told_failure)
        return true;
    link->told_failure = true;
    link->finished = !meeting->failure; /* with no memory for the reason, hanging up must do */
    link->output = meeting->failure;
    link->output_left = meeting->failure_bytes;
    return weft_link_flush(link);
}

static bool deliver_to_side(const struct weft_meeting *meeting, bool beside_root)
{
    bool done = true;

    for (struct weft_link *link = meeting->links; link; link = link->next) {
        if (!link->finished && link->rank != WEFT_NO_RANK && link->beside_root == beside_root)
            done &= deliver_to(meeting, link);
    }
    return done;
}

/* Ranks beside the root hear last, since their process may exit as soon as they have heard. */
void weft_meeting_deliver(struct weft_meeting *meeting)
{
    bool others_served = deliver_to_side(meeting, false);

    if (others_served && !(meeting->failed_at && expects_latecomers(meeting, HOLD_NS))) {
        deliver_to_side(meeting, true);
        return;
    }
    /* A held link must not wake the root by being writable. */
    for (struct weft_link *link = meeting->links; link; link = link->next)
        link->blocked &= !link->beside_root;
}

bool weft_meeting_is_over(const struct weft_meeting *meeting)
{
    if (meeting->links)
        return false;
    return meeting->complete || (meeting->failed_at && !expects_latecomers(meeting, LINGER_NS));
}
