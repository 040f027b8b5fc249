#include "bootstrap/link.h"

#include "base/clock.h"
#include "socket/tcp.h"
#include "weft/log.h"

#include <errno.h>
#include <stdlib.h>

struct weft_link *weft_link_accept(int listener)
{
    int fd = weft_tcp_accept(listener);
    if (fd < 0)
        return NULL;

    struct weft_link *link = malloc(sizeof *link);
    if (!link) {
        weft_tcp_reset(fd);
        errno = ENOMEM;
        return NULL;
    }
    *link = (struct weft_link){.fd = fd, .accepted_at = weft_now_ns(), .rank = WEFT_NO_RANK};
    return link;
}

static uint64_t wanted_bytes(const struct weft_link *link)
{
    if (!link->meeting)
        return WEFT_ID_BYTES;
    if (link->input_bytes < WEFT_WIRE_HEADER_BYTES)
        return WEFT_WIRE_HEADER_BYTES;
    return WEFT_WIRE_HEADER_BYTES + (uint64_t)weft_wire_length(link->input);
}

enum weft_link_progress weft_link_read(struct weft_link *link)
{
    for (uint64_t wanted; (wanted = wanted_bytes(link)) > link->input_bytes;) {
        if (wanted > sizeof link->input)
            return WEFT_LINK_BROKEN;
        ssize_t received =
            weft_tcp_receive(link->fd, link->input + link->input_bytes, wanted - link->input_bytes);
        if (received <= 0)
            return received < 0 ? WEFT_LINK_BROKEN : WEFT_LINK_PARTIAL;
        link->input_bytes += (size_t)received;
    }
    link->input_bytes = 0;
    return WEFT_LINK_WHOLE;
}

bool weft_link_flush(struct weft_link *link)
{
    if (link->output_left > 0) {
        ssize_t sent = weft_tcp_send(link->fd, link->output, link->output_left);

        /* A broken link is left for the next read to find: the rank's last words come first. */
        size_t done = sent < 0 ? link->output_left : (size_t)sent;
        link->output += done;
        link->output_left -= done;
    }
    link->blocked = link->output_left > 0;
    return !link->blocked;
}

void weft_link_sweep(struct weft_link **list, bool all)
{
    while (*list) {
        struct weft_link *link = *list;
        if (all || link->finished) {
            *list = link->next;
            weft_tcp_reset(link->fd);
            free(link);
        } else {
            list = &link->next;
        }
    }
}
