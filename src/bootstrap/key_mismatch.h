/*
 * Tells both sides that a rank and a node do not have the same encryption key.
 *
 * A failed TLS handshake does not show whether the caller was a rank or a stranger. So a rank that
 * is refused connects again, and sends weft_id_without_secret() in clear text, marked so that no
 * node admits it. A node that serves that ID fails, and answers with WEFT_TLS_REFUSAL. So it does
 * for a rank without a key, whose handshake is in clear text anyway.
 */
#ifndef WEFT_BOOTSTRAP_KEY_MISMATCH_H
#define WEFT_BOOTSTRAP_KEY_MISMATCH_H

#include "bootstrap/node.h"

/* Whether the handshake on this accepted socket shows a mismatch. Gives it without any mark. */
bool weft_key_mismatch_find(const unsigned char *handshake, int socket, struct weft_id *unmarked);

/*
 * Refuses a connection whose key differs, and returns whether it took over `socket`. `node` is the
 * one that the unmarked handshake names, or NULL.
 */
bool weft_key_mismatch_refuse(struct weft_node *node, const unsigned char *handshake, int socket);

#endif
