/* Encryption, through the NCCL API: what is on the wire, and what ranks with the wrong key hear. */
#include "../../compat/abi.h"
#include "../unit/support.h"

#include "base/wire_version.h"
#include "bootstrap/id.h"

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEY "0123456789abcdef0123456789abcdef"
#define OTHER_KEY "fedcba9876543210fedcba9876543210"
#define PAYLOAD "a gradient that nobody may see. "
#define PAYLOAD_BYTES (1 << 20)
#define MAGIC_BYTES 8 /* with the version, which the ID of a split has too */
#define SECRET_PART_BYTES 8
#define SKIPPED 77
#define RANKS 2

struct rank {
    const char *key, *key_file_text, *setting;
    bool has_other_id; /* it is a stranger, whose ID differs in the secret */
    int number;
    ncclResult_t result;
    char log[4096];
};

/* Shared with the ranks' processes. */
static struct job {
    ncclUniqueId id;
    _Atomic bool has_id;
    struct rank ranks[RANKS + 1];
    size_t captured_bytes;
    bool saw_payload, saw_magic, saw_secret;
} * job;

static ncclResult_t set_key(const char *key)
{
    struct weft_nccl_encryption config = WEFT_NCCL_ENCRYPTION_INITIALIZER;

    config.mode = WEFT_NCCL_ENCRYPTION_PSK;
    config.psk = key;
    return ncclSetEncryption((void *)&config);
}

/* A pipe stands for the file, which shows that it is read only once. */
static void set_key_file(const char *text, size_t bytes)
{
    char path[32];
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], text, bytes), bytes);
    close(ends[1]);
    snprintf(path, sizeof path, "/dev/fd/%d", ends[0]);
    setenv("WEFT_KEY_FILE", path, 1);
}

/* A split uses the control connections, and a large put the stripes. */
static ncclResult_t communicate(ncclComm_t comm, int rank)
{
    static char sent[PAYLOAD_BYTES], received[PAYLOAD_BYTES];
    ncclComm_t child;

    for (size_t i = 0; i < PAYLOAD_BYTES; i++)
        sent[i] = PAYLOAD[i % strlen(PAYLOAD)];
    ncclResult_t result = ncclCommSplit(comm, 0, rank, &child, NULL);
    if (result != ncclSuccess)
        return result;
    result = ncclBroadcast(sent, received, PAYLOAD_BYTES, ncclChar, 0, child, NULL);
    ncclCommDestroy(child);
    return memcmp(sent, received, PAYLOAD_BYTES) == 0 ? result : ncclInternalError;
}

static ncclResult_t join(const struct rank *rank)
{
    ncclResult_t result = rank->key ? set_key(rank->key) : ncclSuccess;
    ncclComm_t comm;

    if (result == ncclSuccess && rank->number == 0)
        result = ncclGetUniqueId(&job->id);
    if (rank->number == 0)
        job->has_id = true;
    while (!job->has_id)
        pause_ms(1);
    if (result == ncclSuccess)
        result = ncclCommInitRank(&comm, RANKS, job->id, rank->number);
    if (result != ncclSuccess)
        return result;
    result = communicate(comm, rank->number);
    ncclCommDestroy(comm);
    return result;
}

static int run_rank(void *argument)
{
    struct rank *rank = argument;

    alarm(20);
    setenv("NCCL_HOSTID", rank->number ? "b" : "a", 1);
    if (rank->setting)
        putenv((char *)rank->setting);
    if (rank->key_file_text)
        set_key_file(rank->key_file_text, strlen(rank->key_file_text));
    begin_capture();
    rank->result = join(rank);
    snprintf(rank->log, sizeof rank->log, "%s", end_capture());
    return 0;
}

static void prepare(struct rank first, struct rank second)
{
    *job = (struct job){.ranks = {first, second}};
    job->ranks[1].number = 1;
}

static void run(struct rank first, struct rank second)
{
    prepare(first, second);
    pid_t children[] = {start_child(run_rank, &job->ranks[0]),
                        start_child(run_rank, &job->ranks[1])};

    assert_int_equal(finish_child(children[0]) | finish_child(children[1]), 0);
}

static void expect(int rank, ncclResult_t result, const char *text)
{
    assert_contains(job->ranks[rank].log, text);
    assert_int_equal(job->ranks[rank].result, result);
    assert_null(strstr(job->ranks[rank].log, KEY));
}

/* A packet socket, in a new network namespace that has only loopback. -1 if that is not allowed. */
static int open_capture(void)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    const int room = 1 << 30;
    int fd = unshare(CLONE_NEWNET) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0
                 ? socket(AF_PACKET, SOCK_DGRAM, htons(ETH_P_IP))
                 : -1;

    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
    setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room);
    return ioctl(fd, SIOCSIFFLAGS, &loopback) == 0 ? fd : -1;
}

static int capture_job(void *argument)
{
    static char packet[1 << 17];
    int fd = open_capture(), ends[2];

    (void)argument;
    if (fd < 0 || pipe(ends) != 0)
        return SKIPPED;
    pid_t children[] = {start_child(run_rank, &job->ranks[0]),
                        start_child(run_rank, &job->ranks[1])};
    struct pollfd fds[] = {{fd, POLLIN, 0}, {ends[0], POLLIN, 0}};

    close(ends[1]); /* the pipe ends when the ranks have */
    while (poll(fds, 2, -1) > 0 && fds[0].revents) {
        size_t bytes = (size_t)recv(fd, packet, sizeof packet, 0);

        job->captured_bytes += bytes;
        job->saw_payload |= memmem(packet, bytes, PAYLOAD, strlen(PAYLOAD)) != NULL;
        if (!job->has_id)
            continue;
        job->saw_magic |= memmem(packet, bytes, &job->id, MAGIC_BYTES) != NULL;
        job->saw_secret |=
            memmem(packet, bytes, job->id.internal + MAGIC_BYTES, SECRET_PART_BYTES) != NULL;
    }
    return finish_child(children[0]) | finish_child(children[1]);
}

static void capture(const char *first_key, const char *second_key)
{
    const char *setting = "NCCL_SOCKET_NTHREADS=2";

    prepare((struct rank){.key = first_key, .setting = setting},
            (struct rank){.key = second_key, .setting = setting});
    int status = finish_child(start_child(capture_job, NULL));
    if (status == SKIPPED)
        skip();
    assert_int_equal(status, 0);
    ncclResult_t result = first_key == second_key ? ncclSuccess : ncclInvalidUsage;

    expect(0, result, ""), expect(1, result, "");
    assert_true(job->captured_bytes > (result == ncclSuccess ? PAYLOAD_BYTES / 8 : WEFT_ID_BYTES));
}

static void a_capture_holds_neither_payload_nor_id(void **state)
{
    const char *key = KEY;

    (void)state;
    capture(NULL, NULL);
    assert_true(job->saw_payload && job->saw_magic && job->saw_secret);
    capture(key, key);
    assert_false(job->saw_payload || job->saw_magic || job->saw_secret);
}

static void a_rank_whose_key_is_refused_keeps_the_secret(void **state)
{
    (void)state;
    capture(KEY, OTHER_KEY);
    assert_false(job->saw_secret);
}

static void a_mismatch_is_an_error_on_both_sides(void **state)
{
    (void)state;
    run((struct rank){.key = KEY}, (struct rank){.key = OTHER_KEY});
    expect(0, ncclInvalidUsage, "has another encryption key than");
    expect(1, ncclInvalidUsage, "has another, or none");
    run((struct rank){.key = KEY}, (struct rank){0});
    expect(0, ncclInvalidUsage, "has no encryption key");
    expect(1, ncclInvalidUsage, "this rank has no encryption key");
    run((struct rank){0}, (struct rank){.key = KEY});
    expect(0, ncclInvalidUsage, "through has none");
    expect(1, ncclInvalidUsage, "has another, or none");
}

/* Replaces the ID with one that has the same addresses. */
static void spoil_secret(ncclUniqueId *id)
{
    struct weft_endpoint root;

    assert_int_equal(weft_id_parse((struct weft_id *)id, 0, &root), WEFT_OK);
    assert_int_equal(weft_id_make(WEFT_WIRE_VERSION, &root, (struct weft_id *)id), WEFT_OK);
}

static void call_first(struct rank *caller)
{
    pid_t root = start_child(run_rank, &job->ranks[0]);

    while (!job->has_id)
        pause_ms(1);
    ncclUniqueId id = job->id;
    if (caller->has_other_id)
        spoil_secret(&job->id);
    assert_int_equal(finish_child(start_child(run_rank, caller)), 0);
    job->id = id;
    assert_int_equal(finish_child(start_child(run_rank, &job->ranks[1])) | finish_child(root), 0);
}

static void a_stranger_cannot_end_the_job(void **state)
{
    (void)state;
    for (int has_key = 0; has_key < 2; has_key++) {
        prepare((struct rank){.key = KEY}, (struct rank){.key = KEY});
        job->ranks[2] =
            (struct rank){.key = has_key ? OTHER_KEY : NULL, .has_other_id = true, .number = 1};
        call_first(&job->ranks[2]);
        expect(2, ncclRemoteError, "nobody answers for this unique ID");
        expect(0, ncclSuccess, ""), expect(1, ncclSuccess, "");
    }
}

static void at_a_static_id_only_the_caller_fails(void **state)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    char setting[64];

    (void)state;
    /* The bound socket keeps the port from other programs, but not from the root. */
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    snprintf(setting, sizeof setting, "NCCL_COMM_ID=127.0.0.1:%d", ntohs(address.sin_port));
    prepare((struct rank){.key = KEY, .setting = setting}, (struct rank){.key = KEY});
    job->ranks[2] = (struct rank){.key = OTHER_KEY, .number = 1};
    call_first(&job->ranks[2]);
    close(fd);
    expect(2, ncclInvalidUsage, "has another, or none");
    expect(0, ncclSuccess, "refused a caller at 127.0.0.1"), expect(1, ncclSuccess, "");
}

static void a_key_file_gives_the_same_key_however_it_was_saved(void **state)
{
    static const char *const texts[] = {KEY, KEY "\n", "\ufeff" KEY "\r\n", "\n " KEY " \n\n",
                                        "0123456789abcdef\n0123456789abcdef\n"};

    (void)state;
    for (size_t i = 0; i < COUNT(texts); i++) {
        run((struct rank){.key = KEY, .key_file_text = OTHER_KEY},
            (struct rank){.key_file_text = texts[i]});
        expect(0, ncclSuccess, ""), expect(1, ncclSuccess, "");
    }
}

static void refuse_file(const char *text, size_t bytes, const char *reason)
{
    ncclUniqueId id;

    if (text)
        set_key_file(text, bytes);
    begin_capture();
    assert_int_equal(ncclGetUniqueId(&id), ncclInvalidUsage);
    assert_contains(end_capture(), reason);
    unsetenv("WEFT_KEY_FILE");
}

static void a_bad_key_file_stops_init(void **state)
{
    static const char too_long[5000];

    (void)state;
    refuse_file("", 0, "has 0 characters");
    refuse_file(KEY, 31, "has 31 characters");
    refuse_file("\xff\xfe" KEY, 34, "UTF-16");
    refuse_file(too_long, sizeof too_long, "too long");
    setenv("WEFT_KEY_FILE", "/nonexistent/key", 1);
    refuse_file(NULL, 0, "No such file");
}

static void only_tcp_is_used(void **state)
{
    struct rank rank = {.key = KEY};

    (void)state;
    run(rank, rank);
    const char *warning = strstr(job->ranks[0].log, "encryption is on, so using TCP");
    assert_non_null(warning);
    assert_null(strstr(warning + 1, "encryption is on"));
    assert_string_equal(job->ranks[1].log, "");
    rank.setting = "NCCL_NET=socket";
    run(rank, rank);
    assert_string_equal(job->ranks[0].log, "");
    rank.setting = "NCCL_NET=IB";
    run(rank, rank);
    expect(0, ncclInvalidUsage, "NCCL_NET=IB asks for a network that is not encrypted");
}

static int change_keys(void *argument)
{
    ncclComm_t comm;

    (void)argument;
    begin_capture();
    bool is_pinned = set_key(KEY) == ncclSuccess &&
                     ncclCommInitAll(&comm, 1, NULL) == ncclSuccess &&
                     set_key(OTHER_KEY) == ncclInvalidUsage && set_key(KEY) == ncclSuccess &&
                     ncclSetEncryption(NULL) == ncclInvalidUsage;
    return !(is_pinned && ncclCommDestroy(comm) == ncclSuccess &&
             set_key(OTHER_KEY) == ncclSuccess && ncclSetEncryption(NULL) == ncclSuccess &&
             strstr(end_capture(), "cannot change"));
}

static void the_key_cannot_change_under_a_communicator(void **state)
{
    (void)state;
    assert_int_equal(finish_child(start_child(change_keys, NULL)), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_capture_holds_neither_payload_nor_id),
        cmocka_unit_test(a_rank_whose_key_is_refused_keeps_the_secret),
        cmocka_unit_test(a_mismatch_is_an_error_on_both_sides),
        cmocka_unit_test(a_stranger_cannot_end_the_job),
        cmocka_unit_test(at_a_static_id_only_the_caller_fails),
        cmocka_unit_test(a_key_file_gives_the_same_key_however_it_was_saved),
        cmocka_unit_test(a_bad_key_file_stops_init),
        cmocka_unit_test(only_tcp_is_used),
        cmocka_unit_test(the_key_cannot_change_under_a_communicator),
    };

    job = mmap(NULL, sizeof *job, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    clear_settings();
    setenv("WEFT_DEVICE", "host", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
