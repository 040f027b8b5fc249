/* The unique ID: where its root listens, and a secret that only its ranks know. */
#ifndef WEFT_BOOTSTRAP_ID_H
#define WEFT_BOOTSTRAP_ID_H

#include "socket/address.h"

/* Makes an ID with a new secret. `version` is WEFT_PROTOCOL_VERSION. */
weft_status weft_id_make(unsigned version, const struct weft_endpoint *root, struct weft_id *id);

/* WEFT_ERR_ARGUMENT unless `id` is intact, and of this protocol version. */
weft_status weft_id_parse(const struct weft_id *id, int rank, struct weft_endpoint *root);

#endif
