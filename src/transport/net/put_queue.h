/* A first-in, first-out queue of puts, as a ring that grows. All zeros is an empty queue. */
#ifndef WEFT_TRANSPORT_NET_PUT_QUEUE_H
#define WEFT_TRANSPORT_NET_PUT_QUEUE_H

#include "transport/net/types.h"

#include <stdlib.h>

struct weft_put_queue {
    struct weft_net_put *puts;
    size_t room; /* the capacity: 0 or a power of two */
    size_t first, count;
};

/* The put at index `place`, where 0 is the oldest. The pointer is valid until the next push. */
static inline const struct weft_net_put *weft_put_queue_at(const struct weft_put_queue *queue,
                                                           size_t place)
{
    return &queue->puts[(queue->first + place) & (queue->room - 1)];
}

/* Returns false, with nothing logged, if there is no memory. */
static inline bool weft_put_queue_push(struct weft_put_queue *queue, const struct weft_net_put *put)
{
    if (queue->count == queue->room) {
        size_t room = queue->room ? 2 * queue->room : 16;
        struct weft_net_put *puts = malloc(room * sizeof *puts);
        if (!puts)
            return false;
        for (size_t i = 0; i < queue->count; i++)
            puts[i] = *weft_put_queue_at(queue, i);
        free(queue->puts);
        *queue = (struct weft_put_queue){.puts = puts, .room = room, .count = queue->count};
    }
    queue->puts[(queue->first + queue->count++) & (queue->room - 1)] = *put;
    return true;
}

/* Removes and returns the oldest put. The queue must not be empty. */
static inline struct weft_net_put weft_put_queue_pop(struct weft_put_queue *queue)
{
    struct weft_net_put put = *weft_put_queue_at(queue, 0);

    queue->first++;
    queue->count--;
    return put;
}

static inline void weft_put_queue_clear(struct weft_put_queue *queue)
{
    free(queue->puts);
    *queue = (struct weft_put_queue){0};
}

#endif
