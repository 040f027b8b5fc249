/* Which profiler plugin is loaded, and what happens when none can be. Each case is a process. */
#include "host_ranks.h"
#include "seen.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define WARNING "not using the profiler plugin"

/* Makes a communicator and a call, twice, and returns what was logged. */
static const char *run_two_jobs(void)
{
    begin_capture();
    for (int job = 0; job < 2; job++) {
        float input = 3, output = 0;
        ncclComm_t comm;

        OK(ncclCommInitAll(&comm, 1, NULL));
        OK(ncclAllReduce(&input, &output, 1, ncclFloat32, ncclSum, comm, NULL));
        assert_true(output == 3);
        OK(ncclCommDestroy(comm));
    }
    return end_capture();
}

struct naming {
    const char *name; /* NULL leaves NCCL_PROFILER_PLUGIN unset */
    int version;      /* of the double that is watched */
    bool is_used;
    const char *warning;
    const char *network_plugin;
};

static int try_naming(void *argument)
{
    const struct naming *naming = argument;

    use_double(naming->version, COLL);
    if (naming->name && strcmp(naming->name, "STATIC_PLUGIN") == 0)
        assert_non_null(dlopen(getenv("NCCL_PROFILER_PLUGIN"), RTLD_NOW | RTLD_GLOBAL));
    unsetenv("NCCL_PROFILER_PLUGIN");
    if (naming->name)
        setenv("NCCL_PROFILER_PLUGIN", naming->name, 1);
    if (naming->network_plugin)
        setenv("NCCL_NET_PLUGIN", naming->network_plugin, 1);
    const char *log = run_two_jobs();

    assert_int_equal(count_events(0, COLL), naming->is_used ? 2 : 0);
    if (!naming->warning) {
        assert_string_equal(log, "");
        return 0;
    }
    assert_contains(log, WARNING);
    assert_contains(log, naming->warning);
    assert_null(strstr(strstr(log, WARNING) + 1, WARNING));
    return 0;
}

static void plugins_are_found_as_nccl_finds_them(void **state)
{
    static const struct naming namings[] = {
        {"v5", 5, .is_used = true},
        {"libnccl-profiler-v4.so", 4, .is_used = true},
        {"STATIC_PLUGIN", 6, .is_used = true},
        {NULL, 7, .is_used = true, .network_plugin = "absent,libnccl-profiler-v7.so"},
        {NULL, 7, .is_used = false},
        {"None", 7, .is_used = false, .network_plugin = "libnccl-profiler-v7.so"},
        {"absent", 7, .warning = "libnccl-profiler-absent.so: cannot open"},
        {"/absent/v7", 7, .warning = "/absent/v7: cannot open"},
        {"libm.so.6", 7, .warning = "none of versions 1 to 7"},
        {"/dev/null", 7, .warning = "/dev/null: "},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(namings); i++)
        if (finish_child(start_child(try_naming, (void *)&namings[i])) != 0)
            fail_msg("naming %zu failed", i);
}

static int fail_first_init(void *unused)
{
    (void)unused;
    use_double(7, COLL);
    seen->init_result = ncclSystemError;
    assert_contains(run_two_jobs(), "its init gave error 2");
    assert_int_equal(seen->event_count, 0);

    seen->init_result = 0;
    assert_string_equal(run_two_jobs(), "");
    assert_int_equal(count_events(0, COLL), 2);
    return 0;
}

static void a_failed_init_is_reported_and_the_job_goes_on(void **state)
{
    (void)state;
    assert_int_equal(finish_child(start_child(fail_first_init, NULL)), 0);
}

static const char *log_as_plugin(const char *level, const char *subsystems)
{
    setenv("NCCL_DEBUG", level, 1);
    setenv("NCCL_DEBUG_SUBSYS", subsystems, 1);
    begin_capture();
    seen->log(2, ~0UL, __FILE__, __LINE__, "warning %d\n", 1);
    seen->log(3, 0x4000, __FILE__, __LINE__, "note %d", 2);
    seen->log(5, ~0UL, __FILE__, __LINE__, "trace");
    return end_capture();
}

static int log_at_each_level(void *unused)
{
    (void)unused;
    use_double(7, 0);
    run_two_jobs();
    assert_string_equal(log_as_plugin("VERSION", "ALL"), "");
    assert_contains(log_as_plugin("WARN", "ALL"), "profiler: warning 1");
    assert_null(strstr(log_as_plugin("WARN", "ALL"), "note"));
    assert_null(strstr(log_as_plugin("INFO", "INIT"), "note"));
    assert_contains(log_as_plugin("INFO", "PROFILE"), "profiler: note 2");
    assert_null(strstr(log_as_plugin("INFO", "ALL"), "trace"));
    return 0;
}

static void a_plugins_messages_follow_the_settings(void **state)
{
    (void)state;
    assert_int_equal(finish_child(start_child(log_at_each_level, NULL)), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HOST_TEST(plugins_are_found_as_nccl_finds_them),
        HOST_TEST(a_failed_init_is_reported_and_the_job_goes_on),
        HOST_TEST(a_plugins_messages_follow_the_settings),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
