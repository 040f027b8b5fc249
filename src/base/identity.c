#include "base/identity.h"

#include "base/bytes.h"
#include "base/config.h"
#include "base/environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Byte offsets in a packed identity. */
enum { PID_AT = 8, JOB_RANK_AT = 12, GPU_AT = 16, HOST_AT = 18 };

void weft_name_copy(char *to, size_t room, const char *name, size_t length)
{
    length = strnlen(name, length);
    if (length >= room)
        for (length = room - 1; length > 0 && (name[length] & 0xc0) == 0x80;)
            length--;
    memcpy(to, name, length);
    to[length] = '\0';
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)to[i] < ' ' || to[i] == 0x7f)
            to[i] = '?';
}

/* The innermost launcher comes first, since srun or mpirun may start one torchrun on each host. */
static int32_t job_rank(void)
{
    static const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK",
                                            "SLURM_PROCID"};

    for (size_t i = 0; i < sizeof variables / sizeof *variables; i++) {
        const char *text = weft_getenv(variables[i]);
        char *end = NULL;
        long rank = text ? strtol(text, &end, 10) : -1;

        if (rank >= 0 && rank <= INT32_MAX && end != text && end[strspn(end, " \t\r\n")] == '\0')
            return (int32_t)rank;
    }
    return -1;
}

struct weft_identity weft_identity_own(int gpu)
{
    struct weft_identity own = {
        .pid = (uint32_t)getpid(), .job_rank = job_rank(), .gpu = (int16_t)gpu};
    char host[WEFT_SETTING_TEXT_MAX] = "";

    if (!*weft_config_text(WEFT_SETTING_HOSTID, host))
        gethostname(host, sizeof host - 1);
    weft_name_copy(own.host, sizeof own.host, host, sizeof host);
    return own;
}

void weft_identity_pack(const struct weft_identity *identity,
                        unsigned char bytes[WEFT_IDENTITY_BYTES])
{
    memset(bytes, 0, WEFT_IDENTITY_BYTES);
    weft_put64(bytes, identity->process);
    weft_put32(bytes + PID_AT, identity->pid);
    weft_put32(bytes + JOB_RANK_AT, (uint32_t)identity->job_rank);
    weft_put16(bytes + GPU_AT, (uint16_t)identity->gpu);
    memcpy(bytes + HOST_AT, identity->host, strlen(identity->host));
}

struct weft_identity weft_identity_unpack(const unsigned char bytes[WEFT_IDENTITY_BYTES])
{
    struct weft_identity identity = {.process = weft_get64(bytes),
                                     .pid = weft_get32(bytes + PID_AT),
                                     .job_rank = (int32_t)weft_get32(bytes + JOB_RANK_AT),
                                     .gpu = (int16_t)weft_get16(bytes + GPU_AT)};

    weft_name_copy(identity.host, sizeof identity.host, (const char *)bytes + HOST_AT,
                   WEFT_HOST_NAME_BYTES);
    return identity;
}

char *weft_identity_text(const struct weft_identity *identity, char text[WEFT_IDENTITY_TEXT_BYTES])
{
    size_t room = WEFT_IDENTITY_TEXT_BYTES;
    size_t used = (size_t)snprintf(text, room, "host %s, pid %u", identity->host, identity->pid);

    if (identity->gpu >= 0)
        used += (size_t)snprintf(text + used, room - used, ", GPU %d", identity->gpu);
    if (identity->job_rank >= 0)
        snprintf(text + used, room - used, ", job rank %d", identity->job_rank);
    return text;
}
