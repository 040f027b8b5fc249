/* The unique ID: where its root listens, and a secret that only its ranks know. */
#ifndef WEFT_BOOTSTRAP_ID_H
#define WEFT_BOOTSTRAP_ID_H

#include "io/address.h"

#define WEFT_ID_MAGIC "Weft" /* starts every ID */

/* Makes an ID with a new secret. `version` is WEFT_WIRE_VERSION. */
weft_status weft_id_make(unsigned version, const struct weft_endpoint *root, struct weft_id *id);

/* Makes the *static* ID for a value of NCCL_COMM_ID: the same in all processes, with no secret. */
weft_status weft_id_make_static(const char *text, struct weft_id *id);
bool weft_id_is_static(const struct weft_id *id);

/*
 * What a rank sends to a bootstrap node first: the ID without half of its secret. The whole ID also
 * gives access to the ranks' memory, so it must not reach a program that has taken a dead root's
 * port.
 */
struct weft_id weft_id_handshake(const struct weft_id *id);

/* The ID's first byte and its checksum, which name it without the secret. A static ID is whole. */
struct weft_id weft_id_without_secret(const struct weft_id *id);

/* Whether `id` is all zeros, which stands for no ID. */
bool weft_id_is_blank(const struct weft_id *id);

/*
 * Gives the root's addresses, which for a static ID may need a DNS look-up. WEFT_ERR_ARGUMENT
 * unless `id` is intact, and of this protocol version.
 */
weft_status weft_id_parse(const struct weft_id *id, int rank, struct weft_endpoint *root);

#endif
