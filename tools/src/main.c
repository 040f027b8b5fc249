/* The `weft` command: picks a subcommand. */
#include "bench/bench.h"
#include "doctor/doctor.h"
#include "fail.h"
#include "run.h"
#include "status.h"

#include <stdio.h>
#include <string.h>

static const struct command {
    const char *name;
    const char *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"run", "run a command on Weft in place of NVIDIA's NCCL", tool_run_main},
    {"path", "print the path of Weft's libnccl.so.2", tool_path_main},
    {"doctor", "check this machine, or whether a program will run on Weft", doctor_main},
    {"status", "say what holds up a running job", tool_status_main},
    {"bench", "time and check collectives, alone or against another NCCL library", bench_main},
    {NULL, NULL, NULL},
};

static void print_help(FILE *out)
{
    fputs("Usage: weft COMMAND [ARGUMENTS]\n       weft --version\n\nCommands:\n", out);
    for (const struct command *command = commands; command->name; command++)
        fprintf(out, "  %-8s%s\n", command->name, command->summary);
    fputs("\n`weft COMMAND --help` says more. Examples:\n"
          "  weft run torchrun --nproc-per-node 8 train.py\n"
          "  weft bench -b 8 -e 64M -f 2\n",
          out);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_help(stderr);
        return TOOL_EXIT_USAGE;
    }
    if (tool_asks_for_help(argv[1])) {
        print_help(stdout);
        return TOOL_EXIT_OK;
    }
    if (strcmp(argv[1], "--version") == 0) {
        puts("weft " WEFT_VERSION);
        return TOOL_EXIT_OK;
    }
    for (const struct command *command = commands; command->name; command++) {
        if (strcmp(argv[1], command->name) == 0)
            return command->run(argc - 1, argv + 1);
    }
    tool_print_error("unknown command '%s'; `weft --help` lists the commands", argv[1]);
    return TOOL_EXIT_USAGE;
}
