/* What the monitors' messages carry, and the diagnoses made from them, up to the largest job. */
#include "../unit/support.h"
#include "base/rank_ranges.h"
#include "monitor/diagnosis_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RANKS WEFT_MAX_JOB_RANKS
#define RANKS_ON_A_HOST 8

static struct weft_control *control;
static uint8_t entries[2][RANKS];
static struct weft_msg message;

/* Each address is that of a one-rank communicator, made on the host that it should name. */
static int meet_all_hosts(void **state)
{
    struct weft_control_self single_rank = {.nranks = 1};
    struct weft_control_address *addresses = malloc(RANKS * sizeof *addresses);
    char host[16];

    (void)state;
    clear_settings();
    for (int rank = 0; rank < RANKS; rank++) {
        if (rank % RANKS_ON_A_HOST) {
            addresses[rank] = addresses[rank - 1];
            continue;
        }
        snprintf(host, sizeof host, "n%d", rank / RANKS_ON_A_HOST);
        setenv("NCCL_HOSTID", host, 1);
        weft_control_free(control);
        assert_int_equal(weft_control_open(&single_rank, &addresses[rank], &control), WEFT_OK);
    }
    weft_control_start(control, addresses, &(struct weft_control_user){0});
    return 0;
}

static int part(void **state)
{
    (void)state;
    weft_control_free(control);
    return 0;
}

static struct weft_status_table start_table(int which, int nranks, bool mismatch, uint64_t number)
{
    struct weft_status_table table = {.nranks = nranks, .entries = entries[which]};

    weft_status_table_restart(&table, (struct weft_question){mismatch, number});
    return table;
}

static struct weft_signature sum_of(uint64_t count)
{
    return (struct weft_signature){WEFT_ALL_REDUCE, WEFT_FLOAT32, WEFT_SUM, 0, count};
}

static void enter_sum(struct weft_status_table *table, int rank, uint64_t count)
{
    struct weft_answer answer = {.call_count = 1, .calls = {sum_of(count)}};

    weft_status_table_add(table, rank, &answer, false);
}

static struct weft_msg_reader after_kind(size_t length)
{
    return (struct weft_msg_reader){message.bytes + 1, length - 1, false};
}

static void pass_on(const struct weft_status_table *from, struct weft_status_table *to)
{
    weft_msg_start(&message, WEFT_MSG_STATUS_TABLE);
    weft_status_table_write(from, &message);
    struct weft_msg_reader reader = after_kind(message.length);

    assert_int_equal(weft_status_table_read_question(&reader).number, from->question.number);
    weft_status_table_merge(to, &reader);
    assert_false(reader.damaged);
}

static const char *mismatch_text(const struct weft_status_table *table)
{
    static struct weft_text text;

    text = (struct weft_text){0};
    weft_text_add_mismatch(&text, control, table);
    return text.chars;
}

static void test_ranges(void **state)
{
    static bool chosen[RANKS];
    char text[WEFT_RANK_RANGES_BYTES];

    (void)state;
    assert_string_equal(weft_rank_ranges_text(chosen, RANKS, text), "no rank");
    chosen[3] = true;
    assert_string_equal(weft_rank_ranges_text(chosen, RANKS, text), "rank 3");
    chosen[0] = chosen[4] = chosen[5] = chosen[RANKS - 1] = true;
    assert_string_equal(weft_rank_ranges_text(chosen, RANKS, text), "ranks 0,3-5,16383");
    for (int rank = 0; rank < RANKS; rank++)
        chosen[rank] = rank % 2;
    assert_string_equal(weft_rank_ranges_text(chosen, RANKS, text),
                        "ranks 1,3,5,7,9,11,13,15,17,19,21,23,25,27,29,31 and 8176 more");
}

static void test_calls_read_as_they_were_written(void **state)
{
    static const struct {
        struct weft_signature call;
        const char *text;
    } calls[] = {
        {{WEFT_REDUCE, WEFT_BFLOAT16, WEFT_AVG, 3, 8}, "Reduce(8 x bfloat16, avg, root 3)"},
        {{WEFT_ALL_GATHER, WEFT_INT8, WEFT_SUM, 0, 1ULL << 40}, "AllGather(1099511627776 x int8)"},
        {{WEFT_SCATTER, WEFT_UINT64, WEFT_SUM, 16383, 1}, "Scatter(1 x uint64, root 16383)"},
        {{WEFT_RECV, WEFT_FLOAT64, WEFT_SUM, 2, 0}, "Recv(0 x float64, peer 2)"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(calls); i++) {
        struct weft_text text = {0};

        weft_msg_start(&message, WEFT_MSG_HISTORY);
        weft_msg_put_call(&message, &calls[i].call);
        struct weft_msg_reader reader = after_kind(message.length);
        struct weft_signature call = weft_msg_get_call(&reader);

        weft_text_add_call(&text, &call);
        assert_string_equal(text.chars, calls[i].text);
    }
}

static void test_both_halves_of_a_table_agree_once_merged(void **state)
{
    struct weft_status_table halves[] = {start_table(0, RANKS, true, 1841),
                                         start_table(1, RANKS, true, 1841)};
    char wanted[WEFT_TEXT_BYTES];

    (void)state;
    weft_status_table_add(&halves[0], 20, &(struct weft_answer){0}, false);
    enter_sum(&halves[1], 9, 409598);
    for (int rank = 0; rank < RANKS - 2; rank++)
        enter_sum(&halves[rank % 2], rank, 409600);
    pass_on(&halves[0], &halves[1]);
    pass_on(&halves[1], &halves[0]);
    snprintf(
        wanted, sizeof wanted,
        "call 1841 differs across ranks: rank 9 called AllReduce(409598 x float32, sum), ranks "
        "0-8,10-19,21-16381 called AllReduce(409600 x float32, sum), rank 20 has not made it "
        "yet, ranks 16382-16383 do not answer; rank 9 is on host n1, ranks 0-8,10-19,21-16381 "
        "are on hosts n0,n1,n2 and more; look first at rank 9 (host n1, pid %d); every rank "
        "must make the same collectives in the same order",
        (int)getpid());
    for (int i = 0; i < 2; i++)
        assert_string_equal(mismatch_text(&halves[i]), wanted);
}

static void test_a_message_stays_whole_when_all_ranks_differ(void **state)
{
    struct weft_status_table table = start_table(0, RANKS, true, 1);
    struct weft_status_table copy = start_table(1, RANKS, true, 1);

    (void)state;
    for (int rank = 0; rank < RANKS; rank++)
        enter_sum(&table, rank, (uint64_t)rank + 1);
    pass_on(&table, &copy);
    assert_int_equal(copy.answered, RANKS);
    assert_contains(mismatch_text(&copy), "ranks 6-16383 are not listed");
    assert_contains(mismatch_text(&copy), "in the same order");
}

static void test_stall_report(void **state)
{
    struct weft_status_table table = start_table(0, RANKS, false, 1);
    struct weft_answer waiting = {WEFT_WAIT_IN_COLLECTIVE, 12, 2, {sum_of(4), sum_of(3)}};
    struct weft_blocked_call wait = {.peer = 5, .known = true, .number = 12, .call = sum_of(4)};
    struct weft_text text = {0};

    (void)state;
    weft_status_table_add(&table, 5, &(struct weft_answer){WEFT_WAIT_IN_RECV, 11, 1, {sum_of(3)}},
                          false);
    weft_status_table_add(&table, 6, &(struct weft_answer){.wait_kind = WEFT_WAIT_RANK_GONE},
                          false);
    for (int rank = 0; rank < RANKS - 1; rank++)
        weft_status_table_add(&table, rank, &waiting, true);
    weft_text_add_stall(&text, control, &wait, 60, &table);
    assert_contains(text.chars, "rank 0 has waited 60 s for rank 5 (host n0, pid ");
    assert_string_equal(
        strchr(text.chars, ')'),
        ") in call 12, AllReduce(4 x float32, sum); ranks 0-4,7-16382 have made that call, rank 5 "
        "has not; rank 16383 does not answer, and may be stopped; rank 5 waits to receive (last "
        "began call 11, AllReduce(3 x float32, sum)); rank 6 has gone; ranks 0-4,7-16382 wait in a "
        "collective (last began call 12, AllReduce(4 x float32, sum) after call 11, AllReduce(3 x "
        "float32, sum))");
}

static void test_damaged_histories_are_refused(void **state)
{
    struct weft_call_history history = {WEFT_EXITED,     7, 5, {sum_of(2), {0}, sum_of(1)}, 1,
                                        {{sum_of(3), 9}}};
    struct weft_call_history read;
    /* The exit reason, and the first call's kind, type and op. */
    static const size_t bounded[] = {1, 18, 19, 20};

    (void)state;
    weft_msg_start(&message, WEFT_MSG_HISTORY);
    weft_call_history_write(&history, &message);
    for (size_t length = 1; length <= message.length; length++) {
        struct weft_msg_reader reader = after_kind(length);

        assert_int_equal(weft_call_history_read(&reader, &read), length == message.length);
    }
    assert_int_equal(weft_call_history_call(&read, 5)->count, 1);
    assert_null(weft_call_history_call(&read, 6));
    assert_null(weft_call_history_call(&read, 8));
    for (size_t i = 0; i < COUNT(bounded); i++) {
        struct weft_msg_reader reader = after_kind(message.length);

        message.bytes[bounded[i]] ^= 0x80;
        assert_false(weft_call_history_read(&reader, &read));
        message.bytes[bounded[i]] ^= 0x80;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ranges),
        cmocka_unit_test(test_calls_read_as_they_were_written),
        cmocka_unit_test(test_both_halves_of_a_table_agree_once_merged),
        cmocka_unit_test(test_a_message_stays_whole_when_all_ranks_differ),
        cmocka_unit_test(test_stall_report),
        cmocka_unit_test(test_damaged_histories_are_refused),
    };

    return cmocka_run_group_tests(tests, meet_all_hosts, part);
}
