/* The commands that `weft status` and ncclras send. */
#include "monitor/status_commands.h"
#include "support.h"

#include <stdio.h>

static struct weft_status_request request;

static const char *command(const char *text)
{
    char line[128];

    snprintf(line, sizeof line, "%s", text);
    return weft_status_command(&request, line);
}

static const char *first_command(const char *text)
{
    request = (struct weft_status_request){0};
    return command(text);
}

static void commands_may_have_any_case_and_spacing(void **state)
{
    static const char *const plain[] = {"status", "STATUS\n", "StAtUs\r\n", " \t status  \r"};
    static const char *const verbose[] = {"VERBOSE STATUS", "  Verbose \t  status \r\n"};

    (void)state;
    for (size_t i = 0; i < COUNT(plain); i++) {
        assert_string_equal(first_command(plain[i]), "");
        assert_true(request.is_complete);
        assert_false(request.is_verbose || request.monitors || request.is_json);
    }
    for (size_t i = 0; i < COUNT(verbose); i++) {
        assert_string_equal(first_command(verbose[i]), "");
        assert_true(request.is_complete && request.is_verbose);
    }
}

static void settings_last_until_the_status_is_asked_for(void **state)
{
    (void)state;
    assert_string_equal(first_command("CLIENT PROTOCOL 2\r\n"), "SERVER PROTOCOL 2\n");
    assert_string_equal(command("TIMEOUT  7 \r\n"), "OK\n");
    assert_string_equal(command("Set  Format  JSON\r\n"), "OK\n");
    assert_string_equal(command("LIST PROCESSES\n"), "OK\n");
    assert_string_equal(command(" \r\n"), "");
    assert_string_equal(command(""), "");
    assert_false(request.is_complete);
    command("STATUS\r\n");
    assert_true(request.is_complete && request.is_json && request.lists_processes);
    assert_int_equal(request.timeout_s, 7);
}

static void the_last_valid_format_holds(void **state)
{
    (void)state;
    first_command("set format json");
    assert_string_equal(command("set format texts"), "ERROR: the format must be text or json\n");
    assert_true(request.is_json);
    assert_string_equal(command("set format text"), "OK\n");
    assert_false(request.is_json);
}

static void a_timeout_is_at_most_a_minute(void **state)
{
    static const char *const lines[] = {"timeout 60", "timeout 61", "timeout 0",
                                        "timeout 4294967297", "timeout 99999999999999999999999"};

    (void)state;
    for (size_t i = 0; i < COUNT(lines); i++) {
        assert_string_equal(first_command(lines[i]), "OK\n");
        assert_int_equal(request.timeout_s, 60);
    }
}

static void a_bad_timeout_leaves_the_earlier_one(void **state)
{
    static const char *const lines[] = {"timeout -1",  "timeout +2",  "timeout 1.5", "timeout 5s",
                                        "timeout 1 2", "timeout 0x9", "timeout soon"};

    (void)state;
    first_command("timeout 3");
    for (size_t i = 0; i < COUNT(lines); i++) {
        assert_string_equal(command(lines[i]),
                            "ERROR: the timeout must be a whole number of seconds\n");
        assert_int_equal(request.timeout_s, 3);
    }
}

static void monitor_takes_any_groups_of_events(void **state)
{
    static const char *const lines[] = {"MONITOR\r\n", "monitor lifecycle,trace"};

    (void)state;
    for (size_t i = 0; i < COUNT(lines); i++) {
        assert_string_equal(first_command(lines[i]), "OK\n");
        assert_true(request.is_complete && request.monitors);
    }
}

static void an_unknown_command_is_refused_and_asks_for_nothing(void **state)
{
    static const char *const lines[] = {"stat",     "statuses",   "status now",    "sta tus",
                                        "verbose",  "monitoring", "timeout \r\n",  "set format",
                                        "\xff\x80", "list",       "GET / HTTP/1.1"};

    (void)state;
    for (size_t i = 0; i < COUNT(lines); i++) {
        assert_contains(first_command(lines[i]), "ERROR: unknown command; try STATUS");
        assert_false(request.is_complete || request.is_verbose || request.monitors ||
                     request.is_json || request.lists_processes || request.timeout_s);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commands_may_have_any_case_and_spacing),
        cmocka_unit_test(settings_last_until_the_status_is_asked_for),
        cmocka_unit_test(the_last_valid_format_holds),
        cmocka_unit_test(a_timeout_is_at_most_a_minute),
        cmocka_unit_test(a_bad_timeout_leaves_the_earlier_one),
        cmocka_unit_test(monitor_takes_any_groups_of_events),
        cmocka_unit_test(an_unknown_command_is_refused_and_asks_for_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
