/* How the command reports trouble, and its exit statuses. */
#ifndef WEFT_TOOL_FAIL_H
#define WEFT_TOOL_FAIL_H

#include <stdbool.h>
#include <stddef.h>

enum { WEFT_EXIT_OK = 0, WEFT_EXIT_FAILED = 1, WEFT_EXIT_USAGE = 2 };

/* Whether a command-line argument is -h or --help. */
bool weft_asks_for_help(const char *argument);

/* Later messages from this process name `rank`. */
void weft_fail_set_rank(int rank);

/* Prints one line on stderr. */
__attribute__((format(printf, 1, 2))) void weft_complain(const char *format, ...);

/* Prints the line and ends the process with WEFT_EXIT_FAILED. */
#define WEFT_FAIL(...) (weft_complain(__VA_ARGS__), weft_fail_exit())
_Noreturn void weft_fail_exit(void);

/* Zeroed memory for free(), or the process fails. */
void *weft_alloc_or_fail(size_t count, size_t size);

#endif
