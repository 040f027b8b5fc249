// How a kernel asks the proxy to send to another host, and waits until that has been delivered.
#pragma once

#include "team.cuh"

// Appends a request to the proxy's queue. If `fenced`, it first releases what the team wrote before
// its last barrier; that fence pairs with the proxy's acquire as it reads the request.
__device__ __forceinline__ void post_request(const weft_queue &queue, weft_proxy_request request,
                                             bool fenced)
{
    weft_request_words words = weft_request_pack(request);
    weft_request_words *entry = &queue.requests[atomicAdd(queue.tail, 1) & queue.mask];
    if (fenced)
        fence_release();
    store_pair(entry, words.what, words.mark);
}

// Call on one thread, once the rank has been aborted. Waits until the network has done with its
// registered buffers, which takes the proxy 0.1 s at most, unless the process has been stopped.
__device__ __forceinline__ void await_end_of_access(const weft_host_flags *host_flags)
{
    constexpr uint64_t TIMEOUT_NS = 2'000'000'000;
    // Pairs with weft_proxy_begin_access(): we see its flag, or it sees the abort.
    __threadfence_system();
    uint64_t deadline = now_ns() + TIMEOUT_NS;
    while (load_acquire(&host_flags->proxy_has_access) && now_ns() < deadline)
        __nanosleep(20000);
}

// Waits until the proxy has delivered the slices of all requests so far, or a later launch exists
// that will wait for them. Call on the whole team, after a barrier that follows its last request.
// `report_wait` tells the monitor which call waits. Returns false on the whole team after an abort.
template <typename ReportWait>
__device__ __forceinline__ bool await_delivery(const weft_block_range &block_range,
                                               ReportWait report_wait)
{
    const weft_dev_comm &dev_comm = block_range.dev_comm;
    weft_delivery *delivery = &dev_comm.host_flags->delivery;
    uint32_t requests = team_thread() == 0 ? load_relaxed(dev_comm.queue.tail) : 0;
    bool alive = true;
    for (SpinCounter spins; team_thread() == 0 && alive;) {
        static_assert(offsetof(weft_delivery, launches) == 4, "one load");
        uint64_t both = load_relaxed(reinterpret_cast<const uint64_t *>(delivery));
        if (block_range.serial && int32_t(uint32_t(both >> 32) - block_range.serial) > 0)
            break;
        // Stored on every poll, since another team may overwrite `wanted` with a lower count.
        store_relaxed(&delivery->wanted, requests);
        if (weft_count_reached(uint32_t(both), requests))
            break;
        if (spins.check_is_due()) {
            if (uint8_t *seen =
                    weft_delivery_watch(dev_comm.recorder, load_relaxed(&delivery->late)))
                store_byte(seen, 1);
            report_wait();
            alive = !is_aborted(dev_comm);
        }
    }
    return team_all(alive);
}
