#include "job.h"

#include <stdlib.h>

bool rig_job_parse(const char *machine, const char *gpus, struct rig_job *job)
{
    unsigned taken = 0;

    *job = (struct rig_job){.machine = rig_machine_named(machine)};
    if (!job->machine)
        return false;
    for (; !gpus && job->count < job->machine->gpu_count; job->count++)
        job->gpus[job->count] = job->count;
    for (; gpus; gpus = gpus[1] ? gpus + 2 : NULL) {
        int gpu = gpus[0] - '0';

        if (gpu < 0 || gpu >= job->machine->gpu_count || taken >> gpu & 1 ||
            (gpus[1] && gpus[1] != ','))
            return false;
        taken |= 1U << gpu;
        job->gpus[job->count++] = gpu;
    }
    return true;
}

bool rig_job_of_process(struct rig_job *job)
{
    const char *machine = getenv(RIG_MACHINE_VARIABLE);

    return machine && rig_job_parse(machine, getenv(RIG_GPUS_VARIABLE), job);
}

bool rig_job_expects_peer_stores(const struct rig_job *job, int a, int b)
{
    const struct rig_machine *machine = job->machine;

    a = job->gpus[a % job->count];
    b = job->gpus[b % job->count];
    return a == b || (rig_can_map(machine, a, b) && machine->peer_access == RIG_PEER_ACCESS_WORKS &&
                      rig_distance(machine, a, b) <= RIG_SAME_SWITCH);
}

int rig_job_share_of_sms(const struct rig_job *job, int sms)
{
    return job->count == 1 ? sms : sms / 2 / (job->count - 1);
}
