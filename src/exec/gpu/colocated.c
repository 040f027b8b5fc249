#include "exec/gpu/colocated.h"

#include "base/clock.h"
#include "exec/gpu/sm_budget.h"

#include <stdlib.h>
#include <string.h>

static pthread_mutex_t sets_lock = PTHREAD_MUTEX_INITIALIZER;
static struct weft_colocated *sets;

static struct weft_colocated *add_colocated(const struct weft_gpu *gpu, const struct weft_id *id,
                                            const int *ranks, size_t count)
{
    struct weft_colocated *colocated = malloc(sizeof *colocated);

    if (!colocated)
        return NULL;
    *colocated = (struct weft_colocated){.next = sets, .id = *id, .device = gpu->device};
    pthread_mutex_init(&colocated->lock, NULL);
    weft_cond_init_monotonic(&colocated->changed);
    colocated->members.count = count;
    memcpy(colocated->members.ranks, ranks, count * sizeof *ranks);
    return sets = colocated;
}

weft_status weft_colocated_join(struct weft_gpu *gpu, const struct weft_id *id, const int *ranks,
                                size_t count)
{
    pthread_mutex_lock(&sets_lock);
    struct weft_colocated *colocated = count > 1 ? sets : NULL;
    while (colocated && (colocated->device != gpu->device || colocated->members.count == 1 ||
                         memcmp(&colocated->id, id, sizeof *id) != 0))
        colocated = colocated->next;
    if (!colocated)
        colocated = add_colocated(gpu, id, ranks, count);
    if (colocated)
        colocated->references++;
    pthread_mutex_unlock(&sets_lock);
    if (!colocated)
        return weft_fail(WEFT_ERR_SYSTEM, gpu->connections->rank, "out of memory");
    gpu->colocated = colocated;
    if (gpu->connections->route.nranks > 1)
        weft_sm_budget_join(gpu);
    return WEFT_OK;
}

void weft_colocated_leave(struct weft_gpu *gpu)
{
    struct weft_colocated *colocated = gpu->colocated;

    if (!colocated)
        return;
    atomic_store(&colocated->has_left[weft_colocated_own_index(gpu)], true);
    weft_sm_budget_leave(gpu);
    pthread_cond_broadcast(&colocated->changed);
}

void weft_colocated_release(struct weft_colocated *colocated)
{
    if (!colocated)
        return;
    pthread_mutex_lock(&sets_lock);
    if (--colocated->references == 0) {
        struct weft_colocated **link = &sets;

        while (*link != colocated)
            link = &(*link)->next;
        *link = colocated->next;
        pthread_cond_destroy(&colocated->changed);
        pthread_mutex_destroy(&colocated->lock);
        free(colocated);
    }
    pthread_mutex_unlock(&sets_lock);
}
