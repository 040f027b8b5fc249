#include "comm/premul.h"

#include <stdlib.h>
#include <string.h>

struct weft_premul {
    struct weft_premul *next;
    int number;
    weft_datatype datatype;
    uint64_t scalar;
    const void *scalar_at;
};

/* One count for the process, so that an op given to the wrong communicator is refused. */
static atomic_uint last_number;

static struct weft_premul **find(struct weft_comm *comm, int number)
{
    struct weft_premul **link = &comm->premuls;

    while (*link && (*link)->number != number)
        link = &(*link)->next;
    return link;
}

static weft_status refuse(const struct weft_comm *comm)
{
    return weft_fail(
        WEFT_ERR_ARGUMENT, comm->rank,
        "the reduction op is neither built in nor a live PreMulSum of this communicator");
}

static weft_status add(struct weft_comm *comm, weft_datatype datatype, const void *scalar,
                       bool deferred, int *number)
{
    if (!scalar)
        return weft_fail(WEFT_ERR_ARGUMENT, comm->rank, "the PreMulSum scalar is NULL");
    struct weft_premul *premul = malloc(sizeof *premul);
    if (!premul)
        return weft_fail(WEFT_ERR_SYSTEM, comm->rank, "out of memory");
    *premul = (struct weft_premul){.datatype = datatype, .scalar_at = deferred ? scalar : NULL};
    if (!deferred)
        memcpy(&premul->scalar, scalar, weft_datatypes[datatype].bytes);
    pthread_mutex_lock(&comm->premuls_lock);
    do
        premul->number = (int)(atomic_fetch_add(&last_number, 1) % WEFT_PREMUL_MAX);
    while (*find(comm, premul->number));
    *number = premul->number;
    premul->next = comm->premuls;
    comm->premuls = premul;
    pthread_mutex_unlock(&comm->premuls_lock);
    return WEFT_OK;
}

weft_status weft_premul_create(weft_handle handle, weft_datatype datatype, const void *scalar,
                               bool deferred, int *premul)
{
    struct weft_comm *comm = NULL;

    WEFT_TRY(weft_comm_find(handle, &comm));
    weft_status status = add(comm, datatype, scalar, deferred, premul);
    weft_comm_release(comm);
    return status;
}

weft_status weft_premul_destroy(weft_handle handle, int premul)
{
    struct weft_comm *comm = NULL;

    WEFT_TRY(weft_comm_find(handle, &comm));
    pthread_mutex_lock(&comm->premuls_lock);
    struct weft_premul **link = find(comm, premul), *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&comm->premuls_lock);
    weft_status status = found ? WEFT_OK : refuse(comm);
    free(found);
    weft_comm_release(comm);
    return status;
}

weft_status weft_premul_resolve(struct weft_comm *comm, struct weft_call *call)
{
    pthread_mutex_lock(&comm->premuls_lock);
    const struct weft_premul *found = *find(comm, call->premul);
    struct weft_premul premul = found ? *found : (struct weft_premul){0};
    pthread_mutex_unlock(&comm->premuls_lock);
    if (!found)
        return refuse(comm);
    if (premul.datatype != call->datatype)
        return weft_fail(WEFT_ERR_ARGUMENT, comm->rank,
                         "%s of %s was given a PreMulSum made for %s",
                         weft_collective_name(call->collective),
                         weft_datatypes[call->datatype].name, weft_datatypes[premul.datatype].name);
    call->scalar = premul.scalar;
    call->scalar_at = premul.scalar_at;
    return WEFT_OK;
}

void weft_premul_free_all(struct weft_comm *comm)
{
    while (comm->premuls) {
        struct weft_premul *premul = comm->premuls;

        comm->premuls = premul->next;
        free(premul);
    }
}
