#include "bootstrap/key_mismatch.h"

#include "base/descriptor.h"
#include "bootstrap/id.h"
#include "io/tcp.h"
#include "io/tls.h"
#include "io/tls_context.h"

#include <limits.h>

bool weft_key_mismatch_find(const unsigned char *handshake, int socket, struct weft_id *unmarked)
{
    memcpy(unmarked->bytes, handshake, WEFT_ID_BYTES);
    if (handshake[0] == WEFT_KEY_MISMATCH_MARK)
        unmarked->bytes[0] = WEFT_ID_MAGIC[0];
    return !weft_tls_of(socket) && (weft_tls_has_key() || handshake[0] == WEFT_TLS_HELLO_BYTE ||
                                    handshake[0] == WEFT_KEY_MISMATCH_MARK);
}

/* Fails init, but only warns if all have joined or the ID is static, as anyone can derive that. */
static void report(struct weft_node *node, const unsigned char *handshake, int socket)
{
    char address[WEFT_ADDRESS_TEXT_MAX];
    struct weft_id shown;
    const char *has = "no encryption key, but the process that it meets the others through has one";

    memcpy(shown.bytes, handshake, WEFT_ID_BYTES);
    if (handshake[0] == WEFT_KEY_MISMATCH_MARK)
        has = weft_tls_has_key()
                  ? "another encryption key than the process that it meets the others through"
                  : "an encryption key, but the process that it meets the others through has none";
    weft_tcp_peer_text(socket, address);
    if (!weft_id_is_static(&shown) && !node->result) {
        weft_wire_fail(&node->failure, WEFT_WIRE_FAULT_USAGE,
                       "the rank at %s has %s; " WEFT_KEY_MISMATCH_ADVICE, address, has);
    } else if (!node->has_refused_key) {
        node->has_refused_key = true;
        weft_log_warning(WEFT_NO_RANK,
                         "refused a caller at %s, which has %s; if it is a rank of this "
                         "job, " WEFT_KEY_MISMATCH_ADVICE,
                         address, has);
    }
}

bool weft_key_mismatch_refuse(struct weft_node *node, const unsigned char *handshake, int socket)
{
    if (node)
        report(node, handshake, socket);
    else if (handshake[0] != WEFT_TLS_HELLO_BYTE)
        return false;
    /* Closing with bytes unread would reset, and could lose the refusal. */
    recv(socket, NULL, INT_MAX, MSG_TRUNC);
    weft_tcp_send(socket, WEFT_TLS_REFUSAL, WEFT_TLS_REFUSAL_BYTES);
    weft_descriptor_close(socket);
    return true;
}
