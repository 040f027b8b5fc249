/* Makes a rank's first connection, to the root of the bootstrap tree. */
#include "bootstrap/dial.h"
#include "bootstrap/id.h"
#include "bootstrap/server.h"
#include "weft/log.h"

#include <errno.h>

/* How long rank 0 waits for its port, which rank 0 of the last communicator may still have. */
#define PORT_WAIT_NS (2 * WEFT_NS_PER_S)

/* The pause between tries grows with the wait, so that thousands of ranks do not flood a host. */
static weft_status back_off(const struct weft_caller *caller, int64_t since)
{
    int64_t pause = (weft_now_ns() - since) / 4;
    int64_t until = weft_now_ns() + (pause < WEFT_NS_PER_S ? pause : WEFT_NS_PER_S);

    do {
        int64_t left_ms = (until - weft_now_ns()) / WEFT_NS_PER_MS;
        WEFT_TRY(
            weft_dial_wait(caller, -1, 0, left_ms > WEFT_DIAL_CANCEL_MS ? WEFT_DIAL_CANCEL_MS : 1));
    } while (weft_now_ns() < until);
    return WEFT_OK;
}

/* If another rank 0 has the port, this one joins it, so that all ranks learn of the mistake. */
static weft_status become_root(const struct weft_caller *caller, struct weft_id *id,
                               const struct weft_endpoint *root, struct weft_dial_outcome *outcome)
{
    int64_t since = weft_now_ns();
    char address[WEFT_ADDRESS_TEXT_MAX];
    int error;

    do {
        WEFT_TRY(weft_server_open_static(id, root, &error));
        WEFT_TRY(
            weft_dial(caller, id, root, error ? since + PORT_WAIT_NS : WEFT_DIAL_NEVER, outcome));
        if (!error || outcome->fd >= 0)
            return WEFT_OK;
        WEFT_TRY(back_off(caller, since));
    } while (error == EADDRINUSE && weft_now_ns() - since < PORT_WAIT_NS);

    weft_address_text(&root->addresses[0], root->port, address);
    errno = error;
    return weft_fail(WEFT_ERR_SYSTEM, caller->rank,
                     "cannot listen at %s: %m; set NCCL_COMM_ID to a free port on rank 0's host",
                     address);
}

static weft_status await_root(const struct weft_caller *caller, const struct weft_id *id,
                              const struct weft_endpoint *root, struct weft_dial_outcome *outcome)
{
    int64_t since = weft_now_ns();

    for (bool warned = false;;) {
        WEFT_TRY(weft_dial(caller, id, root, WEFT_DIAL_NEVER, outcome));
        if (outcome->fd >= 0)
            return WEFT_OK;
        if (!warned && weft_now_ns() - since > WEFT_DIAL_WARN_NS) {
            warned = true;
            weft_log_warning(caller->rank,
                             "still waiting for rank 0 at %s; check that it is running there, with "
                             "the same NCCL_COMM_ID and the same Weft",
                             outcome->report);
        }
        WEFT_TRY(back_off(caller, since));
    }
}

weft_status weft_dial_root(const struct weft_caller *caller, struct weft_id *id,
                           const struct weft_endpoint *root, int *fd)
{
    struct weft_dial_outcome outcome;

    if (!weft_id_is_static(id))
        WEFT_TRY(weft_dial(caller, id, root, WEFT_DIAL_NEVER, &outcome));
    else if (caller->rank == 0)
        WEFT_TRY(become_root(caller, id, root, &outcome));
    else
        WEFT_TRY(await_root(caller, id, root, &outcome));
    *fd = outcome.fd;
    if (*fd >= 0)
        return WEFT_OK;
    return weft_fail(
        WEFT_ERR_REMOTE, caller->rank,
        "nobody answers for this unique ID: it was already used, the process that made "
        "it has gone, or that host is out of reach; tried %s; make a new ID for each "
        "communicator, and check NCCL_SOCKET_IFNAME there",
        outcome.report);
}
