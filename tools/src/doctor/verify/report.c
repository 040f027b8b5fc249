/* The tables of --verify, a verdict on each test, and what to look at. */
#include "../findings.h"
#include "run.h"

#include <string.h>

/*
 * A call is slow if it takes this many times its prediction, and SLOW_MARGIN seconds more. CPUs
 * differ more than GPUs of one kind of link do. The margin is for a CPU that is slow to launch.
 */
enum { SLOW_ON_GPU = 3, SLOW_ON_HOST = 10 };
#define SLOW_MARGIN 30e-6

enum { MOST_NAMED = 12 };

/* The worse comes later. */
enum verdict { FINE, NOT_RUN, SLOW, FAILED, HUNG, WRONG, VERDICTS };

static const struct {
    const char *word, *problem, *advice;
} verdicts[VERDICTS] = {
    [FINE] = {"fine"},
    [NOT_RUN] = {"not run", "not run", "fix any other problem first, or raise --timeout"},
    [SLOW] = {"SLOW", "much slower than predicted",
              "check that nothing else uses the GPUs or the CPUs, then the links above and ACS, "
              "and compare with NCCL_P2P_DISABLE=1; if all is well, send us this report"},
    [FAILED] = {"FAILED", "failed", "the messages below say why"},
    [HUNG] = {"HUNG", "hung, and was aborted",
              "look for Xid and IOMMU errors in `dmesg`; if NCCL_P2P_DISABLE=1 cures it, turn off "
              "ACS or the IOMMU, or keep that setting"},
    [WRONG] = {"WRONG", "wrong data",
               "do not use these GPUs together until it is explained; look for Xid and IOMMU "
               "errors in `dmesg`, try NCCL_P2P_DISABLE=1, and send us this report"},
};

/* The tests that have one verdict. */
struct tally {
    char names[MOST_NAMED * 48];
    int count, sends;
    int sends_of[DOCTOR_MAX_GPUS]; /* how many of those sends each rank has a part in */
};

struct report {
    struct verify_run *run;
    struct tally tallies[VERDICTS];
};

static void add_name(struct tally *tally, const char *name)
{
    size_t length = strlen(tally->names);

    if (tally->count++ < MOST_NAMED)
        snprintf(tally->names + length, sizeof tally->names - length, "%s%s", length ? ", " : "",
                 name);
}

/* Of a communicator that has stopped in the middle of a stage. */
static enum verdict judge_failure(const struct verify_comm *comm)
{
    return comm->failure == TOOL_FAILURE_HANG ? HUNG : FAILED;
}

/* `slow` is the factor from which a call is slow, or 0 if the prediction does not apply. */
static enum verdict judge(const struct verify_result *result, const struct verify_comm *comm,
                          int slow)
{
    if (!result->bytes)
        return comm->stage == VERIFY_INIT ? judge_failure(comm) : NOT_RUN;
    if (!result->finished)
        return judge_failure(comm);
    if (result->wrong)
        return WRONG;
    return slow && result->seconds > slow * result->predicted + SLOW_MARGIN ? SLOW : FINE;
}

static char *format_size(size_t bytes, char text[16])
{
    bool mega = bytes >= 1000 << 10;

    snprintf(text, 16, "%.3g %s", (double)bytes / (mega ? 1 << 20 : 1 << 10), mega ? "MiB" : "KiB");
    return text;
}

static void show_headings(const char *first)
{
    doctor_findings_fact("%-18s %19s  %29s", "", "small call (us)", "large call (us)");
    doctor_findings_fact("%-18s %9s %9s  %9s %9s %9s %7s  verdict", first, "measured", "predicted",
                         "size", "measured", "predicted", "GB/s");
}

static enum verdict show_test(const char *label, const struct verify_test *test,
                              const struct verify_comm *comm, int slow)
{
    const struct verify_result *small = &test->results[VERIFY_SMALL];
    const struct verify_result *large = &test->results[VERIFY_LARGE];
    char figures[VERIFY_SIZES][80] = {"", ""}, size[16], detail[80] = "";
    enum verdict of_small = judge(small, comm, slow), of_large = judge(large, comm, slow);
    enum verdict verdict = of_large > of_small ? of_large : of_small;
    const struct verify_result *worse = of_large == verdict ? large : small;

    if (small->finished)
        snprintf(figures[VERIFY_SMALL], sizeof *figures, "%9.1f %9.1f", small->seconds * 1e6,
                 small->predicted * 1e6);
    if (large->finished)
        snprintf(figures[VERIFY_LARGE], sizeof *figures, "%9s %9.0f %9.0f %7.2f",
                 format_size(large->bytes, size), large->seconds * 1e6, large->predicted * 1e6,
                 (double)large->bytes / large->seconds * 1e-9);
    format_size(worse->bytes, size);
    if (verdict == WRONG)
        snprintf(detail, sizeof detail, " at %s, in %lld element%s", size, worse->wrong,
                 worse->wrong > 1 ? "s" : "");
    else if (verdict == SLOW)
        snprintf(detail, sizeof detail, " at %s, by %.1f times", size,
                 worse->seconds / worse->predicted);
    else if (verdict >= FAILED)
        snprintf(detail, sizeof detail, " at %s", worse->bytes ? size : "init");
    doctor_findings_fact("%-18s %19s  %37s  %s%s", label, figures[VERIFY_SMALL],
                         figures[VERIFY_LARGE], verdicts[verdict].word, detail);
    return verdict;
}

static void check_destroy(struct report *report, const struct verify_comm *comm, const char *whose)
{
    char name[48];

    snprintf(name, sizeof name, "ncclCommDestroy of %s", whose);
    if (comm->stage == VERIFY_DESTROY)
        add_name(&report->tallies[judge_failure(comm)], name);
}

static void show_send(struct report *report, int from, int to)
{
    const struct verify_peer *peer = &report->run->ranks[from].peers[to];
    char label[64], name[32];

    snprintf(label, sizeof label, "%2d -> %-2d %s", from, to, peer->transport);
    struct tally *tally =
        &report->tallies[show_test(label, &peer->send, verify_pair_comm(report->run, from, to),
                                   report->run->on_host ? SLOW_ON_HOST : SLOW_ON_GPU)];
    snprintf(name, sizeof name, "%d -> %d", from, to);
    add_name(tally, name);
    tally->sends++;
    tally->sends_of[from]++;
    tally->sends_of[to]++;
    check_destroy(report, &peer->comm, name);
}

static void show_collectives(struct report *report)
{
    const struct verify_run *run = report->run;
    int slow = !run->on_host ? SLOW_ON_GPU : run->oversubscribed ? 0 : SLOW_ON_HOST;

    doctor_findings_section("Collectives on all %d ranks", run->size);
    if (!slow)
        doctor_findings_fact("their times are not judged, because the ranks outnumber the cores");
    show_headings("collective");
    for (int i = 0; i < BENCH_COLLECTIVES; i++) {
        const char *name = bench_collectives[i].name;

        add_name(&report->tallies[show_test(name, &run->collectives[i], &run->everyone, slow)],
                 name);
    }
    check_destroy(report, &run->everyone, "all ranks");
}

static void show_problem(const struct report *report, enum verdict verdict)
{
    const struct tally *tally = &report->tallies[verdict];
    char more[32] = "", suspect[80] = "";
    int suspects = 0;

    if (tally->count > MOST_NAMED)
        snprintf(more, sizeof more, " and %d more", tally->count - MOST_NAMED);
    for (int rank = 0; rank < report->run->size; rank++) {
        if (tally->sends_of[rank] == tally->sends && suspects++ == 0)
            snprintf(suspect, sizeof suspect, "; rank %d has a part in each of these sends", rank);
    }
    doctor_findings_problem("%s: %s%s%s; %s", verdicts[verdict].problem, tally->names, more,
                            suspects == 1 ? suspect : "", verdicts[verdict].advice);
}

bool verify_report(struct verify_run *run)
{
    struct report report = {.run = run};
    int tests = run->size * (run->size - 1) + BENCH_COLLECTIVES;

    doctor_findings_section("Ranks");
    for (int i = 0; i < run->size; i++) {
        const struct verify_rank *rank = &run->ranks[i];
        char bus[WEFT_PCI_ADDRESS_BYTES] = "";

        if (run->sites[i].pci.address)
            weft_pci_address_text(run->sites[i].pci.address, bus);
        doctor_findings_fact("rank %d: %s%s%s%s", i, *bus ? "bus " : "", bus, *bus ? ", " : "",
                             *rank->description ? rank->description : "did not start");
    }
    doctor_findings_section("Sends between each pair of ranks");
    show_headings("ranks, transport");
    for (int from = 0; from < run->size; from++) {
        for (int to = 0; to < run->size; to++) {
            if (to != from)
                show_send(&report, from, to);
        }
    }
    show_collectives(&report);
    doctor_findings_section("Verdict");
    doctor_findings_fact("%d of %d tests are fine, after %.1f s", report.tallies[FINE].count, tests,
                         tool_world_clock() - run->start);
    for (enum verdict verdict = WRONG; verdict > FINE; verdict--) {
        if (report.tallies[verdict].count)
            show_problem(&report, verdict);
    }
    return report.tallies[SLOW].count > 0;
}
