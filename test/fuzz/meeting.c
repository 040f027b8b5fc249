/* What the bootstrap's root and relays hear, from several ranks in turn. */
#include "fuzz.h"

#include "bootstrap/chair.h"
#include "bootstrap/relay.h"

#include <unistd.h>

#define RANKS 3
#define UPLINK RANKS

/* Mostly a whole message, so that inputs get past the framing. */
static void say_something(int peer, struct input *input)
{
    unsigned char message[WEFT_WIRE_MESSAGE_MAX];
    uint8_t kind = take_byte(input) % 8;
    struct input piece = take_piece(input);
    size_t length = kind == WEFT_WIRE_JOIN ? sizeof(struct weft_wire_join) : piece.size % 256;

    if (kind == 0) {
        say(peer, piece.data, piece.size);
        return;
    }
    weft_wire_put_header(message, kind, length);
    take_bytes(&piece, message + WEFT_WIRE_HEADER_BYTES, length);
    say(peer, message, weft_wire_size(message));
}

/* One turn of the server's loop. */
static void serve(struct weft_meeting *meeting)
{
    for (struct weft_link *link = meeting->links; link; link = link->next)
        weft_meeting_hear(meeting, link);
    if (meeting->uplink && !meeting->uplink->finished)
        weft_relay_hear(meeting);
    weft_meeting_deliver(meeting);
    weft_link_sweep(&meeting->links, false);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    bool is_relay = take_byte(&input) % 2;
    struct weft_meeting *meeting = is_relay ? weft_relay_make(0, RANKS) : weft_chair_make();
    int peers[RANKS + 1];
    int count = RANKS + is_relay;

    for (int i = 0; i < RANKS; i++)
        weft_meeting_welcome(meeting, weft_link_make(connect_peer(&peers[i])));
    if (is_relay)
        weft_relay_attach(meeting, connect_peer(&peers[UPLINK]), WEFT_NO_RANK);
    while (input.size > 0) {
        int peer = peers[take_byte(&input) % count];

        say_something(peer, &input);
        serve(meeting);
    }
    for (int i = 0; i < count; i++)
        close(peers[i]);
    serve(meeting);
    weft_meeting_destroy(meeting);
    return 0;
}
