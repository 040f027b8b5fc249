/* The functions of libssl and its libcrypto, which are opened at run time. */
#ifndef WEFT_IO_LOAD_LIBSSL_H
#define WEFT_IO_LOAD_LIBSSL_H

#include "weft/types.h"

#include <openssl/err.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

/* OpenSSL 1.1.1 declares these alike, so its headers are enough for a build. */
#define WEFT_SSL_FUNCTIONS(X)                                                                      \
    X(BIO_get_data)                                                                                \
    X(BIO_meth_new)                                                                                \
    X(BIO_meth_set_ctrl)                                                                           \
    X(BIO_meth_set_read)                                                                           \
    X(BIO_meth_set_write)                                                                          \
    X(BIO_new)                                                                                     \
    X(BIO_set_data)                                                                                \
    X(BIO_set_flags)                                                                               \
    X(BIO_set_init)                                                                                \
    X(ERR_clear_error)                                                                             \
    X(ERR_error_string_n)                                                                          \
    X(ERR_peek_error)                                                                              \
    X(OPENSSL_init_ssl)                                                                            \
    X(SHA256)                                                                                      \
    X(SSL_CTX_clear_options)                                                                       \
    X(SSL_CTX_ctrl)                                                                                \
    X(SSL_CTX_free)                                                                                \
    X(SSL_CTX_new)                                                                                 \
    X(SSL_CTX_set_ciphersuites)                                                                    \
    X(SSL_CTX_set_num_tickets)                                                                     \
    X(SSL_CTX_set_psk_client_callback)                                                             \
    X(SSL_CTX_set_psk_server_callback)                                                             \
    X(SSL_do_handshake)                                                                            \
    X(SSL_free)                                                                                    \
    X(SSL_key_update)                                                                              \
    X(SSL_new)                                                                                     \
    X(SSL_pending)                                                                                 \
    X(SSL_read_ex)                                                                                 \
    X(SSL_session_reused)                                                                          \
    X(SSL_set_accept_state)                                                                        \
    X(SSL_set_bio)                                                                                 \
    X(SSL_set_connect_state)                                                                       \
    X(SSL_set_verify)                                                                              \
    X(SSL_write_ex)                                                                                \
    X(TLS_method)

struct weft_ssl {
#define WEFT_SSL_MEMBER(symbol) __typeof__(symbol) *(symbol);
    WEFT_SSL_FUNCTIONS(WEFT_SSL_MEMBER)
#undef WEFT_SSL_MEMBER
    bool is_shared; /* the program had loaded this libcrypto, which may free its state at exit */
};

extern struct weft_ssl weft_ssl;

/* Fills in `weft_ssl`, or logs why it cannot. */
weft_status weft_ssl_load(void);

#endif
