/* What the bootstrap's root and relays hear, from several ranks in turn. */
#include "fuzz.h"

#include "bootstrap/chair.h"
#include "bootstrap/relay.h"

#include <unistd.h>

#define RANKS 3
#define UPLINK RANKS

/* One turn of the server's loop. */
static void serve(struct weft_meeting *meeting)
{
    for (struct weft_root_link *link = meeting->links; link; link = link->next)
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

        say_to_bootstrap(peer, &input);
        serve(meeting);
    }
    for (int i = 0; i < count; i++)
        close(peers[i]);
    serve(meeting);
    weft_meeting_destroy(meeting);
    return 0;
}
