#include "monitor/status_server.h"

#include "base/config.h"
#include "base/descriptor.h"
#include "base/random.h"
#include "base/sizes.h"
#include "io/event_loop.h"
#include "io/tcp.h"
#include "monitor/status_commands.h"
#include "monitor/status_listener.h"
#include "monitor/survey/status_output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define TICKS_PER_S (WEFT_NS_PER_S / WEFT_CONTROL_TICK_NS)

/* These bound what callers can take from the job: descriptors, and the time of its monitors. */
#define CLIENTS_PER_LISTENER 8
#define IDLE_TICKS (10 * TICKS_PER_S)
#define TICKS_BETWEEN_SURVEYS 3
#define TICKS_BETWEEN_MONITOR_SURVEYS (5 * TICKS_PER_S)

enum client_state { UNUSED, READING, WAITING, SENDING };

struct client {
    struct weft_loop_handler handler;
    struct listener *listener;
    enum client_state state;
    int fd;
    int64_t ticks; /* in this state, or while sending since the last bytes left */
    bool is_in_survey;
    struct weft_status_request request;
    uint64_t findings_sent; /* a hash of those that a client which monitors was last sent */
    char line[128];
    size_t received;
    char *answer;
    size_t answer_bytes, sent;
};

/* Each has its own survey, so that other users, on the TCP port, cannot delay `weft status`. */
struct listener {
    struct weft_loop_handler handler;
    int fd;
    bool is_unix, is_watched;
    struct client clients[CLIENTS_PER_LISTENER];
    struct weft_survey survey; /* its `id` is 0 unless it is running, or has clients to answer */
    int64_t ticks_since_survey;
};

static struct {
    struct weft_loop *loop; /* NULL until the first tick */
    struct listener listeners[2];
} server;

#define FOR_EACH_LISTENER(at)                                                                      \
    for (struct listener * (at) = server.listeners; (at) < server.listeners + 2; (at)++)
#define FOR_EACH_CLIENT(at, listener)                                                              \
    for (struct client * (at) = (listener)->clients;                                               \
         (at) < (listener)->clients + CLIENTS_PER_LISTENER; (at)++)

static void close_socket(int fd)
{
    if (server.loop)
        weft_loop_watch(server.loop, EPOLL_CTL_DEL, fd, 0, NULL);
    weft_descriptor_close(fd);
}

static void close_client(struct client *client)
{
    if (client->state == UNUSED)
        return;
    close_socket(client->fd);
    free(client->answer);
    *client = (struct client){0};
}

/* A client may close its own half and still wait for a status. One that monitors may not. */
static void enter_state(struct client *client, enum client_state state)
{
    uint32_t events = state == SENDING ? EPOLLOUT : client->request.monitors ? EPOLLRDHUP : 0;

    client->state = state;
    client->ticks = 0;
    if (!weft_loop_watch(server.loop, EPOLL_CTL_MOD, client->fd, events, &client->handler))
        close_client(client);
}

static void send_answer(struct client *client)
{
    ssize_t count = weft_tcp_send(client->fd, client->answer + client->sent,
                                  client->answer_bytes - client->sent);

    client->sent += count > 0 ? (size_t)count : 0;
    client->ticks = count > 0 ? 0 : client->ticks;
    if (count < 0 || (client->sent == client->answer_bytes && !client->request.monitors)) {
        close_client(client);
    } else if (client->sent == client->answer_bytes) {
        free(client->answer);
        client->answer = NULL;
        enter_state(client, WAITING);
    }
}

static void hash_finding(void *context, const struct weft_finding *finding)
{
    uint64_t *hash = context;

    *hash += (finding->worker->process->id + finding->worker->index) *
             (2 * (uint64_t)(finding->kind[1] + 256 * strlen(finding->kind)) + 1);
}

static void write_answer(FILE *out, const struct weft_status_request *request,
                         const struct weft_findings *findings)
{
    const struct weft_job *job = findings->job;

    for (size_t i = 0; i < job->worker_count && request->lists_processes; i++)
        fprintf(out, "%016" PRIx64 "%c", job->workers[i]->process->id,
                i + 1 < job->worker_count ? ' ' : '\n');
    if (request->is_json)
        weft_status_write_json(out, findings);
    else if (request->monitors)
        weft_status_write_findings(out, findings);
    else
        weft_status_write_text(out, findings, request->is_verbose);
}

/* `findings` is NULL if memory has run out. */
static void answer(struct client *client, const struct weft_findings *findings)
{
    uint64_t hash = 1;

    client->is_in_survey = false;
    client->ticks = 0;
    if (findings)
        weft_findings_visit(findings, hash_finding, &hash);
    if (hash == client->findings_sent)
        return;
    client->findings_sent = hash;
    client->sent = 0;
    FILE *out = open_memstream(&client->answer, &client->answer_bytes);

    if (out && findings)
        write_answer(out, &client->request, findings);
    else if (out)
        fputs("ERROR: the process is out of memory\n", out);
    if (out && fclose(out) == 0 && client->answer)
        enter_state(client, SENDING);
    else
        close_client(client);
}

static struct client *next_to_answer(struct listener *listener)
{
    FOR_EACH_CLIENT (client, listener)
        if (client->is_in_survey)
            return client;
    return NULL;
}

/* Answers only one client, since a large job's answer takes a good part of a tick to write. */
static void answer_if_done(struct listener *listener)
{
    struct weft_survey *survey = &listener->survey;
    struct client *client = next_to_answer(listener);
    struct weft_findings findings;

    if (!survey->id || (client && !survey->is_done))
        return;
    if (client) {
        bool is_whole = weft_findings_make(&survey->job, &findings) && !survey->job.lacks_memory;

        answer(client, is_whole ? &findings : NULL);
        weft_findings_free(&findings);
    }
    if (next_to_answer(listener))
        return;
    weft_job_free(&survey->job);
    survey->id = 0;
    listener->ticks_since_survey = 0;
}

/* Starts one survey for all the clients that wait, if any is due. */
static void start_survey(struct listener *listener)
{
    struct weft_survey *survey = &listener->survey;
    int64_t patience = 0;

    if (survey->id || listener->ticks_since_survey < TICKS_BETWEEN_SURVEYS)
        return;
    FOR_EACH_CLIENT (client, listener) {
        int64_t wanted = client->request.timeout_s * TICKS_PER_S;

        client->is_in_survey =
            client->state == WAITING &&
            (!client->findings_sent || client->ticks >= TICKS_BETWEEN_MONITOR_SURVEYS);
        if (client->is_in_survey)
            patience = (int64_t)weft_max(patience, wanted ? wanted : WEFT_SURVEY_PATIENCE_TICKS);
    }
    if (patience == 0 || weft_random(&survey->id, sizeof survey->id) != WEFT_OK)
        return;
    survey->id = (survey->id | 2) & ~UINT64_C(1);
    weft_process_start_survey(survey, (uint32_t)patience);
    answer_if_done(listener);
}

/* False if the client is to be closed. The replies are so short that a socket has room for them. */
static bool read_commands(struct client *client)
{
    ssize_t count = weft_tcp_receive(client->fd, client->line + client->received,
                                     sizeof client->line - client->received);

    client->received += count > 0 ? (size_t)count : 0;
    for (char *end;
         !client->request.is_complete && (end = memchr(client->line, '\n', client->received));) {
        *end++ = '\0';
        const char *reply = weft_status_command(&client->request, client->line);

        if (*reply && weft_tcp_send(client->fd, reply, strlen(reply)) != (ssize_t)strlen(reply))
            return false;
        client->received -= (size_t)(end - client->line);
        memmove(client->line, end, client->received);
    }
    return client->request.is_complete || (count >= 0 && client->received < sizeof client->line);
}

static void serve_client(struct weft_loop_handler *handler)
{
    struct client *client = (struct client *)handler;

    if (client->state == SENDING) {
        send_answer(client);
    } else if (client->state == WAITING || !read_commands(client)) {
        close_client(client);
    } else if (client->request.is_complete) {
        struct listener *listener = client->listener;

        enter_state(client, WAITING);
        start_survey(listener);
    }
}

/* Without room for a client, callers stay in the kernel's backlog until the next tick. */
static void serve_listener(struct weft_loop_handler *handler)
{
    struct listener *listener = (struct listener *)handler;
    struct client *client = listener->clients;

    while (client < listener->clients + CLIENTS_PER_LISTENER && client->state != UNUSED)
        client++;
    int fd = client < listener->clients + CLIENTS_PER_LISTENER
                 ? weft_descriptor_accept(listener->fd)
                 : -1;

    if (fd < 0) {
        weft_loop_watch(server.loop, EPOLL_CTL_DEL, listener->fd, 0, NULL);
        listener->is_watched = false;
        return;
    }
    *client = (struct client){
        .handler = {serve_client}, .listener = listener, .state = READING, .fd = fd};
    if ((listener->is_unix && !weft_status_may_ask(fd)) ||
        !weft_loop_watch(server.loop, EPOLL_CTL_ADD, fd, EPOLLIN, &client->handler))
        close_client(client);
}

static void start(const struct weft_monitor *monitor)
{
    const struct weft_control *control = monitor->subject.control;
    bool is_enabled = weft_config_number(WEFT_SETTING_RAS_ENABLE);
    uint64_t process = weft_control_identity(control, monitor->rank).process;

    server.loop = weft_control_loop(control);
    server.listeners[0] = (struct listener){.handler = {serve_listener},
                                            .fd = is_enabled ? weft_status_listen_tcp() : -1};
    server.listeners[1] =
        (struct listener){.handler = {serve_listener},
                          .fd = is_enabled ? weft_status_listen_unix(process) : -1,
                          .is_unix = true};
    FOR_EACH_LISTENER (listener)
        listener->ticks_since_survey = TICKS_BETWEEN_SURVEYS;
}

static void tick(struct listener *listener)
{
    if (listener->fd >= 0 && !listener->is_watched)
        listener->is_watched =
            weft_loop_watch(server.loop, EPOLL_CTL_ADD, listener->fd, EPOLLIN, &listener->handler);
    FOR_EACH_CLIENT (client, listener)
        if (client->state != UNUSED && ++client->ticks > IDLE_TICKS && client->state != WAITING)
            close_client(client);
    listener->ticks_since_survey++;
    if (listener->survey.id)
        weft_survey_tick(&listener->survey);
    answer_if_done(listener);
    start_survey(listener);
}

void weft_status_server_tick(void)
{
    if (!server.loop)
        start(weft_process_first());
    FOR_EACH_LISTENER (listener)
        tick(listener);
}

void weft_status_server_receive(const struct weft_route *route, struct weft_msg_reader *reader)
{
    FOR_EACH_LISTENER (listener) {
        if (!route->survey || route->survey != listener->survey.id || listener->survey.is_done)
            continue;
        weft_survey_receive(&listener->survey, route, reader);
        answer_if_done(listener);
    }
}

void weft_status_server_stop(bool is_forked)
{
    if (!server.loop)
        return;
    server.loop = is_forked ? NULL : server.loop;
    FOR_EACH_LISTENER (listener) {
        FOR_EACH_CLIENT (client, listener)
            close_client(client);
        if (listener->fd >= 0)
            close_socket(listener->fd);
        weft_job_free(&listener->survey.job);
        listener->survey.id = 0;
    }
    server.loop = NULL;
}
