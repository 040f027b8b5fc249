/*
 * What a rank and the root say to each other. The rank opens with the 128 bytes of the ID, and the
 * root closes without a word unless it knows them. The rest are messages: a 32-bit kind, a 32-bit
 * length, and that many bytes.
 *
 *     rank                                      root
 *     the ID                               ->
 *                                          <-   WELCOME
 *     JOIN: rank, size, beside the root    ->
 *                                          <-   RESULT: who is beside it, once all have joined
 *     RECORD: its bytes                    ->
 *                                          <-   RESULT: every rank's bytes
 *     ... any number of records ...
 *     LEAVE: nothing, or why it failed     ->
 *
 * FAILURE, with a fault and a text, may take the place of any RESULT.
 */
#ifndef WEFT_BOOTSTRAP_WIRE_H
#define WEFT_BOOTSTRAP_WIRE_H

#include "base/bytes.h"
#include "bootstrap/bootstrap.h"

#include <string.h>

enum weft_wire_kind {
    WEFT_WIRE_WELCOME = 1,
    WEFT_WIRE_JOIN = 2,
    WEFT_WIRE_RECORD = 3,
    WEFT_WIRE_LEAVE = 4,
    WEFT_WIRE_RESULT = 5,
    WEFT_WIRE_FAILURE = 6,
};

/* Whose fault a FAILURE is. */
enum weft_wire_fault { WEFT_WIRE_FAULT_PEER = 1, WEFT_WIRE_FAULT_USAGE = 2 };

#define WEFT_WIRE_HEADER_BYTES 8
#define WEFT_WIRE_JOIN_BYTES 9
#define WEFT_WIRE_FAULT_BYTES 4

/* Bounds every message but RESULT. */
#define WEFT_WIRE_BODY_MAX WEFT_BOOTSTRAP_RECORD_MAX
#define WEFT_WIRE_MESSAGE_MAX (WEFT_WIRE_HEADER_BYTES + WEFT_WIRE_BODY_MAX)

/* Keeps the length of a RESULT within 32 bits. */
#define WEFT_WIRE_RANKS_MAX (1 << 20)

static inline void weft_wire_put_header(unsigned char *message, enum weft_wire_kind kind,
                                        size_t length)
{
    weft_put32(message, kind);
    weft_put32(message + 4, (uint32_t)length);
}

static inline uint32_t weft_wire_kind(const unsigned char *message)
{
    return weft_get32(message);
}

static inline uint32_t weft_wire_length(const unsigned char *message)
{
    return weft_get32(message + 4);
}

/* Returns the whole message's size. */
static inline size_t weft_wire_put_failure(unsigned char message[WEFT_WIRE_MESSAGE_MAX],
                                           enum weft_wire_fault fault, const char *text)
{
    unsigned char *body = message + WEFT_WIRE_HEADER_BYTES;
    size_t length = strnlen(text, WEFT_WIRE_BODY_MAX - WEFT_WIRE_FAULT_BYTES);

    weft_wire_put_header(message, WEFT_WIRE_FAILURE, WEFT_WIRE_FAULT_BYTES + length);
    weft_put32(body, fault);
    memcpy(body + WEFT_WIRE_FAULT_BYTES, text, length);
    return WEFT_WIRE_HEADER_BYTES + WEFT_WIRE_FAULT_BYTES + length;
}

#endif
