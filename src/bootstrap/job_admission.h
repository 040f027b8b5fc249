/*
 * The job that a process belongs to. An ID from NCCL_COMM_ID is the same for every job that is
 * given that address, so its root admits only the ranks of its own.
 */
#ifndef WEFT_BOOTSTRAP_JOB_ADMISSION_H
#define WEFT_BOOTSTRAP_JOB_ADMISSION_H

#include "weft/types.h"

#define WEFT_JOB_NAME_BYTES 128

enum weft_job_namer {
    WEFT_JOB_UNNAMED,
    WEFT_JOB_BY_SETTING,
    WEFT_JOB_BY_TORCHRUN,
    WEFT_JOB_BY_OPEN_MPI,
    WEFT_JOB_BY_SLURM,
};

/* Sent as it is, in a JOIN frame. */
struct weft_job {
    unsigned char namer;            /* enum weft_job_namer */
    char name[WEFT_JOB_NAME_BYTES]; /* padded with zeros, so a full name has no terminator */
};

/* Reads this process's job from WEFT_JOB, or else the launcher's variables. Logs as `rank`. */
weft_status weft_job_find(int rank, struct weft_job *job);

/*
 * False if `caller`, which may hold any bytes, is of another job than `root`. `reason` then says
 * so. It never quotes WEFT_JOB, which may be a secret.
 */
bool weft_job_admits(const struct weft_job *root, const struct weft_job *caller, char *reason,
                     size_t room);

#endif
