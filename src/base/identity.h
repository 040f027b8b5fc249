/* How messages name a rank's process, in terms that `ps`, `nvidia-smi` and the launcher know. */
#ifndef WEFT_BASE_IDENTITY_H
#define WEFT_BASE_IDENTITY_H

#include <stddef.h>
#include <stdint.h>

#define WEFT_HOST_NAME_BYTES 56
#define WEFT_IDENTITY_BYTES (18 + WEFT_HOST_NAME_BYTES)
#define WEFT_IDENTITY_TEXT_BYTES (WEFT_HOST_NAME_BYTES + 64)

struct weft_identity {
    uint64_t process; /* random, since containers can have the same host name and pid */
    uint32_t pid;
    int32_t job_rank; /* the launcher's number for the process, or -1 */
    int16_t gpu;      /* as nvidia-smi counts, or -1 on host memory */
    char host[WEFT_HOST_NAME_BYTES + 1];
};

/* This process's identity, with 0 as its `process`. */
struct weft_identity weft_identity_own(int gpu);

void weft_identity_pack(const struct weft_identity *identity,
                        unsigned char bytes[WEFT_IDENTITY_BYTES]);
struct weft_identity weft_identity_unpack(const unsigned char bytes[WEFT_IDENTITY_BYTES]);

/* "host n0, pid 4242, GPU 3, job rank 11", without the parts that it lacks. Returns `text`. */
char *weft_identity_text(const struct weft_identity *identity, char text[WEFT_IDENTITY_TEXT_BYTES]);

/*
 * Copies a host's or communicator's name of at most `length` bytes, so that it cannot break a line
 * of the log: control characters become '?'. A name that `room` cuts ends between UTF-8 characters.
 */
void weft_name_copy(char *to, size_t room, const char *name, size_t length);

#endif
