/* One node alone, over socket pairs too small for a result. */
#include "support.h"

#include "bootstrap/node.h"

#include <sys/socket.h>
#include <unistd.h>

/* Enough for a result of two pieces. All but the first few claim to be in the root's process. */
#define RANKS 100
#define REMOTE_RANKS WEFT_WIRE_FAN_OUT
#define RESULT_BYTES (WEFT_WIRE_HEADER_BYTES + RANKS * WEFT_BOOTSTRAP_RECORD_MAX)

static struct weft_loop *loop;
static struct weft_node *node;
static struct weft_node_conn *children[RANKS];
static struct weft_conn ranks[RANKS];
static unsigned char received[RESULT_BYTES + 1];

static void send_queued(int rank)
{
    assert_true(weft_conn_flush(&ranks[rank]));
    children[rank]->conn.handler.serve(&children[rank]->conn.handler);
}

/* Reads until the root has no more to send. Gives the count of bytes. */
static size_t drain(int rank)
{
    for (size_t total = 0;;) {
        weft_node_flush(node);
        ssize_t got = read(ranks[rank].fd, received + total, sizeof received - total);
        if (got <= 0)
            return total;
        total += (size_t)got;
    }
}

static void join(int rank)
{
    struct weft_wire_join body = {.same_process = rank >= REMOTE_RANKS};
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int));
    assert_true(weft_node_add_child(node, loop, ends[0]));
    children[rank] = LIST_FIRST(&node->children);
    ranks[rank] = (struct weft_conn){.fd = ends[1]};

    weft_put32(body.rank, (uint32_t)rank);
    weft_put32(body.nranks, RANKS);
    assert_true(weft_conn_queue(&ranks[rank], WEFT_WIRE_JOIN, &body, sizeof body, NULL, 0));
    send_queued(rank);
    assert_int_equal(drain(rank), 2 * WEFT_WIRE_HEADER_BYTES + sizeof(struct weft_wire_placement));
}

static void assert_gets_result(int rank)
{
    assert_int_equal(drain(rank), RESULT_BYTES);
    assert_int_equal(weft_wire_size(received), RESULT_BYTES);
    for (size_t at = 0; at < RESULT_BYTES - WEFT_WIRE_HEADER_BYTES; at++)
        assert_int_equal(received[WEFT_WIRE_HEADER_BYTES + at], at / WEFT_BOOTSTRAP_RECORD_MAX);
}

/* The lock is kept until stop_loop(), so the loop's thread never serves anything. */
static int start_loop(void **state)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct weft_loop_owner owner = {.thread_name = "idle", .lock = &lock};

    (void)state;
    pthread_mutex_lock(&lock);
    return weft_loop_start(&owner, 0, &loop) != WEFT_OK;
}

static int stop_loop(void **state)
{
    (void)state;
    weft_loop_stop_and_unlock(loop);
    return 0;
}

static void ranks_in_the_roots_process_are_served_last(void **state)
{
    unsigned char record[WEFT_BOOTSTRAP_RECORD_MAX];

    (void)state;
    node = weft_node_make(WEFT_NO_RANK, 0);
    for (int rank = 0; rank < RANKS; rank++)
        join(rank);
    for (int rank = 0; rank < RANKS; rank++) {
        assert_true(weft_wire_queue_tagged(&ranks[rank], WEFT_WIRE_RECORD, (uint32_t)rank,
                                           memset(record, rank, sizeof record), sizeof record));
        send_queued(rank);
    }

    for (int rank = 0; rank < RANKS; rank++) {
        if (rank < REMOTE_RANKS)
            assert_int_equal(drain(RANKS - 1), 0);
        assert_gets_result(rank);
    }
    weft_node_free(node);
}

/* epoll refuses the descriptor -1, as it would refuse any for lack of memory. */
static void an_inner_node_that_lacks_memory_names_its_rank(void **state)
{
    (void)state;
    node = weft_node_make(7, RANKS);
    weft_node_attach(node, loop, &(struct weft_uplink){.conn.fd = -1, .rank = WEFT_NO_RANK});
    assert_string_equal(node->failure.text, "rank 7 failed during init: it is out of memory");
    weft_node_free(node);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_in_the_roots_process_are_served_last),
        cmocka_unit_test(an_inner_node_that_lacks_memory_names_its_rank),
    };

    return cmocka_run_group_tests(tests, start_loop, stop_loop);
}
