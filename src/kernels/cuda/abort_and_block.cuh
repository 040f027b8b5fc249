// How a launch gives up when a team cannot finish its work, after an abort or a failure.
#pragma once

#include "proxy_requests.cuh"

// Call on one thread of the team. The rank's later kernels will then do nothing. One thread of the
// launch stays here until the program aborts, so that nothing later in the stream runs on a bad
// result. All other blocks exit, which frees their SMs for the process's other streams.
static __device__ __noinline__ void abort_and_block(const weft_dev_comm &dev_comm,
                                                    uint32_t stream_bit)
{
    weft_host_flags *host_flags = dev_comm.host_flags;
    *dev_comm.abort_latch = 1;
    // If the rank has neither aborted nor failed, this launch was a graph replay while suspended.
    if (!load_relaxed(&host_flags->aborted) && !load_relaxed(&host_flags->fault))
        store_relaxed(&host_flags->suspension, uint32_t(WEFT_REPLAYED_WHILE_SUSPENDED));
    if (atomicOr(&weft_exec_state_of(&dev_comm)->blocked_streams, stream_bit) & stream_bit)
        return;
    while (!load_relaxed(&host_flags->aborted))
        __nanosleep(20000);
    await_end_of_access(host_flags);
}
