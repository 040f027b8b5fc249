/* The choice of adapter and address, with no libibverbs. */
#include "../unit/support.h"
#include "base/name_filter.h"
#include "transport/verbs/port_select.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

static void the_filter_reads_names_and_ports(void **state)
{
    static const struct {
        const char *filter, *admitted; /* of the ports below */
    } cases[] = {
        {"", "1111"},         {"=mlx5_1", "0110"},     {"mlx5_1", "0111"},
        {"^=mlx5_1", "1001"}, {"^mlx5_1", "1000"},     {"=mlx5_1:2", "0010"},
        {"^mlx5:1", "0010"},  {"mlx5_0:", "1000"},     {" = MLX5_11 , mlx5_0:1, ", "1001"},
        {"mlx4", "0000"},     {"mlx5_0::0:0", "1000"}, {"=mlx5_1:2:0:1", "0010"},
    };
    static const char *const names[] = {"mlx5_0", "mlx5_1", "mlx5_1", "mlx5_11"};
    static const int ports[] = {1, 1, 2, 1};

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        char admitted[COUNT(names) + 1] = "";
        for (size_t j = 0; j < COUNT(names); j++)
            admitted[j] = weft_name_filter_index(cases[i].filter, names[j], ports[j]) ==
                                  WEFT_NAME_FILTER_REFUSED
                              ? '0'
                              : '1';
        assert_string_equal(admitted, cases[i].admitted);
    }
}

static int chosen_gid(const char *name, const char *value)
{
    static const struct {
        const char *address;
        enum ibv_gid_type type;
    } entries[] = {
        [0] = {"fe80::1", IBV_GID_TYPE_ROCE_V1},
        [1] = {"fe80::1", IBV_GID_TYPE_ROCE_V2},
        [3] = {"fd00::1", IBV_GID_TYPE_ROCE_V2},
        [6] = {"::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V1},
        [7] = {"::ffff:10.0.0.1", IBV_GID_TYPE_ROCE_V2},
        [11] = {"::ffff:10.0.16.1", IBV_GID_TYPE_ROCE_V2},
        [12] = {"fd01::1", IBV_GID_TYPE_ROCE_V2},
    };
    struct ibv_gid_entry table[COUNT(entries)] = {0};

    for (size_t i = 0; i < COUNT(entries); i++) {
        table[i].gid_type = entries[i].type;
        if (entries[i].address)
            assert_int_equal(inet_pton(AF_INET6, entries[i].address, table[i].gid.raw), 1);
    }
    setenv(name, value, 1);
    struct weft_gid_settings wanted = weft_gid_read_settings();
    unsetenv(name);
    return weft_gid_choose(&wanted, table, COUNT(table));
}

static void the_gid_follows_the_settings(void **state)
{
    (void)state;
    assert_int_equal(chosen_gid("NCCL_IB_GID_INDEX", ""), 7);
    assert_int_equal(chosen_gid("NCCL_IB_GID_INDEX", "-1"), 7);
    assert_int_equal(chosen_gid("NCCL_IB_GID_INDEX", "0"), 0);
    assert_int_equal(chosen_gid("NCCL_IB_GID_INDEX", " 0xB, "), 11);
    assert_int_equal(chosen_gid("NCCL_IB_GID_INDEX", "2"), -1);
    assert_int_equal(chosen_gid("NCCL_IB_GID_INDEX", "200"), -1);
    assert_int_equal(chosen_gid("NCCL_IB_ROCE_VERSION_NUM", "1"), 6);
    assert_int_equal(chosen_gid("NCCL_IB_ADDR_FAMILY", " af_inet6 "), 3);
    assert_int_equal(chosen_gid("NCCL_IB_ADDR_RANGE", "10.0.31.0/20,"), 11);
    assert_int_equal(chosen_gid("NCCL_IB_ADDR_RANGE", "10.0.31.0/19"), 7);
    assert_int_equal(chosen_gid("NCCL_IB_ADDR_RANGE", "FD01::/16"), 12);
    assert_int_equal(chosen_gid("NCCL_IB_ADDR_RANGE", "fd01::1/128"), 12);
    assert_int_equal(chosen_gid("NCCL_IB_ADDR_RANGE", "192.168.0.0/16"), -1);
}

static void a_bad_range_warns_once(void **state)
{
    static const char *const ranges[] = {"10.0.16.1/33", "10.0.16.1", "10.0.16.1/", "eth0/8"};

    (void)state;
    begin_capture();
    for (size_t i = 0; i < COUNT(ranges); i++)
        assert_int_equal(chosen_gid("NCCL_IB_ADDR_RANGE", ranges[i]), 7);
    assert_string_equal(end_capture(), "weft: ignoring NCCL_IB_ADDR_RANGE=10.0.16.1/33: it must be "
                                       "a subnet such as 10.1.0.0/16\n");
}

static void the_filter_gives_rails_and_planes(void **state)
{
    const char *filter = " = a:1:3:4, b::5 ,c:2,d";

    (void)state;
    assert_int_equal(weft_name_filter_field(filter, 0, 2), 3);
    assert_int_equal(weft_name_filter_field(filter, 0, 3), 4);
    assert_int_equal(weft_name_filter_field(filter, 1, 2), 5);
    assert_int_equal(weft_name_filter_field(filter, 1, 3), -1);
    assert_int_equal(weft_name_filter_field(filter, 2, 2), -1);
    assert_int_equal(weft_name_filter_field(filter, 3, 2), -1);
    assert_int_equal(weft_name_filter_field(filter, WEFT_NAME_FILTER_UNNAMED, 2), -1);
}

/* `where` is a letter for a switch. Those from N on are on the second CPU. */
static struct weft_pci_place place_at(char where, uint64_t address)
{
    return (struct weft_pci_place){.address = address,
                                   .is_known = true,
                                   .switches = {(uint64_t)where},
                                   .numa_node = where >= 'N'};
}

/* `ports` has a switch and a digit for each, which is its speed in 100 Gb/s. */
static void expect_choice(const char *gpus, const char *ports, int gpu, const char *expected)
{
    struct weft_verbs_host host = {0};
    char taken[WEFT_VERBS_PORTS_MAX + 1] = "";

    for (; gpus[host.gpu_count]; host.gpu_count++)
        host.gpus[host.gpu_count] = place_at(gpus[host.gpu_count], 1 + (uint64_t)host.gpu_count);
    for (; *ports; ports += 2)
        host.ports[host.count++] = (struct weft_verbs_port){
            .place = place_at(ports[0], 0), .rate = (unsigned)(ports[1] - '0') * 100000};
    /* As after a split into groups of one rank a host. */
    weft_verbs_choose_ports(&host, &host.gpus[gpu], 0, WEFT_VERBS_OWN_MAX);
    for (int i = 0; i < host.count; i++)
        taken[i] = host.ports[i].is_own ? '1' : '0';
    assert_string_equal(taken, expected);
}

static void gpus_divide_their_nearest_ports(void **state)
{
    (void)state;
    expect_choice("AB", "A2A2B2B2", 1, "0011");
    expect_choice("AANN", "A4A4N4N4", 2, "0010");
    expect_choice("AANN", "A4A4N4N4", 3, "0001");
    expect_choice("AAAAAAAA", "A4A4A4A4", 5, "0010");
    expect_choice("AA", "A4A4A4A4", 1, "0011");
    /* A slow port is left out, however near, unless the fast ones are on the other CPU. */
    expect_choice("A", "A4A1A2", 0, "101");
    expect_choice("A", "A1B4", 0, "01");
    expect_choice("A", "A1N4", 0, "10");
    expect_choice("A", "A2B4", 0, "10");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_filter_reads_names_and_ports),
        cmocka_unit_test(the_gid_follows_the_settings),
        cmocka_unit_test(a_bad_range_warns_once),
        cmocka_unit_test(the_filter_gives_rails_and_planes),
        cmocka_unit_test(gpus_divide_their_nearest_ports),
    };

    clear_settings();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
