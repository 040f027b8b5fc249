#include "support.h"

#include "base/identity.h"
#include "base/thread.h"
#include "base/timestamp.h"
#include "base/toolkit.h"
#include "weft/log.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VERSION_LINE                                                                               \
    "NCCL version 2.32.7+cuda" WEFT_CUDA_RELEASE " (Weft " WEFT_VERSION ", a drop-in)\n"
#define URGENT_LINES "weft: rank 3: error 1\nweft: warning 2\n"
#define INFO_LINE "weft: rank 0: info 3\n"

static int log_one_of_each(void *unused)
{
    (void)unused;
    errno = EDOM;
    weft_log_version();
    weft_log_version();
    weft_log_error(3, "error %d", 1);
    weft_log_warning(WEFT_NO_RANK, "warning %d", 2);
    weft_log_info(0, "info %d", 3);
    return errno != EDOM;
}

/* In a child, since some lines come once in a process. */
static pid_t assert_stderr(const char *level, const char *file, const char *expected)
{
    setenv("NCCL_DEBUG", level, 1);
    setenv("NCCL_DEBUG_FILE", file, 1);
    begin_capture();
    pid_t child = start_child(log_one_of_each, NULL);
    int status = finish_child(child);
    clear_settings();
    assert_string_equal(end_capture(), expected);
    assert_int_equal(status, 0);
    return child;
}

static void levels_choose_the_lines(void **state)
{
    (void)state;
    assert_stderr("", "", URGENT_LINES);
    assert_stderr("VERSION", "", VERSION_LINE URGENT_LINES);
    assert_stderr("WARN", "", VERSION_LINE URGENT_LINES);
    assert_stderr("INFO", "", VERSION_LINE URGENT_LINES INFO_LINE);
}

static void a_file_gets_every_line(void **state)
{
    char folder[] = "/tmp/weft-log-XXXXXX";
    char host[HOST_NAME_MAX + 1] = "";
    char path[PATH_MAX];

    (void)state;
    assert_non_null(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/%%h.%%p.%%%%p.%%x", folder);
    pid_t child = assert_stderr("INFO", path, URGENT_LINES);

    gethostname(host, sizeof host - 1);
    snprintf(path, sizeof path, "%s/%.*s.%d.%%p.%%x", folder, (int)strcspn(host, "."), host, child);
    assert_string_equal(read_file(path), VERSION_LINE URGENT_LINES INFO_LINE);
    unlink(path);
    assert_int_equal(rmdir(folder), 0);
}

static void a_file_that_is_stderr_gets_each_line_once(void **state)
{
    (void)state;
    assert_stderr("INFO", "/dev/stderr", VERSION_LINE URGENT_LINES INFO_LINE);
}

static void a_bad_file_falls_back_to_stderr(void **state)
{
    (void)state;
    assert_stderr("INFO", "/dev/null/log",
                  "weft: cannot open NCCL_DEBUG_FILE=/dev/null/log: Not a directory; logging to "
                  "stderr instead\n" VERSION_LINE URGENT_LINES INFO_LINE);
}

static void *fail_on_a_thread(void *started_clean)
{
    *(bool *)started_clean = weft_thread_error()[0] == '\0';
    weft_log_error(WEFT_NO_RANK, "theirs");
    return NULL;
}

static void errors_are_kept_for_the_process_and_the_thread(void **state)
{
    pthread_t thread;
    bool started_clean = false;

    (void)state;
    assert_string_equal(weft_last_error(), "");
    errno = ENOENT;
    assert_int_equal(weft_fail(WEFT_ERR_USAGE, 12, "mine: %m"), WEFT_ERR_USAGE);
    weft_log_warning(12, "not an error");
    assert_string_equal(weft_last_error(), "weft: rank 12: mine: No such file or directory");

    assert_int_equal(weft_thread_start(&thread, "test", fail_on_a_thread, &started_clean), WEFT_OK);
    pthread_join(thread, NULL);
    assert_true(started_clean);
    assert_string_equal(weft_last_error(), "weft: theirs");
    weft_log_error(1, "again %s", weft_thread_error());
    assert_string_equal(weft_thread_error(), "again mine: No such file or directory");
}

static void a_long_line_is_cut_but_ended(void **state)
{
    (void)state;
    begin_capture();
    weft_log_warning(0, "%*s", 3 * PIPE_BUF, "end");
    const char *text = end_whole_capture();
    assert_in_range(strlen(text), 1024, PIPE_BUF);
    assert_string_equal(strchr(text, '\n'), "\n");
}

/* The warning's line must match the shell pattern, in which %d is our pid. */
static void assert_warning(int rank, const char *pattern)
{
    char expected[256];
    const char *pid = strstr(pattern, "%d");

    snprintf(expected, sizeof expected, "%.*s%d%s", (int)(pid - pattern), pattern, getpid(),
             pid + 2);
    begin_capture();
    weft_log_warning(rank, "late");
    const char *line = end_whole_capture();
    if (fnmatch(expected, line, 0) != 0)
        fail_msg("%s is not %s", line, expected);
}

static void a_warning_ends_with_its_origin(void **state)
{
    (void)state;
    setenv("NCCL_HOSTID", "n\n7", 1);
    setenv("SLURM_PROCID", "1", 1);
    setenv("RANK", " 11 ", 1);
    weft_log_set_subject(&(struct weft_log_subject){"dp", 0xabc, .rank = 3, .gpu_plus_one = 1});
    assert_warning(3, "weft: rank 3: late \\[2*-*-* ??:??:??.???, communicator \"dp\" "
                      "00000abc, host n\\?7, pid %d, GPU 0, job rank 11]\n");
    setenv("RANK", "chief", 1);
    assert_warning(2, "weft: rank 2: late \\[*.???, host n\\?7, pid %d, job rank 1]\n");
    weft_log_set_subject(NULL);
    unsetenv("RANK");
    unsetenv("SLURM_PROCID");
    assert_warning(0, "weft: rank 0: late \\[*.???, host n\\?7, pid %d]\n");
    setenv("NCCL_DEBUG_TIMESTAMP_FORMAT", "at_%Y", 1);
    assert_warning(0, "at 2??? weft: rank 0: late *pid %d]\n");
    clear_settings();
}

static void the_settings_choose_timestamps(void **state)
{
    static const struct {
        const char *format, *levels, *version, *warning, *info;
    } cases[] = {
        {"", "", "", "", ""},
        {"%s.%3f", "", "", "86399.001 ", ""},
        {"[%9f%%1f%1f]_", "info, version,", "[001234567%1f0] ", "", "[001234567%1f0] "},
        {"", "^Version", "", "[1970-01-01 23:59:59] ", "[1970-01-01 23:59:59] "},
        {"%T", "ALL", "23:59:59 ", "23:59:59 ", "23:59:59 "},
        {"%200Y", "ALL", "", "", ""},
    };
    struct timespec when = {86399, 1234567};
    char text[WEFT_TIMESTAMP_BYTES];

    (void)state;
    setenv("TZ", "UTC", 1);
    tzset();
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        setenv("NCCL_DEBUG_TIMESTAMP_FORMAT", cases[i].format, 1);
        setenv("NCCL_DEBUG_TIMESTAMP_LEVELS", cases[i].levels, 1);
        assert_string_equal(weft_timestamp_prefix(WEFT_DEBUG_VERSION, when, text),
                            cases[i].version);
        assert_string_equal(weft_timestamp_prefix(WEFT_DEBUG_WARN, when, text), cases[i].warning);
        assert_string_equal(weft_timestamp_prefix(WEFT_DEBUG_INFO, when, text), cases[i].info);
    }
    clear_settings();
}

static void a_name_is_cut_between_characters(void **state)
{
    char name[5];

    (void)state;
    weft_name_copy(name, sizeof name, "a\u20acb", 9);
    assert_string_equal(name, "a\u20ac");
    weft_name_copy(name, sizeof name, "a\x1b\u20ac", 9);
    assert_string_equal(name, "a?");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(levels_choose_the_lines),
        cmocka_unit_test(a_file_gets_every_line),
        cmocka_unit_test(a_file_that_is_stderr_gets_each_line_once),
        cmocka_unit_test(a_bad_file_falls_back_to_stderr),
        cmocka_unit_test(errors_are_kept_for_the_process_and_the_thread),
        cmocka_unit_test(a_long_line_is_cut_but_ended),
        cmocka_unit_test(a_warning_ends_with_its_origin),
        cmocka_unit_test(the_settings_choose_timestamps),
        cmocka_unit_test(a_name_is_cut_between_characters),
    };

    clear_settings();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
