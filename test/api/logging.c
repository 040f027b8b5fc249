/* NCCL_DEBUG and NCCL_DEBUG_FILE, each setting in new processes on host memory. */
#include "crew.h"
#include "driver.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#define PROCESSES 2
#define VERSION_LINE "Weft " WEFT_VERSION
#define INFO_LINE "executor host"

static int occurrences(const char *text, const char *part)
{
    int count = 0;
    for (const char *at = strstr(text, part); at; at = strstr(at + 1, part))
        count++;
    return count;
}

/* The whole life of a communicator of two threads in each process. */
static const char *stderr_with(char *setting, char *another)
{
    static struct world world = {
        .name = "logging", .processes = PROCESSES, .threads = 2, .ranks_per_thread = 1};

    world.settings[0] = setting;
    world.settings[1] = another;
    assert_int_equal(crew_start(&world), CREW_PASSED);
    assert_int_equal(crew_run(&last_case), CREW_PASSED);
    return crew_stderr();
}

static void silent_by_default(void **state)
{
    (void)state;
    assert_string_equal(stderr_with("NCCL_DEBUG=", NULL), "");
}

static void version_once_in_each_process(void **state)
{
    (void)state;
    const char *log = stderr_with("NCCL_DEBUG=VERSION", NULL);
    assert_int_equal(occurrences(log, VERSION_LINE), PROCESSES);
    assert_int_equal(occurrences(log, "\n"), PROCESSES);
}

static void expect_info(const char *log)
{
    assert_int_equal(occurrences(log, VERSION_LINE), PROCESSES);
    assert_int_equal(occurrences(log, INFO_LINE), 2 * PROCESSES);
}

static void info_adds_a_line_for_each_rank(void **state)
{
    (void)state;
    expect_info(stderr_with("NCCL_DEBUG=INFO", NULL));
}

static void file_takes_the_place_of_stderr(void **state)
{
    static char setting[] = "NCCL_DEBUG_FILE=/tmp/weft-log-XXXXXX";
    char *path = strchr(setting, '=') + 1;
    int fd = mkstemp(path);

    (void)state;
    assert_true(fd >= 0);
    const char *on_stderr = stderr_with("NCCL_DEBUG=INFO", setting);
    char *log = read_whole_file(fd);
    close(fd);
    unlink(path);
    assert_string_equal(on_stderr, "");
    expect_info(log);
    free(log);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(silent_by_default),
        cmocka_unit_test(version_once_in_each_process),
        cmocka_unit_test(info_adds_a_line_for_each_rank),
        cmocka_unit_test(file_takes_the_place_of_stderr),
    };

    crew_save_signal_handlers();
    return cmocka_run_group_tests_name("logging", tests, NULL, NULL);
}
