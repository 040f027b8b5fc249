#include "bootstrap/job_admission.h"

#include "base/bytes.h"
#include "base/config.h"
#include "base/environment.h"
#include "weft/log.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *variable(const char *name)
{
    const char *value = weft_getenv(name);

    return value ? value : "";
}

static struct weft_job make_job(enum weft_job_namer namer, const char *name)
{
    struct weft_job job = {.namer = *name ? namer : WEFT_JOB_UNNAMED};

    memcpy(job.name, name, strnlen(name, sizeof job.name));
    return job;
}

/* Slurm's step ID is left out of the name, since a job may start each rank as a step of its own. */
static struct weft_job slurm_job(void)
{
    /* Each part of a heterogeneous job has its own number, and knows that of the first. */
    const char *first_part = variable("SLURM_JOB_ID_HET_GROUP_0");

    return make_job(WEFT_JOB_BY_SLURM, *first_part ? first_part : variable("SLURM_JOB_ID"));
}

/* The innermost launcher decides, since one run of it may span several jobs of an outer one. */
static struct weft_job launched_job(void)
{
    const char *run = variable("TORCHELASTIC_RUN_ID");

    /*
     * Without --rdzv-id, torchrun calls every run "none". If the run has just the nodes of the
     * Slurm job, that job names it.
     */
    if (strcmp(run, "none") == 0)
        return strcmp(variable("GROUP_WORLD_SIZE"), variable("SLURM_JOB_NUM_NODES")) == 0
                   ? slurm_job()
                   : (struct weft_job){.namer = WEFT_JOB_UNNAMED};
    if (*run)
        return make_job(WEFT_JOB_BY_TORCHRUN, run);
    /* PMIX_NAMESPACE alone does not mean Open MPI: srun sets it too, to the name of the step. */
    if (*variable("OMPI_COMM_WORLD_SIZE"))
        return make_job(WEFT_JOB_BY_OPEN_MPI, variable("PMIX_NAMESPACE"));
    return slurm_job();
}

weft_status weft_job_find(int rank, struct weft_job *job)
{
    char name[WEFT_SETTING_TEXT_MAX];

    if (strlen(weft_config_text(WEFT_SETTING_JOB, name)) > WEFT_JOB_NAME_BYTES)
        return weft_fail(WEFT_ERR_ARGUMENT, rank, "WEFT_JOB has %zu bytes, but may have %d",
                         strlen(name), WEFT_JOB_NAME_BYTES);
    *job = *name ? make_job(WEFT_JOB_BY_SETTING, name) : launched_job();
    return WEFT_OK;
}

static char *printable_name(const struct weft_job *job, char text[WEFT_JOB_NAME_BYTES + 1])
{
    size_t length = strnlen(job->name, sizeof job->name);

    for (size_t i = 0; i < length; i++)
        text[i] = isprint((unsigned char)job->name[i]) ? job->name[i] : (char)'?';
    text[length] = '\0';
    return text;
}

bool weft_job_admits(const struct weft_job *root, const struct weft_job *caller, char *reason,
                     size_t room)
{
    static const char *const kinds[] = {[WEFT_JOB_BY_TORCHRUN] = "torchrun's run",
                                        [WEFT_JOB_BY_OPEN_MPI] = "Open MPI's job",
                                        [WEFT_JOB_BY_SLURM] = "Slurm's job"};
    char ours[WEFT_JOB_NAME_BYTES + 1], theirs[WEFT_JOB_NAME_BYTES + 1];

    if (weft_secret_matches(root, caller, sizeof *root))
        return true;
    if (root->namer == WEFT_JOB_BY_SETTING || caller->namer == WEFT_JOB_BY_SETTING) {
        snprintf(reason, room, "its WEFT_JOB differs from rank 0's");
        return false;
    }
    /* Names from different launchers say nothing about each other. */
    if (root->namer == WEFT_JOB_UNNAMED || root->namer != caller->namer)
        return true;
    snprintf(reason, room, "it is of %s %s, but rank 0 is of %s", kinds[root->namer],
             printable_name(caller, theirs), printable_name(root, ours));
    return false;
}
