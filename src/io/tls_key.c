/* Takes the pre-shared key from the program or from WEFT_KEY_FILE. */
#include "weft/encryption.h"

#include "base/config.h"
#include "base/fork.h"
#include "io/tls_context.h"
#include "weft/log.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define KEY_MIN_BYTES 32 /* as in NCCL */
#define FILE_MAX_BYTES 4096
#define BYTE_ORDER_MARK "\ufeff"
#define MAKE_A_KEY "make one with `openssl rand -hex 32`"

WEFT_FORK_SAFE_MUTEX(lock, WEFT_FORK_LEVEL_HANDLES, (void)0)

static bool is_from_program;
static char path_in_use[WEFT_SETTING_TEXT_MAX]; /* a file is read once, since it may be a pipe */

/* Drops a byte-order mark, line ends, and blanks around the key. Returns the new length. */
static size_t trim(char *text, size_t bytes)
{
    size_t mark = strlen(BYTE_ORDER_MARK), kept = 0;

    for (size_t i = bytes >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0; i < bytes;
         i++)
        if (text[i] != '\r' && text[i] != '\n' && (kept || (text[i] != ' ' && text[i] != '\t')))
            text[kept++] = text[i];
    while (kept && (text[kept - 1] == ' ' || text[kept - 1] == '\t'))
        kept--;
    return kept;
}

static weft_status use_text(const char *path, char *text, size_t bytes)
{
    if (bytes > FILE_MAX_BYTES)
        return weft_fail(WEFT_ERR_USAGE, WEFT_NO_RANK,
                         "WEFT_KEY_FILE=%s is over %d bytes, too long for a key; " MAKE_A_KEY, path,
                         FILE_MAX_BYTES);
    bytes = trim(text, bytes);
    for (size_t i = 0; i < bytes; i++)
        if (text[i] < ' ' || text[i] > '~')
            return weft_fail(WEFT_ERR_USAGE, WEFT_NO_RANK,
                             "WEFT_KEY_FILE=%s is not printable ASCII: it may be binary or UTF-16; "
                             "save the key as plain text, or " MAKE_A_KEY,
                             path);
    if (bytes < KEY_MIN_BYTES)
        return weft_fail(WEFT_ERR_USAGE, WEFT_NO_RANK,
                         "WEFT_KEY_FILE=%s has %zu characters, but a key needs %d; " MAKE_A_KEY,
                         path, bytes, KEY_MIN_BYTES);
    return weft_tls_set_key(text, bytes);
}

/* Reads without stdio, whose buffer could not be wiped. */
static weft_status use_file(const char *path)
{
    char text[FILE_MAX_BYTES + 1];
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t count = -1;
    size_t bytes = 0;

    while (fd >= 0 && (count = TEMP_FAILURE_RETRY(read(fd, text + bytes, sizeof text - bytes))) > 0)
        bytes += (size_t)count;
    /* The path is not shown here, since it may be a key that was set by mistake. */
    weft_status status = count < 0 ? weft_fail(WEFT_ERR_USAGE, WEFT_NO_RANK,
                                               "cannot read the file that WEFT_KEY_FILE names: %m; "
                                               "every host needs the key at that path")
                                   : use_text(path, text, bytes);
    explicit_bzero(text, sizeof text);
    if (fd >= 0)
        close(fd);
    return status;
}

static weft_status follow_setting(bool has_other_key)
{
    char path[WEFT_SETTING_TEXT_MAX];

    if (strcmp(weft_config_text(WEFT_SETTING_KEY_FILE, path), path_in_use) == 0 && !has_other_key)
        return WEFT_OK;
    WEFT_TRY(path[0] ? use_file(path) : weft_tls_set_key(NULL, 0));
    memcpy(path_in_use, path, strlen(path) + 1);
    return WEFT_OK;
}

weft_status weft_encryption_set(const char *key)
{
    if (key && strlen(key) < KEY_MIN_BYTES)
        return weft_fail(WEFT_ERR_ARGUMENT, WEFT_NO_RANK,
                         "the encryption key has %zu bytes, but needs %d; " MAKE_A_KEY, strlen(key),
                         KEY_MIN_BYTES);
    pthread_mutex_lock(&lock);
    weft_status status = key ? weft_tls_set_key(key, strlen(key)) : follow_setting(is_from_program);
    if (status == WEFT_OK)
        is_from_program = key != NULL;
    pthread_mutex_unlock(&lock);
    return status;
}

weft_status weft_encryption_prepare(void)
{
    pthread_mutex_lock(&lock);
    weft_status status = is_from_program ? WEFT_OK : follow_setting(false);
    pthread_mutex_unlock(&lock);
    return status;
}
