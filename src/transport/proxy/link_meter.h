/*
 * Measures how fast a rank's network link can send. A mean would not show a slow link, since all
 * ranks of a collective go at the pace of the slowest. But a burst that starts on an idle link runs
 * at the link's own speed at first. The bytes delivered since its start, over the time since then,
 * are never above that speed, so the highest such rate is the best estimate.
 */
#ifndef WEFT_TRANSPORT_PROXY_LINK_METER_H
#define WEFT_TRANSPORT_PROXY_LINK_METER_H

#include "base/clock.h"

#include <stdatomic.h>
#include <stdbool.h>

/* A smaller put starts no burst, and a smaller burst shows the link's latency and not its speed. */
#define WEFT_METER_LEAST_PUT_BYTES 4096
#define WEFT_METER_LEAST_BURST_BYTES 262144

/* Starts as zeros. */
struct weft_link_meter {
    /* The monitor takes these two, and leaves 0. */
    _Atomic uint64_t peak_bytes_per_s, bytes;
    int64_t burst_since_ns; /* 0 while the link is idle */
    uint64_t burst_bytes;
};

static inline void weft_meter_send(struct weft_link_meter *meter, size_t bytes)
{
    if (bytes >= WEFT_METER_LEAST_PUT_BYTES && meter->burst_since_ns == 0) {
        meter->burst_since_ns = weft_now_ns();
        meter->burst_bytes = 0;
    }
}

/* Call when a put is delivered. `is_idle` says that it was the last one under way. */
static inline void weft_meter_deliver(struct weft_link_meter *meter, size_t bytes, bool is_idle)
{
    bytes = bytes >= WEFT_METER_LEAST_PUT_BYTES ? bytes : 0;
    meter->burst_bytes += bytes;
    if (bytes && meter->burst_bytes >= WEFT_METER_LEAST_BURST_BYTES) {
        double ns = (double)(weft_now_ns() - meter->burst_since_ns + 1);
        uint64_t speed = (uint64_t)((double)meter->burst_bytes * WEFT_NS_PER_S / ns);

        atomic_fetch_add_explicit(&meter->bytes, bytes, memory_order_relaxed);
        if (speed > atomic_load_explicit(&meter->peak_bytes_per_s, memory_order_relaxed))
            atomic_store_explicit(&meter->peak_bytes_per_s, speed, memory_order_relaxed);
    }
    if (is_idle)
        meter->burst_since_ns = 0;
}

#endif
