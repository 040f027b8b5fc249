/* Writes the log to stderr or NCCL_DEBUG_FILE, and keeps the latest error for ncclGetLastError. */
#include "weft/log.h"

#include "base/config.h"
#include "base/debug_subsys.h"
#include "base/fork.h"
#include "base/identity.h"
#include "base/timestamp.h"
#include "base/toolkit.h"
#include "weft/nccl_version.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINE_BYTES 3072

/* With its timestamps and origin, a line stays under PIPE_BUF, so lines never mix in a pipe. */
#define WHOLE_LINE_BYTES (LINE_BYTES + 512)

/* Tools search the log, and the library's strings, for a line that starts with "NCCL version". */
static const char version_line[] = "NCCL version " WEFT_NCCL_RELEASE "+cuda" WEFT_CUDA_RELEASE
                                   " (Weft " WEFT_VERSION ", a drop-in)";

struct line {
    char text[LINE_BYTES]; /* without the newline, for which there is always room */
    size_t prefix;         /* the length of "weft: rank N: " */
};

WEFT_FORK_SAFE_MUTEX(latest_lock, WEFT_FORK_LEVEL_LOG, (void)0)
static struct line process_latest;
static bool latest_is_unread; /* weft_log_restore() set it, and nobody has read it since */
static _Thread_local struct line thread_latest;
static _Thread_local bool thread_withholds;
static _Thread_local struct weft_log_subject thread_subject;

void weft_log_set_subject(const struct weft_log_subject *subject)
{
    thread_subject = subject ? *subject : (struct weft_log_subject){0};
}

struct weft_log_subject weft_log_get_subject(void)
{
    return thread_subject;
}

char *weft_log_comm_text(const char *name, uint32_t hash, char text[WEFT_COMM_TEXT_BYTES])
{
    int used = *name ? snprintf(text, WEFT_COMM_TEXT_BYTES, "communicator \"%s\"", name)
                     : snprintf(text, WEFT_COMM_TEXT_BYTES, "communicator");

    if (hash)
        snprintf(text + used, WEFT_COMM_TEXT_BYTES - (size_t)used, " %08x", hash);
    return text;
}

static void write_line(int fd, const char *text)
{
    char whole[WHOLE_LINE_BYTES + 1];
    int length = snprintf(whole, sizeof whole, "%s\n", text);

    while (write(fd, whole, (size_t)length) < 0 && errno == EINTR)
        continue;
}

/* Replaces %h, %p and %%. False if the path does not fit. */
static bool expand_path(const char *pattern, char path[PATH_MAX])
{
    char host[HOST_NAME_MAX + 1] = "";
    size_t used = 0;

    gethostname(host, sizeof host - 1);
    host[strcspn(host, ".")] = '\0';
    for (const char *at = pattern; *at && used < PATH_MAX; at++) {
        bool escape = at[0] == '%' && at[1] && strchr("hp%", at[1]);
        at += escape;
        if (escape && *at == 'h')
            used += (size_t)snprintf(path + used, PATH_MAX - used, "%s", host);
        else if (escape && *at == 'p')
            used += (size_t)snprintf(path + used, PATH_MAX - used, "%d", (int)getpid());
        else
            used += (size_t)snprintf(path + used, PATH_MAX - used, "%c", *at);
    }
    return used < PATH_MAX;
}

/* Opens NCCL_DEBUG_FILE, or gives -1. It is opened for each line, so no descriptor stays open. */
static int open_log_file(void)
{
    static atomic_bool warned;
    char pattern[WEFT_SETTING_TEXT_MAX];
    char path[PATH_MAX];
    int fd = -1;

    if (weft_config_text(WEFT_SETTING_DEBUG_FILE, pattern)[0] == '\0')
        return -1;
    if (expand_path(pattern, path))
        fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666);
    else
        errno = ENAMETOOLONG;
    if (fd < 0 && !atomic_exchange(&warned, true)) {
        char warning[LINE_BYTES];
        snprintf(warning, sizeof warning,
                 "weft: cannot open NCCL_DEBUG_FILE=%s: %m; logging to stderr instead", pattern);
        write_line(STDERR_FILENO, warning);
    }
    return fd;
}

static bool is_stderr(int fd)
{
    struct stat file;
    struct stat error;

    return fstat(fd, &file) == 0 && fstat(STDERR_FILENO, &error) == 0 &&
           file.st_dev == error.st_dev && file.st_ino == error.st_ino;
}

/* Appends when, in which communicator and in which process a message about `rank` was made. */
static void add_origin(char whole[WHOLE_LINE_BYTES], int rank, struct timespec now)
{
    const struct weft_log_subject *subject = &thread_subject;
    bool is_known = rank == subject->rank, has_comm = is_known && (*subject->name || subject->hash);
    struct weft_identity own = weft_identity_own(is_known ? subject->gpu_plus_one - 1 : -1);
    char time[WEFT_TIMESTAMP_BYTES], comm[WEFT_COMM_TEXT_BYTES], who[WEFT_IDENTITY_TEXT_BYTES];
    size_t used = strlen(whole);

    snprintf(whole + used, WHOLE_LINE_BYTES - used, " [%s, %s%s%s]",
             weft_timestamp_format("%F %T.%3f", now, time),
             has_comm ? weft_log_comm_text(subject->name, subject->hash, comm) : "",
             has_comm ? ", " : "", weft_identity_text(&own, who));
}

/* Writes a line to the log file, or else to stderr. An error or warning goes to both. */
static void emit(const char *text, int rank, enum weft_debug_level level)
{
    char whole[WHOLE_LINE_BYTES], time[WEFT_TIMESTAMP_BYTES];
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(whole, sizeof whole, "%s%s", weft_timestamp_prefix(level, now, time), text);
    if (level == WEFT_DEBUG_WARN)
        add_origin(whole, rank, now);
    int fd = open_log_file();
    bool to_file = fd >= 0 && !is_stderr(fd);

    if (to_file)
        write_line(fd, whole);
    if (level == WEFT_DEBUG_WARN || !to_file)
        write_line(STDERR_FILENO, whole);
    if (fd >= 0)
        close(fd);
}

static void write_prefix(struct line *line, int rank)
{
    if (rank == WEFT_NO_RANK)
        line->prefix = (size_t)snprintf(line->text, LINE_BYTES, "weft: ");
    else
        line->prefix = (size_t)snprintf(line->text, LINE_BYTES, "weft: rank %d: ", rank);
}

enum urgency { WITHHELD, ROUTINE, URGENT };

/* Formats a line and, unless it is WITHHELD, writes it. Leaves errno as it was. */
__attribute__((format(printf, 4, 0))) static void
print(struct line *line, enum urgency urgency, int rank, const char *format, va_list arguments)
{
    int saved = errno;

    write_prefix(line, rank);
    errno = saved; /* for %m */
    vsnprintf(line->text + line->prefix, LINE_BYTES - 1 - line->prefix, format, arguments);
    if (urgency != WITHHELD)
        emit(line->text, rank, urgency == URGENT ? WEFT_DEBUG_WARN : WEFT_DEBUG_INFO);
    errno = saved;
}

static bool enabled(enum weft_debug_level level)
{
    int saved = errno;
    int64_t chosen = weft_config_number(WEFT_SETTING_DEBUG);

    errno = saved;
    return chosen >= level;
}

enum origin { ERROR, RESTORED, DIAGNOSIS };

static void set_latest(const struct line *line, enum origin origin)
{
    thread_latest = *line;
    if (thread_withholds)
        return;
    pthread_mutex_lock(&latest_lock);
    if (origin != DIAGNOSIS || !latest_is_unread) {
        process_latest = *line;
        latest_is_unread = origin == RESTORED;
    }
    pthread_mutex_unlock(&latest_lock);
}

void weft_log_error(int rank, const char *format, ...)
{
    struct line line; /* not thread_latest itself, which an argument may point into */
    va_list arguments;

    va_start(arguments, format);
    print(&line, thread_withholds ? WITHHELD : URGENT, rank, format, arguments);
    va_end(arguments);
    set_latest(&line, ERROR);
}

static void write_text(struct line *line, int rank, const char *text)
{
    write_prefix(line, rank);
    snprintf(line->text + line->prefix, LINE_BYTES - 1 - line->prefix, "%s", text);
}

void weft_log_restore(int rank, const char *text)
{
    struct line line;

    write_text(&line, rank, text);
    set_latest(&line, RESTORED);
}

void weft_log_diagnosis(int rank, const char *text)
{
    struct line line;

    write_text(&line, rank, text);
    set_latest(&line, DIAGNOSIS);
    emit(line.text, rank, WEFT_DEBUG_WARN);
}

void weft_log_withhold(bool withheld)
{
    thread_withholds = withheld;
}

void weft_log_warning(int rank, const char *format, ...)
{
    struct line line;
    va_list arguments;

    va_start(arguments, format);
    print(&line, URGENT, rank, format, arguments);
    va_end(arguments);
}

void weft_log_info(int rank, const char *format, ...)
{
    struct line line;
    va_list arguments;

    if (!enabled(WEFT_DEBUG_INFO) || !weft_subsys_wants_info())
        return;
    va_start(arguments, format);
    print(&line, ROUTINE, rank, format, arguments);
    va_end(arguments);
}

void weft_log_version(void)
{
    static _Atomic(pid_t) printed_by; /* a forked child prints its own */
    int saved = errno;
    pid_t self = getpid();

    if (enabled(WEFT_DEBUG_VERSION) && atomic_exchange(&printed_by, self) != self)
        emit(version_line, WEFT_NO_RANK, WEFT_DEBUG_VERSION);
    errno = saved;
}

const char *weft_last_error(void)
{
    static _Thread_local struct line copy;

    pthread_mutex_lock(&latest_lock);
    copy = process_latest;
    latest_is_unread = false;
    pthread_mutex_unlock(&latest_lock);
    return copy.text;
}

const char *weft_thread_error(void)
{
    return thread_latest.text + thread_latest.prefix;
}
