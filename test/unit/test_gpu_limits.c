/* How many blocks a rank may launch, by who shares its GPU. */
#include "base/config.h"
#include "comm/init/gpu_limits.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define RANKS 4
#define SMS 132
#define BLOCKS_ON_OWN_GPU 24

/* Each rank is a process. */
static struct weft_gpu_limits terms_of(bool one_gpu, bool under_mps)
{
    struct weft_peer_info peers[RANKS];

    for (uint64_t rank = 0; rank < RANKS; rank++)
        peers[rank] = (struct weft_peer_info){.process = rank,
                                              .uuid = {one_gpu ? 0 : rank},
                                              .sms = SMS,
                                              .under_mps = under_mps,
                                              .executor = WEFT_EXECUTOR_AUTO};
    struct weft_peer_infos infos = {.of = peers, .count = RANKS};
    struct weft_gpu_limits limits = weft_gpu_limits_of(&infos, 0);

    weft_gpu_limits_set_blocks(&limits, &infos, 0, BLOCKS_ON_OWN_GPU, false);
    return limits;
}

static void a_time_sliced_rank_leaves_an_sm_free(void **state)
{
    (void)state;
    assert_int_equal(terms_of(true, false).blocks, SMS - 1);
    assert_true(terms_of(true, false).uses_stream_waits);
    assert_true(terms_of(true, false).all_time_sliced);
}

static void ranks_under_mps_divide_the_sms(void **state)
{
    (void)state;
    assert_int_equal(terms_of(true, true).blocks, SMS / RANKS);
    assert_int_equal(terms_of(true, true).waiting_blocks, SMS / 2 / (RANKS - 1));
    assert_false(terms_of(true, true).uses_stream_waits);
    assert_false(terms_of(true, true).all_time_sliced);
}

static void a_gpu_of_its_own_is_mostly_left_to_compute(void **state)
{
    (void)state;
    assert_int_equal(terms_of(false, false).blocks, BLOCKS_ON_OWN_GPU);
    assert_int_equal(terms_of(false, false).waiting_blocks, BLOCKS_ON_OWN_GPU);
    assert_false(terms_of(false, false).uses_stream_waits);
}

/*
 * A launch that held two of them could wait for a rank between the two, which waits for the first.
 */
static void colocated_ranks_cannot_be_staggered(void **state)
{
    struct weft_peer_info peers[] = {
        {.process = 1, .sms = SMS}, {.process = 2, .sms = SMS}, {.process = 1, .sms = SMS}};

    (void)state;
    for (int rank = 0; rank < 3; rank++)
        assert_false(weft_gpu_limits_of(&(struct weft_peer_infos){.of = peers, .count = 3}, rank)
                         .all_time_sliced);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_time_sliced_rank_leaves_an_sm_free),
        cmocka_unit_test(colocated_ranks_cannot_be_staggered),
        cmocka_unit_test(ranks_under_mps_divide_the_sms),
        cmocka_unit_test(a_gpu_of_its_own_is_mostly_left_to_compute),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
