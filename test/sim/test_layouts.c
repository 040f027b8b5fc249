/* Every layout keeps within the limits that the kernels and the memory budget set. */
#include "audit.h"
#include "base/sizes.h"
#include "exec/gpu.h"
#include "kernels/launch.h"
#include "trial.h"

static const char *broken_gpu_limit(const struct weft_layout *layout)
{
    uint64_t nranks = layout->nranks, peers = nranks - 1;
    uint64_t counts = layout->lanes * nranks * sizeof(struct weft_counts);
    /* The links, and padding between the pieces, share the allocation. */
    uint64_t rest = nranks * sizeof(struct weft_link) + WEFT_KIB;

    if (peers * layout->mailbox_bytes > WEFT_INBOX_BYTES)
        return "the mailboxes exceed the inbox";
    if ((2 * peers + 1) * layout->channels[WEFT_CHANNEL_PAIR].lanes > WEFT_TEAM_THREADS)
        return "one team cannot follow every lane of every queue";
    if (2 * WEFT_TABLE_BYTES + counts + rest > 2 * WEFT_MIB)
        return "the tables and counts exceed one page of GPU memory";
    return NULL;
}

static const char *broken_limit(const struct weft_layout *layout)
{
    for (int i = 0; i < WEFT_CHANNEL_COUNT; i++) {
        const struct weft_channel *channel = &layout->channels[i];

        if (channel->depth & (channel->depth - 1))
            return "a depth is not a power of two";
        if (i != WEFT_CHANNEL_PACKED && channel->lanes == 0)
            return "a channel that every pace needs has no lanes";
        if (layout->pace == WEFT_PACE_HOST && channel->lanes > 1)
            return "the host runs only one lane";
    }
    /* Packed slices raise no counter, and counters are all that a stream or the host waits for. */
    if (layout->pace != WEFT_PACE_CONCURRENT && layout->channels[WEFT_CHANNEL_PACKED].lanes)
        return "only spinning kernels can use the packed channel";
    if (layout->nranks > WEFT_MAX_PACKED_RANKS && layout->channels[WEFT_CHANNEL_PACKED].lanes)
        return "a warp cannot stage a packed step for so many ranks";
    if (layout->mailbox_bytes % (64 * WEFT_KIB))
        return "a mailbox is not a whole number of pages";
    return layout->pace == WEFT_PACE_HOST ? NULL : broken_gpu_limit(layout);
}

static void check(weft_pace pace, int nranks, int blocks, int sharers)
{
    struct weft_layout layout = weft_layout_make(pace, nranks, blocks, sharers);
    struct sim_verdict verdict = {0};

    sim_audit_layout(&layout, &verdict);
    const char *problem = verdict.fault ? verdict.detail : broken_limit(&layout);

    if (problem)
        fail_msg("pace %d, %d ranks, %d blocks, %d sharers: %s", pace, nranks, blocks, sharers,
                 problem);
}

static void host_layouts(void **state)
{
    (void)state;
    for (int nranks = 1; nranks <= WEFT_MAX_RANKS; nranks++)
        check(WEFT_PACE_HOST, nranks, 1, 1);
}

static void gpu_layouts(void **state)
{
    static const int blocks[] = {1, 2, 3, 4, 5, 7, 8, 16, 18, 32, 33, 44, 66, 108, 132, 188, 512};

    (void)state;
    for (int nranks = 1; nranks <= WEFT_MAX_RANKS; nranks++)
        for (size_t i = 0; i < SIM_LENGTH(blocks); i++)
            for (int sharers = nranks; sharers > 0; sharers = sharers * 2 / 3) {
                check(WEFT_PACE_CONCURRENT, nranks, blocks[i], sharers);
                check(WEFT_PACE_SLICED, nranks, blocks[i], sharers);
            }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(host_layouts),
        cmocka_unit_test(gpu_layouts),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
