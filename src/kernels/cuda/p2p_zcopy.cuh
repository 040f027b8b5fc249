// The handshake by which a receive offers its registered buffer to a local sender, on one lane.
#pragma once

#include "format/p2p_zcopy.h"
#include "zcopy.cuh"

// Offers our receive buffer to the sender, which has it mapped at `address`.
__device__ __forceinline__ void make_offer(const FifoFlags &flags, uint64_t word, uint64_t address)
{
    store_relaxed(&flags.out->offer.output, address);
    // Releases the address, and our earlier accesses to the buffer. Pairs with accept_offer().
    fence_release();
    store_relaxed(&flags.out->zcopy_state, word);
}

__device__ __forceinline__ uint64_t read_offer(const FifoFlags &flags)
{
    return load_relaxed(&flags.in->zcopy_state);
}

// Tells the receiver that we will write to its buffer. False if its offer `word` has gone.
__device__ __forceinline__ bool accept_offer(const FifoFlags &flags, uint64_t word)
{
    store_relaxed(&flags.out->accepted_offer, word);
    // Acquires what make_offer() released. It also pairs with the fence in await_sender(): we see
    // the offer gone, or the receiver sees our acceptance.
    __threadfence_system();
    return read_offer(flags) == word;
}

__device__ __forceinline__ char *offered_buffer(const FifoFlags &flags)
{
    return reinterpret_cast<char *>(load_relaxed(&flags.in->offer.output));
}

// Takes back our offer or our acceptance. A sender needs no fence, since each slice that it wrote
// was followed by the one in FifoFlags::signal().
__device__ __forceinline__ void take_back(const FifoFlags &flags, bool receiving)
{
    store_relaxed(receiving ? &flags.out->zcopy_state : &flags.out->accepted_offer,
                  WEFT_P2P_NO_OFFER);
}

// After an abort and take_back(): waits until the sender writes no more. A live sender looks at the
// offer between slices, so only a dead one makes this time out.
__device__ __forceinline__ void await_sender(const FifoFlags &flags, uint64_t word)
{
    // Pairs with the fence in accept_offer().
    __threadfence_system();
    uint64_t deadline = now_ns() + WITHDRAW_TIMEOUT_NS;
    while (load_relaxed(&flags.in->accepted_offer) == word && now_ns() < deadline)
        __nanosleep(1000);
    // Acquires the sender's last writes, so that none lands after the program's next.
    __threadfence_system();
}
