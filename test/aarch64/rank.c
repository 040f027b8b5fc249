/* One of two ranks, which may differ in processor. Rank 0 writes the ID, and rank 1 reads it. */
#include <nccl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

enum { COUNT = 100003 };

/* Half are negative, which a sum of unsigned chars would not show, but a maximum does. */
static int8_t input(int rank, int i)
{
    return (int8_t)(i * (2 * rank + 5) + rank);
}

static int pass_id(int rank, ncclUniqueId *id)
{
    if (rank == 1)
        return fread(id, sizeof *id, 1, stdin) == 1;
    return ncclGetUniqueId(id) == ncclSuccess && fwrite(id, sizeof *id, 1, stdout) == 1 &&
           fflush(stdout) == 0;
}

int main(int argc, char **argv)
{
    static int8_t bytes[COUNT];
    static float floats[COUNT];
    int rank = argc > 1 && strcmp(argv[1], "1") == 0, wrong = 0;
    ncclUniqueId id;
    ncclComm_t comm;

    for (int i = 0; i < COUNT; i++) {
        bytes[i] = input(rank, i);
        floats[i] = (float)bytes[i] / 3;
    }
    if (!pass_id(rank, &id) || ncclCommInitRank(&comm, 2, id, rank) != ncclSuccess ||
        ncclAllReduce(bytes, bytes, COUNT, ncclInt8, ncclMax, comm, NULL) != ncclSuccess ||
        ncclAllReduce(floats, floats, COUNT, ncclFloat, ncclSum, comm, NULL) != ncclSuccess ||
        ncclCommDestroy(comm) != ncclSuccess)
        return 1;
    for (int i = 0; i < COUNT; i++) {
        int8_t first = input(0, i), second = input(1, i);
        wrong += bytes[i] != (first > second ? first : second);
        wrong += floats[i] != (float)first / 3 + (float)second / 3;
    }
    fprintf(stderr, "rank %d: %d wrong\n", rank, wrong);
    return wrong != 0;
}
