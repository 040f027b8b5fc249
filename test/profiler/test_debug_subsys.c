/* The parsing of NCCL_DEBUG_SUBSYS. */
#include "../unit/support.h"
#include "base/debug_subsys.h"

#include <stdlib.h>
#include <string.h>

#define NET 0x10UL
#define ALLOC_HOST 0x20000UL

static void lists_select_calls_and_ordinary_lines(void **state)
{
    static const struct {
        const char *value;
        bool calls, ordinary, net;
    } rows[] = {
        {"", false, true, true},
        {"COLL", true, false, false},
        {"coll", true, false, false},
        {"INIT", false, true, false},
        {"INIT,COLL", true, true, false},
        {" net , Coll,", true, true, true},
        {"ALL", true, true, true},
        {"^COLL", false, true, true},
        {" ^ INIT, NET", true, true, false},
        {"^all", false, false, false},
        {"^", false, true, true},
    };

    (void)state;
    clear_settings();
    begin_capture();
    for (size_t i = 0; i < COUNT(rows); i++) {
        setenv("NCCL_DEBUG_SUBSYS", rows[i].value, 1);
        if (weft_subsys_is_selected(WEFT_SUBSYS_COLL) != rows[i].calls ||
            weft_subsys_wants_info() != rows[i].ordinary ||
            weft_subsys_is_selected(NET) != rows[i].net)
            fail_msg("\"%s\" selects the wrong lines", rows[i].value);
    }
    setenv("NCCL_DEBUG_SUBSYS", "ALLOC", 1);
    assert_false(weft_subsys_is_selected(ALLOC_HOST));
    setenv("NCCL_DEBUG_SUBSYS", "ALLOC_HOST", 1);
    assert_true(weft_subsys_is_selected(ALLOC_HOST));
    assert_string_equal(end_capture(), "");
}

static void an_unknown_name_is_ignored_with_one_warning(void **state)
{
    (void)state;
    clear_settings();
    begin_capture();
    setenv("NCCL_DEBUG_SUBSYS", "COLLS", 1);
    assert_false(weft_subsys_is_selected(WEFT_SUBSYS_COLL));
    assert_true(weft_subsys_wants_info());
    assert_contains(end_capture(), "ignoring \"COLLS\" in NCCL_DEBUG_SUBSYS");

    begin_capture();
    setenv("NCCL_DEBUG_SUBSYS", "COLLS,COLL", 1);
    assert_true(weft_subsys_is_selected(WEFT_SUBSYS_COLL));
    assert_false(weft_subsys_wants_info());
    assert_string_equal(end_capture(), "");
}

static void only_selected_lines_are_logged(void **state)
{
    (void)state;
    clear_settings();
    setenv("NCCL_DEBUG", "INFO", 1);
    setenv("NCCL_DEBUG_SUBSYS", "COLL", 1);
    begin_capture();
    weft_subsys_log(WEFT_SUBSYS_COLL, 3, "of a call");
    weft_subsys_log(NET, 3, "of the network");
    const char *log = end_capture();
    assert_contains(log, "of a call");
    assert_null(strstr(log, "of the network"));
    assert_false(weft_subsys_wants_info());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_select_calls_and_ordinary_lines),
        cmocka_unit_test(an_unknown_name_is_ignored_with_one_warning),
        cmocka_unit_test(only_selected_lines_are_logged),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
