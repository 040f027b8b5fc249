#include "transport/proxy/buffer_access.h"

#include "base/clock.h"

/* How long accesses may go on after an abort. It also lets a diagnosis reach the peers first. */
#define GRACE_NS (100 * WEFT_NS_PER_MS)

static bool is_stopped(const struct weft_proxy *proxy)
{
    return __atomic_load_n(&proxy->host_flags->aborted, __ATOMIC_SEQ_CST) ||
           atomic_load(&proxy->access.is_cancelled);
}

/*
 * We set `proxy_has_access` and then check for an abort, while the executor sees the abort and then
 * checks that flag. So either it waits for this access, or the access does not begin.
 */
bool weft_proxy_begin_access(struct weft_proxy *proxy, int peer)
{
    if (proxy->access.count == 0)
        __atomic_store_n(&proxy->host_flags->proxy_has_access, 1, __ATOMIC_SEQ_CST);
    proxy->remote.peers[peer].accesses++;
    proxy->access.count++;
    if (!is_stopped(proxy) && !proxy->remote.peers[peer].closed)
        return true;
    weft_proxy_end_access(proxy, peer, 1);
    if (!proxy->remote.peers[peer].closed)
        weft_net_hang_up(proxy->net, peer);
    return false;
}

void weft_proxy_end_access(struct weft_proxy *proxy, int peer, uint32_t most)
{
    uint32_t *accesses = &proxy->remote.peers[peer].accesses;
    uint32_t count = most < *accesses ? most : *accesses;

    *accesses -= count;
    proxy->access.count -= count;
    /* Pairs with the acquire of an executor that waits, which may then reuse its buffers. */
    if (proxy->access.count == 0)
        __atomic_store_n(&proxy->host_flags->proxy_has_access, 0, __ATOMIC_RELEASE);
}

int64_t weft_proxy_check_access(struct weft_proxy *proxy, int64_t now)
{
    if (proxy->access.count == 0 || !is_stopped(proxy))
        return INT64_MAX;
    if (proxy->access.deadline == 0)
        proxy->access.deadline = now + GRACE_NS;
    if (now < proxy->access.deadline)
        return proxy->access.deadline;
    for (int peer = 0; peer < proxy->remote.nranks; peer++)
        if (proxy->remote.peers[peer].accesses > 0)
            weft_net_hang_up(proxy->net, peer);
    return INT64_MAX;
}
