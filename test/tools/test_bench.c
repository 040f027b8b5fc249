/* `weft bench` as a user runs it, on host memory. The environment names the files involved. */
#include <errno.h>
#include <netinet/in.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

static char folder[] = "/tmp/weft-bench-XXXXXX";

/* The shell expands the variables. Its `exec` makes the pid that of the command itself. */
static pid_t start(const char *command)
{
    char line[1024];
    pid_t pid;
    snprintf(line, sizeof line, "exec %s", command);
    char *argv[] = {"sh", "-c", line, NULL};
    assert_int_equal(posix_spawnp(&pid, argv[0], NULL, NULL, argv, environ), 0);
    return pid;
}

static int finish(pid_t pid)
{
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static const char *contents(const char *path)
{
    static char text[1 << 16];
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    return text;
}

static pid_t start_bench(const char *variables, const char *arguments)
{
    char command[512];
    snprintf(command, sizeof command, "env %s \"$TOOL\" bench %s >out 2>err", variables, arguments);
    return start(command);
}

static void bench(const char *variables, const char *arguments, int expected_status)
{
    int status = finish(start_bench(variables, arguments));
    if (status != expected_status)
        fail_msg("bench %s: status %d, with:\n%.900s", arguments, status, contents("err"));
}

static void assert_holds(const char *path, const char *text)
{
    if (!strstr(contents(path), text))
        fail_msg("no '%s' in:\n%.900s", text, contents(path));
}

static void assert_json(const char *claim)
{
    setenv("CLAIM", claim, 1);
    assert_int_equal(finish(start("\"$PYTHON\" \"$CHECK_JSON\" out \"$CLAIM\"")), 0);
}

static void help_and_mistakes(void **state)
{
    (void)state;
    bench("", "--help", 0);
    assert_holds("out", "weft bench all_reduce --ranks");
    bench("", "-b lots", 2);
    assert_holds("err", "-b (--minbytes) needs a size such as 8, 64k, 1M or 1GiB, not 'lots'");
    bench("", "--hosts 2 --link-rate 2GB/s", 2);
    assert_holds("err", "not '2GB/s': B and byte mean bytes");
    bench("", "-G 2", 2);
    assert_holds("err", "-G needs a GPU");
    bench("", "--library \"$CHECK_JSON\"", 1);
    assert_holds("err", "cannot load the library");
    assert_int_equal(finish(start("\"$TOOL\" bunch 2>err")), 2);
    assert_holds("err", "unknown command 'bunch'");
}

static void the_table_has_the_columns_of_nccl_tests(void **state)
{
    (void)state;
    bench("", "gather --ranks 3 -r 2 -e 1000", 0);
    assert_holds("out",
                 "size       count      type  redop  root       time   algbw   busbw #wrong");
    assert_holds("out", "\n         960          80     float   none     2 ");
    assert_holds("out", "# ranks:   3, on host memory\n");
    assert_holds("out", "# wrong elements: 0 OK\n");
}

static void every_collective_is_right(void **state)
{
    (void)state;
    bench("", "all --ranks 3 -r all -b 12 -e 4M -f 68 -n 2 --json", 0);
    assert_json("len({s['collective'] for s in run['sweeps']}) == 9 and len(rows) == 17 * 4 and "
                "all(out['library']['wrong'] == 0 for out in outs) and "
                "all(r['in_place']['library']['wrong'] == "
                "(None if s['collective'] in ('alltoall', 'sendrecv') else 0) "
                "for s in run['sweeps'] for r in s['rows'])");
    bench("", "all --ranks 1 -e 1k", 0);
}

static void every_type_and_op_is_right(void **state)
{
    (void)state;
    bench("", "reduce_scatter --ranks 3 -d all -o all -e 6k -n 1 --json", 0);
    assert_json("len(rows) == 60 and all(out['library']['wrong'] == 0 for out in outs)");
}

static void bandwidths_follow_nccl_tests(void **state)
{
    (void)state;
    bench("", "all --ranks 4 -e 4100 -n 1 -c 0 --placement out --json", 0);
    assert_json(
        "[(r['size'], r['count']) for r in rows[:2]] == [(4100, 1025), (4096, 256)] and "
        "[round(o['library']['busbw'] / o['library']['algbw'], 3) for o in outs] == "
        "[1.5, .75, .75, 1, 1, .75, .75, .75, 1] and "
        "all(near(o['library']['algbw'] * o['library']['time_us'] * 1000, r['size']) and "
        "o['library']['wrong'] is None and 'in_place' not in r for r, o in zip(rows, outs))");
}

static void against_a_copy_gives_ratios_of_medians(void **state)
{
    (void)state;
    bench("", "all_gather -b 8 -e 8k -f 32 --against copy.so --against-env 'A=\"\\\t' --json", 0);
    assert_json("run['against']['path'].endswith('/copy.so') and "
                "run['against']['env'] == ['A=\"\\\\\\t'] and "
                "all(o[k]['wrong'] == 0 and len(o[k]['samples_us']) == 3 and "
                "o[k]['time_us'] == statistics.median(o[k]['samples_us']) "
                "for o in outs for k in ('library', 'against')) and "
                "all(near(o['ratio'], o['against']['time_us'] / o['library']['time_us']) "
                "for o in outs) and rows[0]['count'] == 0 and "
                "near(run['sweeps'][0]['geomean_ratio']['out_of_place'] ** 2, "
                "outs[1]['ratio'] * outs[2]['ratio'])");
    assert_holds("err", "# geometric mean of ratios, in-place: ");
}

static void a_library_is_not_compared_with_itself(void **state)
{
    (void)state;
    bench("", "--against \"$SHIM_TARGET\"", 2);
    assert_int_equal(link("copy.so", "link.so"), 0);
    bench("", "-e 8 --library copy.so --against link.so", 1);
    assert_holds("err", "compare two different files");
}

static void an_old_chatty_library_works(void **state)
{
    (void)state;
    bench("", "all --ranks 3 -r 1 -e 5k -n 1 --against \"$SHIM\" --repeats 1 --json", 0);
    assert_json("len(outs) == 9 and all(out['against']['wrong'] == 0 for out in outs)");
    assert_holds("err", "shim: rank 2");
}

static void one_wrong_element_fails_the_run(void **state)
{
    (void)state;
    /* Larger than a chunk of the comparison, and the wrong element is the last. */
    bench("SHIM_FAULT=flip", "--library \"$SHIM\" -e 17M -n 1 -c 2", 1);
    assert_holds("out", "# wrong elements: 4 FAILED\n");
    bench("SHIM_FAULT=skip", "--library \"$SHIM\" -e 1k --json", 1);
    assert_json("run['wrong'] == 2 and outs[0]['library']['wrong'] == 1");
}

static void variables_reach_only_the_other_library(void **state)
{
    (void)state;
    bench("", "-e 1k --library shim.so --against \"$SHIM\" --against-env SHIM_FAULT=flip --json",
          1);
    assert_json("(outs[0]['library']['wrong'], outs[0]['against']['wrong']) == (0, 1)");
    bench("SHIM_FAULT=flip",
          "-e 1k --library shim.so --against \"$SHIM\" --against-env SHIM_FAULT=none --json", 1);
    assert_json("(outs[0]['library']['wrong'], outs[0]['against']['wrong']) == (1, 0)");
}

static void lists_choose_collectives_types_and_sizes(void **state)
{
    (void)state;
    bench("", "sendrecv,reduce -d bf16,float --sizes 8,100,1k -n 1 --json", 0);
    assert_json("[(s['collective'], s['type']) for s in run['sweeps']] == [(c, t) "
                "for c in ('reduce', 'sendrecv') for t in ('float', 'bfloat16')] and "
                "[r['size'] for r in rows] == [8, 100, 1024] * 4");
}

static void every_call_of_a_group_is_checked(void **state)
{
    (void)state;
    bench("", "all --ranks 3 -m 3 --misalign -e 1k -n 2 --json", 0);
    assert_json("run['agg_iters'] == 3 and all(out['library']['wrong'] == 0 for out in outs)");
    bench("SHIM_FAULT=third", "--library \"$SHIM\" -m 4 -e 1k -n 2 --json", 1);
    assert_json("run['wrong'] == 2");
}

static void each_library_registers_its_own_buffers(void **state)
{
    (void)state;
    bench("", "all -R 1 --sizes 1k,1M -n 2 --repeats 1 --against copy.so --json", 0);
    assert_json("run['local_register'] == 1 and "
                "all(o[k]['wrong'] == 0 for o in outs for k in ('library', 'against'))");
    bench("", "-R 2 -e 1M -n 2 --repeats 1 --against copy.so", 0);
    assert_holds("out", "# buffers: symmetric windows\n");
    bench("", "-R 2 -e 1k --library \"$SHIM\"", 1);
    assert_holds("err", "is too old for -R 2");
}

static void init_copy_and_memory_are_measured(void **state)
{
    (void)state;
    bench("",
          "-e 8 --time-init --time-copy --against \"$SHIM\" --against-env SHIM_FAULT=slow "
          "-n 1 --repeats 1 --placement out --json",
          0);
    assert_json("run['library']['init_ms'] > 0 and run['against']['init_ms'] >= 20 and "
                "run['copy_bandwidth'] > 0 and rows[0]['resident_bytes'] > 0");
    bench("SHIM_FAULT=flip", "--library \"$SHIM\" -e 8 -c 0 --time-init", 1);
    assert_holds("err", "gave a wrong result");
}

static void max_time_lowers_the_iterations(void **state)
{
    (void)state;
    bench("SHIM_FAULT=slow", "--library \"$SHIM\" -e 8 -w 3 -n 500 --max-time 0.001 --json", 0);
    assert_json("outs[0]['library']['iterations'] == [2]");
    bench("", "-e 8 -n 7 --max-time 1000 --json", 0);
    assert_json("outs[0]['library']['iterations'] == [7]");
}

/* The shim's announcement of the rank's pid, or 0. */
static pid_t pid_of_rank(int rank)
{
    char words[32];
    int length = snprintf(words, sizeof words, "shim: rank %d is pid ", rank);
    const char *line = strstr(contents("err"), words);
    return line ? (pid_t)strtol(line + length, NULL, 10) : 0;
}

static void assert_ranks_are_gone(void)
{
    for (int rank = 0; rank < 2; rank++) {
        assert_true(pid_of_rank(rank) > 0);
        assert_true(getpgid(pid_of_rank(rank)) < 0 && errno == ESRCH);
    }
}

static void a_failing_rank_ends_the_run(void **state)
{
    static const char *const cases[][2] = {{"SHIM_FAULT=error", "rank 1: ncclAllReduce of "},
                                           {"SHIM_FAULT=exit", "rank 1 exited early with status 0"},
                                           {"SHIM_FAULT=die", "rank 1 died"}};
    (void)state;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        bench(cases[i][0], "--library \"$SHIM\" -e 8 --json", 1);
        assert_holds("err", cases[i][1]);
        assert_string_equal(contents("out"), "");
        assert_ranks_are_gone();
    }
}

static void a_signal_ends_the_run(void **state)
{
    static const int signals[] = {SIGINT, SIGTERM};
    (void)state;
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        assert_int_equal(finish(start("true >err")), 0);
        pid_t pid = start_bench("SHIM_FAULT=hang", "--library \"$SHIM\" -e 8");
        for (int tries = 0; tries < 3000 && !(pid_of_rank(0) && pid_of_rank(1)); tries++)
            usleep(10000);
        kill(pid, signals[i]);
        assert_int_equal(finish(pid), 128 + signals[i]);
        assert_ranks_are_gone();
    }
}

static void pretend_hosts_hold_consecutive_ranks(void **state)
{
    (void)state;
    bench("", "--library \"$SHIM\" --ranks 3 --hosts 2 -e 8", 0);
    assert_holds("out",
                 "# hosts:   2, pretended on one machine by NCCL_HOSTID; ranks on each: 2,1\n");
    assert_holds("err", "rank 0 is on weft-bench-host-0\n");
    assert_holds("err", "rank 1 is on weft-bench-host-0\n");
    assert_holds("err", "rank 2 is on weft-bench-host-1\n");
}

/* Sets PORT to a free one, and BELOW to the one before it. */
static void choose_port(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    char text[16];
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, length), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &length), 0);
    close(fd);
    snprintf(text, sizeof text, "%d", ntohs(address.sin_port));
    setenv("PORT", text, 1);
    snprintf(text, sizeof text, "%d", ntohs(address.sin_port) - 1);
    setenv("BELOW", text, 1);
}

/*
 * Three ranks, the last first, that all append to the same files. Their number follows `variables`.
 */
static void launch(const char *variables, const char *arguments, int expected_status)
{
    pid_t pids[3];
    choose_port();
    assert_int_equal(finish(start("true >out 2>err")), 0);
    for (int rank = 2; rank >= 0; rank--) {
        char command[512];
        snprintf(command, sizeof command, "env %s%d \"$TOOL\" bench %s >>out 2>>err", variables,
                 rank, arguments);
        pids[rank] = start(command);
    }
    for (int rank = 0; rank < 3; rank++) {
        if (finish(pids[rank]) != expected_status)
            fail_msg("rank %d of bench %s:\n%.900s", rank, arguments, contents("err"));
    }
}

static void a_launcher_gives_the_ranks(void **state)
{
    (void)state;
    launch("MASTER_ADDR=localhost MASTER_PORT=$BELOW WORLD_SIZE=3 RANK=", "all -r 2 -e 1k --json",
           0);
    assert_json("(run['launcher'], run['ranks'], run['hosts'], run['wrong'], len(rows)) == "
                "('torchrun', 3, 1, 0, 9)");
    launch("PMI_SIZE=3 PMI_RANK=", "-e 1k --against copy.so --rendezvous 127.0.0.1:$PORT", 0);
    assert_holds("out", "# hosts:   1, with ranks started by PMI\n");
}

static void only_ranks_with_the_secret_are_given_the_id(void **state)
{
    static const char arguments[] = "-e 8 --rendezvous 127.0.0.1:$PORT";
    (void)state;
    choose_port();
    pid_t first = start_bench("PMI_SIZE=2 PMI_RANK=0 WEFT_JOB=sesame", arguments);
    pid_t outsiders[] = {start_bench("PMI_SIZE=2 PMI_RANK=1", arguments),
                         start_bench("PMI_SIZE=2 PMI_RANK=1 WEFT_JOB=sesam", arguments)};
    sleep(1);
    assert_int_equal(finish(start_bench("PMI_SIZE=2 PMI_RANK=1 WEFT_JOB=sesame", arguments)), 0);
    assert_int_equal(finish(first), 0);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(waitpid(outsiders[i], NULL, WNOHANG), 0);
        kill(outsiders[i], SIGKILL);
        waitpid(outsiders[i], NULL, 0);
    }
}

static void launched_ranks_fail_together(void **state)
{
    static const char arguments[] = "--library \"$SHIM\" -e 1k --rendezvous 127.0.0.1:$PORT";
    (void)state;
    launch("SHIM_FAULT=flip PMI_SIZE=3 PMI_RANK=", arguments, 1);
    assert_holds("out", "# wrong elements: 2 FAILED\n");
    launch("SHIM_FAULT=quit PMI_SIZE=3 PMI_RANK=", arguments, 1);
    assert_holds("err", "rank 0: rank 2 has gone");
}

static int enter_folder(void **state)
{
    (void)state;
    return !mkdtemp(folder) || chdir(folder) || finish(start("cp \"$SHIM_TARGET\" copy.so")) ||
           finish(start("cp \"$SHIM\" shim.so"));
}

static int remove_folder(void **state)
{
    (void)state;
    return finish(start("rm -f out err copy.so link.so shim.so")) || rmdir(folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(help_and_mistakes),
        cmocka_unit_test(the_table_has_the_columns_of_nccl_tests),
        cmocka_unit_test(every_collective_is_right),
        cmocka_unit_test(every_type_and_op_is_right),
        cmocka_unit_test(bandwidths_follow_nccl_tests),
        cmocka_unit_test(against_a_copy_gives_ratios_of_medians),
        cmocka_unit_test(a_library_is_not_compared_with_itself),
        cmocka_unit_test(an_old_chatty_library_works),
        cmocka_unit_test(one_wrong_element_fails_the_run),
        cmocka_unit_test(variables_reach_only_the_other_library),
        cmocka_unit_test(lists_choose_collectives_types_and_sizes),
        cmocka_unit_test(every_call_of_a_group_is_checked),
        cmocka_unit_test(each_library_registers_its_own_buffers),
        cmocka_unit_test(init_copy_and_memory_are_measured),
        cmocka_unit_test(max_time_lowers_the_iterations),
        cmocka_unit_test(a_failing_rank_ends_the_run),
        cmocka_unit_test(a_signal_ends_the_run),
        cmocka_unit_test(pretend_hosts_hold_consecutive_ranks),
        cmocka_unit_test(a_launcher_gives_the_ranks),
        cmocka_unit_test(only_ranks_with_the_secret_are_given_the_id),
        cmocka_unit_test(launched_ranks_fail_together),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
