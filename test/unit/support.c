#include "support.h"

#include "../origin.h"

#include "base/config.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define PATIENCE_MS 20000

static int real_stderr = -1;

void check_contains(const char *text, const char *part, const char *file, int line)
{
    if (!strstr(text, part)) {
        print_error("\"%s\" lacks \"%s\"\n", text, part);
        _fail(file, line);
    }
}

void clear_settings(void)
{
    for (weft_setting setting = 0; setting < WEFT_SETTING_COUNT; setting++)
        unsetenv(weft_config_name(setting));
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_CONF_FILE", "/dev/null", 1);
}

static char *read_and_close(int fd)
{
    static char text[1 << 17];
    ssize_t length = pread(fd, text, sizeof text - 1, 0);

    close(fd);
    assert_true(length >= 0);
    text[length] = '\0';
    return text;
}

const char *read_file(const char *path)
{
    return without_origins(read_and_close(open(path, O_RDONLY)));
}

void begin_capture(void)
{
    int capture = memfd_create("stderr", 0);

    assert_true(capture >= 0);
    fcntl(capture, F_SETFL, O_APPEND);
    real_stderr = dup(STDERR_FILENO);
    dup2(capture, STDERR_FILENO);
    close(capture);
}

char *end_whole_capture(void)
{
    int capture = dup(STDERR_FILENO);

    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    return read_and_close(capture);
}

const char *end_capture(void)
{
    return without_origins(end_whole_capture());
}

pid_t start_child(int (*body)(void *), void *argument)
{
    pid_t child = fork();

    assert_true(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(body(argument));
    }
    return child;
}

int finish_child(pid_t child)
{
    int status;

    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;

    if (!folder)
        return -1;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count - 2;
}

struct footprint measure_footprint(void)
{
    return (struct footprint){count_entries("/proc/self/fd"), count_entries("/proc/self/task")};
}

void assert_footprint(struct footprint expected)
{
    struct footprint now = measure_footprint();

    for (int waited = 0; waited < PATIENCE_MS && memcmp(&now, &expected, sizeof now) != 0;
         waited++) {
        pause_ms(1);
        now = measure_footprint();
    }
    assert_int_equal(now.descriptors, expected.descriptors);
    assert_int_equal(now.threads, expected.threads);
}

void leave_descriptors(int spare)
{
    struct rlimit limit;
    int fd = 0;

    for (; fcntl(fd, F_GETFD) >= 0 || spare-- > 0; fd++)
        continue;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = (rlim_t)fd;
    setrlimit(RLIMIT_NOFILE, &limit);
}

bool hangs_up_in_silence(int fd)
{
    struct pollfd line = {.fd = fd, .events = POLLIN};
    char byte;

    return poll(&line, 1, PATIENCE_MS) == 1 && read(fd, &byte, 1) <= 0;
}

bool is_stopped(pid_t process)
{
    char path[32];

    snprintf(path, sizeof path, "/proc/%d/stat", (int)process);
    return strstr(read_file(path), ") T ");
}

void pause_ms(int milliseconds)
{
    poll(NULL, 0, milliseconds);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void remove_tree(const char *root)
{
    assert_int_equal(nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}
