#include "bootstrap/wire.h"

#include "base/clock.h"
#include "base/derived_settings.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

void weft_wire_fail(struct weft_wire_failure *failure, uint32_t fault, const char *format, ...)
{
    va_list arguments;

    if (failure->fault)
        return;
    failure->fault = fault;
    failure->at = weft_now_ns();
    va_start(arguments, format);
    vsnprintf(failure->text, sizeof failure->text, format, arguments);
    va_end(arguments);
}

void weft_wire_blame(struct weft_wire_failure *failure, int rank, const char *reason)
{
    weft_wire_fail(failure, WEFT_WIRE_FAULT_PEER, "rank %d failed during init: %s", rank, reason);
}

void weft_wire_lose(struct weft_wire_failure *failure, int rank)
{
    if (rank == WEFT_NO_RANK)
        weft_wire_fail(failure, WEFT_WIRE_FAULT_ROOT, "the root has gone");
    else
        weft_wire_blame(failure, rank,
                        "its connection broke, so it has probably died; see its own output");
}

bool weft_wire_read_failure(struct weft_wire_failure *failure, const struct weft_frame *frame)
{
    if (frame->kind != WEFT_WIRE_FAILURE || frame->bytes < WEFT_WIRE_TAG_BYTES ||
        frame->bytes >= WEFT_WIRE_BODY_MAX)
        return false;
    uint32_t fault = weft_get32(frame->body);
    weft_wire_fail(failure, fault ? fault : WEFT_WIRE_FAULT_PEER, "%.*s",
                   (int)(frame->bytes - WEFT_WIRE_TAG_BYTES),
                   (const char *)frame->body + WEFT_WIRE_TAG_BYTES);
    return true;
}

bool weft_wire_queue_tagged(struct weft_conn *conn, enum weft_wire_kind kind, uint32_t tag,
                            const void *rest, size_t bytes)
{
    unsigned char head[WEFT_WIRE_TAG_BYTES];

    weft_put32(head, tag);
    return weft_conn_queue(conn, kind, head, sizeof head, rest, bytes);
}

bool weft_wire_queue_failure(struct weft_conn *conn, const struct weft_wire_failure *failure)
{
    return weft_wire_queue_tagged(conn, WEFT_WIRE_FAILURE, failure->fault, failure->text,
                                  strlen(failure->text));
}

void weft_wire_start_watch(int fd, struct weft_tcp_watch *silence)
{
    weft_tcp_keep_probing(fd, 1, weft_settings_net_timeout_s());
    *silence = (struct weft_tcp_watch){0};
}

unsigned weft_wire_count_silence(int fd, struct weft_tcp_watch *silence)
{
    weft_tcp_is_silent(fd, silence);
    return silence->quiet_checks;
}

bool weft_wire_was_cut(int fd, int error)
{
    bool was_cut = weft_tcp_is_cut(error) && !weft_tcp_was_closed(fd);

    errno = error;
    return was_cut;
}
