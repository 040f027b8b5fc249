#include "recorder/recorder.h"

#include "base/futex.h"
#include "base/sizes.h"

#include <string.h>

#define BITS_BELOW(bit) (((uint64_t)1 << (bit)) - 1)

/* Copies an entry. False if its check bits are wrong: it is empty, or is only half written. */
static bool read_entry(const struct weft_recorder_entry *stored, struct weft_recorder_entry *entry)
{
    entry->what = __atomic_load_n(&stored->what, __ATOMIC_RELAXED);
    entry->when = __atomic_load_n(&stored->when, __ATOMIC_RELAXED);
    return entry->what >> WEFT_RECORDER_ENTRY_CHECK_AT ==
           weft_recorder_entry_check_bits(entry->when);
}

static struct weft_signature signature_of(struct weft_recorder_entry entry, int peer)
{
    return weft_label_read((uint32_t)((entry.what & BITS_BELOW(WEFT_RECORDER_ENTRY_CHECK_AT)) >>
                                      WEFT_RECORDER_ENTRY_KIND_AT),
                           entry.what & BITS_BELOW(WEFT_RECORDER_ENTRY_KIND_AT), peer);
}

static uint64_t number_of(struct weft_recorder_entry entry)
{
    return entry.when & BITS_BELOW(WEFT_RECORDER_ENTRY_ROOT_AT);
}

static uint64_t latest_in(const struct weft_recorder_entry *ring)
{
    struct weft_recorder_entry entry;
    uint64_t latest = 0;

    for (size_t i = 0; i < WEFT_RECORDER_CALLS; i++)
        if (read_entry(&ring[i], &entry))
            latest = weft_max(latest, number_of(entry));
    return latest;
}

/* The waiting call comes first, since later calls of its group may have begun beside it. */
uint64_t weft_recorder_latest(const struct weft_recorder_reader *reader)
{
    return reader->waiting_call ? reader->waiting_call
                                : weft_max(latest_in(reader->recorder->calls),
                                           latest_in(reader->recorder->gpu_calls));
}

uint64_t weft_recorder_latest_made(const struct weft_recorder_reader *reader)
{
    uint64_t begun = weft_recorder_latest(reader);

    if (reader->waiting_call || !reader->launch_log)
        return begun;
    return weft_max(begun, atomic_load(&reader->launch_log->latest));
}

static bool has_call(const struct weft_recorder_entry *stored, uint64_t number,
                     struct weft_recorder_entry *entry)
{
    return read_entry(stored, entry) && number_of(*entry) == number;
}

bool weft_recorder_call(const struct weft_recorder_reader *reader, uint64_t number,
                        struct weft_signature *signature)
{
    struct weft_recorder_entry entry;
    const struct weft_launch_log *launch_log = reader->launch_log;

    if (!has_call(&reader->recorder->calls[number % WEFT_RECORDER_CALLS], number, &entry) &&
        !has_call(&reader->recorder->gpu_calls[number % WEFT_RECORDER_CALLS], number, &entry) &&
        !(launch_log &&
          has_call(&launch_log->entries[number % WEFT_LAUNCH_LOG_CALLS], number, &entry)))
        return false;
    *signature =
        signature_of(entry, (int)((entry.when & BITS_BELOW(WEFT_RECORDER_ENTRY_WAITS_AT)) >>
                                  WEFT_RECORDER_ENTRY_ROOT_AT));
    return true;
}

static bool read_p2p_op(const struct weft_recorder_reader *reader,
                        const struct weft_recorder_entry *stored, int peer,
                        struct weft_recorder_p2p_op *p2p_op)
{
    bool receiving = stored == &weft_recorder_peer(reader->recorder, peer)->receive;
    struct weft_recorder_entry entry;

    if (!read_entry(stored, &entry))
        return false;
    *p2p_op = (struct weft_recorder_p2p_op){signature_of(entry, peer), (uint32_t)entry.when};
    weft_collective collective = p2p_op->signature.collective;
    if (collective == WEFT_SEND && receiving)
        p2p_op->signature.collective = WEFT_RECV;
    else if (collective == WEFT_ALL_TO_ALL)
        p2p_op->signature.peer = 0;
    else if (collective == (receiving ? WEFT_GATHER : WEFT_SCATTER))
        p2p_op->signature.peer = reader->rank;
    return true;
}

size_t weft_recorder_sends(const struct weft_recorder_reader *reader, int peer,
                           struct weft_recorder_p2p_op sends[WEFT_RECORDER_SENDS])
{
    const struct weft_recorder_entry *stored = weft_recorder_peer(reader->recorder, peer)->sends;
    size_t count = 0;

    for (size_t i = 0; i < WEFT_RECORDER_SENDS; i++)
        count += read_p2p_op(reader, &stored[i], peer, &sends[count]);
    return count;
}

bool weft_recorder_latest_p2p_op(const struct weft_recorder_reader *reader, int peer,
                                 bool receiving, struct weft_recorder_p2p_op *p2p_op)
{
    struct weft_recorder_p2p_op sends[WEFT_RECORDER_SENDS];

    if (receiving)
        return read_p2p_op(reader, &weft_recorder_peer(reader->recorder, peer)->receive, peer,
                           p2p_op);
    size_t count = weft_recorder_sends(reader, peer, sends);
    for (size_t i = 0; i < count; i++)
        if (i == 0 || weft_count_reached(sends[i].place, p2p_op->place))
            *p2p_op = sends[i];
    return count > 0;
}

/* Ignores `gpu_calls`, since a copy from the GPU can change those in the middle of a wait. */
uint32_t weft_recorder_progress(const struct weft_recorder_reader *reader)
{
    return (uint32_t)(reader->waiting_call ? reader->waiting_call
                                           : latest_in(reader->recorder->calls));
}

/* A local peer has one doorbell for all protocols, and a remote peer has another for P2P. */
static int p2p_doorbell(const struct weft_recorder_reader *reader, int peer)
{
    for (int link = 0; link < reader->neighbours->local; link++)
        if (reader->neighbours->rank[link] == peer)
            return link;
    return WEFT_MAX_LINKS + peer;
}

uint32_t weft_recorder_progress_with(const struct weft_recorder_reader *reader, int peer)
{
    int doorbell = p2p_doorbell(reader, peer);
    uint32_t progress =
        __atomic_load_n(&reader->recorder->wait_states[doorbell].moved, __ATOMIC_RELAXED);
    struct weft_recorder_p2p_op p2p_op;

    for (int receiving = 0; receiving < 2; receiving++)
        if (weft_recorder_latest_p2p_op(reader, peer, receiving, &p2p_op))
            progress += p2p_op.place + 1;
    return progress;
}

/*
 * The weft_await bits for one doorbell's peer: why a stream waits for that doorbell, unless it has
 * rung, and the flags that waiting threads have set, which this `clears` or leaves.
 */
static uint8_t read_reasons(const struct weft_recorder_reader *reader, int doorbell, bool clears)
{
    const struct weft_host_flags *host_flags = reader->host_flags;
    uint8_t reasons =
        __atomic_load_n(&reader->recorder->wait_states[doorbell].armed, __ATOMIC_RELAXED);
    const uint32_t *awaited =
        reasons & WEFT_ARMED_FOR_ANY ? &host_flags->any_doorbell : &host_flags->doorbells[doorbell];

    reasons =
        reasons && !__atomic_load_n(awaited, __ATOMIC_RELAXED) ? reasons & ~WEFT_ARMED_FOR_ANY : 0;
    for (int reason = 1; reason <= WEFT_AWAITS_SIGNAL; reason *= 2) {
        uint8_t *seen = weft_wait_state_seen(reader->recorder, doorbell, reason);

        if (!__atomic_load_n(seen, __ATOMIC_RELAXED))
            continue;
        if (clears)
            __atomic_store_n(seen, 0, __ATOMIC_RELAXED);
        reasons |= reason;
    }
    return reasons;
}

/* The earliest collective that is flagged as waiting, or 0. Clears the flags. */
static uint64_t take_waiting_call(struct weft_recorder *recorder)
{
    uint64_t earliest = 0;
    struct weft_recorder_entry entry;

    for (size_t i = 0; i < WEFT_RECORDER_CALLS; i++) {
        if (!read_entry(&recorder->calls[i], &entry) ||
            !(entry.when >> WEFT_RECORDER_ENTRY_WAITS_AT))
            continue;
        __atomic_fetch_and(&recorder->calls[i].when, BITS_BELOW(WEFT_RECORDER_ENTRY_WAITS_AT),
                           __ATOMIC_RELAXED);
        earliest = earliest ? weft_min(earliest, number_of(entry)) : number_of(entry);
    }
    return earliest;
}

/* Adds the peers that a call on copy engines waits for. Returns its number, or 0 if it has none. */
static uint64_t take_engine_waits(const struct weft_recorder_reader *reader, uint8_t *reasons)
{
    const struct weft_engine_flags *flags = &reader->host_flags->engines;
    uint64_t barriers = weft_min(__atomic_load_n(&flags->barriers, __ATOMIC_RELAXED),
                                 WEFT_ENGINE_BARRIERS(WEFT_ENGINE_ROUNDS));
    bool waits = false;

    /* Finds the first barrier that a peer has not reached. The last one, the exit, has index 0. */
    for (uint64_t i = WEFT_ENGINE_ENTRY; i <= barriers && !waits; i++)
        for (int rank = 0; rank < reader->nranks && rank < WEFT_ENGINE_RANKS; rank++)
            if (!__atomic_load_n(&flags->reached[i % barriers][rank], __ATOMIC_RELAXED)) {
                reasons[rank] |= WEFT_AWAITS_COLLECTIVE;
                waits = true;
            }
    return waits ? __atomic_load_n(&flags->call, __ATOMIC_RELAXED) : 0;
}

bool weft_recorder_take_waits(struct weft_recorder_reader *reader, uint8_t *reasons)
{
    int nranks = reader->nranks;
    uint8_t any = 0;

    memset(reasons, 0, (size_t)nranks);
    for (int rank = 0; reader->has_remote_peers && rank < nranks; rank++)
        any |= reasons[rank] = read_reasons(reader, WEFT_MAX_LINKS + rank, true);
    for (int link = 0; link < reader->neighbours->count; link++) {
        int rank = reader->neighbours->rank[link];

        if (rank != reader->rank)
            any |= reasons[rank] |= read_reasons(reader, link, true);
    }
    uint64_t on_engines = take_engine_waits(reader, reasons);

    reader->waiting_call = on_engines ? on_engines : any ? take_waiting_call(reader->recorder) : 0;
    return any || on_engines;
}

bool weft_recorder_is_waiting(const struct weft_recorder_reader *reader)
{
    uint8_t on_engines[WEFT_ENGINE_RANKS] = {0};

    for (int rank = 0; reader->has_remote_peers && rank < reader->nranks; rank++)
        if (read_reasons(reader, WEFT_MAX_LINKS + rank, false))
            return true;
    for (int link = 0; link < reader->neighbours->count; link++)
        if (reader->neighbours->rank[link] != reader->rank && read_reasons(reader, link, false))
            return true;
    return take_engine_waits(reader, on_engines) != 0;
}

void weft_recorder_fail(struct weft_host_flags *host_flags, weft_status status)
{
    uint32_t none = WEFT_OK;
    /* Only the first fault is kept. weft_futex_wake() has the fence that a sleeper needs. */
    __atomic_compare_exchange_n(&host_flags->fault, &none, status, false, __ATOMIC_SEQ_CST,
                                __ATOMIC_SEQ_CST);

    weft_futex_wake(&host_flags->asleep);
}
