/* The SM time of this process's kernels, from CUPTI's activity records. */
#ifndef WEFT_BENCH_TRACE_H
#define WEFT_BENCH_TRACE_H

/* Returns NULL, or why kernels cannot be traced. Launches may be slower for good afterwards. */
const char *bench_trace_start(int sms);
void bench_trace_stop(void);

/*
 * Blocks times duration, summed over the kernels since the previous call, which must have ended.
 * A kernel counts for at most `sms` blocks. NaN if CUPTI recorded none, or failed to time one.
 */
double bench_trace_take_sm_seconds(void);

#endif
