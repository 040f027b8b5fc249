/* The routes and reports of a survey, as they go on the wire. */
#include "monitor/survey/report.h"
#include "monitor/survey/route.h"
#include "support.h"

#include <string.h>

#define LAST_RANK (WEFT_MAX_JOB_RANKS - 1)

#define assert_same(field) assert_int_equal(got.field, sent.field)

static struct weft_msg message;

static struct weft_route route_of(weft_survey_kind kind, size_t hop_count, size_t position)
{
    struct weft_route route = {
        .kind = kind, .survey = 0xfedcba9876543210, .hop_count = hop_count, .position = position};

    for (size_t i = 0; i < hop_count; i++)
        route.hops[i] = (struct weft_hop){UINT64_MAX - i, (uint16_t)i, (uint16_t)(LAST_RANK - i)};
    return route;
}

/* Reads `length` bytes of the message. If they are accepted, they must all have been used. */
static bool read_route(size_t length, struct weft_route *route)
{
    struct weft_msg_reader reader = {message.bytes + 1, length - 1, false};
    bool is_valid = weft_route_read(&reader, route);

    assert_true(!is_valid || reader.left == 0);
    return is_valid;
}

static bool is_route_accepted(struct weft_route route)
{
    weft_route_write(&route, &message);
    return read_route(message.length, &route);
}

static void a_route_of_each_kind_and_length_is_read_as_written(void **state)
{
    (void)state;
    for (size_t hops = 1; hops <= WEFT_MOST_HOPS; hops++) {
        struct weft_route sent = route_of(hops % WEFT_SURVEY_KINDS, hops, hops / 2), got;

        weft_route_write(&sent, &message);
        assert_int_equal(message.bytes[0], WEFT_MSG_SURVEY);
        assert_true(read_route(message.length, &got));
        assert_same(kind);
        assert_same(survey);
        assert_same(hop_count);
        assert_same(position);
        for (size_t i = 0; i < hops; i++) {
            assert_same(hops[i].fingerprint);
            assert_same(hops[i].from);
            assert_same(hops[i].to);
        }
    }
    assert_int_equal(message.length, WEFT_ROUTE_BYTES);
}

static void every_truncation_of_a_route_is_refused(void **state)
{
    struct weft_route route = route_of(WEFT_SURVEY_ASK, WEFT_MOST_HOPS, 1);

    (void)state;
    weft_route_write(&route, &message);
    for (size_t length = 1; length < message.length; length++)
        assert_false(read_route(length, &route));
}

static void a_route_that_leads_nowhere_is_refused(void **state)
{
    enum { HOP_COUNT_AT = 10, HOP_BYTES = 12 };
    struct weft_route route = route_of(WEFT_SURVEY_ASK, WEFT_MOST_HOPS, 0);

    (void)state;
    assert_false(is_route_accepted(route_of(WEFT_SURVEY_KINDS, 2, 1)));
    assert_false(is_route_accepted(route_of(WEFT_SURVEY_ASK, 0, 0)));
    assert_false(is_route_accepted(route_of(WEFT_SURVEY_WHO, 0, 0)));
    assert_true(is_route_accepted(route_of(WEFT_SURVEY_ASK, 2, 2)));
    assert_false(is_route_accepted(route_of(WEFT_SURVEY_ASK, 2, 3)));
    assert_false(is_route_accepted(route_of(WEFT_SURVEY_WHO, 2, 2)));
    route.hops[3].to = LAST_RANK + 1;
    assert_false(is_route_accepted(route));
    route.hops[3] = (struct weft_hop){.from = LAST_RANK + 1};
    assert_false(is_route_accepted(route));
    route.hops[3].from = 1;
    assert_true(is_route_accepted(route));
    message.bytes[HOP_COUNT_AT]++;
    assert_false(read_route(message.length + HOP_BYTES, &route));
}

static void each_kind_arrives_at_its_own_position(void **state)
{
    static const size_t ends[WEFT_SURVEY_KINDS] = {
        [WEFT_SURVEY_ASK] = 3, [WEFT_SURVEY_WHO] = 2, [WEFT_SURVEY_CAUSE] = 3};

    (void)state;
    for (weft_survey_kind kind = 0; kind < WEFT_SURVEY_KINDS; kind++)
        for (size_t position = 0; position <= 3; position++) {
            struct weft_route route = route_of(kind, 3, position);

            assert_int_equal(weft_route_goes_out(&route), ends[kind] > 0);
            assert_int_equal(weft_route_has_arrived(&route), position == ends[kind]);
        }
}

/* A report of the greatest length, whose numbers need the whole width of their fields. */
static struct weft_rank_report full_report(void)
{
    struct weft_rank_report report = {
        .fingerprint = 0x8877665544332211,
        .rank = LAST_RANK - 1,
        .nranks = WEFT_MAX_JOB_RANKS,
        .gpu = 300,
        .worker = 400,
        .error = WEFT_ERR_TIMEOUT,
        .is_paused = true,
        .collectives = 0xa10000000001,
        .p2p_ops = 0xa20000000002,
        .has_collectives = true,
        .blocked_ms = 0xa3000003,
        .blocked_call = {.topic = WEFT_TOPIC_GROW,
                         .known = true,
                         .number = 0xa40000000004,
                         .call = {.collective = WEFT_RECV, .peer = 500, .count = 0xa50000000005}},
        .is_stalled = true,
        .blamed = 0xa600000000000006,
        .awaited_count = WEFT_REPORT_AWAITED,
        .waited_ms = {WEFT_PERIOD_MS, 700, 800, 900},
        .periods = WEFT_PERIODS,
        .sent_kib = 0xa70000000007,
        .link_bytes_per_s = 0xa80000000008};

    memset(report.name, 'x', sizeof report.name - 1);
    for (size_t i = 0; i < WEFT_REPORT_AWAITED; i++)
        report.awaited[i] = (uint16_t)(LAST_RANK - 2 * i);
    return report;
}

static bool read_report(size_t length, struct weft_rank_report *report)
{
    struct weft_msg_reader reader = {message.bytes, length, false};
    bool is_valid = weft_rank_report_read(&reader, report);

    assert_true(!is_valid || reader.left == 0);
    return is_valid;
}

static bool carry_report(struct weft_rank_report sent, struct weft_rank_report *got)
{
    message.length = 0;
    weft_rank_report_write(&sent, &message);
    return read_report(message.length, got);
}

static void check_wait(struct weft_rank_report sent, struct weft_rank_report got)
{
    assert_memory_equal(got.awaited, sent.awaited, sizeof sent.awaited);
    assert_same(blocked_ms);
    assert_same(is_stalled);
    assert_same(blamed);
    assert_same(blocked_call.in_topic);
    assert_same(blocked_call.topic);
    assert_same(blocked_call.for_signal);
    assert_same(blocked_call.known);
    assert_same(blocked_call.number);
    assert_same(blocked_call.call.collective);
    assert_same(blocked_call.call.peer);
    assert_same(blocked_call.call.count);
    assert_int_equal(got.blocked_call.rank, sent.rank);
    assert_int_equal(got.blocked_call.peer, sent.awaited[0]);
}

static void check_report(struct weft_rank_report sent)
{
    struct weft_rank_report got;

    assert_true(carry_report(sent, &got));
    assert_true(message.length <= WEFT_RANK_REPORT_BYTES);
    assert_string_equal(got.name, sent.name);
    assert_same(fingerprint);
    assert_same(rank);
    assert_same(nranks);
    assert_same(gpu);
    assert_same(worker);
    assert_same(error);
    assert_same(is_paused);
    assert_same(collectives);
    assert_same(p2p_ops);
    assert_same(has_collectives);
    assert_same(has_p2p_ops);
    assert_same(awaited_count);
    assert_memory_equal(got.waited_ms, sent.waited_ms, sizeof sent.waited_ms);
    assert_same(periods);
    assert_same(sent_kib);
    assert_same(link_bytes_per_s);
    if (sent.awaited_count > 0)
        check_wait(sent, got);
}

static void a_report_is_read_as_written(void **state)
{
    struct weft_rank_report report = full_report();

    (void)state;
    check_report(report);
    report.blocked_call = (struct weft_blocked_call){.in_topic = true};
    check_report(report);
    report.blocked_call = (struct weft_blocked_call){.for_signal = true};
    check_report(report);
    check_report((struct weft_rank_report){.nranks = 1, .gpu = -1, .has_p2p_ops = true});
}

static void every_truncation_of_a_report_is_refused(void **state)
{
    struct weft_rank_report got;

    (void)state;
    assert_true(carry_report(full_report(), &got));
    for (size_t length = 0; length < message.length; length++)
        assert_false(read_report(length, &got));
}

static void a_report_with_a_number_out_of_range_is_refused(void **state)
{
    static const struct weft_rank_report reports[] = {
        {.nranks = 0},
        {.nranks = WEFT_MAX_JOB_RANKS + 1},
        {.nranks = 4, .rank = 4},
        {.nranks = 4, .awaited_count = 2, .awaited = {1, 4}},
        {.nranks = 4, .awaited_count = 1, .blocked_call.topic = WEFT_TOPIC_COUNT},
        {.nranks = 4, .waited_ms = {0, WEFT_PERIOD_MS + 1}},
        {.nranks = 4, .periods = WEFT_PERIODS + 1},
    };
    struct weft_rank_report got;

    (void)state;
    for (size_t i = 0; i < COUNT(reports); i++)
        assert_false(carry_report(reports[i], &got));
}

static void a_name_cannot_break_a_line(void **state)
{
    struct weft_rank_report got;

    (void)state;
    assert_true(carry_report((struct weft_rank_report){.nranks = 1, .name = "a\nb\033"}, &got));
    assert_string_equal(got.name, "a?b?");
}

static void an_identity_is_read_as_written_unless_it_is_truncated(void **state)
{
    struct weft_identity sent = {.process = UINT64_MAX - 1, .pid = 4242, .job_rank = -1, .gpu = 7};

    (void)state;
    memset(sent.host, 'h', WEFT_HOST_NAME_BYTES);
    message.length = 0;
    weft_identity_write(&sent, &message);
    struct weft_identity got =
        weft_identity_read(&(struct weft_msg_reader){message.bytes, message.length, false});

    assert_same(process);
    assert_same(pid);
    assert_same(job_rank);
    assert_same(gpu);
    assert_string_equal(got.host, sent.host);
    for (size_t length = 0; length <= message.length; length++) {
        struct weft_msg_reader reader = {message.bytes, length, false};

        weft_identity_read(&reader);
        assert_int_equal(reader.damaged, length < message.length);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_route_of_each_kind_and_length_is_read_as_written),
        cmocka_unit_test(every_truncation_of_a_route_is_refused),
        cmocka_unit_test(a_route_that_leads_nowhere_is_refused),
        cmocka_unit_test(each_kind_arrives_at_its_own_position),
        cmocka_unit_test(a_report_is_read_as_written),
        cmocka_unit_test(every_truncation_of_a_report_is_refused),
        cmocka_unit_test(a_report_with_a_number_out_of_range_is_refused),
        cmocka_unit_test(a_name_cannot_break_a_line),
        cmocka_unit_test(an_identity_is_read_as_written_unless_it_is_truncated),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
