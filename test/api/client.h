/*
 * What the cases that repeat a framework's calls share. Frameworks give each rank a thread, so a
 * client is a driver with one rank.
 */
#ifndef TEST_CLIENT_H
#define TEST_CLIENT_H

#include "family.h"

/* A few slices for each peer, and an odd number. */
#define TENSOR_COUNT ((size_t)20011)

struct client {
    struct driver *driver;
    struct rank *rank;
    int index, size;
    int ahead, behind; /* its neighbours in a ring of all ranks */
    CUstream stream;
};

struct client client_of(struct driver *driver);

/* Each thread has one rank, and no two of a process share a GPU. */
bool suits_clients(const struct world *world);

/* Every driver calls these. `config` may be of any release. */
ncclUniqueId client_share_id(const struct client *client);
ncclComm_t client_init(const struct client *client, const void *config);
ncclComm_t client_init_plain(const struct client *client);

/* What NCCL_CONFIG_INITIALIZER gives, with `blocking` set. */
struct weft_nccl_config client_config(bool blocking);

/* Given a call's result, polls for as long as that is ncclInProgress, and gives the outcome. */
ncclResult_t client_await(ncclComm_t comm, ncclResult_t result);
#define AWAIT(comm, call)                                                                          \
    (report_doing("in %s", #call), nccl_check(client_await(comm, call), #call))

/* The communicator of all ranks as a team, for a batch. */
struct team client_team(const struct client *client, ncclComm_t comm);

/* A checked exchange among all ranks. */
void client_exercise(const struct client *client, ncclComm_t comm);

/* `comm` must hold exactly these ranks of the world, in that order, and must work. */
void client_expect_members(const struct client *client, ncclComm_t comm, const int *members,
                           int count);

/*
 * Tensors are floats in the rank's arena. Element i of a filled one depends on i and on the rank,
 * and sums of them are exact. Make all tensors, upload, make the calls, download, and then check.
 */
float *tensor_filled(const struct client *client, size_t count);
float *tensor_blank(const struct client *client, size_t count);
void tensors_upload(const struct client *client);
void tensors_download(const struct client *client);

/* Downloads nothing, and frees all tensors. */
void tensors_clear(const struct client *client);

/* The floats at `at` must be those of rank `from`'s filled tensor, from its element `first` on. */
void expect_copy(const struct client *client, const float *at, size_t count, int from,
                 size_t first);

/* The same for `scale` times the sum over all ranks. */
void expect_sum(const struct client *client, const float *at, size_t count, size_t first,
                int scale);

/* A checked in-place sum of one tensor over all ranks. */
void client_sum(const struct client *client, ncclComm_t comm, size_t count);

/* Until the pool is closed, tensors come from one segment that ncclMemAlloc made. */
struct pool {
    void *base;
    size_t bytes;
    struct arena usual;
};
struct pool pool_open(const struct client *client);
void pool_close(const struct client *client, const struct pool *pool);

/* A thread that polls a communicator until it is stopped, and fails the case on any error. */
struct watchdog {
    pthread_t thread;
    ncclComm_t comm;
    int line; /* on the board */
    atomic_bool stops;
};
void watchdog_start(struct watchdog *watchdog, const struct client *client, ncclComm_t comm);
void watchdog_stop(struct watchdog *watchdog);

#endif
