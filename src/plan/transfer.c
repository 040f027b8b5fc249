/* Cuts sends and receives into slices. Both ends reach the same cut from the size alone. */
#include "plan/cut.h"
#include "plan/planner.h"

struct weft_transfer weft_plan_transfer(const struct weft_layout *layout,
                                        const struct weft_route *route, int peer, bool receiving,
                                        const void *input, void *output, size_t bytes)
{
    bool near = weft_same_group(route->address, route->addresses[peer], 0);
    const struct weft_channel *channel =
        near ? &layout->channels[WEFT_CHANNEL_PAIR] : &layout->far_pair;
    struct weft_cut cut =
        weft_cut_up(bytes, channel->lanes, channel->slot_bytes, (near ? 16 : 64) * WEFT_KIB);

    return (struct weft_transfer){
        .input = input,
        .output = output,
        .bytes = bytes,
        .slice_bytes = cut.slice_bytes,
        .chunks = cut.chunks,
        .lanes = (uint8_t)cut.lanes,
        .peer = (uint16_t)peer,
        .receiving = receiving,
    };
}
