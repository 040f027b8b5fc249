/*
 * Pairs our interfaces with a peer's, one to one and the likeliest pair first: that of the main
 * connection, then those on one subnet, then those whose addresses have the longest common prefix.
 * Ties go in order, so that two hosts' second interfaces on a subnet meet. An interface that is
 * left over shares a partner on its subnet.
 */
#include "transport/net/interface_pairs.h"

#include <string.h>

/* Scores that beat any length of a common prefix. */
enum { SAME_SUBNET = 200, MAIN_CONNECTION };

struct pairing {
    const struct weft_interfaces *own;
    const struct weft_net_info *peer;
    struct weft_address main_from, main_to;
    /* How many paths each interface has been given so far, by the interface's number. */
    unsigned own_uses[WEFT_ADDRESSES_MAX + 1], peer_uses[WEFT_ADDRESSES_MAX + 1];
};

static bool are_equal(const struct weft_address *a, const struct weft_address *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* Scores our address `i` with the peer's address `k`. Higher is better, and 0 is unusable. */
static int score(const struct pairing *pairing, unsigned i, unsigned k)
{
    const struct weft_interface *from = &pairing->own->of[i];
    const struct weft_address *to = &pairing->peer->endpoint.addresses[k];
    unsigned number = pairing->peer->interfaces[k].number;
    unsigned own_uses = pairing->own_uses[from->number], peer_uses = pairing->peer_uses[number];

    if (!from->number || !number || from->address.length != to->length || (own_uses && peer_uses) ||
        weft_interfaces_find(pairing->own, to))
        return 0;
    int bits = weft_address_equal_bits(&from->address, to), uses = (int)(own_uses + peer_uses);
    if (uses > 0)
        return bits >= from->subnet_bits ? WEFT_PATHS_MAX + 1 - uses : 0;
    if (are_equal(&from->address, &pairing->main_from) && are_equal(to, &pairing->main_to))
        return 2 * WEFT_PATHS_MAX + MAIN_CONNECTION;
    return 2 * WEFT_PATHS_MAX + (bits >= from->subnet_bits ? SAME_SUBNET : bits);
}

/* Names the device to bind to only where the routing table would pick another. */
static struct weft_path make_path(const struct pairing *pairing, unsigned i, unsigned k)
{
    const struct weft_interface *from = &pairing->own->of[i];
    const struct weft_net_info *peer = pairing->peer;
    struct weft_path path = {
        .from.address = from->address,
        .to = peer->endpoint.addresses[k],
        .port = peer->interfaces[k].is_shadowed ? peer->shadowed_port : peer->endpoint.port,
        .interface = from->number,
        .megabits = from->megabits,
    };
    struct weft_address source;
    const struct weft_interface *routed =
        weft_tcp_route(&path.to, &source) ? weft_interfaces_find(pairing->own, &source) : NULL;

    if (!routed || routed->number != from->number)
        memcpy(path.from.device, from->device, IF_NAMESIZE);
    return path;
}

/* Makes `*path` from the best pair that is left. Returns false if there is none. */
static bool take_best(struct pairing *pairing, struct weft_path *path)
{
    unsigned best_i = 0, best_k = 0;
    int best = 0;

    for (unsigned i = 0; i < pairing->own->count; i++) {
        for (unsigned k = 0; k < pairing->peer->endpoint.count; k++) {
            int candidate = score(pairing, i, k);

            if (candidate > best) {
                best = candidate;
                best_i = i;
                best_k = k;
            }
        }
    }
    if (best == 0)
        return false;
    pairing->own_uses[pairing->own->of[best_i].number]++;
    pairing->peer_uses[pairing->peer->interfaces[best_k].number]++;
    *path = make_path(pairing, best_i, best_k);
    return true;
}

unsigned weft_paths_find(const struct weft_interfaces *own, const struct weft_net_info *peer,
                         int socket, struct weft_path paths[WEFT_PATHS_MAX])
{
    struct pairing pairing = {.own = own, .peer = peer};
    unsigned count = 0;

    weft_tcp_ends(socket, &pairing.main_from, &pairing.main_to);
    while (count < WEFT_PATHS_MAX && take_best(&pairing, &paths[count]))
        count++;
    return count == 1 && !(own->are_chosen && paths[0].from.device[0]) ? 0 : count;
}
