#include "support.h"

#include "base/bytes.h"
#include "base/clock.h"
#include "base/descriptor.h"
#include "base/environment.h"
#include "base/random.h"
#include "base/thread.h"

#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct probe {
    sem_t go;
    sigset_t mask;
};

static void *read_mask(void *argument)
{
    struct probe *probe = argument;

    sem_wait(&probe->go);
    pthread_sigmask(SIG_SETMASK, NULL, &probe->mask);
    return NULL;
}

static void *read_variable(void *go)
{
    sem_wait(go);
    bool is_as_at_start = strcmp(weft_getenv("SOME_NAME"), "old") == 0 && !weft_getenv("SOME");

    weft_environment_refresh();
    return is_as_at_start && strcmp(weft_getenv("SOME_NAME"), "new") == 0 ? go : NULL;
}

/* Reading the real one would crash if the program called setenv() at that moment. */
static void a_thread_reads_its_own_copy_of_the_environment(void **state)
{
    static sem_t go;
    pthread_t thread;
    void *result = NULL;

    (void)state;
    sem_init(&go, 0, 0);
    setenv("SOME_NAME", "old", 1);
    assert_int_equal(weft_thread_start(&thread, "test", read_variable, &go), WEFT_OK);
    setenv("SOME_NAME", "new", 1);
    sem_post(&go);
    pthread_join(thread, &result);
    assert_ptr_equal(result, &go);
    assert_string_equal(weft_getenv("SOME_NAME"), "new");
}

static void a_thread_has_a_name_and_no_signals(void **state)
{
    static struct probe probe;
    pthread_t thread;
    sigset_t ours;
    char name[16];

    (void)state;
    sem_init(&probe.go, 0, 0);
    assert_int_equal(weft_thread_start(&thread, "weft-far-too-long", read_mask, &probe), WEFT_OK);
    pthread_getname_np(thread, name, sizeof name);
    sem_post(&probe.go);
    pthread_join(thread, NULL);
    pthread_sigmask(SIG_SETMASK, NULL, &ours);

    assert_string_equal(name, "weft-far-too-lo");
    assert_true(sigismember(&probe.mask, SIGTERM) && sigismember(&probe.mask, SIGUSR1));
    assert_false(sigismember(&ours, SIGUSR1));
}

static void the_clock_counts_nanoseconds(void **state)
{
    int64_t start = weft_now_ns();

    (void)state;
    pause_ms(5);
    assert_true(weft_now_ns() - start >= 5 * WEFT_NS_PER_MS);
}

static void random_bytes_fill_the_buffer(void **state)
{
    unsigned char first[1000] = {0};
    unsigned char second[1000] = {0};

    (void)state;
    assert_int_equal(weft_random(first, sizeof first), WEFT_OK);
    assert_int_equal(weft_random(second, sizeof second), WEFT_OK);
    for (size_t at = 0; at < sizeof first; at += 8)
        assert_memory_not_equal(first + at, second + at, 8);
}

static void fields_are_little_endian(void **state)
{
    unsigned char bytes[4];

    (void)state;
    weft_put32(bytes, 0xf1e2d3c4);
    assert_memory_equal(bytes, "\xc4\xd3\xe2\xf1", 4);
    assert_int_equal(weft_get32(bytes), 0xf1e2d3c4);
}

static int is_open(void *fd)
{
    return fcntl(*(int *)fd, F_GETFD) >= 0;
}

static void a_fork_closes_our_descriptors_and_no_others(void **state)
{
    int fd = weft_descriptor_event();

    (void)state;
    assert_int_equal(finish_child(start_child(is_open, &fd)), false);
    assert_int_equal(fcntl(fd, F_GETFD), FD_CLOEXEC);
    weft_descriptor_close(fd);
    assert_false(is_open(&fd));

    assert_int_equal(dup2(STDERR_FILENO, fd), fd);
    assert_int_equal(finish_child(start_child(is_open, &fd)), true);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_has_a_name_and_no_signals),
        cmocka_unit_test(a_thread_reads_its_own_copy_of_the_environment),
        cmocka_unit_test(the_clock_counts_nanoseconds),
        cmocka_unit_test(random_bytes_fill_the_buffer),
        cmocka_unit_test(fields_are_little_endian),
        cmocka_unit_test(a_fork_closes_our_descriptors_and_no_others),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
