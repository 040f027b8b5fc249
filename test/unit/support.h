/* What the unit tests share. */
#ifndef WEFT_TEST_UNIT_SUPPORT_H
#define WEFT_TEST_UNIT_SUPPORT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof(array)[0])

#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)
void check_contains(const char *text, const char *part, const char *file, int line);

/* Unsets every setting, except that NCCL_SOCKET_IFNAME keeps to loopback. */
void clear_settings(void);

/* The text lasts until the next call of read_file() or end_capture(). */
const char *read_file(const char *path);

void remove_tree(const char *root);

/* Collects what is written to stderr between the two. Only a whole capture has lines' origins. */
void begin_capture(void);
const char *end_capture(void);
char *end_whole_capture(void);

/* Runs `body` in a forked process, which exits with its result. */
pid_t start_child(int (*body)(void *), void *argument);

/* The exit status, or 128 plus the signal that killed it. */
int finish_child(pid_t child);

struct footprint {
    int descriptors;
    int threads;
};

struct footprint measure_footprint(void);

/* Waits for it, since detached threads end in their own time. */
void assert_footprint(struct footprint expected);

/* Lowers this process's limit so that only `spare` more descriptors can be opened. */
void leave_descriptors(int spare);

/* Waits until the peer closes `fd`. False if it sent anything first. */
bool hangs_up_in_silence(int fd);

void pause_ms(int milliseconds);

bool is_stopped(pid_t process);

#endif
