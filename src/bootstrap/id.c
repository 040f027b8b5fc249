/*
 * An ID is 128 printable characters:
 *
 *     "Weft" | version: 4 hex digits | body: 112 digits of 6 bits | checksum: 8 hex digits
 *
 * Every version keeps that layout, so that another version can be told from a damaged ID. The
 * body's 84 bytes are the secret, the port, and addresses, each after its length; then zeros.
 *
 * A static ID, from NCCL_COMM_ID, has the text "host:port" for a body, with PADDING on both sides.
 * A host name is not resolved into it, since hosts may get different addresses for the name.
 */
#include "bootstrap/id.h"

#include "base/bytes.h"
#include "base/random.h"
#include "base/wire_version.h"
#include "bootstrap/comm_id_setting.h"
#include "weft/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FIRST_DIGIT '0' /* the body's digits run from '0' to 'o' */
#define PADDING '#'

enum { VERSION_AT = 4, BODY_AT = 8, CHECKSUM_AT = 120, CHECKSUM_DIGITS = 8 };
enum { SECRET_BYTES = 16, BODY_BYTES = 84 };
enum { TEXT_AT = BODY_AT + 1, TEXT_ROOM = CHECKSUM_AT - TEXT_AT };

_Static_assert(BODY_BYTES * 8 == (CHECKSUM_AT - BODY_AT) * 6, "the body fills its digits");
_Static_assert(SECRET_BYTES + WEFT_ENDPOINT_BYTES == BODY_BYTES, "addresses fill the body");
_Static_assert(CHECKSUM_AT + CHECKSUM_DIGITS == WEFT_ID_BYTES, "the checksum ends the ID");

/* FNV-1a, which catches every change to one byte. */
static void compute_checksum(const struct weft_id *id, char digits[CHECKSUM_DIGITS + 1])
{
    uint32_t hash = 2166136261U;

    for (size_t i = 0; i < CHECKSUM_AT; i++)
        hash = (hash ^ id->bytes[i]) * 16777619U;
    snprintf(digits, CHECKSUM_DIGITS + 1, "%08" PRIx32, hash);
}

static void encode_body(const unsigned char body[BODY_BYTES], unsigned char *digits)
{
    for (size_t at = 0; at < BODY_BYTES; at += 3) {
        uint32_t bits = weft_get16(body + at) | (uint32_t)body[at + 2] << 16;
        for (int shift = 0; shift < 24; shift += 6)
            *digits++ = FIRST_DIGIT + (bits >> shift & 63);
    }
}

static void decode_body(const unsigned char *digits, unsigned char body[BODY_BYTES])
{
    for (size_t at = 0; at < BODY_BYTES; at += 3) {
        uint32_t bits = 0;
        for (int shift = 0; shift < 24; shift += 6)
            bits |= ((uint32_t)(*digits++ - FIRST_DIGIT) & 63) << shift;
        weft_put16(body + at, (uint16_t)bits);
        body[at + 2] = (unsigned char)(bits >> 16);
    }
}

/* Adds the magic, the version and the checksum around a finished body. */
static void finish_id(unsigned version, struct weft_id *id)
{
    char text[CHECKSUM_DIGITS + 1];

    snprintf(text, sizeof text, WEFT_ID_MAGIC "%04x", version & 0xffff);
    memcpy(id->bytes, text, BODY_AT);
    compute_checksum(id, text);
    memcpy(id->bytes + CHECKSUM_AT, text, CHECKSUM_DIGITS);
}

weft_status weft_id_make(unsigned version, const struct weft_endpoint *root, struct weft_id *id)
{
    unsigned char body[BODY_BYTES] = {0};

    WEFT_TRY(weft_random(body, SECRET_BYTES));
    weft_endpoint_pack(root, body + SECRET_BYTES);
    encode_body(body, id->bytes + BODY_AT);
    finish_id(version, id);
    return WEFT_OK;
}

weft_status weft_id_make_static(const char *text, struct weft_id *id)
{
    char spelling[WEFT_ROOT_ADDRESS_TEXT_MAX];
    struct weft_endpoint root;

    WEFT_TRY(weft_root_address_spell(text, spelling));
    if (strlen(spelling) > TEXT_ROOM) {
        WEFT_TRY(weft_root_address_resolve(spelling, WEFT_NO_RANK, &root));
        weft_address_text(&root.addresses[0], root.port, spelling);
    }
    memset(id->bytes, PADDING, WEFT_ID_BYTES);
    memcpy(id->bytes + TEXT_AT, spelling, strlen(spelling));
    finish_id(WEFT_WIRE_VERSION, id);
    return WEFT_OK;
}

bool weft_id_is_static(const struct weft_id *id)
{
    return id->bytes[BODY_AT] == PADDING;
}

struct weft_id weft_id_handshake(const struct weft_id *id)
{
    enum { SECRET_DIGITS = (SECRET_BYTES * 8 + 5) / 6, SHOWN = SECRET_DIGITS / 2 };
    struct weft_id handshake = *id;

    if (!weft_id_is_static(id)) {
        memset(handshake.bytes + BODY_AT + SHOWN, PADDING, SECRET_DIGITS - SHOWN);
        memset(handshake.bytes + CHECKSUM_AT, PADDING, CHECKSUM_DIGITS);
    }
    return handshake;
}

struct weft_id weft_id_without_secret(const struct weft_id *id)
{
    struct weft_id name = *id;

    if (!weft_id_is_static(id))
        memset(name.bytes + 1, FIRST_DIGIT, CHECKSUM_AT - 1);
    return name;
}

bool weft_id_is_blank(const struct weft_id *id)
{
    return memcmp(id, &(struct weft_id){0}, sizeof *id) == 0;
}

static weft_status resolve_static(const struct weft_id *id, int rank, struct weft_endpoint *root)
{
    char text[TEXT_ROOM + 1] = "";

    memcpy(text, id->bytes + TEXT_AT, TEXT_ROOM);
    *strchrnul(text, PADDING) = '\0';
    return weft_root_address_resolve(text, rank, root);
}

static bool read_endpoint(const struct weft_id *id, struct weft_endpoint *root)
{
    unsigned char body[BODY_BYTES];

    decode_body(id->bytes + BODY_AT, body);
    return weft_endpoint_unpack(body + SECRET_BYTES, root) > 0;
}

static unsigned long read_version(const struct weft_id *id)
{
    char digits[BODY_AT - VERSION_AT + 1] = "";

    memcpy(digits, id->bytes + VERSION_AT, BODY_AT - VERSION_AT);
    return strtoul(digits, NULL, 16);
}

weft_status weft_id_parse(const struct weft_id *id, int rank, struct weft_endpoint *root)
{
    char checksum[CHECKSUM_DIGITS + 1];

    if (memcmp(id->bytes, WEFT_ID_MAGIC, VERSION_AT) != 0)
        return weft_fail(WEFT_ERR_ARGUMENT, rank,
                         "the unique ID is not one of Weft's: it was altered, never filled in, or "
                         "made by NVIDIA's NCCL; load Weft in every process, and pass on all %d "
                         "bytes from ncclGetUniqueId",
                         WEFT_ID_BYTES);

    compute_checksum(id, checksum);
    bool intact = memcmp(id->bytes + CHECKSUM_AT, checksum, CHECKSUM_DIGITS) == 0;
    if (intact && read_version(id) != WEFT_WIRE_VERSION)
        return weft_fail(WEFT_ERR_ARGUMENT, rank,
                         "the unique ID was made by a Weft with protocol version %lu, but this one "
                         "(" WEFT_VERSION ") has version %d; load the same Weft in every process",
                         read_version(id), WEFT_WIRE_VERSION);
    if (intact && weft_id_is_static(id))
        return resolve_static(id, rank, root);
    if (!intact || !read_endpoint(id, root))
        return weft_fail(WEFT_ERR_ARGUMENT, rank,
                         "the unique ID was altered after ncclGetUniqueId made it; pass on all %d "
                         "bytes unchanged",
                         WEFT_ID_BYTES);
    return WEFT_OK;
}
