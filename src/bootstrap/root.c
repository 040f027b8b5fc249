#include "bootstrap/root.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/protocol.h"
#include "base/thread.h"
#include "bootstrap/id.h"
#include "bootstrap/meeting.h"
#include "socket/listener.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

/*
 * A stranger is a connection that has yet to show an ID. It may stay as long as it likes while
 * there is room; when there is none, for GRACE_NS.
 */
#define STRANGERS_MAX 256
#define GRACE_NS WEFT_NS_PER_S

/* How often the thread wakes while some time limit is running. */
#define TICK_MS 20

struct entry {
    struct entry *next;
    struct weft_listener *listener;
    struct weft_meeting meeting;
};

/* Other threads add to the lists. Only the root's thread closes what it may be polling. */
struct root {
    int wakeup;
    struct weft_listener *listeners;
    struct entry *unused; /* IDs that nobody has shown, which the loop never visits */
    struct entry *active;
    struct weft_link *strangers;
    bool starved;       /* accepting has just failed for lack of descriptors */
    int64_t starved_at; /* since when it has kept failing, or 0 */

    struct pollfd *polls;
    struct weft_link **polled_links; /* for each poll; NULL for the wakeup and for a listener */
    size_t poll_count;
    size_t poll_capacity;
    int timeout_ms;
};

static pthread_mutex_t root_lock = PTHREAD_MUTEX_INITIALIZER;
static struct root *running;

static void lock_root(void)
{
    pthread_mutex_lock(&root_lock);
}

static void unlock_root(void)
{
    pthread_mutex_unlock(&root_lock);
}

static void remove_entry(struct entry **place)
{
    struct entry *entry = *place;

    *place = entry->next;
    entry->listener->users--;
    weft_meeting_destroy(&entry->meeting);
    free(entry);
}

static void destroy_running(void)
{
    while (running->unused)
        remove_entry(&running->unused);
    while (running->active)
        remove_entry(&running->active);
    weft_link_sweep(&running->strangers, true);
    weft_listener_sweep(&running->listeners);
    weft_descriptor_close(running->wakeup);
    free(running->polls);
    free(running->polled_links);
    free(running);
    running = NULL;
}

/* The thread stays in the parent. The child's copies of the descriptors are closed already. */
static void forget_in_child(void)
{
    if (running)
        destroy_running();
    unlock_root();
}

__attribute__((constructor)) static void guard_fork(void)
{
    pthread_atfork(lock_root, unlock_root, forget_in_child);
}

/* The pointer to the entry, or to the list's end. */
static struct entry **find_entry(struct entry **list, const unsigned char *id)
{
    while (*list && !weft_id_matches(&(*list)->meeting.id, id))
        list = &(*list)->next;
    return list;
}

static void activate(struct root *root, struct entry **unused)
{
    struct entry *entry = *unused;

    *unused = entry->next;
    entry->next = root->active;
    root->active = entry;
}

/* Makes it active. NULL if there is none. */
static struct weft_meeting *find_meeting(struct root *root, const unsigned char *id)
{
    struct entry *entry = *find_entry(&root->active, id);
    if (entry)
        return entry->meeting.retired ? NULL : &entry->meeting;

    struct entry **unused = find_entry(&root->unused, id);
    if (!*unused)
        return NULL;
    activate(root, unused);
    return &root->active->meeting;
}

static void hear_stranger(struct root *root, struct weft_link *link)
{
    enum weft_link_progress progress = weft_link_read(link);
    if (progress == WEFT_LINK_PARTIAL)
        return;

    struct weft_meeting *meeting =
        progress == WEFT_LINK_WHOLE ? find_meeting(root, link->input) : NULL;
    if (!meeting) {
        link->finished = true;
        return;
    }
    struct weft_link **place = &root->strangers;
    while (*place != link)
        place = &(*place)->next;
    *place = link->next;
    weft_meeting_welcome(meeting, link);
}

/* One at a time: accepting fails for lack of a descriptor even when nobody is waiting. */
static void accept_stranger(struct root *root, int listener)
{
    struct weft_link *link = weft_link_accept(listener);

    if (link) {
        link->next = root->strangers;
        root->strangers = link;
    }
    root->starved = !link && weft_descriptor_exhausted(errno);
    if (!root->starved)
        root->starved_at = 0;
    else if (!root->starved_at)
        root->starved_at = weft_now_ns();
}

/* Ranks that cannot be accepted would wait for ever, so every ID that still needs some fails. */
static void give_up(struct root *root, const char *reason)
{
    while (root->unused)
        activate(root, &root->unused);
    for (struct entry *entry = root->active; entry; entry = entry->next) {
        if (!entry->meeting.complete)
            weft_meeting_retire(&entry->meeting, reason);
    }
    for (struct weft_listener *listener = root->listeners; listener; listener = listener->next)
        weft_listener_shut(listener);
    root->starved_at = 0;
    weft_log_error(WEFT_NO_RANK, "cannot take more ranks: %s", reason);
}

/* Returns whether there is room for another. */
static bool thin_strangers(struct root *root)
{
    size_t count = 0;

    for (struct weft_link *link = root->strangers; link; link = link->next)
        count++;
    bool crowded = root->starved || count >= STRANGERS_MAX;
    for (struct weft_link *link = root->strangers; link && crowded; link = link->next)
        link->finished |= weft_now_ns() - link->accepted_at > GRACE_NS;
    weft_link_sweep(&root->strangers, false);

    if (root->starved && count == 0 && weft_now_ns() - root->starved_at > GRACE_NS)
        give_up(root, "the process that made the unique ID is out of file descriptors; raise its "
                      "`ulimit -n`");
    root->starved = false;
    return !crowded;
}

/* Returns whether a time limit is running. */
static bool tend_meetings(struct root *root)
{
    bool timed = false;

    for (struct entry **place = &root->active; *place;) {
        struct weft_meeting *meeting = &(*place)->meeting;
        weft_meeting_deliver(meeting);
        weft_link_sweep(&meeting->links, false);
        if (weft_meeting_is_over(meeting)) {
            remove_entry(place);
        } else {
            timed |= meeting->failed_at != 0;
            place = &(*place)->next;
        }
    }
    weft_listener_sweep(&root->listeners);
    return timed;
}

/* Without the memory, the descriptor sits this round out. */
static void watch(struct root *root, int fd, struct weft_link *link)
{
    if (root->poll_count == root->poll_capacity) {
        size_t larger = 2 * root->poll_capacity + 64;
        struct pollfd *polls = realloc(root->polls, larger * sizeof *polls);
        root->polls = polls ? polls : root->polls;
        struct weft_link **links = realloc(root->polled_links, larger * sizeof(void *));
        root->polled_links = links ? links : root->polled_links;
        if (!polls || !links) {
            root->timeout_ms = TICK_MS;
            return;
        }
        root->poll_capacity = larger;
    }
    short events = link && link->blocked ? POLLIN | POLLOUT : POLLIN;
    root->polls[root->poll_count] = (struct pollfd){.fd = fd, .events = events};
    root->polled_links[root->poll_count++] = link;
}

static void watch_links(struct root *root, struct weft_link *list)
{
    for (struct weft_link *link = list; link; link = link->next)
        watch(root, link->fd, link);
}

static void prepare_poll(struct root *root)
{
    bool accepting = thin_strangers(root);
    bool timed = tend_meetings(root);

    root->timeout_ms = accepting && !timed ? -1 : TICK_MS;
    root->poll_count = 0;
    watch(root, root->wakeup, NULL);
    for (struct entry *entry = root->active; entry; entry = entry->next)
        watch_links(root, entry->meeting.links);
    watch_links(root, root->strangers);
    for (struct weft_listener *at = root->listeners; at && accepting; at = at->next) {
        for (unsigned i = 0; i < at->bound.count; i++)
            watch(root, at->fds[i], NULL);
    }
}

static void handle_events(struct root *root)
{
    for (size_t i = 0; i < root->poll_count; i++) {
        struct weft_link *link = root->polled_links[i];
        eventfd_t wakeups;

        if (!(root->polls[i].revents & ~POLLOUT))
            continue;
        if (link && link->meeting)
            weft_meeting_hear(link->meeting, link);
        else if (link)
            hear_stranger(root, link);
        else if (root->polls[i].fd == root->wakeup)
            eventfd_read(root->wakeup, &wakeups);
        else
            accept_stranger(root, root->polls[i].fd);
    }
}

static void *serve(void *argument)
{
    struct root *root = argument;

    lock_root();
    for (prepare_poll(root); root->unused || root->active; prepare_poll(root)) {
        unlock_root();
        poll(root->polls, root->poll_count, root->timeout_ms);
        lock_root();
        handle_events(root);
    }
    destroy_running();
    unlock_root();
    return NULL;
}

static weft_status start_running(void)
{
    running = calloc(1, sizeof *running);
    if (!running)
        return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK, "out of memory for a unique ID");
    running->wakeup = weft_descriptor_event();
    weft_status status = running->wakeup >= 0
                             ? weft_thread_start(NULL, "weft-root", serve, running)
                             : weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK,
                                         "cannot make a unique ID: %m; check `ulimit -n`");
    if (status != WEFT_OK)
        destroy_running();
    return status;
}

static weft_status add_id(const struct weft_endpoint *wanted, struct weft_id *id)
{
    struct weft_listener *listener;

    if (!running)
        WEFT_TRY(start_running());
    eventfd_write(running->wakeup, 1); /* to poll a new listener, or to end if we fail */
    WEFT_TRY(weft_listener_get(&running->listeners, wanted, &listener));
    WEFT_TRY(weft_id_make(WEFT_PROTOCOL_VERSION, &listener->bound, id));

    struct entry *entry = malloc(sizeof *entry);
    if (!entry)
        return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK, "out of memory for a unique ID");
    entry->next = running->unused;
    entry->listener = listener;
    weft_meeting_init(&entry->meeting, id);
    listener->users++;
    running->unused = entry;
    return WEFT_OK;
}

weft_status weft_bootstrap_make_id(struct weft_id *id, bool local_only)
{
    struct weft_endpoint wanted;

    WEFT_TRY(weft_address_find(local_only, &wanted));
    lock_root();
    weft_status status = add_id(&wanted, id);
    unlock_root();
    return status;
}

/* Takes the lock, and gives the meeting of an ID that this process serves, or NULL. */
static struct weft_meeting *begin_visit(const struct weft_id *id)
{
    lock_root();
    return running ? find_meeting(running, id->bytes) : NULL;
}

static void end_visit(struct weft_meeting *meeting)
{
    if (meeting && meeting->failed_at) {
        weft_meeting_deliver(meeting);
        eventfd_write(running->wakeup, 1);
    }
    unlock_root();
}

void weft_bootstrap_retire_id(const struct weft_id *id)
{
    struct weft_meeting *meeting = begin_visit(id);

    if (meeting && !meeting->complete)
        weft_meeting_retire(meeting, "the process that made the unique ID has used it for another "
                                     "communicator, or given it up; make a new ID for each");
    end_visit(meeting);
}

bool weft_root_serves(const struct weft_id *id)
{
    struct weft_meeting *meeting = begin_visit(id);

    end_visit(meeting);
    return meeting != NULL;
}

void weft_root_abandon(const struct weft_id *id, int rank, bool joined, const char *reason)
{
    struct weft_meeting *meeting = begin_visit(id);

    if (meeting && (joined || !meeting->complete))
        weft_meeting_abandon(meeting, rank, reason);
    end_visit(meeting);
}
