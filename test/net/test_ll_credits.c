/* When the proxy credits an LL slice, which a kernel can read before the network reports it. */
#include "ends.h"

#include "transport/proxy/internal.h"

#include <stdlib.h>

enum { LANES = 2, QUEUE_REQUESTS = 16, FLAGS_BYTES = 1 << 16 };

static struct weft_proxy proxy;

static void read_slice(uint32_t lane)
{
    weft_remote_requests(&proxy.remote, proxy.remote.flags.base)[proxy.head] = weft_request_pack(
        (struct weft_proxy_request){.remote = 1, .lane = lane, .kind = WEFT_REQUEST_CREDIT});
    assert_true(weft_proxy_serve_requests(&proxy));
}

static void report_slice(uint32_t lane)
{
    weft_proxy_on_event(
        &proxy, WEFT_NET_ARRIVED, 1,
        weft_tag_pack((struct weft_tag){.protocol = WEFT_PROTOCOL_LL, .lane = lane}));
}

static void expect_credits(unsigned count)
{
    await(1, WEFT_NET_ARRIVED, 0, count);
    settle();
    assert_int_equal(told(1, WEFT_NET_ARRIVED, 0), count);
}

static void a_credit_waits_until_its_slice_has_arrived(void **state)
{
    static _Alignas(4096) char flags[FLAGS_BYTES];
    static struct weft_host_flags host_flags;
    static int32_t uncredited[LANES];

    (void)state;
    start_job(2);
    assert_reaches(1, 0);
    proxy = (struct weft_proxy){
        .net = ends[0].net, .host_flags = &host_flags, .uncredited = uncredited};
    assert_int_equal(weft_remote_create(&proxy.remote, 0, 2, NULL), WEFT_OK);
    /* In so short a FIFO no credit is deferred. */
    weft_remote_add(&proxy.remote,
                    (struct weft_remote_link){
                        .peer = 1, .protocol = WEFT_PROTOCOL_LL, .lanes = LANES, .depth = 2});
    proxy.remote.flags.base = flags;
    proxy.remote.queue_mask = QUEUE_REQUESTS - 1;

    read_slice(0);
    read_slice(0);
    report_slice(1);
    expect_credits(0);
    report_slice(0);
    expect_credits(1);
    report_slice(0);
    expect_credits(2);
    report_slice(0);
    expect_credits(2);
    read_slice(0);
    read_slice(1);
    expect_credits(4);
    for (int i = 0; i < 4; i++) {
        struct weft_tag tag = weft_tag_unpack(ends[1].from[0].arrived[i]);

        assert_int_equal(tag.kind, WEFT_PUT_CREDIT);
        assert_int_equal(tag.lane, i == 3);
    }
    weft_remote_destroy(&proxy.remote);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_credit_waits_until_its_slice_has_arrived, close_job),
    };

    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_NET", "Socket", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
