#include "monitor/survey/report.h"

void weft_identity_write(const struct weft_identity *identity, struct weft_msg *message)
{
    unsigned char bytes[WEFT_IDENTITY_BYTES];

    weft_identity_pack(identity, bytes);
    weft_msg_put_bytes(message, bytes, sizeof bytes);
}

struct weft_identity weft_identity_read(struct weft_msg_reader *reader)
{
    unsigned char bytes[WEFT_IDENTITY_BYTES];

    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (unsigned char)weft_msg_get(reader, 1, UINT8_MAX);
    return weft_identity_unpack(bytes);
}

static void write_wait(const struct weft_rank_report *report, struct weft_msg *message)
{
    const struct weft_blocked_call *call = &report->blocked_call;

    weft_msg_put(message, report->awaited_count, 1);
    if (report->awaited_count == 0)
        return;
    for (size_t i = 0; i < report->awaited_count; i++)
        weft_msg_put(message, report->awaited[i], 2);
    weft_msg_put(message, report->blocked_ms, 4);
    weft_msg_put(message, report->is_stalled, 1);
    weft_msg_put(message, report->blamed, 8);
    weft_msg_put(message, call->in_topic, 1);
    weft_msg_put(message, call->topic, 1);
    weft_msg_put(message, call->for_signal, 1);
    weft_msg_put(message, call->known, 1);
    weft_msg_put(message, call->number, 6);
    weft_msg_put_call(message, &call->call);
}

static void read_wait(struct weft_msg_reader *reader, struct weft_rank_report *report)
{
    struct weft_blocked_call *call = &report->blocked_call;

    report->awaited_count = weft_msg_get(reader, 1, WEFT_REPORT_AWAITED);
    if (report->awaited_count == 0)
        return;
    for (size_t i = 0; i < report->awaited_count; i++)
        report->awaited[i] = (uint16_t)weft_msg_get(reader, 2, (uint64_t)report->nranks - 1);
    report->blocked_ms = (uint32_t)weft_msg_get(reader, 4, UINT32_MAX);
    report->is_stalled = weft_msg_get(reader, 1, 1);
    report->blamed = weft_msg_get(reader, 8, UINT64_MAX);
    call->rank = report->rank;
    call->peer = report->awaited[0];
    call->in_topic = weft_msg_get(reader, 1, 1);
    call->topic = (weft_topic)weft_msg_get(reader, 1, WEFT_TOPIC_COUNT - 1);
    call->for_signal = weft_msg_get(reader, 1, 1);
    call->known = weft_msg_get(reader, 1, 1);
    call->number = weft_msg_get(reader, 6, UINT64_MAX);
    call->call = weft_msg_get_call(reader);
}

void weft_rank_report_write(const struct weft_rank_report *report, struct weft_msg *message)
{
    weft_msg_put(message, report->fingerprint, 8);
    weft_msg_put_text(message, report->name);
    weft_msg_put(message, (uint64_t)report->nranks - 1, 2);
    weft_msg_put(message, (uint64_t)report->rank, 2);
    weft_msg_put(message, (uint64_t)report->gpu + 1, 2);
    weft_msg_put(message, (uint64_t)report->worker, 2);
    weft_msg_put(message, report->error, 1);
    weft_msg_put(message, report->is_paused, 1);
    weft_msg_put(message, report->collectives, 6);
    weft_msg_put(message, report->p2p_ops, 6);
    weft_msg_put(message, report->has_collectives, 1);
    weft_msg_put(message, report->has_p2p_ops, 1);
    write_wait(report, message);
    for (size_t period = 0; period < WEFT_PERIODS; period++)
        weft_msg_put(message, report->waited_ms[period], 2);
    weft_msg_put(message, report->periods, 1);
    weft_msg_put(message, report->sent_kib, 6);
    weft_msg_put(message, report->link_bytes_per_s, 6);
}

bool weft_rank_report_read(struct weft_msg_reader *reader, struct weft_rank_report *report)
{
    *report = (struct weft_rank_report){.fingerprint = weft_msg_get(reader, 8, UINT64_MAX)};
    weft_msg_get_text(reader, report->name, sizeof report->name);
    uint64_t last_rank = weft_msg_get(reader, 2, WEFT_MAX_JOB_RANKS - 1);

    report->nranks = (int)last_rank + 1;
    report->rank = (int)weft_msg_get(reader, 2, last_rank);
    report->gpu = (int)weft_msg_get(reader, 2, INT16_MAX) - 1;
    report->worker = (int)weft_msg_get(reader, 2, UINT16_MAX);
    report->error = (weft_status)weft_msg_get(reader, 1, WEFT_ERR_TIMEOUT);
    report->is_paused = weft_msg_get(reader, 1, 1);
    report->collectives = weft_msg_get(reader, 6, UINT64_MAX);
    report->p2p_ops = weft_msg_get(reader, 6, UINT64_MAX);
    report->has_collectives = weft_msg_get(reader, 1, 1);
    report->has_p2p_ops = weft_msg_get(reader, 1, 1);
    read_wait(reader, report);
    for (size_t period = 0; period < WEFT_PERIODS; period++)
        report->waited_ms[period] = (uint16_t)weft_msg_get(reader, 2, WEFT_PERIOD_MS);
    report->periods = (uint8_t)weft_msg_get(reader, 1, WEFT_PERIODS);
    report->sent_kib = weft_msg_get(reader, 6, UINT64_MAX);
    report->link_bytes_per_s = weft_msg_get(reader, 6, UINT64_MAX);
    return !reader->damaged;
}
