/* What init does to its process, and learns of it. Each case runs in a new one. */
#include "support.h"

#include "comm/init/peer_info.h"
#include "weft/weft.h"

#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static weft_status make_id(void)
{
    struct weft_id id;

    return weft_make_id(&id);
}

static weft_status init_rank(void)
{
    weft_handle handle;

    return weft_comm_init(&(struct weft_id){0}, 0, 1,
                          &(struct weft_comm_options){.init_waits = true}, &handle);
}

static weft_status init_all(void)
{
    weft_handle handles[2];

    return weft_comm_init_all(2, NULL, handles);
}

static weft_status (*first_calls[])(void) = {make_id, init_rank, init_all};

static int call_without_descriptors(void *argument)
{
    weft_status (**call)(void) = argument;
    struct rlimit limit;

    leave_descriptors(0);
    if ((*call)() != WEFT_OK || getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return 1;
    return limit.rlim_cur != limit.rlim_max;
}

static void the_soft_limit_on_descriptors_is_raised(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT(first_calls); i++)
        assert_int_equal(finish_child(start_child(call_without_descriptors, &first_calls[i])), 0);
}

static int make_two_ids(void *environment)
{
    environ = environment;
    weft_status first = make_id();

    return first != WEFT_OK || make_id() != WEFT_OK;
}

static void variables_without_effect_are_named_once(void **state)
{
    static const char lines[] = "NCCL_ALGO=Ring\nnccl_proto=LL\nNCCL_IB_SL=1\nFI_PROVIDER=efa\n";
    char file[] = "NCCL_CONF_FILE=/tmp/weft-conf-XXXXXX";
    char *environment[] = {"NCCL_DEBUG=INFO",
                           "NCCL_SOCKET_IFNAME=lo",
                           "NCCL_ALGO=Tree",
                           "NCCL_BUFFSIZE=",
                           "NCCL_INSPECTOR_ENABLE=1",
                           "NCCL_NVLS_ENABLE=0",
                           file,
                           NULL};
    char *path = strchr(file, '=') + 1;
    int fd = mkstemp(path);

    (void)state;
    assert_int_equal(write(fd, lines, strlen(lines)), strlen(lines));
    close(fd);
    begin_capture();
    int status = finish_child(start_child(make_two_ids, environment));
    const char *log = end_capture();
    unlink(path);
    assert_int_equal(status, 0);
    assert_string_equal(strchr(log, '\n') + 1, "weft: these variables are set, but have no effect "
                                               "on Weft: NCCL_ALGO NCCL_PROTO NCCL_NVLS_ENABLE\n");
}

enum { SAME_HOST, OTHER_HOST, NOT_ALLOWED };

static uint64_t host_of_this_process(void)
{
    static const struct weft_comm comm;
    struct weft_peer_info card;

    if (weft_peer_info_make(&comm, &card) != WEFT_OK)
        abort();
    return card.host;
}

static int become_another_user(void *host)
{
    return seteuid(1) != 0 ? NOT_ALLOWED : host_of_this_process() != *(uint64_t *)host;
}

static int renumber_the_same_user(void *host)
{
    static const char map[] = "1000 0 1";

    if (unshare(CLONE_NEWUSER) != 0 ||
        write(open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC), map, strlen(map)) < 0)
        return NOT_ALLOWED;
    return host_of_this_process() != *(uint64_t *)host;
}

static void ranks_of_two_users_are_on_two_hosts(void **state)
{
    uint64_t host = host_of_this_process();
    int other_user = finish_child(start_child(become_another_user, &host));
    int same_user = finish_child(start_child(renumber_the_same_user, &host));

    (void)state;
    if (other_user == NOT_ALLOWED || same_user == NOT_ALLOWED)
        skip();
    assert_int_equal(other_user, OTHER_HOST);
    assert_int_equal(same_user, SAME_HOST);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_soft_limit_on_descriptors_is_raised),
        cmocka_unit_test(variables_without_effect_are_named_once),
        /* It reads the settings in this process, which the cases above must not inherit. */
        cmocka_unit_test(ranks_of_two_users_are_on_two_hosts),
    };

    clear_settings();
    setenv("WEFT_DEVICE", "host", 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
