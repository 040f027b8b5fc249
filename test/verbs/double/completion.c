/* Completion queues and their channels. */
#include "double.h"

#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
    if (fd < 0)
        return NULL;
    struct ibv_comp_channel *channel = double_allocate(1, sizeof *channel);
    *channel = (struct ibv_comp_channel){.context = context, .fd = fd};
    struct adapter *adapter = double_lock(context);
    adapter->channels++;
    double_unlock(adapter);
    return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    struct adapter *adapter = double_lock(channel->context);
    for (const struct cq *cq = adapter->cqs; cq; cq = cq->next)
        double_require(cq->verbs.channel != channel, "destroying a channel that is in use");
    adapter->channels--;
    double_unlock(adapter);
    close(channel->fd);
    free(channel);
    return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    if (cqe < 1 || (uint64_t)cqe > ((struct adapter *)context)->device.max_cqe || comp_vector)
        return double_refuse(EINVAL);
    double_require(!channel || channel->context == context, "a channel is another device's");
    struct cq *cq = double_allocate(1, sizeof *cq);
    cq->verbs = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = cqe};
    cq->entries = double_allocate(cqe, sizeof *cq->entries);
    struct adapter *adapter = double_lock(context);
    cq->next = adapter->cqs;
    adapter->cqs = cq;
    double_unlock(adapter);
    return &cq->verbs;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    struct adapter *adapter = double_lock(cq->context);
    struct cq *self = (struct cq *)cq, **link = &adapter->cqs;
    double_require(!self->unacknowledged && adapter->events_acknowledged == adapter->events_read,
                   "destroying a completion queue would block: an event is not acknowledged");
    for (const struct pair *pair = adapter->pairs; pair; pair = pair->next)
        double_require(pair->verbs.send_cq != cq && pair->verbs.recv_cq != cq,
                       "destroying a completion queue that is in use");
    for (eventfd_t one; self->unread > 0; self->unread--)
        eventfd_read(cq->channel->fd, &one);
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
    double_unlock(adapter);
    free(self->entries);
    free(self);
    return 0;
}

static struct completion *entry(const struct cq *cq, int index)
{
    return &cq->entries[(cq->first + index) % cq->verbs.cqe];
}

void double_complete(struct ibv_cq *cq, const struct completion *completion, bool solicited)
{
    struct cq *self = (struct cq *)cq;
    double_require(self->count < cq->cqe, "a completion queue of %d entries overran", cq->cqe);
    *entry(self, self->count++) = *completion;

    bool urgent = solicited || completion->wc.status != IBV_WC_SUCCESS;
    if (cq->channel && self->armed >= (urgent ? ARMED_FOR_SOLICITED : ARMED)) {
        self->armed = UNARMED;
        self->unread++;
        eventfd_write(cq->channel->fd, 1);
    }
}

void double_forget(struct ibv_cq *cq, const struct pair *pair)
{
    struct cq *self = (struct cq *)cq;
    int kept = 0;
    for (int i = 0; i < self->count; i++)
        if (entry(self, i)->pair != pair)
            *entry(self, kept++) = *entry(self, i);
    self->count = kept;
}

int double_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *wc)
{
    struct adapter *adapter = double_lock(cq->context);
    struct cq *self = (struct cq *)cq;
    int count = 0;
    for (; count < most && self->count > 0; self->count--) {
        const struct completion *oldest = entry(self, 0);
        (oldest->of_send ? &oldest->pair->sends : &oldest->pair->receives)->freed = oldest->frees;
        wc[count++] = oldest->wc;
        self->first = (self->first + 1) % cq->cqe;
    }
    double_unlock(adapter);
    /* Unlike hardware, the adapter needs a core to make progress. */
    if (count == 0)
        sched_yield();
    return count;
}

int double_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    struct adapter *adapter = double_lock(cq->context);
    ((struct cq *)cq)->armed = solicited_only ? ARMED_FOR_SOLICITED : ARMED;
    double_unlock(adapter);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    eventfd_t one;
    if (eventfd_read(channel->fd, &one) != 0)
        return -1;
    struct adapter *adapter = double_lock(channel->context);
    struct cq *found = adapter->cqs;
    while (found->verbs.channel != channel || !found->unread)
        found = found->next;
    found->unread--;
    found->unacknowledged++;
    *cq = &found->verbs;
    *cq_context = found->verbs.cq_context;
    double_unlock(adapter);
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
    struct adapter *adapter = double_lock(cq->context);
    struct cq *self = (struct cq *)cq;
    double_require(nevents <= self->unacknowledged, "acknowledging more events than were read");
    self->unacknowledged -= nevents;
    double_unlock(adapter);
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
    static const char *const names[] = {
        [IBV_WC_SUCCESS] = "success",
        [IBV_WC_LOC_PROT_ERR] = "local protection error",
        [IBV_WC_WR_FLUSH_ERR] = "Work Request Flushed Error",
        [IBV_WC_REM_ACCESS_ERR] = "remote access error",
        [IBV_WC_REM_OP_ERR] = "remote operation error",
        [IBV_WC_RETRY_EXC_ERR] = "transport retry counter exceeded",
    };
    return status < sizeof names / sizeof *names && names[status] ? names[status] : "unknown";
}
