#include "findings.h"

#include "../fail.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { TEXT_BYTES = 2048, REMEMBERED = 64 };

static char problems[REMEMBERED][TEXT_BYTES];
static int problem_count;
static FILE *overheard;
static int real_stderr;
static bool is_shareable;

FILE *doctor_findings_scratch(void)
{
    int fd = memfd_create("weft-doctor", 0);
    FILE *file = fd >= 0 && fcntl(fd, F_SETFL, O_APPEND) == 0 ? fdopen(fd, "r") : NULL;
    if (!file)
        TOOL_FAIL("cannot make a file in memory: %s; check `ulimit -n`", strerror(errno));
    return file;
}

static void print_problem(const char *text)
{
    for (int i = 0; i < problem_count && i < REMEMBERED; i++) {
        if (strcmp(text, problems[i]) == 0)
            return;
    }
    snprintf(problems[problem_count++ % REMEMBERED], TEXT_BYTES, "%s", text);
    printf("  PROBLEM: %s\n", text);
    fflush(stdout);
}

/* The library quotes a line of a settings file that it cannot use, at the end of its warning. */
static void hide_quoted_line(char *text)
{
    static const char *const leads[] = {", which is not NAME=VALUE", ": an earlier line sets "};

    for (size_t i = 0; i < sizeof leads / sizeof *leads; i++) {
        char *quote = strstr(text, leads[i]);
        if (!quote)
            continue;
        quote += strlen(leads[i]);
        quote[strcspn(quote, ":=")] = '\0';
    }
}

static void hide_host_name(char text[TEXT_BYTES])
{
    char host[HOST_NAME_MAX + 1] = "", rest[TEXT_BYTES];

    gethostname(host, sizeof host - 1);
    size_t length = strcspn(host, ".");
    host[length] = '\0';
    for (char *at = text; length && (at = strstr(at, host));) {
        if ((at > text && isalnum((unsigned char)at[-1])) || isalnum((unsigned char)at[length])) {
            at++;
            continue;
        }
        snprintf(rest, sizeof rest, "%s", at + length);
        snprintf(at, (size_t)(text + TEXT_BYTES - at), DOCTOR_HIDDEN "%s", rest);
        at += strnlen(at, strlen(DOCTOR_HIDDEN));
    }
}

/* Cuts off the brackets with the time and the process, which end the library's warnings. */
static void cut_origin(char *line)
{
    for (char *at = line; (at = strstr(at, " [")); at++) {
        int length = 0;

        sscanf(at, " [%*4[0-9]-%*2[0-9]-%*2[0-9] %*[0-9:.],%n", &length);
        if (length)
            *at = '\0';
    }
}

void doctor_findings_adopt(FILE *messages)
{
    char line[TEXT_BYTES];
    rewind(messages);
    while (fgets(line, sizeof line, messages)) {
        line[strcspn(line, "\n")] = '\0';
        cut_origin(line);
        if (is_shareable) {
            hide_quoted_line(line);
            hide_host_name(line);
        }
        /* Without the speaker, so that what every rank says is one problem. */
        const char *message = strstr(line, "weft: "); /* after any timestamp */
        int speaker = 0;

        if (message)
            sscanf(message, "weft: %nrank %*[0-9]: %n", &speaker, &speaker);
        print_problem(message ? message + speaker : line);
    }
    if (ftruncate(fileno(messages), 0) != 0)
        print_problem("cannot empty a file in memory");
}

void doctor_findings_listen(bool shareable)
{
    is_shareable = shareable;
    overheard = doctor_findings_scratch();
    real_stderr = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    dup2(fileno(overheard), STDERR_FILENO);
}

static void catch_up(void)
{
    if (overheard)
        doctor_findings_adopt(overheard);
}

static void print_line(const char *before, const char *format, va_list args)
{
    catch_up();
    fputs(before, stdout);
    vprintf(format, args);
    putchar('\n');
    fflush(stdout);
}

void doctor_findings_section(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line("\n", format, args);
    va_end(args);
}

void doctor_findings_fact(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    print_line("  ", format, args);
    va_end(args);
}

void doctor_findings_problem(const char *format, ...)
{
    char text[TEXT_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    catch_up();
    print_problem(text);
}

int doctor_findings_conclude(void)
{
    catch_up();
    if (overheard)
        dup2(real_stderr, STDERR_FILENO);
    if (problem_count == 0)
        doctor_findings_section("No problems found.");
    else
        doctor_findings_section("%d problem%s found.", problem_count, problem_count > 1 ? "s" : "");
    return problem_count;
}
