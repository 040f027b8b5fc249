#include "monitor/status_listener.h"

#include "base/config.h"
#include "base/descriptor.h"
#include "io/address.h"
#include "weft/log.h"
#include "weft/status_socket.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define DEFAULT_HOST "127.0.0.1"
#define DEFAULT_PORT "28028"
#define BACKLOG 64

/* Takes over `fd`. Returns it, listening on the address, or else -1. */
static int listen_on(int fd, const void *address, socklen_t length, const char *client)
{
    if (fd >= 0 && bind(fd, address, length) == 0 && listen(fd, BACKLOG) == 0)
        return fd;
    weft_log_info(WEFT_NO_RANK, "%s will not find this process, which cannot listen: %m", client);
    weft_descriptor_close(fd);
    return -1;
}

/* NULL unless `host` is a loopback address. No name is looked up. */
static struct addrinfo *loopback_at(const char *host, const char *port)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
                             .ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;

    if (getaddrinfo(host, port, &hints, &found) != 0)
        return NULL;
    struct weft_address address = weft_address_of(found->ai_addr);
    if (weft_address_is_loopback(&address))
        return found;
    freeaddrinfo(found);
    return NULL;
}

static bool is_port(const char *text)
{
    long port = strtol(text, NULL, 10);

    return text[strspn(text, "0123456789")] == '\0' && port >= 1 && port <= UINT16_MAX;
}

static struct addrinfo *find_address(void)
{
    static bool warned;
    char setting[WEFT_SETTING_TEXT_MAX], copy[WEFT_SETTING_TEXT_MAX], *host = copy;

    if (!*weft_config_text(WEFT_SETTING_RAS_ADDR, setting))
        return loopback_at(DEFAULT_HOST, DEFAULT_PORT);
    char *colon = strrchr(memcpy(copy, setting, sizeof copy), ':');
    const char *port = colon && is_port(colon + 1) ? colon + 1 : DEFAULT_PORT;
    struct addrinfo *found = NULL;

    if (colon && port == colon + 1) {
        bool has_brackets = host[0] == '[' && colon[-1] == ']';

        host += has_brackets;
        *(colon - has_brackets) = '\0';
        found = loopback_at(strcasecmp(host, "localhost") == 0 ? DEFAULT_HOST : host, port);
    }
    if (!found && !warned)
        weft_log_warning(WEFT_NO_RANK,
                         "NCCL_RAS_ADDR=%s is not a loopback address and a port, and anyone who "
                         "reaches that port may read the job's status; using " DEFAULT_HOST ":%s",
                         setting, port);
    warned |= !found;
    return found ? found : loopback_at(DEFAULT_HOST, port);
}

int weft_status_listen_tcp(void)
{
    struct addrinfo *address = find_address();
    int on = 1;

    if (!address)
        return -1;
    int fd = weft_descriptor_socket(address->ai_family, SOCK_STREAM);

    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
    fd = listen_on(fd, address->ai_addr, address->ai_addrlen, "ncclras");
    freeaddrinfo(address);
    return fd;
}

int weft_status_listen_unix(uint64_t process)
{
    struct sockaddr_un address;
    socklen_t length = weft_status_socket_address(process, &address);

    return listen_on(weft_descriptor_socket(AF_UNIX, SOCK_STREAM), &address, length, "weft status");
}

bool weft_status_may_ask(int fd)
{
    struct ucred caller;
    socklen_t length = sizeof caller;

    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &length) == 0 &&
           (caller.uid == geteuid() || caller.uid == 0);
}
