/* The two tables of --beside-compute, with a line for each size, placement and library. */
#include "report.h"

#include <math.h>

static void begin_run(struct bench_report *report)
{
    bench_report_table.begin_run(report);
    BENCH_PRINT(report,
                "# compute: %d bfloat16 products of side %d, on rank 0\n"
                "#   added:  what the calls add to the products' time, until both have ended\n"
                "#   late:   the products' slowdown beside one call whose peers have not come\n"
                "#   beside: their slowdown beside calls that outlast them; + if those did not\n",
                BENCH_PRODUCTS, BENCH_PRODUCT_SIDE);
}

static void begin_heading(struct bench_report *report, const struct bench_call *call)
{
    BENCH_PRINT(report, "#\n# %s, %s", call->collective->name, call->type->names[0]);
    if (call->op)
        BENCH_PRINT(report, ", %s", call->op->name);
    if (call->root >= 0)
        BENCH_PRINT(report, ", root %d", call->root);
    BENCH_PRINT(report, "\n#%11s %5s %7s", "size (B)", "place", "");
}

static void print_lines(struct bench_report *report, const struct bench_row *row,
                        void (*print)(struct bench_report *, const struct bench_result *))
{
    const struct bench_options *options = report->rank->options;
    for (int p = options->placements.begin; p < options->placements.end; p++) {
        for (int i = 0; i < options->libraries; i++) {
            BENCH_PRINT(report, "%12zu %5s %7s", row->call.bytes,
                        p == BENCH_IN_PLACE ? "in" : "out", bench_report_role(i));
            print(report, &row->results[p][i]);
        }
    }
    fflush(report->out);
}

static void begin_times(struct bench_report *report, const struct bench_call *call)
{
    begin_heading(report, call);
    BENCH_PRINT(report, " %7s %5s %13s %10s %10s %6s %6s  %6s\n", "repeats", "calls",
                "products (ms)", "calls (ms)", "added (ms)", "late", "beside", "#wrong");
    fflush(report->out);
}

static void print_times(struct bench_report *report, const struct bench_result *result)
{
    const struct bench_beside *cost = &result->beside;
    BENCH_PRINT(report, " %7d %5d %13.3f %10.3f %10.3f %6.3f %6.3f%c", result->repeats,
                result->iterations[0], cost->products * 1e3, cost->calls * 1e3, cost->added * 1e3,
                cost->late, cost->beside, cost->outlasted ? ' ' : '+');
    if (result->wrong == BENCH_NOT_CHECKED)
        BENCH_PRINT(report, " %6s\n", "N/A");
    else
        BENCH_PRINT(report, " %6lld\n", result->wrong);
}

static void add_times(struct bench_report *report, const struct bench_row *row)
{
    print_lines(report, row, print_times);
}

static void begin_sm_times(struct bench_report *report, const struct bench_call *call)
{
    if (!report->rank->is_traced)
        return;
    begin_heading(report, call);
    BENCH_PRINT(report, " %12s %12s\n", "us/call", "SM-us/call");
}

static void print_sm_time(struct bench_report *report, const struct bench_result *result)
{
    BENCH_PRINT(report, " %12.2f", result->seconds * 1e6);
    if (isnan(result->beside.sm_seconds))
        BENCH_PRINT(report, " %12s\n", "N/A");
    else
        BENCH_PRINT(report, " %12.1f\n", result->beside.sm_seconds * 1e6);
}

static void add_sm_times(struct bench_report *report, const struct bench_row *row)
{
    if (report->rank->is_traced)
        print_lines(report, row, print_sm_time);
}

static void end_sweep(struct bench_report *report, const double *mean_ratios)
{
    (void)report, (void)mean_ratios;
}

static void end_run(struct bench_report *report, long long wrong)
{
    bench_report_table.end_run(report, wrong);
}

const struct bench_report_format bench_report_beside = {begin_run, begin_times, add_times,
                                                        end_sweep, end_run};
const struct bench_report_format bench_report_sm_times = {begin_run, begin_sm_times, add_sm_times,
                                                          end_sweep, end_run};
