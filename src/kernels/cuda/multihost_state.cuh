// What a team keeps in shared memory while it runs a plan on several hosts.
#pragma once

#include "multihost_fifo.cuh"

constexpr int MULTIHOST_SPANS = 384;

// Hops whose sources and targets have been worked out: one hop, or a batch of hops of one cursor
// that each copy one slice to one target.
struct PreparedHops {
    weft_hop hop;   // in a batch, the first
    uint16_t first; // index in MultihostState.spans of its sources, which its targets follow
    uint16_t sources, targets; // `sources` is 0 while nothing is prepared
    uint8_t cursor;            // index in MultihostState.cursors
    uint8_t ready;             // how many of the hops can run now, counted from the first
    bool is_batch, is_aligned;
};

// The chunks [chunk, end) that one stage of one lane has yet to take.
struct MultihostCursor {
    uint32_t chunk, end;
    uint8_t stage, lane;
};

struct MultihostState {
    Span spans[MULTIHOST_SPANS];
    HopFifo fifos[MULTIHOST_SPANS];
    // A reduction's factor for each source; in a batch, each hop's chunk.
    uint64_t scalars[MULTIHOST_SPANS];
    PreparedHops prepared[WEFT_MAX_STAGES];
    MultihostCursor cursors[WEFT_MAX_STAGES * WEFT_MAX_MULTIHOST_LANES];
    // By lane: the cursor that hands slices from other hosts to local ranks, if this team has it.
    uint8_t distribution_cursors[WEFT_MAX_MULTIHOST_LANES];
    uint32_t cursor_count;
};
