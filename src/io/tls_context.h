/*
 * What the TLS connections of a process share: the pre-shared key, and libssl's settings. Calls
 * that use libssl's global state are made here, under a lock that fork() takes.
 */
#ifndef WEFT_IO_TLS_CONTEXT_H
#define WEFT_IO_TLS_CONTEXT_H

#include "weft/types.h"

struct ssl_st;
struct bio_st;

/* Sets the key, or with NULL turns encryption off. Fails if that would change a pinned key. */
weft_status weft_tls_set_key(const char *key, size_t bytes);

bool weft_tls_has_key(void);

/* A communicator pins the key, or the lack of one, since it makes connections at any time. */
void weft_tls_pin_key(void);
void weft_tls_unpin_key(void);

/* Has `act` called at exit, before libcrypto's clean-up makes new connections impossible. */
void weft_tls_before_exit(void (*act)(void));

/* Callbacks by which libssl moves encrypted bytes. All connections must pass the same ones. */
struct weft_tls_io {
    int (*read)(struct bio_st *bio, char *bytes, int count);
    int (*write)(struct bio_st *bio, const char *bytes, int count);
};

/* `data` is for BIO_get_data(). NULL, with errno set, on failure. */
struct ssl_st *weft_tls_context_connection(bool is_server, const struct weft_tls_io *io,
                                           void *data);

/*
 * Advances the handshake. Returns 0 once the peer has proved that it has the key, EAGAIN if libssl
 * reports no error, EKEYREJECTED if the peer has sent an alert, or else another errno value.
 */
int weft_tls_context_handshake(struct ssl_st *ssl);

/* Moves on to the next key for sending. */
bool weft_tls_context_update_key(struct ssl_st *ssl);

void weft_tls_context_free(struct ssl_st *ssl);

#endif
