// Works out one link's ends of a step's move.
#pragma once

#include "port.cuh"

template <bool PADS>
struct Stage {
    const weft_plan &plan;
    uint32_t lane;
    int link; // the one that this thread looks after
    bool own;
    uint32_t mark; // for packed flags

    // `traffic` counts the slices that come before this step's, and is advanced past them.
    // Returns whether the ends are even.
    __device__ __forceinline__ bool operator()(const weft_step &step, uint32_t round,
                                               const Port &port, weft_traffic &traffic,
                                               Move move) const
    {
        int source = weft_set_find(step.from, link), target = weft_set_find(step.to, link);
        bool keeps = step.kind == WEFT_STEP_KEEP;
        int position = keeps && link < step.parts ? link : max(source, target);
        if (position < 0)
            return true;
        weft_slice slice = weft_step_slice(&plan, &step, round, lane, position);
        uint32_t bytes = step.parts && !keeps && own ? 0 : slice.bytes;
        End from = user_end(plan.input + step.input_at + slice.at, bytes);
        End to = user_end(plan.output + step.output_at + slice.at, bytes);
        if (source >= 0 && !own)
            from = port.source(traffic.receives++, PADS ? padded(bytes) : bytes);
        if (target >= 0 && !own)
            to = port.target(traffic.sends++, PADS ? padded(bytes) : bytes);
        if (!PADS && !own) {
            from.flag |= source >= 0 ? mark * FLAG_COUNTS : 0;
            to.flag |= target >= 0 ? mark * FLAG_COUNTS : 0;
        }
        if (step.parts)
            source = target = position;
        if (source >= 0)
            move.from[source] = from;
        if (target >= 0)
            move.to[target] = to;
        return (source < 0 || is_even(from)) && (target < 0 || is_even(to));
    }
};
