/* What each side of a connection says first: the ID's raw bytes, its own rank, and the other's. */
#ifndef WEFT_SOCKET_GREETING_H
#define WEFT_SOCKET_GREETING_H

#include "base/bytes.h"

#include <string.h>

enum {
    WEFT_GREETING_FROM = WEFT_ID_BYTES,
    WEFT_GREETING_TO = WEFT_GREETING_FROM + 4,
    WEFT_GREETING_BYTES = WEFT_GREETING_TO + 4
};

static inline void weft_greeting_write(const struct weft_id *id, int from, int to,
                                       unsigned char greeting[WEFT_GREETING_BYTES])
{
    memcpy(greeting, id->bytes, WEFT_ID_BYTES);
    weft_put32(greeting + WEFT_GREETING_FROM, (uint32_t)from);
    weft_put32(greeting + WEFT_GREETING_TO, (uint32_t)to);
}

/*
 * The rank that sent it, or -1 for a stranger. A greeting for another rank counts as a stranger's:
 * a container bridge's address leads to a different place on every host.
 */
static inline int weft_greeting_read(const struct weft_id *id, int rank, int nranks,
                                     const unsigned char greeting[WEFT_GREETING_BYTES])
{
    uint32_t from = weft_get32(greeting + WEFT_GREETING_FROM);
    uint32_t to = weft_get32(greeting + WEFT_GREETING_TO);
    bool known = weft_id_matches(id, greeting) && to == (uint32_t)rank && from < (uint32_t)nranks &&
                 from != to;

    return known ? (int)from : -1;
}

#endif
