/* The linker sends the library's calls here. meson.build lists the functions. */
#include "fragile.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#define MAX_FRAMES 24
#define MAX_SITES 4096
#define MAX_HELD 4096

/* A call in a loop fails on this many of its turns, one after another. */
#define TURNS 2

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool armed;
static char culprit[256];

static struct site {
    uintptr_t callers; /* a hash */
    int failures;
    int calls; /* since the library was armed */
} sites[MAX_SITES];
static int site_count;

static const void *held[MAX_HELD];
static int held_count;

void fragile_arm(void)
{
    pthread_mutex_lock(&lock);
    for (int i = 0; i < site_count; i++)
        sites[i].calls = 0;
    culprit[0] = '\0';
    armed = true;
    pthread_mutex_unlock(&lock);
}

const char *fragile_disarm(void)
{
    pthread_mutex_lock(&lock);
    armed = false;
    pthread_mutex_unlock(&lock);
    return culprit[0] ? culprit : NULL;
}

int fragile_holdings(void)
{
    pthread_mutex_lock(&lock);
    int count = held_count;

    pthread_mutex_unlock(&lock);
    return count;
}

static struct site *find_site(void *const *frames, int depth)
{
    struct site *site = sites;
    uintptr_t callers = 0;

    for (int i = 0; i < depth; i++)
        callers = callers * 1000003 + (uintptr_t)frames[i];
    while (site < sites + site_count && site->callers != callers)
        site++;
    if (site == sites + site_count && ++site_count == MAX_SITES)
        abort();
    site->callers = callers;
    return site;
}

/* The offsets are for addr2line. */
static void name_culprit(const char *function, void *const *frames, int depth)
{
    Dl_info library;
    int length = snprintf(culprit, sizeof culprit, "%s at", function);

    dladdr(culprit, &library);
    for (int i = 2; i < depth && i < 8; i++)
        length += snprintf(culprit + length, sizeof culprit - (size_t)length, " %tx",
                           (char *)frames[i] - (char *)library.dli_fbase - 1);
    fprintf(stderr, "failing %s\n", culprit);
}

static bool fails(const char *function, int error)
{
    void *frames[MAX_FRAMES];

    if (!armed)
        return false;
    int depth = backtrace(frames, MAX_FRAMES);

    pthread_mutex_lock(&lock);
    struct site *site = find_site(frames, depth);
    bool is_due = armed && site->failures < TURNS && site->calls++ == site->failures;

    if (is_due) {
        site->failures++;
        armed = false;
        name_culprit(function, frames, depth);
        errno = error;
    }
    pthread_mutex_unlock(&lock);
    return is_due;
}

static void *hold(void *memory)
{
    pthread_mutex_lock(&lock);
    if (held_count == MAX_HELD)
        abort();
    if (memory && memory != MAP_FAILED)
        held[held_count++] = memory;
    pthread_mutex_unlock(&lock);
    return memory;
}

/* The C library also hands out memory, which is not known here. */
static void *let_go(void *memory)
{
    pthread_mutex_lock(&lock);
    for (int i = 0; i < held_count; i++) {
        if (held[i] == memory) {
            held[i] = held[--held_count];
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return memory;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses)
 */
#define WRAP(type, name, parameters, result)                                                       \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return result;                                                                             \
    }
#define ALLOCATOR(name, parameters, arguments)                                                     \
    WRAP(void *, name, parameters, fails(#name, ENOMEM) ? NULL : hold(__real_##name arguments))
#define CALL(type, name, error, parameters, arguments)                                             \
    WRAP(type, name, parameters, fails(#name, error) ? -1 : __real_##name arguments)

// clang-format off
ALLOCATOR(malloc, (size_t a), (a))
ALLOCATOR(calloc, (size_t a, size_t b), (a, b))
ALLOCATOR(aligned_alloc, (size_t a, size_t b), (a, b))
ALLOCATOR(strdup, (const char *a), (a))
ALLOCATOR(realloc, (void *a, size_t b), (let_go(a), b))
ALLOCATOR(reallocarray, (void *a, size_t b, size_t c), (let_go(a), b, c))

WRAP(void *, mmap64, (void *a, size_t b, int c, int d, int e, off_t f),
     fails("mmap", ENOMEM) ? MAP_FAILED : hold(__real_mmap64(let_go(a), b, c, d, e, f)))
WRAP(int, munmap, (void *a, size_t b), __real_munmap(let_go(a), b))
WRAP(int, pthread_create, (pthread_t *a, const pthread_attr_t *b, void *(*c)(void *), void *d),
     fails("pthread_create", EAGAIN) ? EAGAIN : __real_pthread_create(a, b, c, d))
WRAP(FILE *, fopen64, (const char *a, const char *b),
     fails("fopen", EMFILE) ? NULL : __real_fopen64(a, b))
WRAP(void *, opendir, (const char *a), fails("opendir", EMFILE) ? NULL : __real_opendir(a))

CALL(int, open64, EMFILE, (const char *a, int b, mode_t c), (a, b, c))
CALL(int, stat64, ENOMEM, (const char *a, void *b), (a, b))
CALL(int, fstat64, ENOMEM, (int a, void *b), (a, b))
CALL(int, fcntl64, ENOLCK, (int a, int b, long c), (a, b, c))
CALL(int, memfd_create, EMFILE, (const char *a, unsigned b), (a, b))
CALL(int, ftruncate64, EFBIG, (int a, off_t b), (a, b))
CALL(int, fallocate64, ENOSPC, (int a, int b, off_t c, off_t d), (a, b, c, d))
CALL(int, madvise, ENOMEM, (void *a, size_t b, int c), (a, b, c))
CALL(ssize_t, getrandom, ENOSYS, (void *a, size_t b, unsigned c), (a, b, c))
CALL(int, gethostname, EPERM, (char *a, size_t b), (a, b))
CALL(int, getifaddrs, EMFILE, (struct ifaddrs **a), (a))
CALL(int, eventfd, EMFILE, (unsigned a, int b), (a, b))
CALL(int, timerfd_create, EMFILE, (int a, int b), (a, b))
CALL(int, epoll_create1, EMFILE, (int a), (a))
CALL(int, poll, ENOMEM, (struct pollfd *a, nfds_t b, int c), (a, b, c))
CALL(int, ppoll, ENOMEM, (struct pollfd *a, nfds_t b, const void *c, const void *d), (a, b, c, d))
CALL(int, socket, EMFILE, (int a, int b, int c), (a, b, c))
CALL(int, bind, EADDRINUSE, (int a, const void *b, socklen_t c), (a, b, c))
CALL(int, listen, EADDRINUSE, (int a, int b), (a, b))
CALL(int, connect, EADDRNOTAVAIL, (int a, const void *b, socklen_t c), (a, b, c))
CALL(int, accept4, EMFILE, (int a, void *b, socklen_t *c, int d), (a, b, c, d))
CALL(int, getsockname, ENOBUFS, (int a, void *b, socklen_t *c), (a, b, c))
CALL(int, getpeername, ENOBUFS, (int a, void *b, socklen_t *c), (a, b, c))
CALL(int, setsockopt, ENOBUFS, (int a, int b, int c, const void *d, socklen_t e), (a, b, c, d, e))
CALL(ssize_t, send, ENOBUFS, (int a, const void *b, size_t c, int d), (a, b, c, d))
CALL(ssize_t, sendmsg, ENOBUFS, (int a, const struct msghdr *b, int c), (a, b, c))
CALL(ssize_t, recv, ENOMEM, (int a, void *b, size_t c, int d), (a, b, c, d))
CALL(ssize_t, recvmsg, ENOMEM, (int a, struct msghdr *b, int c), (a, b, c))

/* Only adding a descriptor takes memory. */
WRAP(int, epoll_ctl, (int a, int b, int c, struct epoll_event *d),
     b == EPOLL_CTL_ADD && fails("epoll_ctl", ENOSPC) ? -1 : __real_epoll_ctl(a, b, c, d))
// clang-format on

void __real_free(void *memory);
void __wrap_free(void *memory);

void __wrap_free(void *memory)
{
    __real_free(let_go(memory));
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,bugprone-macro-parentheses) */
