/* The double must move bytes, and each of its strict checks must be able to fail. */
#include <infiniband/verbs.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

enum { SLOTS = 4, BYTES = 200000, ACCESS = 7, IMMEDIATE = 77 };

static struct end {
    struct ibv_context *context;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    char bytes[BYTES];
} a, b;

static void open_end(struct end *end, struct ibv_device *device)
{
    end->context = ibv_open_device(device);
    struct ibv_pd *pd = ibv_alloc_pd(end->context);
    end->channel = ibv_create_comp_channel(end->context);
    end->cq = ibv_create_cq(end->context, SLOTS - 1, NULL, end->channel, 0);
    end->mr = ibv_reg_mr(pd, memset(end->bytes, 0, BYTES), BYTES, ACCESS);
    struct ibv_qp_init_attr init = {.send_cq = end->cq,
                                    .recv_cq = end->cq,
                                    .cap = {SLOTS, SLOTS, 1, 1, 64},
                                    .qp_type = IBV_QPT_RC};
    end->qp = ibv_create_qp(pd, &init);
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .qp_access_flags = ACCESS, .port_num = 1};
    ibv_modify_qp(end->qp, &attr,
                  IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

static void open_ends(const char *devices)
{
    setenv("WEFT_VERBS_DOUBLE", devices, 1);
    ibv_fork_init();
    struct ibv_device **list = ibv_get_device_list(NULL);
    open_end(&a, list[0]);
    open_end(&b, list[1]);
    ibv_free_device_list(list);
}

static void close_end(struct end *end)
{
    struct ibv_pd *pd = end->qp->pd;
    ibv_destroy_qp(end->qp);
    ibv_dereg_mr(end->mr);
    ibv_destroy_cq(end->cq);
    ibv_destroy_comp_channel(end->channel);
    ibv_dealloc_pd(pd);
    ibv_close_device(end->context);
}

static int connect_to(struct end *end, const struct end *peer)
{
    struct ibv_port_attr port;
    ibv_query_port(peer->context, 1, &port);
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTR,
                               .path_mtu = IBV_MTU_4096,
                               .dest_qp_num = peer->qp->qp_num,
                               .ah_attr = {.dlid = port.lid, .port_num = 1},
                               .max_rd_atomic = 1,
                               .max_dest_rd_atomic = 1};
    int error = ibv_modify_qp(end->qp, &attr,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    attr.qp_state = IBV_QPS_RTS;
    return error ? error
                 : ibv_modify_qp(end->qp, &attr,
                                 IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                     IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

static void connect_ends(void)
{
    assert_int_equal(connect_to(&a, &b), 0);
    assert_int_equal(connect_to(&b, &a), 0);
}

static void post(enum ibv_wr_opcode opcode, uint32_t bytes, unsigned flags)
{
    struct ibv_sge sge = {(uintptr_t)a.bytes, bytes, a.mr->lkey};
    struct ibv_send_wr *bad, wr = {.sg_list = &sge,
                                   .num_sge = 1,
                                   .opcode = opcode,
                                   .send_flags = flags,
                                   .imm_data = IMMEDIATE,
                                   .wr.rdma = {(uintptr_t)b.bytes, b.mr->rkey}};
    ibv_post_send(a.qp, &wr, &bad);
}

static struct ibv_wc await(const struct end *end)
{
    struct ibv_wc wc;
    while (ibv_poll_cq(end->cq, 1, &wc) == 0)
        continue;
    return wc;
}

static void every_opcode_moves_bytes(void **state)
{
    (void)state;
    open_ends("a; b");
    connect_ends();
    for (enum ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE; opcode <= IBV_WR_RDMA_READ; opcode++) {
        bool received = opcode != IBV_WR_RDMA_WRITE && opcode != IBV_WR_RDMA_READ;
        char *source = opcode == IBV_WR_RDMA_READ ? b.bytes : a.bytes;
        for (int i = 0; i < BYTES; i++)
            source[i] = (char)(i % 251 + opcode);
        struct ibv_sge sge = {(uintptr_t)b.bytes, BYTES, b.mr->lkey};
        struct ibv_recv_wr *bad, wr = {.sg_list = &sge, .num_sge = 1};
        if (received)
            ibv_post_recv(b.qp, &wr, &bad);
        post(opcode, BYTES, IBV_SEND_SIGNALED);
        assert_int_equal(await(&a).status, IBV_WC_SUCCESS);
        assert_memory_equal(a.bytes, b.bytes, BYTES);
        if (received)
            assert_int_equal(await(&b).imm_data, opcode == IBV_WR_SEND ? 0 : IMMEDIATE);
    }
    close_end(&a);
    close_end(&b);
}

static void faults_are_reported(void **state)
{
    (void)state;
    open_ends("a modify_timeouts=1 memlock=200000 event=port_err; b");
    assert_int_equal(connect_to(&a, &b), ETIMEDOUT);
    assert_null(ibv_reg_mr(a.qp->pd, a.bytes, 1, ACCESS));
    assert_int_equal(errno, ENOMEM);
    assert_null(ibv_reg_dmabuf_mr(a.qp->pd, 0, 0, 0, -1, 0));
    assert_int_equal(errno, EBADF);
    connect_ends();

    ibv_req_notify_cq(a.cq, 0);
    ibv_modify_qp(b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    post(IBV_WR_RDMA_WRITE, 8, IBV_SEND_INLINE);
    post(IBV_WR_RDMA_WRITE, 8, 0);
    struct ibv_cq *cq;
    void *context;
    assert_int_equal(ibv_get_cq_event(a.channel, &cq, &context), 0);
    ibv_ack_cq_events(cq, 1);
    assert_int_equal(await(&a).status, IBV_WC_RETRY_EXC_ERR);
    assert_int_equal(await(&a).status, IBV_WC_WR_FLUSH_ERR);

    struct ibv_async_event event;
    assert_int_equal(ibv_get_async_event(a.context, &event), 0);
    assert_int_equal(event.event_type, IBV_EVENT_PORT_ERR);
    ibv_ack_async_event(&event);
    close_end(&a);
    close_end(&b);
}

static const struct mistake {
    const char *complaint, *devices;
    enum ibv_wr_opcode opcode;
    uint32_t bytes, flags, repeats;
    bool peer_unready;
} mistakes[] = {
    {"slots is full", "a; b", IBV_WR_RDMA_WRITE, 8, .repeats = SLOTS},
    {"overran", "a; b", IBV_WR_RDMA_WRITE, 8, IBV_SEND_SIGNALED, .repeats = SLOTS - 1},
    {"above max_msg_sz", "a max_msg_sz=100; b", .bytes = 101},
    {"cannot go inline", "a; b", .bytes = 65, .flags = IBV_SEND_INLINE},
    {"local key", "a; b", .bytes = BYTES + 1},
    {"no receive posted", "a; b", .opcode = IBV_WR_RDMA_WRITE_WITH_IMM},
    {"before its peer was in RTR", "a; b", .peer_unready = true},
    {"this port needs a GRH", "a link=eth; b link=eth", .bytes = 8},
    {"needs a GRH to reach", "a subnet=1; b subnet=2", .bytes = 8},
    {"cannot talk", "a pkey0=0x8001; b", .bytes = 8},
    {"does not fit the port", "a mtu=1024; b", .bytes = 8},
    {"is down", "a active=0; b", .bytes = 8},
};

static void commit(const struct mistake *mistake)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    alarm(20);
    open_ends(mistake->devices);
    connect_to(&a, &b);
    if (!mistake->peer_unready)
        connect_to(&b, &a);
    for (uint32_t i = 0; i <= mistake->repeats; i++)
        post(mistake->opcode, mistake->bytes, mistake->flags);
    pause();
}

static void violations_abort(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; i++) {
        int log = memfd_create("stderr", 0), status;
        pid_t child = fork();
        if (child == 0) {
            dup2(log, STDERR_FILENO);
            commit(&mistakes[i]);
            _exit(0);
        }
        assert_int_equal(waitpid(child, &status, 0), child);
        char text[400] = "";
        if (pread(log, text, sizeof text - 1, 0) < 0 || !strstr(text, mistakes[i].complaint))
            fail_msg("expected '%s', but got '%s'", mistakes[i].complaint, text);
        assert_int_equal(WTERMSIG(status), SIGABRT);
        close(log);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_opcode_moves_bytes),
        cmocka_unit_test(faults_are_reported),
        cmocka_unit_test(violations_abort),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
