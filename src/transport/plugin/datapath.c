/*
 * Turns one-sided puts into a plugin's sends and receives. The sender cuts each put into parts, and
 * announces them in header messages. For each header the receiver checks the target, and posts a
 * receive on the payload channel right there. Plugins match sends to receives in order, so every
 * payload lands in place. An empty part has no payload.
 *
 * A completed send need not have left the host. So each header message also acknowledges the parts
 * that its sender has reported, and DELIVERED waits for that.
 */
#include "transport/plugin/link.h"

#include "base/bytes.h"

/* A message is the count of acknowledged parts, and then headers with these offsets. */
#define ACKNOWLEDGEMENT_BYTES 4
enum { KEY_AT = 0, OFFSET_AT = 8, BYTES_AT = 16, TAG_AT = 20, FLAGS_AT = 24, HEADER_BYTES = 28 };

enum { ENDS_PUT = 1, CONFIRM = 2, POOLED = 4, ALL_FLAGS = 7 };

#define PART(side, count) (&(side).parts[(count) % WEFT_PLUGIN_WINDOW])

static bool fits(uint64_t at, uint32_t bytes, size_t room)
{
    return at <= room && bytes <= room - at;
}

/* Points the part at offset `at` of a registered region, the pool, or this peer's range. */
static bool locate(const struct weft_plugin_link *link, struct weft_plugin_part *part,
                   struct weft_plugin_region *region, uint64_t at)
{
    struct weft_net_peer_range range = link->range;

    if (region->region.key)
        range = (struct weft_net_peer_range){0, region->region.bytes};
    else if (part->flags & POOLED)
        range = (struct weft_net_peer_range){0, link->carrier->pool_bytes};
    if (!fits(at, part->bytes, range.bytes))
        return false;
    part->region = region;
    part->data = region->region.base + range.at + at;
    return true;
}

static bool cut_part(struct weft_plugin_link *link)
{
    const struct weft_net_put *put = weft_put_queue_at(&link->puts, 0);
    struct weft_plugin_part *part = PART(link->out, link->out.cut);
    uint32_t before = link->cut_bytes;
    bool is_last = put->bytes - before <= link->max_bytes;

    *part = (struct weft_plugin_part){.key = put->key,
                                      .at = put->at + before,
                                      .bytes = is_last ? put->bytes - before : link->max_bytes,
                                      .tag = put->tag,
                                      .flags = (is_last ? ENDS_PUT : 0) |
                                               (is_last && put->confirm ? CONFIRM : 0) |
                                               (put->pooled ? POOLED : 0)};
    if (!locate(link, part,
                put->source ? (struct weft_plugin_region *)put->source : link->carrier->outbox,
                (put->source || put->pooled ? put->from : put->at) + before))
        return weft_plugin_link_fail(
            link, "a put does not fit its range, pool or region; report this bug in Weft");
    link->out.cut++;
    link->cut_bytes = is_last ? 0 : before + part->bytes;
    if (is_last)
        weft_put_queue_pop(&link->puts);
    return true;
}

/* If the plugin has no room, nothing changes, and the message is written anew next time. */
static bool send_headers(struct weft_plugin_link *link)
{
    const struct weft_plugin_channel *channel = &link->channels[WEFT_HEADERS_OUT];
    unsigned slot = link->headers_out.posted % WEFT_PLUGIN_HEADER_DEPTH;
    unsigned char *message = link->messages[0][slot];
    void **request = &link->headers_out.requests[slot];
    uint32_t bytes = ACKNOWLEDGEMENT_BYTES, count = link->out.announced;

    weft_put32(message, link->in.reported);
    for (; count != link->out.cut && bytes + HEADER_BYTES <= WEFT_PLUGIN_MESSAGE_BYTES;
         count++, bytes += HEADER_BYTES) {
        const struct weft_plugin_part *part = PART(link->out, count);

        weft_put64(message + bytes + KEY_AT, part->key);
        weft_put64(message + bytes + OFFSET_AT, part->at);
        weft_put32(message + bytes + BYTES_AT, part->bytes);
        weft_put32(message + bytes + TAG_AT, part->tag);
        weft_put32(message + bytes + FLAGS_AT, part->flags);
    }
    if (!weft_plugin_link_check(link, "isend",
                                weft_plugin_send(&link->carrier->choice.plugin, channel->comm,
                                                 message, bytes, channel->messages_mr.handle,
                                                 request)) ||
        !*request)
        return false;
    link->headers_out.posted++;
    link->out.announced = count;
    link->in.acknowledged = link->in.reported;
    link->in.owes_acknowledgement = false;
    return link->carrier->moved = true;
}

/* Posts the send or the receive of a part's payload. False if it must be tried again. */
static bool post_payload(struct weft_plugin_link *link, struct weft_plugin_part *part,
                         enum weft_plugin_channel_id channel)
{
    bool is_out = channel == WEFT_PAYLOADS_OUT;
    unsigned *in_flight = is_out ? &link->out.in_flight : &link->in.in_flight;

    if (part->bytes == 0)
        return true;
    if (*in_flight == WEFT_PLUGIN_PAYLOAD_DEPTH)
        return false;
    const struct weft_plugin_mr *mr = weft_plugin_region_mr(part->region, link, channel);
    if (!mr)
        return false;
    int result = (is_out ? weft_plugin_send : weft_plugin_receive)(
        &link->carrier->choice.plugin, link->channels[channel].comm, part->data, part->bytes,
        mr->handle, &part->request);
    if (!weft_plugin_link_check(link, is_out ? "isend" : "irecv", result) || !part->request)
        return false;
    ++*in_flight;
    return link->carrier->moved = true;
}

/* Nothing new starts once the peer has hung up. */
void weft_plugin_datapath_send(struct weft_plugin_link *link)
{
    while (!link->deadline && link->puts.count > 0 &&
           link->out.cut - link->out.delivered < WEFT_PLUGIN_WINDOW)
        cut_part(link);
    while (!link->deadline &&
           (link->out.announced != link->out.cut || link->in.owes_acknowledgement) &&
           link->headers_out.posted - link->headers_out.done < WEFT_PLUGIN_HEADER_DEPTH &&
           send_headers(link))
        continue;
    while (!link->deadline && link->out.posted != link->out.announced &&
           post_payload(link, PART(link->out, link->out.posted), WEFT_PAYLOADS_OUT))
        link->out.posted++;
}

static void complete_sends(struct weft_plugin_link *link)
{
    int bytes;

    while (link->headers_out.done != link->headers_out.posted &&
           weft_plugin_link_test(
               link, &link->headers_out.requests[link->headers_out.done % WEFT_PLUGIN_HEADER_DEPTH],
               &bytes))
        link->headers_out.done++;
    for (; link->out.sent != link->out.posted; link->out.sent++) {
        struct weft_plugin_part *part = PART(link->out, link->out.sent);

        if (part->bytes > 0 && !weft_plugin_link_test(link, &part->request, &bytes))
            return;
        link->out.in_flight -= part->bytes > 0;
    }
}

static bool take_headers(struct weft_plugin_link *link, const unsigned char *message, int bytes)
{
    if (bytes < ACKNOWLEDGEMENT_BYTES || bytes > WEFT_PLUGIN_MESSAGE_BYTES ||
        (bytes - ACKNOWLEDGEMENT_BYTES) % HEADER_BYTES != 0)
        return false;
    uint32_t acknowledged = weft_get32(message);
    if (acknowledged - link->out.acknowledged > link->out.announced - link->out.acknowledged)
        return false;
    link->out.acknowledged = acknowledged;
    for (const unsigned char *header = message + ACKNOWLEDGEMENT_BYTES; header < message + bytes;
         header += HEADER_BYTES) {
        struct weft_plugin_part part = {.key = weft_get64(header + KEY_AT),
                                        .at = weft_get64(header + OFFSET_AT),
                                        .bytes = weft_get32(header + BYTES_AT),
                                        .tag = weft_get32(header + TAG_AT),
                                        .flags = weft_get32(header + FLAGS_AT)};

        if (link->in.announced - link->in.reported == WEFT_PLUGIN_WINDOW ||
            part.bytes > link->max_bytes || part.tag > INT32_MAX || part.flags > ALL_FLAGS)
            return false;
        *PART(link->in, link->in.announced++) = part;
    }
    return true;
}

static void receive_headers(struct weft_plugin_link *link)
{
    const struct weft_plugin_channel *channel = &link->channels[WEFT_HEADERS_IN];
    void **requests = link->headers_in.requests;
    int bytes;

    while (link->headers_in.done != link->headers_in.posted) {
        unsigned slot = link->headers_in.done % WEFT_PLUGIN_HEADER_DEPTH;

        if (!weft_plugin_link_test(link, &requests[slot], &bytes))
            break;
        link->headers_in.done++;
        if (!take_headers(link, link->messages[1][slot], bytes))
            weft_plugin_link_fail(link, WEFT_PLUGIN_BROKEN_RULES);
    }
    while (!link->deadline &&
           link->headers_in.posted - link->headers_in.done < WEFT_PLUGIN_HEADER_DEPTH) {
        unsigned slot = link->headers_in.posted % WEFT_PLUGIN_HEADER_DEPTH;
        int result = weft_plugin_receive(&link->carrier->choice.plugin, channel->comm,
                                         link->messages[1][slot], WEFT_PLUGIN_MESSAGE_BYTES,
                                         channel->messages_mr.handle, &requests[slot]);

        if (!weft_plugin_link_check(link, "irecv", result) || !requests[slot])
            return;
        link->headers_in.posted++;
    }
}

/* The key is looked up as late as possible, since the region may go while the part waits. */
static bool post_receive(struct weft_plugin_link *link, struct weft_plugin_part *part)
{
    struct weft_plugin_region *region =
        part->key ? LIST_FIRST(&link->carrier->regions) : link->carrier->inbox;

    while (region && region->region.key != part->key)
        region = LIST_NEXT(region, entry);
    if (!region || !locate(link, part, region, part->at))
        return weft_plugin_link_fail(link, "it put outside the memory that is registered for it");
    return post_payload(link, part, WEFT_PAYLOADS_IN);
}

/* The GPU may not see what a device wrote until a flush. No request means that none is needed. */
static bool finish_receive(struct weft_plugin_link *link, struct weft_plugin_part *part)
{
    const struct weft_plugin_functions *functions = link->carrier->choice.plugin.functions;
    void *data = part->data;
    int bytes;

    if (part->bytes == 0)
        return true;
    if (!weft_plugin_link_test(link, &part->request, &bytes))
        return false;
    if (bytes != (int)part->bytes)
        return weft_plugin_link_fail(link, WEFT_PLUGIN_BROKEN_RULES);
    if (!part->region->on_gpu || !functions->flush)
        return true;
    void *mr = weft_plugin_region_mr(part->region, link, WEFT_PAYLOADS_IN)->handle;
    return weft_plugin_link_check(link, "iflush",
                                  functions->flush(link->channels[WEFT_PAYLOADS_IN].comm, 1, &data,
                                                   &bytes, &mr, &part->request));
}

void weft_plugin_datapath_complete(struct weft_plugin_link *link)
{
    int bytes;

    complete_sends(link);
    receive_headers(link);
    while (link->in.posted != link->in.announced && !link->fault[0] &&
           (!link->has_hung_up || PART(link->in, link->in.posted)->bytes == 0) &&
           post_receive(link, PART(link->in, link->in.posted)))
        link->in.posted++;
    while (link->in.received != link->in.posted && !link->fault[0] &&
           finish_receive(link, PART(link->in, link->in.received)))
        link->in.received++;
    for (; link->in.flushed != link->in.received; link->in.flushed++) {
        struct weft_plugin_part *part = PART(link->in, link->in.flushed);

        if (part->request && !weft_plugin_link_test(link, &part->request, &bytes))
            return;
        link->in.in_flight -= part->bytes > 0;
    }
}

/* Returns whether there was anything to report. A callback may detach the link. */
bool weft_plugin_datapath_report(struct weft_plugin_link *link)
{
    const struct weft_net_callbacks *callbacks = &link->carrier->callbacks;
    bool moved = false;

    while (link->socket >= 0 && link->out.delivered != link->out.sent &&
           link->out.delivered != link->out.acknowledged) {
        const struct weft_plugin_part *part = PART(link->out, link->out.delivered++);

        moved = true;
        if (part->flags & CONFIRM)
            callbacks->on_event(callbacks->context, WEFT_NET_DELIVERED, link->peer, part->tag);
    }
    while (link->socket >= 0 && link->in.reported != link->in.flushed) {
        const struct weft_plugin_part *part = PART(link->in, link->in.reported++);

        moved = true;
        if (part->flags & CONFIRM ||
            link->in.reported - link->in.acknowledged >= WEFT_PLUGIN_WINDOW / 2)
            link->in.owes_acknowledgement = true;
        if (part->flags & ENDS_PUT)
            callbacks->on_event(callbacks->context, WEFT_NET_ARRIVED, link->peer, part->tag);
    }
    return moved;
}
