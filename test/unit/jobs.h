/* Builds the job that a survey would find, for the tests of src/monitor/survey. */
#ifndef WEFT_TEST_UNIT_JOBS_H
#define WEFT_TEST_UNIT_JOBS_H

#include "monitor/survey/findings.h"
#include "support.h"

#define MOST_WORKERS 4096
#define BLOCKED_MS 5000

/* Workers are numbered from 0. A test sets these fields before it adds communicators. */
struct placement {
    int workers_per_host;    /* 0 stands for 1 */
    int workers_per_process; /* likewise */
    bool has_gpus;           /* without them, the workers of a process are threads */
    bool is_silent[MOST_WORKERS];
};

extern struct placement placement;
extern struct weft_job job;
extern struct weft_findings findings;

/* Process 3 has ID 4, pid 103 and no job rank. Hosts are n0, n1 and so on. */
struct weft_identity identity_of(int worker);
struct weft_job_worker *worker_at(int worker);

/* Rank r is worker `first` + r * `stride`. Fingerprints count from 1. */
struct weft_job_comm *add_comm(const char *name, int nranks, int first, int stride);

/* Add communicators of `nranks` adjacent workers each, or of every `stride`th, of `count`. */
void add_rows(const char *name, int nranks, int count);
void add_columns(const char *name, int stride, int count);

struct weft_rank_report *report_at(struct weft_job_comm *comm, int rank);

/* The worker's rank of the first communicator with that name. */
struct weft_job_member *member_in(const char *name, int worker);

/* Make `rank` wait for `peer`, as well as for any earlier ones. Its first wait begins the call. */
void wait_in_collective(struct weft_job_comm *comm, int rank, int peer);
void wait_in_receive(struct weft_job_comm *comm, int rank, int peer);

/* Makes `findings` anew. */
void examine_job(void);

/* The findings of the job as it is now, a line each. The text lasts until the next call. */
const char *findings_text(void);

/* Frees the job and its findings, and resets the placement. It serves as a teardown. */
int clear_job(void **state);

#define job_test(test) cmocka_unit_test_teardown(test, clear_job)

#endif
