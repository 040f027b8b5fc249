/* Sends a diagnosis to the other ranks, and then fails this rank with it. */
#include "monitor/internal.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FLUSH_TICKS 2   /* how long to wait for the diagnosis to leave this host */
#define SPREAD_TICKS 50 /* how long to keep sending it to ranks that lack it */

void weft_diagnosis_send(struct weft_monitor *monitor, int peer)
{
    const struct weft_diagnosis *diagnosis = &monitor->diagnosis;
    struct weft_msg message;

    if (diagnosis->status == WEFT_OK || monitor->peers[peer].knows_diagnosis)
        return;
    weft_msg_start(&message, WEFT_MSG_DIAGNOSIS);
    weft_msg_put(&message, diagnosis->status, 1);
    for (size_t i = 0; diagnosis->text[i]; i++)
        weft_msg_put(&message, (unsigned char)diagnosis->text[i], 1);
    weft_control_post(monitor->subject.control, peer, message.bytes, message.length);
    monitor->peers[peer].knows_diagnosis =
        weft_control_peer_status(monitor->subject.control, peer) != WEFT_PEER_STATUS_STARVED;
}

/* Skips exit handlers, which could wait for ever for the failed call's stream. */
static void end_process(int rank)
{
    weft_log_warning(rank, "ending this process, since WEFT_EXIT_ON_ERROR is set");
    if (ftrylockfile(stdout) == 0)
        fflush(stdout);
    _exit(EXIT_FAILURE);
}

/* The program may exit as soon as it sees the error, so peers and the log must be told before. */
static void publish(struct weft_monitor *monitor)
{
    struct weft_host_flags *flags = monitor->subject.recorder.host_flags;

    monitor->diagnosis.published = true;
    if (__atomic_load_n(&flags->fault, __ATOMIC_RELAXED) == WEFT_OK)
        weft_log_diagnosis(monitor->rank, monitor->diagnosis.text);
    if (monitor->exits_on_error)
        end_process(monitor->rank);
    weft_recorder_fail(flags, monitor->diagnosis.status);
}

void weft_diagnosis_tick(struct weft_monitor *monitor)
{
    const struct weft_diagnosis *diagnosis = &monitor->diagnosis;
    uint32_t age = monitor->ticks - diagnosis->set_at;
    int targets[WEFT_MAX_GOSSIP_PEERS];

    if (diagnosis->status == WEFT_OK)
        return;
    for (int i = age < SPREAD_TICKS ? weft_monitor_gossip_peers(monitor, targets) : 0; i-- > 0;)
        weft_diagnosis_send(monitor, targets[i]);
    if (!diagnosis->published && monitor->exit_reason == WEFT_PRESENT &&
        (age >= FLUSH_TICKS || weft_control_is_flushed(monitor->subject.control)))
        publish(monitor);
}

void weft_diagnosis_set(struct weft_monitor *monitor, weft_status status, const char *format, ...)
{
    va_list arguments;

    if (monitor->diagnosis.status != WEFT_OK)
        return;
    monitor->diagnosis.status = status;
    monitor->diagnosis.set_at = monitor->ticks;
    va_start(arguments, format);
    vsnprintf(monitor->diagnosis.text, sizeof monitor->diagnosis.text, format, arguments);
    va_end(arguments);
    monitor->gossip.open = false;
    weft_diagnosis_tick(monitor);
}

void weft_diagnosis_receive(struct weft_monitor *monitor, int peer, struct weft_msg_reader *reader)
{
    weft_status status = (weft_status)weft_msg_get(reader, 1, WEFT_ERR_TIMEOUT);

    if (status == WEFT_OK)
        return;
    monitor->peers[peer].knows_diagnosis = true;
    weft_diagnosis_set(monitor, status, "%.*s", (int)reader->left, (const char *)reader->at);
}
