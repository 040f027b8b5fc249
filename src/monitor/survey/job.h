/*
 * A job as a survey has found it: its processes, its communicators, and which process has which
 * rank. It is built from reports, in any order, and does no I/O.
 */
#ifndef WEFT_MONITOR_SURVEY_JOB_H
#define WEFT_MONITOR_SURVEY_JOB_H

#include "monitor/survey/report.h"

/* A rank whose process has reported it. */
struct weft_job_member {
    struct weft_rank_report report;
    struct weft_job_comm *comm;
    struct weft_job_worker *worker;
    struct weft_job_member *next; /* of the same worker, in the order of the report */
};

/*
 * The ranks that one thread of control calls, one in each of its communicators. Most processes are
 * one worker. One that drives several GPUs, or has a rank in each thread, is several.
 */
struct weft_job_worker {
    struct weft_identity identity;
    int number; /* tells apart the workers that have the same identity */
    struct weft_job_process *process;
    struct weft_job_member *members; /* NULL unless the process has answered */
    struct weft_job_worker *next_in_process;
    size_t index;   /* in the job's `workers` */
    uint32_t round; /* the survey's latest in which it was a relay */
};

struct weft_job_process {
    uint64_t id; /* first, as it is the key of a tree */
    struct weft_job_worker *workers;
    bool has_answered;
    bool is_asked;                /* the survey has asked it in a communicator where it listens */
    bool is_answering;            /* the survey has the first of its messages, but not the last */
    weft_exit_reason exit_reason; /* as a peer knows it, if the process has not answered */
    /* The rank at which the survey reached the process. NULL for the process that asks. */
    const struct weft_job_rank *reached_at;
};

struct weft_job_rank {
    struct weft_job_worker *worker; /* NULL until its process is known */
    struct weft_job_member *member; /* NULL unless its process has reported it */
    /* The survey asks the rank through this member of its communicator. NULL until then. */
    const struct weft_job_member *relay;
    uint32_t asked_at;   /* the survey's tick */
    bool is_expected;    /* the survey holds back smaller communicators for its answer */
    bool is_unreachable; /* its relay says so, or that it has left this communicator */
    bool needs_name;     /* the survey asks it only once it knows that its process is a new one */
};

struct weft_job_comm {
    uint64_t fingerprint; /* first, as it is the key of a tree */
    char name[WEFT_COMM_NAME_BYTES];
    int nranks;
    int next_to_ask;   /* how many ranks, in its own order, the survey has asked or heard from */
    int silent_rounds; /* how many times the survey has asked here since it last had an answer */
    bool is_being_asked;
    struct weft_job_comm *next;
    struct weft_job_rank ranks[];
};

/* Starts as zeros. */
struct weft_job {
    struct weft_job_worker **workers; /* in no order, until weft_job_sort() */
    size_t worker_count, worker_room;
    struct weft_job_comm *comms, *last_comm; /* in the order in which they were found */
    void *process_tree, *comm_tree;
    bool lacks_memory; /* so some reports were dropped */
};

/* Finds the process and a worker of it, or adds them. NULL if memory has run out. */
struct weft_job_worker *weft_job_add_process(struct weft_job *job,
                                             const struct weft_identity *identity);

/* Adds a rank of that process. A report that contradicts an earlier one is ignored. */
void weft_job_add_rank(struct weft_job *job, const struct weft_identity *identity,
                       const struct weft_rank_report *report);

/* NULL if there is no such communicator or rank. */
struct weft_job_rank *weft_job_find_rank(const struct weft_job *job, uint64_t fingerprint,
                                         int rank);

/* Orders the workers by job rank, host, pid and GPU, so that every survey reads alike. */
void weft_job_sort(struct weft_job *job);

void weft_job_free(struct weft_job *job);

#endif
