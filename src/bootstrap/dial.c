#include "bootstrap/dial.h"

#include "base/derived_settings.h"
#include "base/descriptor.h"
#include "bootstrap/id.h"
#include "bootstrap/wire.h"
#include "io/tls_context.h"
#include "weft/log.h"

#include <errno.h>
#include <sys/epoll.h>

/* Outlasts several lost SYNs, as when thousands of ranks fill a listener's backlog. */
#define LEAST_TIMEOUT_S 20

/* How long a node that has just refused our key may take to say whether it serves the ID. */
#define MISMATCH_WAIT_NS (5 * WEFT_NS_PER_S)

int weft_dial_timeout_s(void)
{
    int seconds = weft_settings_net_timeout_s();

    return seconds > LEAST_TIMEOUT_S ? seconds : LEAST_TIMEOUT_S;
}

weft_status weft_dial_wait(const struct weft_caller *caller, int fd, short events, int milliseconds)
{
    if (caller->cancel && atomic_load(caller->cancel))
        return weft_fail(WEFT_ERR_USAGE, caller->rank,
                         "init was aborted while it waited for other ranks");
    int ready = poll(&(struct pollfd){.fd = fd, .events = events}, 1, milliseconds);
    if (ready < 0 && errno != EINTR)
        return weft_fail(WEFT_ERR_SYSTEM, caller->rank, "cannot wait for other ranks: poll: %m");
    return ready <= 0 && caller->check ? caller->check(caller->context) : WEFT_OK;
}

/* Also stops if `stops_at_rejection` and a listener has rejected our key. */
static weft_status run_connector(const struct weft_caller *caller, struct weft_connector *connector,
                                 int64_t deadline, bool stops_at_rejection,
                                 struct weft_dial_outcome *outcome)
{
    int64_t now = weft_now_ns();
    int64_t period = connector->timeout_s * WEFT_NS_PER_S / WEFT_TCP_CHECKS;
    int64_t check_at = now + period;
    int64_t warn_at = now + WEFT_DIAL_WARN_NS;
    struct epoll_event events[WEFT_ADDRESSES_MAX];

    while ((outcome->fd = weft_connector_advance(connector, now)) == WEFT_CONNECTOR_WAITING &&
           now < deadline && !(stops_at_rejection && weft_connector_is_key_rejected(connector))) {
        WEFT_TRY(weft_dial_wait(caller, connector->epoll, POLLIN, WEFT_DIAL_CANCEL_MS));
        epoll_wait(connector->epoll, events, WEFT_ADDRESSES_MAX, 0); /* only to clear the events */
        now = weft_now_ns();
        if (now > check_at) {
            check_at = now + period;
            weft_connector_check(connector);
        }
        if (now > warn_at) {
            warn_at = INT64_MAX;
            weft_log_warning(caller->rank,
                             "still waiting for a process that the ranks meet through: %s",
                             weft_connector_report(connector, outcome->report));
        }
    }
    return WEFT_OK;
}

static weft_status fail_for_descriptors(const struct weft_caller *caller)
{
    return weft_fail(WEFT_ERR_SYSTEM, caller->rank,
                     "cannot open a socket to meet the other ranks: %m; raise `ulimit -n`");
}

/* Asks in clear text whether a listener that rejected our encryption key serves this ID. */
static weft_status confirm_mismatch(const struct weft_caller *caller, const struct weft_id *id,
                                    const struct weft_connector *rejected, bool *is_confirmed)
{
    struct weft_id marked = weft_id_without_secret(id);
    struct weft_dial_outcome outcome;
    struct weft_connector connector = {.endpoint.port = rejected->endpoint.port,
                                       .handshake = marked.bytes,
                                       .handshake_bytes = WEFT_ID_BYTES,
                                       .answer = rejected->answer,
                                       .answer_bytes = rejected->answer_bytes,
                                       .in_clear_text = true,
                                       .timeout_s = rejected->timeout_s,
                                       .epoll = rejected->epoll};

    marked.bytes[0] = WEFT_KEY_MISMATCH_MARK;
    for (unsigned i = 0; i < rejected->started; i++)
        if (rejected->attempts[i].error == EKEYREJECTED)
            connector.endpoint.addresses[connector.endpoint.count++] =
                rejected->endpoint.addresses[i];
    weft_status status =
        run_connector(caller, &connector, weft_now_ns() + MISMATCH_WAIT_NS, true, &outcome);
    weft_descriptor_close(outcome.fd);
    weft_connector_stop(&connector);
    *is_confirmed = weft_connector_is_key_rejected(&connector);
    return status;
}

/* An address may lead to another job's node, whose key differs. The other addresses then go on. */
static weft_status run_with_key(const struct weft_caller *caller, const struct weft_id *id,
                                struct weft_connector *connector, int64_t deadline,
                                struct weft_dial_outcome *outcome)
{
    bool has_key = weft_tls_has_key(), is_confirmed = !has_key;

    WEFT_TRY(run_connector(caller, connector, deadline, true, outcome));
    if (outcome->fd >= 0 || !weft_connector_is_key_rejected(connector))
        return WEFT_OK;
    if (has_key)
        WEFT_TRY(confirm_mismatch(caller, id, connector, &is_confirmed));
    if (!is_confirmed)
        return run_connector(caller, connector, deadline, false, outcome);
    return weft_fail(WEFT_ERR_USAGE, caller->rank, "%s; tried %s; " WEFT_KEY_MISMATCH_ADVICE,
                     has_key ? "this rank has an encryption key, but the process that it meets the "
                               "others through has another, or none"
                             : "this rank has no encryption key, but the process that it meets the "
                               "others through has one",
                     weft_connector_report(connector, outcome->report));
}

bool weft_dial_prepare(const struct weft_id *id, const struct weft_endpoint *to,
                       struct weft_dial_greeting *greeting, struct weft_connector *connector)
{
    greeting->handshake = weft_id_handshake(id);
    weft_wire_put_header(greeting->welcome, WEFT_WIRE_WELCOME, 0);
    *connector = (struct weft_connector){.endpoint = *to,
                                         .handshake = greeting->handshake.bytes,
                                         .handshake_bytes = WEFT_ID_BYTES,
                                         .answer = greeting->welcome,
                                         .answer_bytes = sizeof greeting->welcome,
                                         .timeout_s = weft_dial_timeout_s()};
    connector->epoll = weft_descriptor_epoll();
    return connector->epoll >= 0;
}

weft_status weft_dial(const struct weft_caller *caller, const struct weft_id *id,
                      const struct weft_endpoint *to, int64_t deadline,
                      struct weft_dial_outcome *outcome)
{
    struct weft_dial_greeting greeting;
    struct weft_connector connector;

    if (!weft_dial_prepare(id, to, &greeting, &connector))
        return fail_for_descriptors(caller);
    weft_status status = run_with_key(caller, id, &connector, deadline, outcome);
    weft_connector_stop(&connector);
    weft_descriptor_close(connector.epoll);
    if (status != WEFT_OK || outcome->fd >= 0)
        return status;

    weft_connector_report(&connector, outcome->report);
    for (unsigned i = 0; i < connector.started; i++) {
        errno = connector.attempts[i].error;
        if (weft_descriptor_exhausted(errno))
            return fail_for_descriptors(caller);
    }
    return WEFT_OK;
}
