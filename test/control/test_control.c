#include "../unit/support.h"
#include "base/descriptor.h"
#include "control/internal.h"
#include "io/tcp.h"
#include "weft/encryption.h"
#include "weft/log.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#define MOST 33

struct member {
    int rank;
    struct weft_control *control;
    atomic_uint cancel;
    weft_status status;
    char error[256];
    size_t bytes;
    unsigned char records[MOST * WEFT_CONTROL_RECORD_MAX];
    atomic_int notes;
};

static struct member members[MOST];
static struct weft_control_address addresses[MOST];
static struct footprint at_start;
static int size;

/* Notes hold their own number, so one that is lost or out of order stops the count. */
static void count_note(void *context, int peer, const unsigned char *note, size_t bytes)
{
    struct member *member = context;

    (void)peer;
    if (bytes == 1 && note[0] == (unsigned char)member->notes)
        member->notes++;
}

static void open_member(int rank)
{
    struct weft_control_self self = {.rank = rank, .nranks = size, .one_host = true};

    members[rank] = (struct member){.rank = rank, .bytes = WEFT_CONTROL_RECORD_MAX};
    assert_int_equal(weft_control_open(&self, &addresses[rank], &members[rank].control), WEFT_OK);
}

static void meet(int rank)
{
    struct weft_control_user user = {.context = &members[rank], .on_note = count_note};

    weft_control_start(members[rank].control,
                       memcpy(malloc(sizeof addresses), addresses, sizeof addresses), &user);
}

static void open_all(int count)
{
    clear_settings();
    at_start = measure_footprint();
    size = count;
    for (int rank = 0; rank < size; rank++)
        open_member(rank);
    for (int rank = 0; rank < size; rank++)
        meet(rank);
}

static void close_member(int rank)
{
    weft_control_free(members[rank].control);
    members[rank].control = NULL;
}

static void close_all(void)
{
    for (int rank = 0; rank < size; rank++)
        close_member(rank);
    assert_footprint(at_start);
}

static void *keep_outcome(struct member *member, weft_status status)
{
    member->status = status;
    strncpy(member->error, weft_thread_error(), sizeof member->error - 1);
    return NULL;
}

static void *gather(void *argument)
{
    struct member *member = argument;
    unsigned char mine[WEFT_CONTROL_RECORD_MAX];

    memset(mine, member->rank + 1, sizeof mine);
    return keep_outcome(member,
                        weft_control_allgather(member->control, WEFT_TOPIC_SPLIT, mine,
                                               member->records, member->bytes, &member->cancel));
}

static const int chosen[] = {6, 1, 8, 3, 4};

static void *broadcast(void *argument)
{
    struct member *member = argument;

    member->records[0] = (unsigned char)member->rank;
    return keep_outcome(member,
                        weft_control_broadcast(member->control, WEFT_TOPIC_SHRINK, chosen,
                                               COUNT(chosen), member->records, 1, &member->cancel));
}

/* On every member that is open. Returns what they logged. */
static const char *run_all(void *(*body)(void *))
{
    pthread_t threads[MOST];
    int count = 0;

    begin_capture();
    for (int rank = 0; rank < size; rank++)
        if (members[rank].control)
            assert_int_equal(pthread_create(&threads[count++], NULL, body, &members[rank]), 0);
    while (count > 0)
        pthread_join(threads[--count], NULL);
    return end_capture();
}

static void assert_gathers(void)
{
    assert_string_equal(run_all(gather), "");
    for (int rank = 0; rank < size; rank++) {
        assert_int_equal(members[rank].status, WEFT_OK);
        for (size_t at = 0; at < size * members[rank].bytes; at++)
            assert_int_equal(members[rank].records[at], at / members[rank].bytes + 1);
    }
}

static void assert_all_fail(weft_status status, const char *text)
{
    for (int rank = 0; rank < size; rank++) {
        if (!members[rank].control || members[rank].cancel)
            continue;
        assert_int_equal(members[rank].status, status);
        assert_contains(members[rank].error, text);
    }
}

static void test_allgather_at_any_size(void **state)
{
    static const int sizes[] = {1, 2, 3, 8, MOST};

    (void)state;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        open_all(sizes[i]);
        assert_gathers();
        for (int rank = 0; rank < size; rank++)
            members[rank].bytes = 0;
        assert_gathers();
        close_all();
    }
}

static void test_connections_are_few_and_made_on_demand(void **state)
{
    (void)state;
    open_all(32);
    struct footprint idle = measure_footprint();
    assert_int_equal(idle.threads, at_start.threads + 1);
    assert_in_range(idle.descriptors - at_start.descriptors, 1, 4);
    assert_gathers();
    /* Five steps, each with a connection out and perhaps a probe, and both ends are in this
     * process. */
    assert_in_range(measure_footprint().descriptors - idle.descriptors, 1, 32 * 5 * 2 * 2);
    close_all();
}

static bool has_room(int peer, bool pressing)
{
    weft_control_lock();
    bool room = weft_control_has_room(members[0].control, peer, pressing);
    weft_control_unlock();
    return room;
}

static void test_connections_keep_to_a_share_of_the_descriptors(void **state)
{
    struct rlimit limit;

    (void)state;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){127, limit.rlim_max}), 0);
    open_all(MOST);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
    struct weft_control *control = members[0].control;
    int peer = 1;

    weft_control_lock();
    while (peer < MOST && weft_control_has_room(control, peer, true))
        weft_control_probe(control, peer++);
    bool keeps_its_connection = weft_control_has_room(control, 1, false);
    weft_control_unlock();
    assert_int_equal(peer - 1, 16);
    assert_true(keeps_its_connection);
    for (int waited = 0; !has_room(peer, false) && waited < 10000; waited++)
        pause_ms(1);
    assert_true(has_room(peer, false));
    close_all();
}

static void test_allgather_names_a_rank_that_has_gone(void **state)
{
    (void)state;
    open_all(7);
    close_member(0);
    run_all(gather);
    assert_all_fail(WEFT_ERR_REMOTE, "the split cannot finish: rank 0 (host ");
    close_all();
}

static void test_broadcast_needs_only_its_members(void **state)
{
    (void)state;
    open_all(9);
    close_member(0);
    close_member(2);
    close_member(5);
    close_member(7);
    assert_string_equal(run_all(broadcast), "");
    for (size_t i = 0; i < COUNT(chosen); i++)
        assert_int_equal(members[chosen[i]].records[0], chosen[0]);
    close_member(3);
    run_all(broadcast);
    assert_all_fail(WEFT_ERR_REMOTE, "rank 3 (host ");
    close_all();
}

static void test_a_failed_exchange_leaves_ranks_in_step(void **state)
{
    (void)state;
    open_all(5);
    members[2].bytes = 8;
    run_all(gather);
    assert_all_fail(WEFT_ERR_USAGE, "is in a different call");
    members[2].bytes = WEFT_CONTROL_RECORD_MAX;
    assert_gathers();
    close_all();
}

static void test_cancelling_ends_the_wait_on_all_ranks(void **state)
{
    (void)state;
    open_all(4);
    struct member *quitter = &members[1];
    struct weft_control *control = quitter->control;

    quitter->cancel = 1;
    begin_capture();
    gather(quitter);
    end_capture();
    assert_int_equal(quitter->status, WEFT_ERR_USAGE);
    quitter->control = NULL;
    run_all(gather);
    assert_all_fail(WEFT_ERR_REMOTE, "rank 1 (host ");
    quitter->control = control;
    close_all();
}

static void test_check_names_a_member_that_has_gone(void **state)
{
    weft_status status = WEFT_OK;

    (void)state;
    open_all(9);
    close_member(0);
    assert_int_equal(weft_control_check(members[6].control, chosen, COUNT(chosen)), WEFT_OK);
    close_member(8);
    begin_capture();
    for (int waited = 0; status == WEFT_OK && waited < 10000; waited++, pause_ms(1))
        status = weft_control_check(members[6].control, chosen, COUNT(chosen));
    assert_contains(end_capture(), "rank 8 (host ");
    assert_int_equal(status, WEFT_ERR_REMOTE);
    close_all();
}

static void test_a_ping_needs_no_second_look(void **state)
{
    (void)state;
    open_all(9);
    assert_int_equal(weft_control_ping(members[6].control, chosen, COUNT(chosen)), WEFT_OK);
    close_member(3);
    begin_capture();
    weft_status status = weft_control_ping(members[6].control, chosen, COUNT(chosen));
    assert_contains(end_capture(), "rank 3 (host ");
    assert_int_equal(status, WEFT_ERR_REMOTE);
    close_all();
}

static void test_a_rank_that_never_calls_is_reported_and_timed_out(void **state)
{
    (void)state;
    open_all(4);
    struct weft_control *absent = members[2].control;

    members[2].control = NULL;
    setenv("WEFT_STALL_REPORT", "1", 1);
    setenv("WEFT_TIMEOUT", "1", 1);
    assert_contains(run_all(gather), "rank 1: the split has waited 1 s for rank 2 (host ");
    assert_all_fail(WEFT_ERR_TIMEOUT, "rank 2 (host ");
    members[2].control = absent;
    close_all();
}

static void await_notes(const struct member *member, int count)
{
    for (int waited = 0; member->notes < count && waited < 10000; waited++)
        pause_ms(1);
    assert_int_equal(member->notes, count);
}

static bool is_behind(int peer)
{
    weft_control_lock();
    bool behind = weft_control_is_behind(members[0].control, peer);
    weft_control_unlock();
    return behind;
}

static void post_to(int peer, unsigned char note)
{
    weft_control_lock();
    weft_control_post(members[0].control, peer, &note, 1);
    weft_control_unlock();
}

static void test_a_reset_of_an_idle_connection_is_no_loss(void **state)
{
    (void)state;
    open_all(2);
    struct weft_control *control = members[0].control;

    post_to(1, 0);
    for (int waited = 0; is_behind(1) && waited < 10000; waited++)
        pause_ms(1);
    weft_control_lock();
    weft_rx_close_all(members[1].control);
    while (control->peers[1].tx)
        weft_control_wait(weft_now_ns() + WEFT_CONTROL_TICK_NS);
    weft_control_unlock();
    post_to(1, 1);
    await_notes(&members[1], 2);
    close_all();
}

/* Has the receiver read now, and takes the ack from the sender. Both start with a weft_conn. */
static void read_unheard(struct weft_tx_conn *tx, struct weft_control *receiver)
{
    struct weft_conn *in = (struct weft_conn *)LIST_FIRST(&receiver->rx_conns);
    struct pollfd ack = {((struct weft_conn *)tx)->fd, POLLIN, 0};

    assert_int_equal(poll(&(struct pollfd){in->fd, POLLIN, 0}, 1, 10000), 1);
    in->handler.serve(&in->handler);
    assert_int_equal(poll(&ack, 1, 10000), 1);
    assert_int_equal(weft_tcp_receive(ack.fd, &(char){0}, 1), 1);
}

/* Half of the resets lose notes, and the others lose only their acks. */
static void test_resets_neither_lose_nor_double_a_note(void **state)
{
    (void)state;
    open_all(2);
    post_to(1, 0);
    for (unsigned char note = 1; note <= 40; note++) {
        while (is_behind(1))
            pause_ms(1);
        weft_control_lock();
        weft_control_post(members[0].control, 1, &note, 1);
        if (note % 2 == 0)
            read_unheard(members[0].control->peers[1].tx, members[1].control);
        weft_rx_close_all(members[1].control);
        weft_control_unlock();
        await_notes(&members[1], note + 1);
    }
    assert_gathers();
    assert_int_equal(members[1].notes, 41);
    close_all();
}

static int post_and_die(void *argument)
{
    (void)argument;
    open_member(1);
    meet(1);
    weft_control_lock();
    for (unsigned char note = 0; note < 100; note++)
        weft_control_post(members[1].control, 0, &note, 1);
    _exit(!weft_control_is_flushed(members[1].control));
}

/* Rank 0 reads nothing until it has met, so the sender is dead by then, and was never answered. */
static void test_notes_outlive_their_sender(void **state)
{
    (void)state;
    at_start = measure_footprint();
    size = 2;
    open_member(0);
    assert_int_equal(finish_child(start_child(post_and_die, NULL)), 0);
    meet(0);
    await_notes(&members[0], 100);
    close_all();
}

static int post_and_stop(void *argument)
{
    char go;

    open_member(1);
    meet(1);
    if (read(*(const int *)argument, &go, 1) != 1)
        return 1;
    weft_control_lock();
    weft_control_post(members[1].control, 0, &(unsigned char){0}, 1);
    weft_control_unlock();
    close_member(1);
    return 0;
}

/* Holding the lock keeps rank 0 from its side of the TLS handshake, as a busy host would. */
static void test_a_last_note_waits_for_a_slow_tls_handshake(void **state)
{
    int go[2];

    (void)state;
    assert_int_equal(weft_encryption_set("0123456789abcdef0123456789abcdef"), WEFT_OK);
    assert_int_equal(pipe(go), 0);
    size = 2;
    open_member(0);
    pid_t sender = start_child(post_and_stop, &go[0]);

    weft_control_lock();
    ssize_t written = write(go[1], "", 1);
    pause_ms(150);
    weft_control_unlock();
    assert_int_equal(written, 1);
    assert_int_equal(finish_child(sender), 0);
    meet(0);
    await_notes(&members[0], 1);
    close_member(0);
    close(go[0]);
    close(go[1]);
}

static int forget_key(void **state)
{
    (void)state;
    return weft_encryption_set(NULL) != WEFT_OK;
}

/* A check calls this with the lock held, so rank 0 finds rank 1 gone and its note unread. */
static weft_status post_and_vanish(void *context)
{
    struct weft_control_peer *peer = &((struct member *)context)->control->peers[1];

    if (peer->status != WEFT_PEER_STATUS_GONE)
        weft_control_post(members[1].control, 0, &(unsigned char){0}, 1);
    peer->status = WEFT_PEER_STATUS_GONE;
    return WEFT_OK;
}

static int notes_at_loss;

static bool count_notes_at_loss(void *context, const char *text)
{
    (void)text;
    notes_at_loss = ((struct member *)context)->notes;
    return false;
}

/* The note may say that the rank left only because of another, which is then the one to blame. */
static void test_a_last_note_is_heard_before_the_loss(void **state)
{
    (void)state;
    open_all(2);
    weft_control_lock();
    members[0].control->user.failure = post_and_vanish;
    members[0].control->user.lose = count_notes_at_loss;
    weft_control_unlock();
    assert_int_equal(weft_control_check(members[0].control, (const int[]){0, 1}, 2),
                     WEFT_ERR_REMOTE);
    assert_int_equal(notes_at_loss, 1);
    close_all();
}

static int count_descriptors(void *argument)
{
    (void)argument;
    int inherited = measure_footprint().descriptors - at_start.descriptors;

    for (int rank = 0; rank < size; rank++)
        close_member(rank);
    return inherited;
}

static void test_a_child_inherits_nothing_and_harms_nothing(void **state)
{
    (void)state;
    open_all(3);
    assert_gathers();
    assert_int_equal(finish_child(start_child(count_descriptors, NULL)), 0);
    assert_gathers();
    close_all();
}

static int call_rank_0(const void *bytes, size_t count)
{
    struct weft_endpoint endpoint;

    weft_control_endpoint(members[1].control, 0, &endpoint);
    int fd = weft_tcp_connect(&endpoint.addresses[0], endpoint.port);
    assert_int_equal(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 10000), 1);
    assert_int_equal(weft_tcp_send(fd, bytes, count), count);
    return fd;
}

static void assert_turned_away(const void *bytes, size_t count)
{
    int fd = call_rank_0(bytes, count);

    assert_true(hangs_up_in_silence(fd));
    weft_descriptor_close(fd);
}

static void test_outsiders_neither_stall_nor_learn(void **state)
{
    enum { SERIAL_AT = WEFT_HANDSHAKE_BYTES + WEFT_WIRE_HEADER_BYTES, FRAME_AT = SERIAL_AT + 4 };
    unsigned char opening[FRAME_AT + WEFT_WIRE_HEADER_BYTES] = {0};
    int silent[100];

    (void)state;
    open_all(2);
    weft_wire_put_header(opening + WEFT_HANDSHAKE_BYTES, WEFT_FRAME_SERIAL, 4);
    weft_put32(opening + SERIAL_AT, 1);
    for (size_t i = 0; i < COUNT(silent); i++)
        silent[i] = call_rank_0("GET", i % 4);
    /* Whoever took rank 1's port would have been sent that rank's key. */
    weft_handshake_write(members[1].control->key, 1, 0, opening);
    assert_turned_away(opening, sizeof opening);
    weft_handshake_write(members[0].control->key, 2, 0, opening);
    assert_turned_away(opening, sizeof opening);
    assert_gathers();

    /* With the right key, a length beyond the bound. */
    weft_handshake_write(members[0].control->key, 1, 0, opening);
    weft_wire_put_header(opening + FRAME_AT, WEFT_TOPIC_SPLIT, UINT32_MAX);
    assert_turned_away(opening, sizeof opening);
    for (size_t i = 0; i < COUNT(silent); i++)
        weft_descriptor_close(silent[i]);
    close_all();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_allgather_at_any_size),
        cmocka_unit_test(test_connections_are_few_and_made_on_demand),
        cmocka_unit_test(test_connections_keep_to_a_share_of_the_descriptors),
        cmocka_unit_test(test_allgather_names_a_rank_that_has_gone),
        cmocka_unit_test(test_broadcast_needs_only_its_members),
        cmocka_unit_test(test_a_failed_exchange_leaves_ranks_in_step),
        cmocka_unit_test(test_cancelling_ends_the_wait_on_all_ranks),
        cmocka_unit_test(test_check_names_a_member_that_has_gone),
        cmocka_unit_test(test_a_ping_needs_no_second_look),
        cmocka_unit_test(test_a_rank_that_never_calls_is_reported_and_timed_out),
        cmocka_unit_test(test_a_reset_of_an_idle_connection_is_no_loss),
        cmocka_unit_test(test_resets_neither_lose_nor_double_a_note),
        cmocka_unit_test(test_notes_outlive_their_sender),
        cmocka_unit_test_teardown(test_a_last_note_waits_for_a_slow_tls_handshake, forget_key),
        cmocka_unit_test(test_a_last_note_is_heard_before_the_loss),
        cmocka_unit_test(test_a_child_inherits_nothing_and_harms_nothing),
        cmocka_unit_test(test_outsiders_neither_stall_nor_learn),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
