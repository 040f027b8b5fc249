// The spinning gate: a kernel of one warp that keeps a launch of many blocks off the GPU until
// every peer has reached the same call. A late peer may need most of the SMs for the program's own
// kernel before it can get there. Thread i waits for the group signature that peer i sends as it
// starts a launch.
#pragma once

#include "abort_and_block.cuh"
#include "parallel_group.cuh"

__device__ __forceinline__ void await_all_peers(const weft_spinning_gate_args &args)
{
    const weft_dev_comm &dev_comm = args.dev_comm;
    int link = warp_thread();
    await_previous_kernel();
    weft_op_count op_count = dev_comm.op_counts[0];
    bool alive = !load_relaxed(dev_comm.abort_latch);
    if (alive && is_ll_peer(dev_comm, link)) {
        const weft_link &peer = dev_comm.protocols[WEFT_PROTOCOL_LL].of[link];
        store_relaxed(&peer.out_flags->group_signature,
                      signature_of(dev_comm, op_count.calls, args.plan_count, args.history,
                                   args.has_parallel));
        alive = await_link({dev_comm, args.first, op_count, 0}, link, [&] {
            return weft_group_signature_is_beyond(load_relaxed(&peer.in_flags->group_signature),
                                                  op_count.calls);
        });
    }
    if (__all_sync(~0u, alive))
        release_next_kernel();
    else if (link == 0)
        abort_and_block(dev_comm, WEFT_CALL_STREAM);
}
