/* Tells remote peers how many large calls we have launched, and opens our gates on their counts. */
#include "transport/proxy/internal.h"

#include "format/gate.h"

#define COUNT_BITS 16

void weft_proxy_announce(struct weft_proxy *proxy, struct weft_proxy_request request)
{
    struct weft_tag tag = {.protocol = WEFT_PROTOCOL_P2P,
                           .kind = WEFT_PUT_ANNOUNCE,
                           .mark = (uint32_t)request.mark << COUNT_BITS | request.bytes};

    weft_net_put(proxy->net, proxy->remote.links[request.remote].peer,
                 &(struct weft_net_put){.tag = weft_tag_pack(tag), .overtakes = true});
}

bool weft_proxy_take_announcement(struct weft_proxy *proxy, const struct weft_remote_link *link,
                                  struct weft_tag tag)
{
    struct weft_remote_links *remote = &proxy->remote;
    struct weft_host_flags *host_flags = proxy->host_flags;
    int kind = (int)(tag.mark >> COUNT_BITS);

    if (link->protocol != WEFT_PROTOCOL_P2P || kind >= WEFT_GATE_KINDS)
        return false;
    struct weft_arrivals *in =
        weft_arrivals_in(weft_remote_in_flags(remote->flags.base, link), link->lanes);
    struct weft_arrivals *out =
        weft_arrivals_in(weft_remote_out_flags(remote, remote->flags.base, link), link->lanes);
    uint16_t before = in->announced.of[kind], count = (uint16_t)tag.mark;

    __atomic_store_n(&in->announced.of[kind], count, __ATOMIC_RELAXED);
    /* Pairs with the kernel's fence as it closes a gate: we see what it awaits, or it sees this. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (weft_gate_passed(before, count, __atomic_load_n(&out->awaited.of[kind], __ATOMIC_RELAXED)))
        __atomic_store_n(weft_gate_has_own_doorbell(kind, true)
                             ? &host_flags->doorbells[link->own_doorbell]
                             : &host_flags->any_doorbell,
                         1, __ATOMIC_RELAXED);
    return true;
}
