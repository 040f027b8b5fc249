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
        {"", "1111"},         {"=mlx5_1", "0110"}, {"mlx5_1", "0111"},
        {"^=mlx5_1", "1001"}, {"^mlx5_1", "1000"}, {"=mlx5_1:2", "0010"},
        {"^mlx5:1", "0010"},  {"mlx5_0:", "1000"}, {" = MLX5_11 , mlx5_0:1, ", "1001"},
        {"mlx4", "0000"},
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

static void ranks_spread_over_the_best_ports(void **state)
{
    unsigned fast = weft_verbs_rate(&(struct ibv_port_attr){.active_width = 2, .active_speed = 64});
    unsigned slow =
        weft_verbs_rate(&(struct ibv_port_attr){.active_width = 16, .active_speed = 64});
    struct ibv_device devices[] = {{.name = "mlx5_10"},
                                   {.name = "mlx5_2"},
                                   {.name = "far"},
                                   {.name = "slow"},
                                   {.name = "ethernet"}};
    struct weft_verbs_port ports[COUNT(devices)];

    (void)state;
    for (size_t i = 0; i < COUNT(devices); i++)
        ports[i] = (struct weft_verbs_port){.device = &devices[i],
                                            .distance = WEFT_PCI_SWITCHES,
                                            .rate = fast,
                                            .address.fabric = WEFT_VERBS_INFINIBAND};
    ports[2].distance = WEFT_PCI_ONE_CPU;
    ports[3].rate = slow;
    ports[4].address.fabric = WEFT_VERBS_ROCE;
    ports[4].distance = WEFT_PCI_ONE_SWITCH;
    for (int rank = 0; rank < 6; rank++)
        assert_string_equal(weft_verbs_choose_port(ports, COUNT(ports), rank)->device->name,
                            rank % 2 ? "mlx5_10" : "mlx5_2");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_filter_reads_names_and_ports),
        cmocka_unit_test(the_gid_follows_the_settings),
        cmocka_unit_test(a_bad_range_warns_once),
        cmocka_unit_test(ranks_spread_over_the_best_ports),
    };

    clear_settings();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
