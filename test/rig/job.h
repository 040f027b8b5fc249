/* A job on a described machine, and the variables by which the `rig` program passes it on. */
#ifndef RIG_JOB_H
#define RIG_JOB_H

#include "machines.h"

#define RIG_MACHINE_VARIABLE "RIG_MACHINE"
#define RIG_GPUS_VARIABLE "RIG_GPUS"
#define RIG_RANK_VARIABLE "RIG_RANK"
#define RIG_SMS_VARIABLE "RIG_SMS"
#define RIG_SYSFS_VARIABLE "RIG_SYSFS"

/* The GPUs of a machine that a job uses: rank r is on gpus[r % count]. */
struct rig_job {
    const struct rig_machine *machine;
    int gpus[RIG_MAX_GPUS], count;
};

/* `gpus` is a list such as "0,1,4", or NULL for all. False if it or the name is bad. */
bool rig_job_parse(const char *machine, const char *gpus, struct rig_job *job);

/* Reads the two variables. False if the process is not on the rig. */
bool rig_job_of_process(struct rig_job *job);

/* Whether Weft should have the GPUs of two ranks store into each other's memory, by default. */
bool rig_job_expects_peer_stores(const struct rig_job *job, int a, int b);

/*
 * The most SMs that each of the job's GPUs may claim of the real one's. All must fit at once. And
 * all but one must leave half free, or a late rank's own kernel in clusters would never start.
 */
int rig_job_share_of_sms(const struct rig_job *job, int sms);

#endif
