/* The choice of transport and its warnings, from made-up cards and files. Nothing is sent. */
#include "mock.h"

#include "transport/net/carrier_select.h"
#include "transport/net/unsupported_fabric.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define RANKS 3

enum { CHOSE_PLUGIN = 100, CHOSE_VERBS, CHOSE_TCP };
enum { PLUGIN = 16 }; /* a job's fabric is that of verbs, plus this times that of the plugin */
enum { ANY = WEFT_CARRIER_ANY, IB = WEFT_CARRIER_VERBS, SOCKET = WEFT_CARRIER_TCP };

struct job {
    uint8_t fabrics[RANKS], wishes[RANKS];
    const char *setting; /* for putenv(), or NULL */
    int outcome;
    const char *message; /* part of the only line logged, or NULL if there is none */
};

static struct weft_net_info made_up(uint8_t fabric, uint8_t wish)
{
    return (struct weft_net_info){
        .preference = wish,
        .fabrics =
            {[WEFT_CARRIER_PLUGIN] = fabric / PLUGIN, [WEFT_CARRIER_VERBS] = fabric % PLUGIN},
        .timeout_s = 30,
        .endpoint = {1, 1, {{WEFT_IPV4_BYTES, {127, 0, 0, 1}}}},
        .why_not = "no port is active"};
}

/* In a child, since a process warns only once. Chooses twice if it can, to show that. */
static int choose_as_rank_zero(void *argument)
{
    const struct job *job = argument;
    struct weft_net_self self = self_of(0, RANKS);
    struct weft_net_info info;
    enum weft_carrier_id chosen = WEFT_CARRIER_ANY;

    if (job->setting)
        putenv((char *)job->setting);
    for (int rank = RANKS - 1; rank >= 0; rank--) {
        info = made_up(job->fabrics[rank], job->wishes[rank]);
        weft_net_handle_write(&info, &handles[rank]);
    }
    for (int i = 0; i < 2; i++) {
        weft_status status = weft_carrier_select(&self, &info, handles, &chosen);
        if (status != WEFT_OK)
            return (int)status;
    }
    return CHOSE_PLUGIN + (int)chosen;
}

static void the_cards_decide(void **state)
{
    static struct job jobs[] = {
        {{1, 1, 1}, {ANY, ANY, ANY}, NULL, CHOSE_VERBS, NULL},
        {{2, 2, 2}, {IB, ANY, ANY}, NULL, CHOSE_VERBS, NULL},
        {{1, 1, 0},
         {ANY, ANY, ANY},
         NULL,
         CHOSE_TCP,
         "because rank 2 cannot use verbs: no port is active"},
        {{1, 2, 1}, {ANY, ANY, ANY}, NULL, CHOSE_TCP, "rank 0 and rank 1 are on different fabrics"},
        {{1, 0, 1}, {ANY, SOCKET, ANY}, NULL, CHOSE_TCP, NULL},
        {{0, 1, 1}, {ANY, ANY, ANY}, "NCCL_IB_DISABLE=1", CHOSE_TCP, NULL},
        {{17, 16, 18}, {ANY, ANY, ANY}, NULL, CHOSE_PLUGIN, NULL},
        {{17, 17, 17}, {ANY, IB, ANY}, NULL, CHOSE_VERBS, NULL},
        {{17, 1, 17}, {ANY, ANY, ANY}, NULL, CHOSE_VERBS, "rank 1 has no network plugin that"},
        {{16, 16, 32}, {ANY, ANY, ANY}, NULL, CHOSE_TCP, "since their plugins differ"},
        {{16, 0, 16}, {WEFT_CARRIER_PLUGIN, ANY, ANY}, NULL, WEFT_ERR_USAGE, "rank 1 has no"},
        {{1, 0, 1},
         {ANY, ANY, IB},
         NULL,
         WEFT_ERR_USAGE,
         "rank 1 cannot use verbs: no port is active"},
        {{1, 1, 2}, {IB, ANY, ANY}, NULL, WEFT_ERR_USAGE, "different fabrics"},
        {{1, 0, 1}, {IB, SOCKET, ANY}, NULL, WEFT_ERR_USAGE, "rank 1 for Socket"},
        {{1, 1, 1}, {ANY, ANY, 200}, NULL, WEFT_ERR_REMOTE, "rank 2 sent network addresses"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(jobs); i++) {
        begin_capture();
        int outcome = finish_child(start_child(choose_as_rank_zero, &jobs[i]));
        const char *log = end_capture();
        assert_int_equal(outcome, jobs[i].outcome);
        if (jobs[i].message) {
            assert_contains(log, jobs[i].message);
            log = strchr(log, '\n') + 1;
        }
        assert_string_equal(log, "");
    }
}

static void the_variable_overrides_the_program(void **state)
{
    struct weft_net_self self = self_of(0, 1);
    uint8_t wish;

    (void)state;
    self.wanted = "ib";
    setenv("NCCL_NET", " sOCKET ", 1);
    assert_int_equal(weft_carrier_read_preference(&self, &wish), WEFT_OK);
    assert_int_equal(wish, WEFT_CARRIER_TCP);
    setenv("NCCL_NET", "", 1);
    assert_int_equal(weft_carrier_read_preference(&self, &wish), WEFT_OK);
    assert_int_equal(wish, WEFT_CARRIER_VERBS);
}

static void asking_for_ib_never_falls_back(void **state)
{
    struct weft_net_self self = self_of(0, 1);

    (void)state;
    setenv("NCCL_NET", "IB", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    open_end(&self);
    begin_capture();
    weft_status status = weft_net_choose(ends[0].net, handles);
    const char *log = end_capture();
    assert_int_equal(status, WEFT_ERR_USAGE);
    assert_contains(log, "rank 0 cannot use verbs");
    assert_contains(log, "NCCL_IB_DISABLE");
}

static void tcp_declines_gpu_memory(void **state)
{
    struct weft_net_self self = self_of(0, 1);
    struct weft_net_memory memory = {.on_gpu = true, .dmabuf = -1};
    bool accepted = true;

    (void)state;
    open_end(&self);
    assert_int_equal(weft_net_choose(ends[0].net, handles), WEFT_OK);
    assert_false(weft_net_reaches_gpu(ends[0].net));
    assert_int_equal(
        weft_net_start(ends[0].net, &memory, &memory, &(struct weft_net_callbacks){0}, &accepted),
        WEFT_OK);
    assert_false(accepted);
}

static void a_full_card_shortens_the_reason(void **state)
{
    struct weft_net_info info = made_up(0, WEFT_CARRIER_ANY);

    (void)state;
    while (info.endpoint.count < WEFT_ADDRESSES_MAX)
        info.endpoint.addresses[info.endpoint.count++] = info.endpoint.addresses[0];
    memset(info.why_not, 'x', sizeof info.why_not - 1);
    weft_net_handle_write(&info, &handles[0]);
    info = info_of(0);
    assert_int_equal(info.endpoint.count, WEFT_ADDRESSES_MAX);
    assert_contains(info.why_not, "xxx...");
    memset(&handles[0], WEFT_IPV6_BYTES, sizeof handles[0]);
    handles[0].bytes[0] = WEFT_CARRIER_ANY;
    assert_false(weft_net_handle_read(&handles[0], &info));
}

/* What is found on a machine that has this one file. */
static const char *find_with(const char *file)
{
    char root[] = "/tmp/weft-fabric-XXXXXX";
    char path[PATH_MAX];

    assert_non_null(mkdtemp(root));
    for (const char *slash = file; (slash = strchr(slash + 1, '/'));) {
        snprintf(path, sizeof path, "%s%.*s", root, (int)(slash - file), file);
        assert_int_equal(mkdir(path, 0700), 0);
    }
    snprintf(path, sizeof path, "%s%s", root, file);
    FILE *made = fopen(path, "w");
    assert_non_null(made);
    fclose(made);
    const char *found = weft_unsupported_fabric_find(root);
    remove_tree(root);
    return found ? found : "nothing";
}

static void fast_fabrics_are_noticed(void **state)
{
    (void)state;
    assert_contains(find_with("/sys/bus/pci/drivers/efa/0000:10:1b.0"), "EFA");
    assert_contains(find_with("/sys/bus/pci/drivers/efa/bind"), "nothing");
    assert_contains(find_with("/dev/cxi0"), "Slingshot");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TCP_TEST(the_cards_decide),
        TCP_TEST(the_variable_overrides_the_program),
        TCP_TEST(asking_for_ib_never_falls_back),
        TCP_TEST(tcp_declines_gpu_memory),
        TCP_TEST(a_full_card_shortens_the_reason),
        TCP_TEST(fast_fabrics_are_noticed),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
