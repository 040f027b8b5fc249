/* The root's side alone, over socket pairs too small for a result. */
#include "support.h"

#include "bootstrap/chair.h"

#include <sys/socket.h>
#include <unistd.h>

#define RANKS WEFT_WIRE_FAN_OUT
#define RESULT_BYTES (WEFT_WIRE_HEADER_BYTES + RANKS * WEFT_BOOTSTRAP_RECORD_MAX)

static struct weft_meeting *meeting;
static struct weft_root_link *links[RANKS];
static int ends[RANKS][2];

static void tell(int rank, const unsigned char *message)
{
    assert_true(write(ends[rank][1], message, weft_wire_size(message)) > 0);
    weft_meeting_hear(meeting, links[rank]);
}

/* Reads until the root has no more to send. Gives the count of bytes. */
static size_t drain(int rank)
{
    unsigned char bytes[RESULT_BYTES];
    size_t total = 0;

    for (;;) {
        weft_meeting_deliver(meeting);
        ssize_t got = read(ends[rank][1], bytes, sizeof bytes);
        if (got <= 0)
            return total;
        total += (size_t)got;
    }
}

static void join(int rank, bool beside_root)
{
    struct weft_wire_join body = {.beside = beside_root};
    unsigned char message[WEFT_WIRE_MESSAGE_MAX];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends[rank]), 0);
    setsockopt(ends[rank][0], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int));
    links[rank] = weft_link_make(ends[rank][0]);
    weft_meeting_welcome(meeting, links[rank]);

    weft_put32(body.rank, (uint32_t)rank);
    weft_put32(body.nranks, RANKS);
    tell(rank, weft_wire_put(message, WEFT_WIRE_JOIN, &body, sizeof body));
}

static void the_rank_beside_the_root_hears_last(void **state)
{
    unsigned char record[WEFT_BOOTSTRAP_RECORD_MAX] = {0};
    unsigned char message[WEFT_WIRE_MESSAGE_MAX];

    (void)state;
    meeting = weft_chair_make();
    for (int rank = 0; rank < RANKS; rank++)
        join(rank, rank == 0);
    for (int rank = 0; rank < RANKS; rank++) {
        assert_int_equal(drain(rank), 2 * WEFT_WIRE_HEADER_BYTES + sizeof(struct weft_wire_seat));
        tell(rank, weft_wire_put_tagged(message, WEFT_WIRE_RECORD, (uint32_t)rank, record,
                                        sizeof record));
    }

    for (int rank = 1; rank < RANKS; rank++) {
        assert_int_equal(drain(0), 0);
        assert_int_equal(drain(rank), RESULT_BYTES);
    }
    assert_int_equal(drain(0), RESULT_BYTES);
    weft_meeting_destroy(meeting);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_rank_beside_the_root_hears_last)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
