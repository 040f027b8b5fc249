/*
 * One rank of a training job on host memory, with tensor, pipeline and data groups. jobs.py starts
 * it, with RANK and NCCL_COMM_ID set. It begins at a line on stdin, says "ready" after two steps,
 * and runs until stdin ends.
 *
 * usage: rank TENSOR PIPELINE DATA STEP_US FLOATS HAS_WORLD [stop|late|sooner|later CALL]
 *
 * The fault comes in the fourth step. The rank stops or sleeps before that call, or makes the
 * world's all-reduce before it, or makes the next step's call before the world's all-reduce.
 */
#include "../api/nccl_api.h"

#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FAULTY_STEP 3

enum call { RECEIVE, TENSOR_SUM, SEND, DATA_SUM, WORLD_SUM, CALL_COUNT };

static ncclComm_t world, tensor, pipeline, data;
static int stage, stages;
static size_t floats;
static float *buffer;

static void check(ncclResult_t result)
{
    if (result != ncclSuccess)
        _exit(1);
}

static ncclComm_t split(const char *name, int color, int key)
{
    struct weft_nccl_config config = WEFT_NCCL_CONFIG_INITIALIZER;
    ncclComm_t child = NULL;

    config.commName = name;
    check(ncclCommSplit(world, color, key, &child, (ncclConfig_t *)&config));
    return child;
}

static void sum(ncclComm_t comm, size_t count)
{
    if (comm)
        check(ncclAllReduce(buffer, buffer, count, ncclFloat32, ncclSum, comm, NULL));
}

static void make(enum call call)
{
    if (call == RECEIVE && stage > 0)
        check(ncclRecv(buffer, 4, ncclFloat32, stage - 1, pipeline, NULL));
    if (call == SEND && stage < stages - 1)
        check(ncclSend(buffer, 4, ncclFloat32, stage + 1, pipeline, NULL));
    sum(call == TENSOR_SUM ? tensor : call == WORLD_SUM ? world : NULL, 4);
    sum(call == DATA_SUM ? data : NULL, floats);
}

static void commit(const char *fault, enum call call)
{
    fputs("fault\n", stderr);
    if (strcmp(fault, "stop") == 0)
        raise(SIGSTOP);
    else if (strcmp(fault, "late") == 0)
        poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, -1);
    else
        make(strcmp(fault, "sooner") == 0 ? WORLD_SUM : call);
}

static int number(const char *text)
{
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static void connect_groups(int rank, int tensors, int replicas)
{
    struct weft_nccl_config config = WEFT_NCCL_CONFIG_INITIALIZER;
    int model = tensors * stages;
    ncclUniqueId id;

    if (tensors < 1 || stages < 1)
        _exit(2);
    config.commName = "world \"\xe2\x82\xac\xf0\x9f\x9a\x80\xf4\x90\x80\x80\xff\n";
    check(ncclGetUniqueId(&id));
    check(ncclCommInitRankConfig(&world, model * replicas, id, rank, (ncclConfig_t *)&config));
    stage = rank / tensors % stages;
    tensor = tensors > 1 ? split("tensor_parallel", rank / tensors, rank) : NULL;
    pipeline = stages > 1 ? split("pipeline", rank / model * tensors + rank % tensors, rank) : NULL;
    data = replicas > 1 ? split("data_parallel", rank % model, rank) : NULL;
}

int main(int argc, char **argv)
{
    char line[8];

    if (argc < 7 || read(STDIN_FILENO, line, sizeof line) <= 0)
        return 2;
    const char *fault = argc > 8 ? argv[7] : NULL;
    enum call faulty = fault ? (enum call)number(argv[8]) : CALL_COUNT;
    enum call fault_at = fault && strcmp(fault, "later") == 0 ? WORLD_SUM : faulty;

    stages = number(argv[2]);
    floats = (size_t)number(argv[5]);
    buffer = calloc(floats + 4, sizeof *buffer);
    connect_groups(number(getenv("RANK")), number(argv[1]), number(argv[3]));
    if (!number(argv[6])) {
        sum(world, 4);
        check(ncclCommDestroy(world));
        world = NULL;
    }
    for (int step = 0; poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) == 0; step++) {
        if (step == 2)
            fputs("ready\n", stderr);
        usleep((useconds_t)number(argv[4]));
        for (enum call call = 0; call < CALL_COUNT; call++) {
            if (fault && step == FAULTY_STEP && call == fault_at)
                commit(fault, faulty);
            make(call);
        }
    }
    return 0;
}
