/*
 * The adapter's thread. Each queue pair that sends has a connection to its peer's adapter, with one
 * packet or its reply on it at a time, so no socket ever fills.
 */
#include "double.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define WIRES ((1 << (24 - QP_INDEX_BITS)) - 1)
#define HEADER_BYTES offsetof(struct packet, payload)
#define SECOND 1000000000

enum { DOORBELL, LISTENER, FIRST_CALLER, MAX_CALLERS = 1 << QP_INDEX_BITS };

struct wire {
    uint32_t number;
    pthread_t thread;
    bool stopping;
    /* After the callers come the sockets of the queue pairs that await a reply. */
    struct pollfd watched[FIRST_CALLER + 2 * MAX_CALLERS];
    int callers_end;
    struct packet packet;
};

int64_t double_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * SECOND + now.tv_nsec;
}

uint32_t double_wire_number(const struct adapter *adapter)
{
    return adapter->wire->number;
}

void double_ring(struct adapter *adapter)
{
    eventfd_write(adapter->wire->watched[DOORBELL].fd, 1);
}

void double_hang_up(struct pair *pair)
{
    if (pair->socket >= 0) {
        close(pair->socket);
        /* The thread's poll keeps the socket open. */
        double_ring((struct adapter *)pair->verbs.context);
    }
    pair->socket = -1;
    pair->awaits_reply = false;
    pair->moved = 0;
}

/* Listens as, or connects to, the adapter with that number. Returns -1 on failure. */
static int open_socket(uint32_t number, bool listens)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "weft-verbs-double/%u/%u", getuid(),
             number);
    const struct sockaddr *address = (struct sockaddr *)&name;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || (listens ? bind(fd, address, sizeof name) == 0 && listen(fd, MAX_CALLERS) == 0
                           : connect(fd, address, sizeof name) == 0))
        return fd;
    close(fd);
    return -1;
}

static bool transmit(int socket, const struct packet *packet, bool with_payload)
{
    return send(socket, packet, HEADER_BYTES + (with_payload ? packet->bytes : 0), MSG_NOSIGNAL) >
           0;
}

static void send_piece(struct pair *pair, struct packet *packet)
{
    if (pair->socket < 0)
        pair->socket = open_socket(pair->attr.dest_qp_num >> QP_INDEX_BITS, false);
    packet->status = double_compose(pair, packet);
    if (packet->status == IBV_WC_SUCCESS &&
        !transmit(pair->socket, packet, packet->opcode != IBV_WR_RDMA_READ))
        packet->status = IBV_WC_RETRY_EXC_ERR;
    if (packet->status == IBV_WC_SUCCESS)
        pair->awaits_reply = true;
    else
        double_take_reply(pair, packet);
}

/* Returns how long it is until the pair has something to send. */
static int64_t drive(struct pair *pair, struct packet *packet)
{
    if (pair->awaits_reply) {
        ssize_t got = recv(pair->socket, packet, sizeof *packet, 0);
        if (got < 0 && errno == EAGAIN)
            return INT64_MAX;
        if (got <= 0)
            packet->status = IBV_WC_RETRY_EXC_ERR;
        pair->awaits_reply = false;
        double_take_reply(pair, packet);
    }
    /* Behind a port that says it is down, a request waits as if it were being retried. */
    const struct adapter *adapter = (struct adapter *)pair->verbs.context;
    const struct request *request =
        adapter->down_until && !adapter->device.silent ? NULL : double_oldest(&pair->sends);
    int64_t wait = request ? request->not_before - double_now() : INT64_MAX;
    if (wait > 0)
        return wait;
    send_piece(pair, packet);
    return INT64_MAX;
}

/*
 * The reply leaves under the lock, so a process that exits on seeing a completion has already
 * acknowledged the message. Returns false once the caller has hung up.
 */
static bool answer(struct adapter *adapter, int socket)
{
    struct packet *packet = &adapter->wire->packet;
    if (recv(socket, packet, sizeof *packet, 0) <= 0)
        return false;
    packet->status = double_respond(adapter, packet);
    return transmit(socket, packet, packet->opcode == IBV_WR_RDMA_READ);
}

static void serve_callers(struct adapter *adapter)
{
    struct wire *wire = adapter->wire;
    for (int i = wire->callers_end - 1; i >= FIRST_CALLER; i--) {
        if (wire->watched[i].revents && !answer(adapter, wire->watched[i].fd)) {
            close(wire->watched[i].fd);
            wire->watched[i] = wire->watched[--wire->callers_end];
        }
    }
    if (wire->watched[LISTENER].revents && wire->callers_end < FIRST_CALLER + MAX_CALLERS) {
        int fd = accept4(wire->watched[LISTENER].fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0)
            wire->watched[wire->callers_end++] = (struct pollfd){.fd = fd, .events = POLLIN};
    }
}

static void *run(void *context)
{
    struct adapter *adapter = double_lock(context);
    struct wire *wire = adapter->wire;
    while (!wire->stopping) {
        eventfd_t rings;
        if (wire->watched[DOORBELL].revents)
            eventfd_read(wire->watched[DOORBELL].fd, &rings);
        serve_callers(adapter);

        int count = wire->callers_end;
        int64_t now = double_now();
        if (adapter->down_until && adapter->down_until <= now)
            double_set_down(adapter, 0);
        int64_t soonest = adapter->down_until ? adapter->down_until - now : 60LL * SECOND;
        for (struct pair *pair = adapter->pairs; pair; pair = pair->next) {
            int64_t wait = drive(pair, &wire->packet);
            soonest = wait < soonest ? wait : soonest;
            if (pair->awaits_reply)
                wire->watched[count++] = (struct pollfd){.fd = pair->socket, .events = POLLIN};
        }
        double_unlock(adapter);
        ppoll(wire->watched, count, &(struct timespec){soonest / SECOND, soonest % SECOND}, NULL);
        double_lock(context);
    }
    double_unlock(adapter);
    return NULL;
}

static void free_wire(struct wire *wire)
{
    for (int i = 0; i < wire->callers_end; i++)
        close(wire->watched[i].fd);
    free(wire);
}

bool double_plug(struct adapter *adapter)
{
    struct wire *wire = adapter->wire = double_allocate(1, sizeof *wire);
    int listener = -1, doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    /* A number is seldom used again soon, so that a late packet finds no stranger there. */
    uint64_t start = (uint64_t)double_now() / 1000 + adapter->device.serial;
    for (int i = 0; i < WIRES && listener < 0; i++) {
        wire->number = 1 + (start + i) % WIRES;
        listener = open_socket(wire->number, true);
    }
    adapter->last_index = start / WIRES;
    wire->watched[DOORBELL] = (struct pollfd){.fd = doorbell, .events = POLLIN};
    wire->watched[LISTENER] = (struct pollfd){.fd = listener, .events = POLLIN};
    wire->callers_end = FIRST_CALLER;

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started =
        doorbell >= 0 && listener >= 0 && pthread_create(&wire->thread, NULL, run, adapter) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!started)
        free_wire(wire);
    return started;
}

void double_unplug(struct adapter *adapter)
{
    double_lock(&adapter->verbs)->wire->stopping = true;
    double_unlock(adapter);
    double_ring(adapter);
    pthread_join(adapter->wire->thread, NULL);
    free_wire(adapter->wire);
}
