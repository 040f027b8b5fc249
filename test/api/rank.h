/*
 * One rank's streams and memory, alike for host memory and the GPU.
 *
 * Buffers are offsets into an arena that is allocated up front, because cuMemAlloc and cuMemFree
 * can wait for a sibling's kernel. On the GPU, the arena's first MIRROR_BYTES have a copy in host
 * memory, so that any number of small buffers costs one upload and one download.
 */
#ifndef TEST_RANK_H
#define TEST_RANK_H

#include "gpu.h"
#include "world.h"

#define ARENA_BYTES (256 * MIB)
#define MIRROR_BYTES (12 * MIB)
#define VIEW_BYTES (4 * MIB)
#define MAX_STREAMS 32

struct arena {
    char *base;
    size_t bytes;
};

struct rank {
    const struct world *world;
    int index;  /* in the world */
    int device; /* -1 on host memory */
    CUcontext context;
    CUevent event;
    CUstream streams[MAX_STREAMS]; /* all NULL on host memory */
    struct arena arena;
    char *mirror; /* pinned: MIRROR_BYTES, then VIEW_BYTES for looking at the rest */
    size_t mirrored_used;
    size_t unmirrored_used;
    struct placement *placements; /* of the batch's calls */
};

void rank_open(struct rank *rank, const struct world *world, int index);

/* Makes its context current. */
void rank_select(const struct rank *rank);

void rank_add_streams(struct rank *rank, int count);
void rank_wait(const struct rank *rank, CUstream stream);

/* Makes the stream 0 of `later` wait for what that of `earlier` holds by now. */
void rank_follow(const struct rank *later, const struct rank *earlier);

/* Holds the stream for long enough that work which ought to wait for it, and does not, shows. */
void rank_delay(const struct rank *rank, CUstream stream);

struct arena arena_allocate(const struct rank *rank, size_t bytes);
void arena_free(const struct rank *rank, struct arena arena);

/* Returns the offset of unused, aligned bytes. */
size_t arena_take(struct rank *rank, size_t bytes);

/* Writes reach the GPU in the order of stream 0, at the latest with arena_upload. */
void arena_set(const struct rank *rank, size_t offset, size_t bytes, unsigned char value);
void arena_repeat(const struct rank *rank, size_t offset, size_t bytes, const void *pattern,
                  size_t pattern_bytes);
void arena_upload(const struct rank *rank);

/* Views show what the latest download found, or later contents. Each is valid until the next. */
void arena_download(const struct rank *rank, CUstream stream);
const char *arena_view(const struct rank *rank, size_t offset, size_t bytes);

static inline size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

#endif
