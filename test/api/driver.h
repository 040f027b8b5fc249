/* A thread of a world, its ranks, and their communicators. */
#ifndef TEST_DRIVER_H
#define TEST_DRIVER_H

#include "board.h"
#include "nccl_api.h"
#include "rank.h"

/* One communicator, over the world's ranks from `first` on. */
struct team {
    int first;
    int size;
    ncclComm_t comms[MAX_RANKS]; /* by rank in the team; set for this driver's ranks only */
};

struct driver {
    const struct world *world;
    int index;
    int world_size;
    struct rank *ranks;
    int rank_count;
    const struct driver *leader; /* the first of its process */
    struct team everyone;
    size_t free_before_init; /* on the GPU of its last rank */
    uint64_t random;         /* the same in every driver, as long as all draw alike */
    struct call *calls;      /* the batch */
    int call_count;
};

#define FOR_EACH_RANK(rank, driver)                                                                \
    for (struct rank * (rank) = (driver)->ranks; (rank) < (driver)->ranks + (driver)->rank_count;  \
         (rank)++)

#define FOR_EACH_MEMBER(rank, driver, team)                                                        \
    FOR_EACH_RANK (rank, driver)                                                                   \
        if (team_has(team, rank))

/* Stops the world unless the NCCL call succeeds. */
#define NCCL(call) (report_doing("in %s", #call), nccl_check(call, #call))
void nccl_check(ncclResult_t result, const char *call);

/* Every world runs these two: one sets it up, and the other makes its processes exit. */
extern const struct test_case first_case;
extern const struct test_case last_case;

/* Runs the drivers of one process, and returns after a case that ends the world. */
void drivers_run(const struct world *world, int process);

bool driver_has(const struct driver *driver, int rank);

/* A thread must group the calls of its ranks if it has several. These do nothing otherwise. */
void driver_group_start(const struct driver *driver);
void driver_group_end(const struct driver *driver);

/* Every driver calls these, with or without a rank in the team. */
void driver_add_streams(struct driver *driver, int count);
void team_open(struct driver *driver, struct team *team, int first, int size);
void team_close(struct driver *driver, struct team *team);
void driver_set(struct driver *driver, const char *variable, const char *value);

/* Of all ranks. No ID travels: each driver makes it from NCCL_COMM_ID. */
void team_open_at(struct driver *driver, struct team *team, const char *address);

/* The two halves of team_open, for a case that has more to say about the init. */
ncclUniqueId team_prepare(struct driver *driver, struct team *team, int first, int size);
void team_init(struct driver *driver, struct team *team, ncclUniqueId id);

bool team_has(const struct team *team, const struct rank *rank);
ncclComm_t team_comm(const struct team *team, const struct rank *rank);

/* The file's contents as a string to free. */
char *read_whole_file(int fd);

/* These stop the world if they fail. */
void start_thread(pthread_t *thread, void *(*run)(void *), void *argument);
void *allocate_zeroed(size_t count, size_t size);

#endif
