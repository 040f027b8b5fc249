#include "monitor/message.h"

#include "base/sizes.h"

#include <string.h>

void weft_msg_start(struct weft_msg *message, weft_msg_kind kind)
{
    message->length = 0;
    weft_msg_put(message, kind, 1);
}

void weft_msg_put(struct weft_msg *message, uint64_t value, size_t width)
{
    for (size_t i = 0; i < width && message->length < sizeof message->bytes; i++)
        message->bytes[message->length++] = (unsigned char)(value >> 8 * i);
}

void weft_msg_put_call(struct weft_msg *message, const struct weft_signature *call)
{
    weft_msg_put(message, call->collective, 1);
    weft_msg_put(message, call->datatype, 1);
    weft_msg_put(message, call->op, 1);
    weft_msg_put(message, (uint64_t)call->peer, 2);
    weft_msg_put(message, call->count, 6);
}

void weft_msg_put_bytes(struct weft_msg *message, const unsigned char *bytes, size_t count)
{
    count = weft_min(count, sizeof message->bytes - message->length);
    if (count > 0)
        memcpy(message->bytes + message->length, bytes, count);
    message->length += count;
}

void weft_msg_put_text(struct weft_msg *message, const char *text)
{
    size_t length = strnlen(text, UINT8_MAX);

    weft_msg_put(message, length, 1);
    weft_msg_put_bytes(message, (const unsigned char *)text, length);
}

uint64_t weft_msg_get(struct weft_msg_reader *reader, size_t width, uint64_t most)
{
    uint64_t value = 0;

    reader->damaged |= reader->left < width;
    for (size_t i = 0; i < width && !reader->damaged; i++, reader->left--)
        value |= (uint64_t)*reader->at++ << 8 * i;
    reader->damaged |= value > most;
    return reader->damaged ? 0 : value;
}

struct weft_signature weft_msg_get_call(struct weft_msg_reader *reader)
{
    struct weft_signature call;

    call.collective = (weft_collective)weft_msg_get(reader, 1, WEFT_COLLECTIVE_COUNT - 1);
    call.datatype = (weft_datatype)weft_msg_get(reader, 1, WEFT_DATATYPE_COUNT - 1);
    call.op = (weft_op)weft_msg_get(reader, 1, WEFT_OP_COUNT - 1);
    call.peer = (int)weft_msg_get(reader, 2, WEFT_MAX_JOB_RANKS - 1);
    call.count = weft_msg_get(reader, 6, UINT64_MAX);
    return call;
}

void weft_msg_get_text(struct weft_msg_reader *reader, char *text, size_t room)
{
    size_t length = weft_msg_get(reader, 1, reader->left - 1);

    weft_name_copy(text, room, (const char *)reader->at, length);
    reader->at += length;
    reader->left -= length;
}
