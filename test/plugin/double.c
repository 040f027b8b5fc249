/* The part of the double that is the same in every version. */
#include "double.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define REQUESTS_MAX 32
#define HANDLE_BYTES 128
#define ENDPOINTS_MAX 65536
#define SOCKET_KIND (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)

enum { HOST = 1, CUDA = 2, DMABUF = 4 };
enum { LOG_WARN = 2, LOG_INFO = 3 };
enum role { LISTENS = 1, SENDS, RECEIVES };

struct handle {
    struct sockaddr_un address;
    socklen_t length;
    unsigned tries;
};
_Static_assert(sizeof(struct handle) <= HANDLE_BYTES, "a handle fits");

struct mr {
    struct comm *comm;
    char *base;
    size_t bytes;
    bool on_gpu;
};

struct request {
    struct comm *comm; /* NULL if free */
    struct request *next;
    char *data;
    char *copy; /* what is sent or received in place of `data`, or NULL */
    uint32_t room, bytes;
    size_t moved; /* of the length and then the bytes */
    bool is_flush, is_done, on_gpu;
    unsigned tests;
};

/* Received bytes that the "GPU" does not see yet. */
struct unflushed {
    struct unflushed *next;
    char *data, *copy;
    uint32_t bytes;
};

struct comm {
    enum role role;
    int socket, mrs;
    unsigned endpoint;
    atomic_flag is_in_use;
    bool has_failed;
    long calls, sends, busy, max, fail, corrupt;
    struct request requests[REQUESTS_MAX], *queue;
    struct unflushed *unflushed;
};

static double_logger *_Atomic logger;
static atomic_bool broken_endpoints[ENDPOINTS_MAX];

_Noreturn void double_breach(const char *function, const char *rule)
{
    fprintf(stderr, "plugin double: %s requires %s\n", function, rule);
    abort();
}

long double_setting(const char *name, long fallback)
{
    const char *all = getenv("WEFT_TEST_DOUBLE");

    for (const char *at = all; at && (at = strstr(at, name)); at++)
        if ((at == all || at[-1] == ' ') && at[strlen(name)] == '=')
            return strtol(at + strlen(name) + 1, NULL, 0);
    return fallback;
}

static int complain(int result, const char *text)
{
    logger(LOG_WARN, 0, __FILE__, __LINE__, "NET/Double %s\n", text);
    return result;
}

int double_init(double_logger *given)
{
    REQUIRE(given);
    logger = given;
    if (double_setting("broken", 0))
        return complain(SYSTEM_ERROR, "has no provider");
    logger(LOG_INFO, 0, __FILE__, __LINE__, "NET/Double has %ld devices",
           double_setting("devices", 1));
    return SUCCESS;
}

int double_devices(int *count)
{
    REQUIRE(logger);
    *count = (int)double_setting("devices", 1);
    return SUCCESS;
}

static struct comm *make_comm(enum role role, int socket)
{
    static atomic_uint endpoints;
    static _Thread_local unsigned endpoint;
    struct comm *comm = calloc(1, sizeof *comm);

    REQUIRE(comm);
    if (endpoint == 0 || broken_endpoints[endpoint])
        endpoint = ++endpoints % ENDPOINTS_MAX;
    comm->role = role;
    comm->socket = socket;
    comm->endpoint = endpoint;
    comm->busy = double_setting("busy", 3);
    comm->max = double_setting("max", 1L << 30);
    comm->fail = double_setting("fail", 0);
    comm->corrupt = double_setting("corrupt", 0);
    return comm;
}

static struct comm *enter(void *opened)
{
    struct comm *comm = opened;

    REQUIRE(comm && !atomic_flag_test_and_set(&comm->is_in_use));
    return comm;
}

static int leave(struct comm *comm, int result)
{
    atomic_flag_clear(&comm->is_in_use);
    return result;
}

static bool is_busy(struct comm *comm)
{
    return comm->busy && comm->calls++ % comm->busy == 0;
}

int double_listen(int device, void *opaque, void **listener)
{
    struct handle *handle = opaque;
    int fd = socket(AF_UNIX, SOCKET_KIND, 0);

    REQUIRE(logger && device >= 0 && device < double_setting("devices", 1));
    memset(opaque, 0, HANDLE_BYTES);
    handle->address.sun_family = AF_UNIX;
    handle->length = sizeof handle->address;
    if (fd >= 0 && bind(fd, (struct sockaddr *)&handle->address, sizeof(sa_family_t)) == 0 &&
        listen(fd, 1) == 0 &&
        getsockname(fd, (struct sockaddr *)&handle->address, &handle->length) == 0) {
        *listener = make_comm(LISTENS, fd);
        return SUCCESS;
    }
    if (fd >= 0)
        close(fd);
    return complain(SYSTEM_ERROR, "cannot listen");
}

/*
 * The tries are counted in the handle, so a caller that passes a new copy each time gets nowhere.
 */
int double_connect(int device, void *opaque, void **comm, void **offload)
{
    struct handle *handle = opaque;

    REQUIRE(device >= 0 && device < double_setting("devices", 1) && offload && !*offload);
    *comm = NULL;
    if (double_setting("deaf", 0) || (double_setting("busy", 3) && handle->tries++ == 0))
        return SUCCESS;
    int fd = socket(AF_UNIX, SOCKET_KIND, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&handle->address, handle->length) == 0) {
        *comm = make_comm(SENDS, fd);
        return SUCCESS;
    }
    if (fd >= 0)
        close(fd);
    return complain(REMOTE_ERROR, "cannot connect");
}

int double_accept(void *opened, void **comm, void **offload)
{
    struct comm *listener = enter(opened);

    REQUIRE(listener->role == LISTENS && offload && !*offload);
    *comm = NULL;
    if (is_busy(listener))
        return leave(listener, SUCCESS);
    int fd = accept4(listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0)
        *comm = make_comm(RECEIVES, fd);
    return leave(listener,
                 fd >= 0 || errno == EAGAIN ? SUCCESS : complain(SYSTEM_ERROR, "cannot accept"));
}

static int add_mr(void *opened, void *base, size_t bytes, bool on_gpu, void **made)
{
    struct comm *comm = enter(opened);

    REQUIRE(comm->role != LISTENS && base && bytes > 0);
    if (bytes > (size_t)double_setting("memlock", -1))
        return leave(comm, complain(SYSTEM_ERROR, "cannot pin so much"));
    struct mr *mr = *made = malloc(sizeof *mr);
    REQUIRE(mr);
    *mr = (struct mr){comm, base, bytes, on_gpu};
    comm->mrs++;
    return leave(comm, SUCCESS);
}

int double_register(void *comm, void *base, size_t bytes, int kind, void **mr)
{
    REQUIRE((kind == HOST || kind == CUDA) && kind & double_setting("kinds", HOST));
    return add_mr(comm, base, bytes, kind == CUDA, mr);
}

int double_register_dmabuf(void *comm, void *base, size_t bytes, int kind, uint64_t offset, int fd,
                           void **mr)
{
    struct stat file;

    REQUIRE(kind == CUDA && double_setting("kinds", HOST) & DMABUF);
    REQUIRE(((uintptr_t)base | bytes | offset) % (size_t)getpagesize() == 0);
    REQUIRE(fstat(fd, &file) == 0 && offset + bytes <= (size_t)file.st_size);
    return add_mr(comm, base, bytes, true, mr);
}

int double_deregister(void *opened, void *mr)
{
    struct comm *comm = enter(opened);

    REQUIRE(((struct mr *)mr)->comm == comm);
    ((struct mr *)mr)->comm = NULL;
    free(mr);
    comm->mrs--;
    return leave(comm, SUCCESS);
}

static struct request *take_request(struct comm *comm, char *data, size_t bytes,
                                    const struct mr *mr)
{
    struct request *request = comm->requests;

    REQUIRE(mr && mr->comm == comm && data >= mr->base && data + bytes <= mr->base + mr->bytes);
    for (; request->comm; request++)
        REQUIRE(request + 1 < comm->requests + REQUESTS_MAX);
    *request = (struct request){.comm = comm,
                                .data = data,
                                .room = (uint32_t)bytes,
                                .bytes = (uint32_t)bytes,
                                .on_gpu = mr->on_gpu};
    return request;
}

/* Returns whether the request has ended. A message is its length and then its bytes. */
static bool move(struct comm *comm, struct request *request)
{
    const size_t length = sizeof request->bytes;

    while (request->moved < length + request->bytes) {
        bool in_length = request->moved < length;
        char *at = in_length
                       ? (char *)&request->bytes + request->moved
                       : (request->copy ? request->copy : request->data) + request->moved - length;
        size_t count = length + (in_length ? 0 : request->bytes) - request->moved;
        ssize_t moved = comm->role == SENDS ? send(comm->socket, at, count, MSG_NOSIGNAL)
                                            : recv(comm->socket, at, count, 0);

        if (moved <= 0) {
            comm->has_failed = moved == 0 || (errno != EAGAIN && errno != EINTR);
            return false;
        }
        request->moved += (size_t)moved;
        comm->has_failed = request->moved == length && request->bytes > request->room;
        if (comm->has_failed)
            return false;
    }
    return true;
}

static void progress(struct comm *comm)
{
    comm->has_failed |= broken_endpoints[comm->endpoint];
    for (; comm->queue && !comm->has_failed && move(comm, comm->queue);
         comm->queue = comm->queue->next)
        comm->queue->is_done = true;
}

int double_post(bool sends, void *opened, void *data, size_t bytes, int tag, void *mr, void **made)
{
    struct comm *comm = enter(opened);
    struct request **last = &comm->queue;

    REQUIRE(comm->role == (sends ? SENDS : RECEIVES) && bytes <= (size_t)comm->max && tag == 0);
    REQUIRE(sends || *made != (void *)1);
    *made = NULL;
    if (is_busy(comm))
        return leave(comm, SUCCESS);
    struct request *request = *made = take_request(comm, data, bytes, mr);
    comm->sends += sends;
    comm->has_failed |= sends && comm->sends == comm->fail;
    if (sends ? comm->sends == comm->corrupt : request->on_gpu) {
        request->copy = malloc(bytes);
        REQUIRE(request->copy);
        memcpy(request->copy, data, bytes);
    }
    if (sends && request->copy && (size_t)double_setting("at", 0) < bytes)
        request->copy[double_setting("at", 0)] ^= (char)0x80;
    while (*last)
        last = &(*last)->next;
    *last = request;
    return leave(comm, SUCCESS);
}

int double_flush(void *opened, int count, void **data, int *bytes, void **mrs, void **made)
{
    struct comm *comm = enter(opened);

    REQUIRE(comm->role == RECEIVES && count == 1);
    struct request *request = *made = take_request(comm, data[0], (size_t)bytes[0], mrs[0]);
    REQUIRE(request->on_gpu);
    request->is_flush = true;
    return leave(comm, SUCCESS);
}

static void finish_flush(struct comm *comm, const struct request *request)
{
    struct unflushed **entry = &comm->unflushed;

    while (*entry && (*entry)->data != request->data)
        entry = &(*entry)->next;
    struct unflushed *found = *entry;
    REQUIRE(found && found->bytes == request->bytes);
    memcpy(found->data, found->copy, found->bytes);
    *entry = found->next;
    free(found->copy);
    free(found);
}

static void finish(struct comm *comm, struct request *request)
{
    if (request->is_flush) {
        finish_flush(comm, request);
    } else if (comm->role == RECEIVES && request->on_gpu) {
        struct unflushed *added = malloc(sizeof *added);

        REQUIRE(added);
        *added = (struct unflushed){comm->unflushed, request->data, request->copy, request->bytes};
        comm->unflushed = added;
    } else {
        free(request->copy);
    }
    *request = (struct request){0};
}

int double_test(void *posted, int *is_done, int *bytes)
{
    struct request *request = posted;

    REQUIRE(request && request->comm);
    struct comm *comm = enter(request->comm);
    progress(comm);
    *is_done = request->is_flush ? ++request->tests > 2 : request->is_done;
    if (!*is_done && comm->fail && comm->sends >= comm->fail)
        return leave(comm, complain(REMOTE_ERROR, "lost its connection"));
    if (!*is_done)
        return leave(comm, comm->has_failed ? REMOTE_ERROR : SUCCESS);
    if (bytes)
        *bytes = (int)request->bytes;
    finish(comm, request);
    return leave(comm, SUCCESS);
}

static int close_comm(void *opened, enum role role)
{
    struct comm *comm = enter(opened);

    REQUIRE(comm->role == role && comm->mrs == 0);
    for (struct request *request = comm->requests; request < comm->requests + REQUESTS_MAX;
         request++) {
        if (request->comm && double_setting("fragile", 0))
            broken_endpoints[comm->endpoint] = true;
        free(request->copy);
    }
    for (struct unflushed *next; comm->unflushed; comm->unflushed = next) {
        next = comm->unflushed->next;
        free(comm->unflushed->copy);
        free(comm->unflushed);
    }
    close(comm->socket);
    free(comm);
    return SUCCESS;
}

int double_close_send(void *comm)
{
    return close_comm(comm, SENDS);
}

int double_close_receive(void *comm)
{
    return close_comm(comm, RECEIVES);
}

int double_close_listener(void *listener)
{
    return close_comm(listener, LISTENS);
}
