/* A rank's side of the bootstrap, which runs on the thread that calls init. */
#include "bootstrap/bootstrap.h"

#include "base/random.h"
#include "bootstrap/comm_id_setting.h"
#include "bootstrap/id.h"
#include "io/interface_list.h"
#include "io/stall_timeout.h"

#include <errno.h>
#include <stdlib.h>

/* In place of a RESULT's size, when none is expected. */
#define NO_RESULT (-1)

struct weft_bootstrap {
    struct weft_id id;         /* becomes the instance ID once the root has answered */
    struct weft_caller given;  /* as passed to weft_bootstrap_join() */
    struct weft_caller caller; /* the same, with a `check` that adds the timeout */
    int nranks;
    struct weft_uplink up;   /* carries the rank's records */
    struct weft_uplink root; /* connected only while the rank follows a redirection */
    bool has_node;
    struct weft_id node; /* the rank's own inner node */
    struct weft_job job; /* unnamed, except while joining the root of a static ID */
    bool joined, local;
    struct weft_timeout timeout;
    int64_t waiting_since;
    char missing[WEFT_RANK_RANGES_BYTES]; /* the text of the latest MISSING in this wait, or "" */
    /* Functions in this file set this and return WEFT_ERR_REMOTE. report() then logs it. */
    struct weft_wire_failure failure;
    unsigned char in_root_process[]; /* by rank; all 0 until joined */
};

static weft_status fail_for_memory(int rank)
{
    return weft_fail(WEFT_ERR_SYSTEM, rank, "out of memory during init");
}

static void start_waiting(struct weft_bootstrap *bootstrap)
{
    bootstrap->waiting_since = weft_now_ns();
    bootstrap->timeout.reported = false;
    bootstrap->missing[0] = '\0';
}

static struct weft_wire_failure describe_wait(const struct weft_bootstrap *bootstrap,
                                              int64_t seconds, weft_setting limit)
{
    const char *unnamed = bootstrap->joined ? "other ranks" : "the process that made the unique ID";
    struct weft_wire_failure wait = {0};

    weft_wire_fail(
        &wait, WEFT_WIRE_FAULT_TIMEOUT, "init of %d ranks has waited %d s (%s) for %s; %s",
        bootstrap->nranks, (int)seconds, weft_config_name(limit),
        bootstrap->missing[0] ? bootstrap->missing : unnamed,
        bootstrap->joined ? "all ranks have joined, so look for one that is stopped or stuck"
                          : "every rank must call init, with the same unique ID");
    return wait;
}

static weft_status check_timeout(const void *context)
{
    struct weft_bootstrap *bootstrap = (struct weft_bootstrap *)context;
    struct weft_timeout *timeout = &bootstrap->timeout;

    /* A rank in a failed root's process hears last, and must not blame those that left first. */
    if (!bootstrap->joined && bootstrap->given.check && !weft_server_has_failed(&bootstrap->id))
        WEFT_TRY(bootstrap->given.check(bootstrap->given.context));
    int64_t waited = weft_now_ns() - bootstrap->waiting_since;
    if (weft_timeout_has_expired(timeout, waited)) {
        bootstrap->failure = describe_wait(bootstrap, timeout->limit_s, WEFT_SETTING_TIMEOUT);
        return WEFT_ERR_REMOTE;
    }
    if (weft_timeout_take_report(timeout, waited))
        weft_log_warning(
            bootstrap->caller.rank, "%s",
            describe_wait(bootstrap, timeout->report_s, WEFT_SETTING_STALL_REPORT).text);
    return WEFT_OK;
}

/* Sends what is queued, and reads. WEFT_OK for a RESULT of `bytes`; WEFT_IN_PROGRESS for none yet.
 */
static weft_status receive(struct weft_bootstrap *bootstrap, struct weft_uplink *from, void *result,
                           int64_t bytes)
{
    size_t limit = bytes > WEFT_WIRE_BODY_MAX ? bytes : WEFT_WIRE_BODY_MAX;
    struct weft_frame *frame;
    weft_status status = WEFT_ERR_REMOTE;

    while ((frame = weft_uplink_read(from, limit)) && weft_wire_is_missing(frame)) {
        memcpy(bootstrap->missing, frame->body, frame->bytes);
        bootstrap->missing[frame->bytes] = '\0';
        free(frame);
    }
    if (!frame && errno == EAGAIN)
        return WEFT_IN_PROGRESS;
    if (!frame && errno == ENOMEM)
        return fail_for_memory(bootstrap->caller.rank);
    if (!frame && errno != EPROTO) {
        weft_wire_lose(&bootstrap->failure, from->rank);
    } else if (frame && frame->kind == WEFT_WIRE_RESULT && (int64_t)frame->bytes == bytes) {
        if (bytes > 0)
            memcpy(result, frame->body, frame->bytes);
        status = WEFT_OK;
    } else if (!frame || !weft_wire_read_failure(&bootstrap->failure, frame)) {
        weft_wire_fail(&bootstrap->failure, WEFT_WIRE_FAULT_PEER,
                       "a process that the ranks meet through sent a malformed message; load the "
                       "same Weft in every process");
    }
    free(frame);
    return status;
}

/* Sends what is queued, and waits for a RESULT of `bytes`. */
static weft_status await_result(struct weft_bootstrap *bootstrap, struct weft_uplink *from,
                                void *result, int64_t bytes)
{
    for (;;) {
        weft_status status = receive(bootstrap, from, result, bytes);
        if (status != WEFT_IN_PROGRESS)
            return status;
        WEFT_TRY(weft_dial_wait(&bootstrap->caller, from->conn.fd,
                                from->conn.queued ? POLLIN | POLLOUT : POLLIN,
                                from->redial ? WEFT_UPLINK_REDIAL_MS : WEFT_DIAL_CANCEL_MS));
    }
}

/* Sends `failure`, or a LEAVE if that is NULL, without waiting. If it is lost, the close tells. */
static void disconnect(const struct weft_bootstrap *bootstrap, struct weft_uplink *link,
                       const struct weft_wire_failure *failure)
{
    if (link->conn.fd >= 0 && failure)
        weft_uplink_queue_failure(link, failure);
    else if (link->conn.fd >= 0)
        weft_uplink_queue(link, WEFT_WIRE_LEAVE, bootstrap->caller.rank, NULL, 0);
    weft_conn_flush(&link->conn);
    weft_uplink_disconnect(link);
}

static weft_status send_join(struct weft_bootstrap *bootstrap, bool same_process,
                             struct weft_wire_placement *placement)
{
    struct weft_wire_join *join = &bootstrap->up.join;

    *join = (struct weft_wire_join){
        .same_process = same_process, .own_node = bootstrap->node, .job = bootstrap->job};
    weft_put32(join->rank, (uint32_t)bootstrap->caller.rank);
    weft_put32(join->nranks, (uint32_t)bootstrap->nranks);
    WEFT_TRY(weft_random(join->resume.token, sizeof join->resume.token));
    if (!weft_uplink_join(&bootstrap->up))
        return fail_for_memory(bootstrap->caller.rank);
    WEFT_TRY(await_result(bootstrap, &bootstrap->up, placement, sizeof *placement));
    /* A static ID leads to the root only until all ranks have joined. */
    bootstrap->up.id = placement->instance;
    return WEFT_OK;
}

/* Joins the inner node of rank `owner`. Overwrites `up`, which the caller must have handed on. */
static weft_status join_node(struct weft_bootstrap *bootstrap, const struct weft_id *node,
                             int owner)
{
    int rank = bootstrap->caller.rank;
    struct weft_endpoint *endpoint = &bootstrap->up.endpoint;
    struct weft_dial_outcome outcome;
    struct weft_wire_placement placement;

    bootstrap->up = (struct weft_uplink){.conn.fd = -1, .rank = owner, .id = *node};
    WEFT_TRY(weft_id_parse(node, rank, endpoint));
    WEFT_TRY(weft_dial(&bootstrap->caller, node, endpoint, WEFT_DIAL_NEVER, &outcome));
    bootstrap->up.conn.fd = outcome.fd;
    if (outcome.fd >= 0)
        return send_join(bootstrap, owner == rank, &placement);
    weft_wire_fail(&bootstrap->failure, WEFT_WIRE_FAULT_PEER,
                   "rank %d cannot reach rank %d during init; tried %.800s; see whether that rank "
                   "has died, and check NCCL_SOCKET_IFNAME there",
                   rank, owner, outcome.report);
    return WEFT_ERR_REMOTE;
}

static weft_status follow_redirection(struct weft_bootstrap *bootstrap,
                                      const struct weft_wire_placement *placement)
{
    bootstrap->root = bootstrap->up;
    weft_status status =
        join_node(bootstrap, &placement->parent_node, (int)weft_get32(placement->parent));
    if (status == WEFT_OK)
        disconnect(bootstrap, &bootstrap->root, NULL);
    if (!bootstrap->failure.fault ||
        !weft_uplink_queue_failure(&bootstrap->root, &bootstrap->failure))
        return status;

    /* The parent may have left because of an earlier failure. The root answers with the first. */
    bootstrap->failure.fault = 0;
    return await_result(bootstrap, &bootstrap->root, NULL, NO_RESULT);
}

static void retire_node(struct weft_bootstrap *bootstrap)
{
    if (bootstrap->has_node)
        weft_server_retire_node(&bootstrap->node);
    bootstrap->has_node = false;
}

/* A rank that is a parent gives its connection to its own node, and joins that like any child. */
static weft_status take_position(struct weft_bootstrap *bootstrap,
                                 const struct weft_wire_placement *placement)
{
    bootstrap->id = placement->instance;
    bootstrap->job = (struct weft_job){.namer = WEFT_JOB_UNNAMED};
    if (!placement->is_parent)
        retire_node(bootstrap);
    if (placement->redirected)
        WEFT_TRY(follow_redirection(bootstrap, placement));
    if (!bootstrap->has_node)
        return WEFT_OK;
    weft_server_attach_node(&bootstrap->node, &bootstrap->up);
    return join_node(bootstrap, &bootstrap->node, bootstrap->caller.rank);
}

static weft_status allgather(struct weft_bootstrap *bootstrap, const void *mine, void *all,
                             size_t bytes)
{
    int rank = bootstrap->caller.rank;

    if (!weft_uplink_queue(&bootstrap->up, WEFT_WIRE_RECORD, rank, mine, bytes))
        return fail_for_memory(rank);
    WEFT_TRY(await_result(bootstrap, &bootstrap->up, all, bootstrap->nranks * (int64_t)bytes));
    start_waiting(bootstrap);
    return WEFT_OK;
}

static weft_status join_tree(struct weft_bootstrap *bootstrap)
{
    int rank = bootstrap->caller.rank;
    struct weft_endpoint *root = &bootstrap->up.endpoint;
    struct weft_wire_placement placement;

    WEFT_TRY(weft_id_parse(&bootstrap->id, rank, root));
    if (weft_id_is_static(&bootstrap->id))
        WEFT_TRY(weft_job_find(rank, &bootstrap->job));
    bootstrap->local = weft_root_address_is_local(root);
    weft_interface_list_note();
    start_waiting(bootstrap);
    WEFT_TRY(weft_dial_root(&bootstrap->caller, &bootstrap->id, root, &bootstrap->up.conn.fd));
    bootstrap->up.id = bootstrap->id;

    /* The node starts before the root says whether it is needed, so that no later rank waits. */
    unsigned char same_process = weft_server_has_node(&bootstrap->id);
    if (!same_process && bootstrap->nranks > WEFT_WIRE_FAN_OUT) {
        WEFT_TRY(
            weft_server_open_node(rank, bootstrap->nranks, bootstrap->local, &bootstrap->node));
        bootstrap->has_node = true;
    }
    WEFT_TRY(send_join(bootstrap, same_process, &placement));
    WEFT_TRY(take_position(bootstrap, &placement));
    WEFT_TRY(allgather(bootstrap, &same_process, bootstrap->in_root_process, 1));
    bootstrap->joined = true;
    return WEFT_OK;
}

/* If `status` stands for `bootstrap->failure`, logs that and returns its error. */
static weft_status report(const struct weft_bootstrap *bootstrap, weft_status status)
{
    const struct weft_wire_failure *failure = &bootstrap->failure;
    int rank = bootstrap->caller.rank;

    if (status != WEFT_ERR_REMOTE || !failure->fault)
        return status;
    if (failure->fault == WEFT_WIRE_FAULT_TIMEOUT)
        return weft_fail(WEFT_ERR_TIMEOUT, rank, "%s", failure->text);
    if (failure->fault != WEFT_WIRE_FAULT_ROOT)
        return weft_fail(failure->fault == WEFT_WIRE_FAULT_USAGE ? WEFT_ERR_USAGE : WEFT_ERR_REMOTE,
                         rank, "%s", failure->text);

    const unsigned char *maker =
        memchr(bootstrap->in_root_process, true, (size_t)bootstrap->nranks);
    if (maker)
        return weft_fail(WEFT_ERR_REMOTE, rank,
                         "rank %d, which made the unique ID, has gone during init; see its own "
                         "output",
                         (int)(maker - bootstrap->in_root_process));
    return weft_fail(WEFT_ERR_REMOTE, rank,
                     "the process that made the unique ID (usually rank 0) has gone during init; "
                     "see its own output");
}

weft_status weft_bootstrap_join(const struct weft_id *id, const struct weft_caller *caller,
                                int nranks, struct weft_bootstrap **bootstrap)
{
    int rank = caller->rank;

    *bootstrap = NULL;
    if (rank < 0 || rank >= nranks || nranks > WEFT_WIRE_RANKS_MAX)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "cannot be rank %d of %d: ranks count from 0 to one below the size", rank,
                         nranks);

    struct weft_bootstrap *made = calloc(1, sizeof *made + (size_t)nranks);
    if (!made)
        return fail_for_memory(rank);
    *made = (struct weft_bootstrap){
        .id = *id,
        .given = *caller,
        .caller = {.rank = rank, .cancel = caller->cancel, .check = check_timeout, .context = made},
        .timeout = weft_timeout_from_settings(),
        .nranks = nranks,
        .up = {.conn.fd = -1, .rank = WEFT_NO_RANK},
        .root.conn.fd = -1};

    weft_status status = report(made, join_tree(made));
    if (status == WEFT_OK)
        *bootstrap = made;
    else
        weft_bootstrap_leave(made, status, weft_thread_error());
    return status;
}

void weft_bootstrap_instance(const struct weft_bootstrap *bootstrap, struct weft_id *id)
{
    *id = bootstrap->id;
}

bool weft_bootstrap_is_local(const struct weft_bootstrap *bootstrap)
{
    return bootstrap->local;
}

weft_status weft_bootstrap_check(struct weft_bootstrap *bootstrap)
{
    /* A failure from an earlier call has been logged already. */
    if (bootstrap->failure.fault)
        return WEFT_ERR_REMOTE;
    weft_status status = receive(bootstrap, &bootstrap->up, NULL, NO_RESULT);

    if (status == WEFT_IN_PROGRESS)
        status = weft_dial_wait(&bootstrap->caller, -1, 0, 0);
    return report(bootstrap, status);
}

weft_status weft_bootstrap_allgather(struct weft_bootstrap *bootstrap, const void *mine, void *all,
                                     size_t bytes)
{
    if (bytes > WEFT_BOOTSTRAP_RECORD_MAX)
        return weft_fail(WEFT_ERR_INTERNAL, bootstrap->caller.rank,
                         "a bootstrap record of %zu bytes is over the limit of %d", bytes,
                         WEFT_BOOTSTRAP_RECORD_MAX);
    return report(bootstrap, allgather(bootstrap, mine, all, bytes));
}

void weft_bootstrap_leave(struct weft_bootstrap *bootstrap, weft_status status, const char *reason)
{
    if (!bootstrap)
        return;
    struct weft_wire_failure *failure = status == WEFT_OK ? NULL : &bootstrap->failure;

    if (failure) {
        weft_wire_blame(failure, bootstrap->caller.rank,
                        reason && reason[0] ? reason : "it gave no reason");
        /* A static ID may by now lead to the root of some later join. */
        if (bootstrap->has_node)
            weft_server_fail_node(&bootstrap->node, true, failure);
        else if (!weft_id_is_static(&bootstrap->id))
            weft_server_fail_node(&bootstrap->id, bootstrap->joined, failure);
    }
    disconnect(bootstrap, &bootstrap->root, failure);
    disconnect(bootstrap, &bootstrap->up, failure);
    weft_uplink_close(&bootstrap->root);
    weft_uplink_close(&bootstrap->up);
    retire_node(bootstrap);
    free(bootstrap);
}
