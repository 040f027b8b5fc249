/* Results as one JSON document. */
#include "report.h"

#include <math.h>
#include <sys/param.h>

static const char *const placement_keys[] = {"out_of_place", "in_place"};

static void print_string(struct bench_report *report, const char *text)
{
    BENCH_PRINT(report, "\"");
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == '"' || *c == '\\')
            BENCH_PRINT(report, "\\u%04x", *c);
        else
            BENCH_PRINT(report, "%c", *c);
    }
    BENCH_PRINT(report, "\"");
}

static void print_library(struct bench_report *report, int index)
{
    const struct bench_options *options = report->rank->options;
    const struct tool_library *library = &report->rank->libraries[index];
    BENCH_PRINT(report, " \"%s\": {\"path\": ", bench_report_role(index));
    print_string(report, library->path);
    BENCH_PRINT(report, ", \"version\": \"%d.%d.%d\", \"env\": [",
                BENCH_VERSION_PARTS(library->version));
    for (int v = 0; index == BENCH_AGAINST && v < options->variable_count; v++) {
        BENCH_PRINT(report, "%s", v ? ", " : "");
        print_string(report, options->variables[v]);
    }
    BENCH_PRINT(report, "]");
    if (options->time_init)
        BENCH_PRINT(report, ", \"init_ms\": %.7g", report->rank->init_seconds[index] * 1e3);
    BENCH_PRINT(report, "},\n");
}

static void print_pretend_hosts(struct bench_report *report)
{
    const struct bench_options *options = report->rank->options;
    BENCH_PRINT(report, ",\n \"host_ranks\": [");
    for (int host = 0; host < options->hosts.count; host++)
        BENCH_PRINT(report, "%s%d", host ? ", " : "", options->hosts.ranks[host]);
    BENCH_PRINT(report, "]");
    if (options->links.count)
        BENCH_PRINT(report, ", \"links\": %d, \"link_rate\": %.0f", options->links.count,
                    options->links.bits_per_second);
}

static void begin_run(struct bench_report *report)
{
    const struct bench_options *options = report->rank->options;
    const struct tool_device *device = &report->rank->device;
    BENCH_PRINT(report, "{\"weft\": \"" WEFT_VERSION "\",\n");
    for (int i = 0; i < options->libraries; i++)
        print_library(report, i);
    BENCH_PRINT(report,
                " \"hosts\": %d, \"pretend_hosts\": %d, \"launcher\": ", report->rank->world->hosts,
                options->hosts.count);
    print_string(report, options->launch.launcher ? options->launch.launcher : "none");
    if (options->hosts.count)
        print_pretend_hosts(report);
    BENCH_PRINT(report,
                ",\n \"ranks\": %d, \"gpus\": %d, \"mps\": %s, \"device\": ", options->ranks,
                MIN(device->gpus, report->rank->world->local_size), device->mps ? "true" : "false");
    print_string(report, device->gpus ? device->name : "host");
    if (options->time_copy)
        BENCH_PRINT(report, ", \"copy_bandwidth\": %.7g", report->rank->copy_bandwidth * 1e-9);
    BENCH_PRINT(report, ",\n \"local_register\": %d, \"agg_iters\": %d", options->registration,
                options->group_calls);
    BENCH_PRINT(report,
                ",\n \"warmups\": %d, \"iterations\": %d, \"checks\": %d, \"repeats\": %d, "
                "\"graph_launches\": %d, \"max_time\": %g,\n \"sweeps\": [",
                options->warmups, options->iterations, options->checks, options->repeats,
                options->graph_launches, options->max_seconds);
}

static void begin_sweep(struct bench_report *report, const struct bench_call *call)
{
    BENCH_PRINT(report,
                "%s\n  {\"collective\": \"%s\", \"type\": \"%s\", \"redop\": \"%s\", \"root\": %d, "
                "\"rows\": [",
                report->needs_comma ? "," : "", call->collective->name, call->type->names[0],
                call->op ? call->op->name : "none", call->root);
    report->needs_comma = false;
}

static void print_link_cost(struct bench_report *report, struct bench_link_cost cost,
                            struct bench_link_cost least)
{
    BENCH_PRINT(report, ", \"slowest_us\": %.7g, \"link_bytes\": %.10g", cost.seconds * 1e6,
                cost.bytes);
    if (least.bytes > 0)
        BENCH_PRINT(report, ", \"time_over_least\": %.7g, \"bytes_over_least\": %.7g",
                    cost.seconds / least.seconds, cost.bytes / least.bytes);
    else
        BENCH_PRINT(report, ", \"time_over_least\": null, \"bytes_over_least\": null");
}

static void print_beside(struct bench_report *report, const struct bench_beside *cost)
{
    BENCH_PRINT(report,
                ", \"products_us\": %.7g, \"calls_us\": %.7g, \"added_us\": %.7g, \"late\": %.7g, "
                "\"beside\": %.7g, \"outlasted\": %s",
                cost->products * 1e6, cost->calls * 1e6, cost->added * 1e6, cost->late,
                cost->beside, cost->outlasted ? "true" : "false");
    if (!isnan(cost->sm_seconds))
        BENCH_PRINT(report, ", \"sm_us\": %.7g", cost->sm_seconds * 1e6);
}

static void print_result(struct bench_report *report, const struct bench_row *row,
                         const struct bench_result *result)
{
    const struct bench_call *call = &row->call;
    const struct bench_options *options = report->rank->options;
    BENCH_PRINT(report, "{\"time_us\": %.7g, \"algbw\": %.7g, \"busbw\": %.7g, \"wrong\": ",
                result->seconds * 1e6, bench_call_algbw(call, result->seconds),
                bench_call_busbw(call, result->seconds, options->ranks));
    if (result->wrong == BENCH_NOT_CHECKED)
        BENCH_PRINT(report, "null");
    else
        BENCH_PRINT(report, "%lld", result->wrong);
    if (options->beside_compute)
        print_beside(report, &result->beside);
    else if (options->links.count)
        print_link_cost(report, result->cost, row->least);
    BENCH_PRINT(report, ", \"samples_us\": [");
    for (int i = 0; i < result->repeats; i++)
        BENCH_PRINT(report, "%s%.7g", i ? ", " : "", result->samples[i] * 1e6);
    BENCH_PRINT(report, "], \"iterations\": [");
    for (int i = 0; i < result->repeats; i++)
        BENCH_PRINT(report, "%s%d", i ? ", " : "", result->iterations[i]);
    BENCH_PRINT(report, "]}");
}

static void add_row(struct bench_report *report, const struct bench_row *row)
{
    const struct bench_options *options = report->rank->options;
    BENCH_PRINT(report, "%s\n   {\"size\": %zu, \"count\": %zu", report->needs_comma ? "," : "",
                row->call.bytes, row->call.count);
    BENCH_PRINT(report, ", \"gpu_bytes\": %zu, \"resident_bytes\": %zu", row->footprint.gpu,
                row->footprint.resident);
    if (options->links.count)
        BENCH_PRINT(report, ", \"least_us\": %.7g, \"least_bytes\": %.10g",
                    row->least.seconds * 1e6, row->least.bytes);
    for (int p = options->placements.begin; p < options->placements.end; p++) {
        BENCH_PRINT(report, ",\n    \"%s\": {", placement_keys[p]);
        for (int i = 0; i < options->libraries; i++) {
            BENCH_PRINT(report, "%s\n     \"%s\": ", i ? "," : "", bench_report_role(i));
            print_result(report, row, &row->results[p][i]);
        }
        if (options->libraries > 1)
            BENCH_PRINT(report, ",\n     \"ratio\": %.7g", row->ratios[p]);
        BENCH_PRINT(report, "}");
    }
    BENCH_PRINT(report, "}");
    report->needs_comma = true;
}

static void end_sweep(struct bench_report *report, const double *mean_ratios)
{
    struct bench_range placements = report->rank->options->placements;
    BENCH_PRINT(report, "]");
    if (mean_ratios) {
        BENCH_PRINT(report, ",\n   \"geomean_ratio\": {");
        for (int p = placements.begin; p < placements.end; p++)
            BENCH_PRINT(report, "%s\"%s\": %.7g", p > placements.begin ? ", " : "",
                        placement_keys[p], mean_ratios[p]);
        BENCH_PRINT(report, "}");
    }
    BENCH_PRINT(report, "}");
    report->needs_comma = true;
}

static void end_run(struct bench_report *report, long long wrong)
{
    BENCH_PRINT(report, "],\n \"wrong\": %lld}\n", wrong);
}

const struct bench_report_format bench_report_json = {begin_run, begin_sweep, add_row, end_sweep,
                                                      end_run};
