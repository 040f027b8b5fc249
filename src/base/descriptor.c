#include "base/descriptor.h"

#include "base/fork.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

static bool *ours; /* by descriptor: whether it was made here, and so is closed after a fork */
static size_t capacity;
static void (*_Atomic on_close)(int fd);

static void close_all(void)
{
    for (size_t fd = 0; fd < capacity; fd++) {
        if (ours[fd])
            close((int)fd);
        ours[fd] = false;
    }
}

/* Held from a descriptor's creation until it is in `ours`, so that no fork comes between. */
WEFT_FORK_SAFE_MUTEX(lock, WEFT_FORK_LEVEL_DESCRIPTORS, close_all())

static bool make_room(size_t fd)
{
    if (fd < capacity)
        return true;
    size_t larger = 2 * fd + 1024;
    bool *grown = realloc(ours, larger * sizeof *ours);
    if (!grown)
        return false;
    memset(grown + capacity, 0, (larger - capacity) * sizeof *ours);
    ours = grown;
    capacity = larger;
    return true;
}

static int record_and_unlock(int fd)
{
    if (fd >= 0 && !make_room((size_t)fd)) {
        close(fd);
        fd = -1;
        errno = ENOMEM;
    }
    if (fd >= 0)
        ours[fd] = true;
    pthread_mutex_unlock(&lock);
    return fd;
}

int weft_descriptor_socket(int domain, int type)
{
    pthread_mutex_lock(&lock);
    return record_and_unlock(socket(domain, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

int weft_descriptor_accept(int listener)
{
    pthread_mutex_lock(&lock);
    return record_and_unlock(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

int weft_descriptor_event(void)
{
    pthread_mutex_lock(&lock);
    return record_and_unlock(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

int weft_descriptor_epoll(void)
{
    pthread_mutex_lock(&lock);
    return record_and_unlock(epoll_create1(EPOLL_CLOEXEC));
}

void weft_descriptor_on_close(void (*release)(int fd))
{
    on_close = release;
}

void weft_descriptor_close(int fd)
{
    int saved = errno;

    if (on_close)
        on_close(fd);
    pthread_mutex_lock(&lock);
    if (fd >= 0 && (size_t)fd < capacity && ours[fd]) {
        ours[fd] = false;
        close(fd);
    }
    pthread_mutex_unlock(&lock);
    errno = saved;
}

/* A failure is ignored here: the code that then runs out of descriptors reports that. */
static void raise_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

void weft_descriptor_raise_limit(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, raise_limit);
}

bool weft_descriptor_exhausted(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM;
}
