/* Writes and reads the messages between monitors. A field is `width` bytes, little-endian. */
#ifndef WEFT_MONITOR_MESSAGE_H
#define WEFT_MONITOR_MESSAGE_H

#include "control/endpoint.h"
#include "plan/label.h"

/* The first byte of a message. */
typedef enum {
    WEFT_MSG_HISTORY,
    WEFT_MSG_HISTORY_REQUEST, /* our history, which asks for the peer's in return */
    WEFT_MSG_STATUS_TABLE,
    WEFT_MSG_DIAGNOSIS,
    WEFT_MSG_SURVEY,
    WEFT_MSG_KINDS
} weft_msg_kind;

struct weft_msg {
    size_t length;
    unsigned char bytes[WEFT_CONTROL_NOTE_MAX];
};

void weft_msg_start(struct weft_msg *message, weft_msg_kind kind);
void weft_msg_put(struct weft_msg *message, uint64_t value, size_t width);
void weft_msg_put_call(struct weft_msg *message, const struct weft_signature *call);
void weft_msg_put_bytes(struct weft_msg *message, const unsigned char *bytes, size_t count);

/* Puts at most 255 bytes of `text`. */
void weft_msg_put_text(struct weft_msg *message, const char *text);

/* A field that is missing or above `most` reads as 0, and sets `damaged`. */
struct weft_msg_reader {
    const unsigned char *at;
    size_t left;
    bool damaged;
};

uint64_t weft_msg_get(struct weft_msg_reader *reader, size_t width, uint64_t most);
struct weft_signature weft_msg_get_call(struct weft_msg_reader *reader);

/* Gets as much of a text as fits in `room`, with no control characters. */
void weft_msg_get_text(struct weft_msg_reader *reader, char *text, size_t room);

#endif
