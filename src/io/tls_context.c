#include "io/tls_context.h"

#include "base/bytes.h"
#include "base/fork.h"
#include "io/load_libssl.h"
#include "weft/log.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define IDENTITY "weft"

static SSL_CTX *context;
static BIO_METHOD *method;
static unsigned char psk[SHA256_DIGEST_LENGTH]; /* the key's hash, since a PSK's size is limited */
static atomic_bool has_key;
static unsigned pins;
static bool is_exiting;
static void (*before_exit)(void);

WEFT_FORK_SAFE_MUTEX(lock, WEFT_FORK_LEVEL_DESCRIPTORS, pins = 0)

static unsigned give_psk(SSL *ssl, const char *identity, unsigned char *out, unsigned room)
{
    (void)ssl;
    if (!has_key || room < sizeof psk || !identity || strcmp(identity, IDENTITY) != 0)
        return 0;
    memcpy(out, psk, sizeof psk);
    return sizeof psk;
}

static unsigned offer_psk(SSL *ssl, const char *hint, char *identity, unsigned identity_room,
                          unsigned char *out, unsigned room)
{
    (void)hint;
    snprintf(identity, identity_room, IDENTITY);
    return give_psk(ssl, identity, out, room);
}

/*
 * Stops new TLS connections at exit. If the program started libcrypto, that frees its global state
 * next, while our threads still run. Established connections need none of that state.
 */
static void stop_at_exit(void)
{
    struct timespec limit;

    if (before_exit && has_key)
        before_exit();
    /* A signal handler may call exit() on a thread that has the lock. */
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec++;
    if (pthread_mutex_timedlock(&lock, &limit) != 0)
        return;
    is_exiting = true;
    pthread_mutex_unlock(&lock);
}

void weft_tls_before_exit(void (*act)(void))
{
    before_exit = act;
}

/* Overrides what openssl.cnf may have set. */
static bool configure(SSL_CTX *made)
{
    weft_ssl.SSL_CTX_clear_options(made, SSL_OP_ALLOW_NO_DHE_KEX | SSL_OP_NO_TLSv1_3 |
                                             SSL_OP_ENABLE_MIDDLEBOX_COMPAT);
    weft_ssl.SSL_CTX_ctrl(made, SSL_CTRL_SET_SESS_CACHE_MODE, SSL_SESS_CACHE_OFF, NULL);
    weft_ssl.SSL_CTX_set_psk_client_callback(made, offer_psk);
    weft_ssl.SSL_CTX_set_psk_server_callback(made, give_psk);
    return weft_ssl.SSL_CTX_ctrl(made, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_3_VERSION, NULL) &&
           weft_ssl.SSL_CTX_ctrl(made, SSL_CTRL_SET_MAX_PROTO_VERSION, TLS1_3_VERSION, NULL) &&
           weft_ssl.SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") &&
           weft_ssl.SSL_CTX_set_num_tickets(made, 0);
}

static bool make_context(void)
{
    SSL_CTX *made = weft_ssl.SSL_CTX_new(weft_ssl.TLS_method());

    if (!made || !configure(made) || (weft_ssl.is_shared && atexit(stop_at_exit) != 0)) {
        weft_ssl.SSL_CTX_free(made);
        return false;
    }
    context = made;
    return true;
}

static weft_status hash_key(const char *key, size_t bytes, unsigned char *hash)
{
    char reason[256];

    if ((context || make_context()) && weft_ssl.SHA256((const unsigned char *)key, bytes, hash))
        return WEFT_OK;
    weft_ssl.ERR_error_string_n(weft_ssl.ERR_peek_error(), reason, sizeof reason);
    weft_ssl.ERR_clear_error();
    return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK,
                     "libssl cannot set up TLS 1.3 with AES-128-GCM: %s; check openssl.cnf",
                     reason);
}

weft_status weft_tls_set_key(const char *key, size_t bytes)
{
    unsigned char hash[sizeof psk] = {0};

    if (key)
        WEFT_TRY(weft_ssl_load());
    pthread_mutex_lock(&lock);
    weft_status status = key ? hash_key(key, bytes, hash) : WEFT_OK;
    if (status == WEFT_OK && pins > 0 && !weft_secret_matches(psk, hash, sizeof psk))
        status = weft_fail(WEFT_ERR_USAGE, WEFT_NO_RANK,
                           "encryption cannot change while this process has a communicator; set "
                           "the key before the first is made, or destroy them all");
    if (status == WEFT_OK) {
        memcpy(psk, hash, sizeof psk);
        has_key = key != NULL;
    }
    pthread_mutex_unlock(&lock);
    explicit_bzero(hash, sizeof hash);
    return status;
}

bool weft_tls_has_key(void)
{
    return has_key;
}

void weft_tls_pin_key(void)
{
    pthread_mutex_lock(&lock);
    pins++;
    pthread_mutex_unlock(&lock);
}

void weft_tls_unpin_key(void)
{
    pthread_mutex_lock(&lock);
    pins -= pins > 0;
    pthread_mutex_unlock(&lock);
}

/* The caller of libssl sends what was written, so a flush has nothing to do. */
static long control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* A server has no certificate, and a client trusts none, so only the PSK can serve. */
static SSL *make_connection(bool is_server, const struct weft_tls_io *io, void *data)
{
    if (!method && (method = weft_ssl.BIO_meth_new(BIO_TYPE_SOURCE_SINK, "weft"))) {
        weft_ssl.BIO_meth_set_read(method, io->read);
        weft_ssl.BIO_meth_set_write(method, io->write);
        weft_ssl.BIO_meth_set_ctrl(method, control);
    }
    SSL *ssl = method ? weft_ssl.SSL_new(context) : NULL;
    BIO *bio = ssl ? weft_ssl.BIO_new(method) : NULL;

    if (!bio) {
        weft_ssl.SSL_free(ssl);
        weft_ssl.ERR_clear_error();
        return NULL;
    }
    weft_ssl.BIO_set_data(bio, data);
    weft_ssl.BIO_set_init(bio, 1);
    weft_ssl.SSL_set_bio(ssl, bio, bio);
    weft_ssl.SSL_set_verify(ssl, is_server ? SSL_VERIFY_NONE : SSL_VERIFY_PEER, NULL);
    (is_server ? weft_ssl.SSL_set_accept_state : weft_ssl.SSL_set_connect_state)(ssl);
    return ssl;
}

SSL *weft_tls_context_connection(bool is_server, const struct weft_tls_io *io, void *data)
{
    pthread_mutex_lock(&lock);
    SSL *ssl = is_exiting ? NULL : make_connection(is_server, io, data);
    if (!ssl)
        errno = is_exiting ? ESHUTDOWN : ENOMEM;
    pthread_mutex_unlock(&lock);
    return ssl;
}

/* SSL_do_handshake() starts by emptying this thread's queue of errors. */
static int step(SSL *ssl)
{
    if (weft_ssl.SSL_do_handshake(ssl) == 1)
        return weft_ssl.SSL_session_reused(ssl) ? 0 : EPROTO;
    unsigned long error = weft_ssl.ERR_peek_error();
    int alert = (int)ERR_GET_REASON(error) - SSL_AD_REASON_OFFSET;

    weft_ssl.ERR_clear_error();
    if (!error)
        return EAGAIN;
    return alert > 0 && alert <= UINT8_MAX ? EKEYREJECTED : EPROTO;
}

int weft_tls_context_handshake(SSL *ssl)
{
    pthread_mutex_lock(&lock);
    int result = is_exiting ? ESHUTDOWN : step(ssl);
    pthread_mutex_unlock(&lock);
    return result;
}

bool weft_tls_context_update_key(SSL *ssl)
{
    pthread_mutex_lock(&lock);
    bool updated = is_exiting || (weft_ssl.SSL_key_update(ssl, SSL_KEY_UPDATE_NOT_REQUESTED) &&
                                  weft_ssl.SSL_do_handshake(ssl) == 1);
    pthread_mutex_unlock(&lock);
    return updated;
}

void weft_tls_context_free(SSL *ssl)
{
    pthread_mutex_lock(&lock);
    if (!is_exiting)
        weft_ssl.SSL_free(ssl);
    pthread_mutex_unlock(&lock);
}
