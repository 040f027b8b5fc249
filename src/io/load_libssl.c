#include "io/load_libssl.h"

#include "weft/log.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

struct weft_ssl weft_ssl;

static char problem[512];

static bool resolve(void *library, const char *symbol, void *slot)
{
    void **function = slot;

    *function = dlsym(library, symbol);
    return *function != NULL;
}

/*
 * A program may export an OpenSSL of its own, whose functions would replace those that libssl calls
 * in itself. RTLD_DEEPBIND prevents that. It is used only then, since sanitizers refuse it.
 */
static void *open_version(const char *ssl, const char *crypto)
{
    bool has_other = dlsym(RTLD_DEFAULT, "SSL_new") || dlsym(RTLD_DEFAULT, "CRYPTO_malloc");

    weft_ssl.is_shared = dlopen(crypto, RTLD_LAZY | RTLD_NOLOAD) != NULL;
    return dlopen(ssl, RTLD_NOW | RTLD_LOCAL | (has_other ? RTLD_DEEPBIND : 0));
}

static void open_library(void)
{
    void *library = open_version("libssl.so.4", "libcrypto.so.4");

    if (!library)
        library = open_version("libssl.so.3", "libcrypto.so.3");
#define RESOLVE(symbol) &&resolve(library, #symbol, &weft_ssl.symbol)
    if (!(library WEFT_SSL_FUNCTIONS(RESOLVE)))
        snprintf(problem, sizeof problem, "%s", dlerror());
    else if (!weft_ssl.OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL))
        snprintf(problem, sizeof problem, "libssl cannot start");
#undef RESOLVE
}

weft_status weft_ssl_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, open_library);
    if (!problem[0])
        return WEFT_OK;
    return weft_fail(
        WEFT_ERR_SYSTEM, WEFT_NO_RANK,
        "encryption needs OpenSSL 3 or 4: %s; install the package libssl3 or openssl-libs",
        problem);
}
