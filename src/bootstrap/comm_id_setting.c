#include "bootstrap/comm_id_setting.h"

#include "weft/log.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789.-_"

struct host_port {
    char host[256];
    uint16_t port;
    struct weft_address address; /* has length 0 if `host` is a name */
};

static bool read_port(const char *text, uint16_t *port)
{
    unsigned long number = strtoul(text, NULL, 10);

    *port = (uint16_t)number;
    return text[strspn(text, "0123456789")] == '\0' && number >= 1 && number <= UINT16_MAX;
}

static bool read_host(const char *text, size_t length, struct host_port *parsed)
{
    bool bracketed = length >= 2 && text[0] == '[' && text[length - 1] == ']';

    length -= bracketed ? 2 : 0;
    if (length == 0 || length >= sizeof parsed->host)
        return false;
    for (size_t i = 0; i < length; i++)
        parsed->host[i] = (char)tolower((unsigned char)text[bracketed + i]);
    if (inet_pton(bracketed ? AF_INET6 : AF_INET, parsed->host, parsed->address.bytes) == 1) {
        parsed->address.length = bracketed ? WEFT_IPV6_BYTES : WEFT_IPV4_BYTES;
        return true;
    }
    return !bracketed && strspn(parsed->host, NAME_CHARACTERS) == length;
}

static weft_status read_host_port(const char *text, int rank, struct host_port *parsed)
{
    const char *colon = strrchr(text, ':');

    *parsed = (struct host_port){0};
    if (colon && read_port(colon + 1, &parsed->port) &&
        read_host(text, (size_t)(colon - text), parsed))
        return WEFT_OK;
    return weft_fail(WEFT_ERR_ARGUMENT, rank,
                     "NCCL_COMM_ID=%s is not a host and a port; write it like 10.0.0.1:29400, "
                     "[fd00::1]:29400 or node1:29400",
                     text);
}

weft_status weft_root_address_spell(const char *text, char spelling[WEFT_ROOT_ADDRESS_TEXT_MAX])
{
    struct host_port parsed;

    WEFT_TRY(read_host_port(text, WEFT_NO_RANK, &parsed));
    if (parsed.address.length)
        weft_address_text(&parsed.address, parsed.port, spelling);
    else
        snprintf(spelling, WEFT_ROOT_ADDRESS_TEXT_MAX, "%s:%u", parsed.host, parsed.port);
    return WEFT_OK;
}

static void add_address(struct weft_endpoint *endpoint, const struct weft_address *address)
{
    if (!weft_endpoint_has(endpoint, address) && endpoint->count < WEFT_ADDRESSES_MAX)
        endpoint->addresses[endpoint->count++] = *address;
}

static weft_status look_up(const char *name, int rank, struct weft_endpoint *endpoint)
{
    struct addrinfo *found;
    int error = getaddrinfo(name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);

    if (error)
        return weft_fail(WEFT_ERR_SYSTEM, rank,
                         "cannot look up %s, the host in NCCL_COMM_ID: %s; give a name that every "
                         "host knows, or an address",
                         name, gai_strerror(error));
    for (const struct addrinfo *at = found; at; at = at->ai_next) {
        struct weft_address address = weft_address_of(at->ai_addr);

        add_address(endpoint, &address);
    }
    freeaddrinfo(found);
    return WEFT_OK;
}

weft_status weft_root_address_resolve(const char *text, int rank, struct weft_endpoint *endpoint)
{
    struct host_port parsed;
    struct weft_endpoint own;

    WEFT_TRY(read_host_port(text, rank, &parsed));
    *endpoint = (struct weft_endpoint){.port = parsed.port};
    if (parsed.address.length) {
        add_address(endpoint, &parsed.address);
        return WEFT_OK;
    }
    WEFT_TRY(look_up(parsed.host, rank, endpoint));
    if (!weft_root_address_is_local(endpoint) || strstr(parsed.host, "localhost"))
        return WEFT_OK;

    /* Many hosts resolve their name to loopback, which others cannot reach: add real addresses. */
    WEFT_TRY(weft_address_find(false, &own));
    for (unsigned i = 0; i < own.count; i++)
        add_address(endpoint, &own.addresses[i]);
    return WEFT_OK;
}

bool weft_root_address_is_local(const struct weft_endpoint *endpoint)
{
    for (unsigned i = 0; i < endpoint->count; i++) {
        if (!weft_address_is_loopback(&endpoint->addresses[i]))
            return false;
    }
    return true;
}
