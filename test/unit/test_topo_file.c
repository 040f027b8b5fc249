/* NCCL's topology file, as clouds and editors write it, and with faults. */
#include "support.h"

#include "topology/topology.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char clean[] =
    "<system version=\"1\">\n"
    "  <cpu numaid=\"1\" affinity=\"00000003,80000000\" vendor=\"AuthenticAMD\">\n"
    "    <pci busid=\"ffff:ff:01.0\" link_speed=\"16 GT/s\" link_width=\"8\">\n"
    "      <pci busid=\"000a:00:00.0\" link_speed=\"32.0 GT/s PCIe\" link_width=\"16\">\n"
    "        <gpu sm=\"80\">\n"
    "          <nvlink target=\"000b:00:00.0\" count=\"4\" tclass=\"0x030200\"/>\n"
    "          <nvlink target=\"fffffff:ffff:ff\" count=\"2\" tclass=\"0x068000\"/>\n"
    "        </gpu>\n"
    "      </pci>\n"
    "      <pci busid=\"000b:00:00.0\" link_speed=\"\" link_width=\"0\"/>\n"
    "    </pci>\n"
    "    <nic><net name=\"eth0\"/></nic>\n"
    "  </cpu>\n"
    "</system>\n";

static const char *warning;

static struct weft_topo_file *read_bytes(const char *bytes, size_t size)
{
    char path[] = "/tmp/weft-topo-XXXXXX";
    int fd = mkstemp(path);

    assert_int_equal(write(fd, bytes, size), size);
    close(fd);
    begin_capture();
    struct weft_topo_file *file = weft_topo_file_read(path, true);
    warning = end_capture();
    unlink(path);
    if (!file)
        assert_contains(warning, path);
    return file;
}

/* Reads the clean file with every `from` replaced. */
static struct weft_topo_file *read_edited(const char *from, const char *to)
{
    char text[4 * sizeof clean], *end = text;
    const char *rest = clean;

    assert_non_null(strstr(clean, from));
    for (const char *found; (found = strstr(rest, from)); rest = found + strlen(from))
        end = stpcpy(mempcpy(end, rest, (size_t)(found - rest)), to);
    return read_bytes(text, (size_t)(stpcpy(end, rest) - text));
}

static struct weft_site site_in(const struct weft_topo_file *file, const char *bus, cpu_set_t *cpus)
{
    struct weft_site site;

    weft_site_read("/nonexistent", file, bus, &site, cpus);
    return site;
}

static void check_clean(struct weft_topo_file *file)
{
    cpu_set_t cpus;
    struct weft_site other = site_in(file, "000B:00:00.0", &cpus);
    struct weft_site site = site_in(file, "000A:00:00.0", &cpus);

    assert_string_equal(warning, "");
    assert_int_equal(site.pci.numa_node, 1);
    assert_int_equal(site.pci.mbs, 12800);
    assert_true(site.has_amd_cpu);
    assert_int_equal(CPU_COUNT(&cpus), 3);
    assert_true(CPU_ISSET(31, &cpus) && CPU_ISSET(32, &cpus) && CPU_ISSET(33, &cpus));
    assert_int_equal(site.switch_nvlinks, 2);
    assert_int_equal(weft_site_nvlinks(&site, &other), 4);
    assert_int_equal(weft_pci_place_distance(&site.pci, &other.pci), WEFT_PCI_ONE_SWITCH);
    assert_false(other.lists_nvlinks);
    assert_false(site_in(file, "000c:00:00.0", &cpus).pci.is_known);
    free(file);
}

static void every_way_to_write_it_gives_the_same(void **state)
{
    static const char *const edits[][2] = {
        {"\n", "\n"},
        {"\n", "\r\n"},
        {"\n", "\r"},
        {"\n", ""},
        {"\n", " <!-- <pci busid='x'> -- \xe9 -->\n"},
        {"<system", "\ufeff<?xml version='1.0' encoding='UTF-8'?>\n<!DOCTYPE system>\n<system"},
        {"\"", "'"},
        {"\"1\"", "\u201c1\u201d"},
        {"  ", "\t\u00a0"},
        {"=\"", " =\n\" "},
        {"/>", " />"},
        {"000a:", "0000000A:"},
        {"pci", "PCI"},
        {"00000003,", "3,"},
        {"<nic>", "<nic><future of='it'><x/></future >"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(edits); i++)
        check_clean(read_edited(edits[i][0], edits[i][1]));
}

static void a_fault_is_named_with_its_line(void **state)
{
    static const char *const edits[][3] = {
        {"system", "graphs", "line 1: <graphs> is outside the one <system>"},
        {"</system>", "</system><system/>", "line 14: <system> is outside"},
        {"</system>", "</system></cpu>", "line 14: </cpu> ends nothing"},
        {"</system>\n", "", "line 14: the file ends before </system>"},
        {"</gpu>", "", "line 9: </gpu> should be here"},
        {"numaid=\"1\"", "numaid=1", "line 2: the value of numaid is not in quotes"},
        {"numaid=\"1\"", "numaid=\"one\"", "line 2: <cpu> needs a numaid"},
        {"numaid=\"1\"", "numaid=\"1\" numaid=\"2\"", "line 2: <cpu> has numaid twice"},
        {"00000003,80000000", "0-31", "line 2: the affinity 0-31 is not a mask"},
        {"ffff:ff:01.0", "ffff:ff:20.0", "line 3: <pci> needs a busid"},
        {"\"8\"", "\"x8\"", "line 3: the link_width x8"},
        {"\"80\">", "\"80\"", "line 6: <gpu> needs name=\"value\" or > here"},
        {"\"80\"", "\"80", "line 5: the value of sm is not in quotes"},
        {"count=\"4\"", "count=\"400\"", "line 6: <nvlink> needs a count"},
        {"target=\"000b", "target=\"gpu", "line 6: <nvlink> needs a target"},
        {"<nic>", "<nvlink/><nic>", "line 12: <nvlink> belongs in a <gpu>"},
        {"<nic>", "<nic><pci/>", "line 12: <pci> belongs in a <cpu>"},
        {"<nic>", "<!-- <nic>", "line 12: no --> ends"},
        {"<nic>", "# adapters\n<nic>", "line 12: text is outside any tag"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(edits); i++) {
        assert_null(read_edited(edits[i][0], edits[i][1]));
        assert_contains(warning, edits[i][2]);
    }
}

static void a_file_that_is_cut_short_is_never_used(void **state)
{
    (void)state;
    for (size_t size = 0; size < sizeof clean - 2; size++)
        assert_null(read_bytes(clean, size));
}

static void what_is_no_such_file_is_refused(void **state)
{
    static const char *const cases[][2] = {
        {"/dev/zero", "over 1 MiB"}, {"/tmp", "Is a directory"}, {"/nonexistent", "No such file"}};

    (void)state;
    assert_null(read_bytes("\xff\xfe<\0s\0", 6));
    assert_contains(warning, "save it as UTF-8");
    for (size_t i = 0; i < COUNT(cases); i++) {
        begin_capture();
        const struct weft_topo_file *file = weft_topo_file_read(cases[i][0], true);
        assert_contains(end_capture(), cases[i][1]);
        assert_null(file);
    }
    begin_capture();
    weft_topo_file_read("/nonexistent", false);
    assert_string_equal(end_capture(), "");
}

/* Azure's file for its NC A100 v4 machines has such links. */
static void nvlinks_from_a_gpu_to_itself_leave_the_question_to_nvml(void **state)
{
    static const char text[] = "<system><cpu numaid='0'><pci busid='1:0:0.0'><gpu>"
                               "<nvlink target='1:0:0.0' count='12' tclass='0x030200'/>"
                               "</gpu></pci></cpu></system>";
    struct weft_topo_file *file = read_bytes(text, sizeof text - 1);
    cpu_set_t cpus;
    struct weft_site site = site_in(file, "0001:00:00.0", &cpus);

    (void)state;
    assert_true(site.pci.is_known);
    assert_false(site.lists_nvlinks);
    free(file);
}

/* The choice of an adapter asks in this way. */
static void the_setting_names_the_file_of_the_process(void **state)
{
    char path[] = "/tmp/weft-topo-XXXXXX";
    int fd = mkstemp(path);

    (void)state;
    assert_int_equal(write(fd, clean, strlen(clean)), strlen(clean));
    close(fd);
    setenv("NCCL_TOPO_FILE", path, 1);
    enum weft_pci_distance distance = weft_pci_distance("/none/000a:00:00.0", "/none/000b:00:00.0");
    unlink(path);
    assert_int_equal(distance, WEFT_PCI_ONE_SWITCH);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_to_write_it_gives_the_same),
        cmocka_unit_test(a_fault_is_named_with_its_line),
        cmocka_unit_test(a_file_that_is_cut_short_is_never_used),
        cmocka_unit_test(what_is_no_such_file_is_refused),
        cmocka_unit_test(nvlinks_from_a_gpu_to_itself_leave_the_question_to_nvml),
        cmocka_unit_test(the_setting_names_the_file_of_the_process),
    };

    clear_settings();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
