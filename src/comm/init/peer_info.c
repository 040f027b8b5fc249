#include "comm/init/peer_info.h"

#include "base/config.h"
#include "base/derived_settings.h"
#include "base/random.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The hash is FNV-1a. */
#define HASH_SEED 0xcbf29ce484222325
static uint64_t hash(uint64_t state, const char *text)
{
    for (; *text; text++)
        state = (state ^ (unsigned char)*text) * 0x100000001b3;
    return state;
}

/* The host name tells containers apart. The boot ID tells apart machines of the same name. */
static uint64_t machine_identity(const char *name)
{
    char boot[64] = "";
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

    if (fd >= 0) {
        if (read(fd, boot, sizeof boot - 1) < 0)
            boot[0] = 0;
        close(fd);
    }
    return hash(hash(HASH_SEED, name), boot);
}

/* Our network namespace. Memory is shared over abstract sockets, which do not cross namespaces. */
static uint64_t network_identity(void)
{
    struct stat status;

    return stat("/proc/self/ns/net", &status) == 0 ? status.st_ino : 0;
}

/*
 * Memory is handed only to processes of the same user. Each rank may have a user namespace of its
 * own, so this is the user's number outside it.
 */
static uint64_t user_identity(void)
{
    FILE *map = fopen("/proc/self/uid_map", "re");
    uint64_t user = geteuid();
    char line[64], *at;

    while (map && fgets(line, sizeof line, map)) {
        uint64_t inside = strtoull(line, &at, 10), outside = strtoull(at, &at, 10);

        if (user - inside < strtoull(at, NULL, 10)) {
            user += outside - inside;
            break;
        }
    }
    if (map)
        fclose(map);
    return user;
}

/* Equal for ranks that can share memory. NCCL_HOSTID replaces only the host name in it. */
static uint64_t host_identity(const char *hostname)
{
    char name[WEFT_SETTING_TEXT_MAX];

    weft_config_text(WEFT_SETTING_HOSTID, name);
    return machine_identity(*name ? name : hostname) ^ network_identity() ^ user_identity() << 32;
}

/* Names this process by its PID, which repeats in containers, plus a salt, which forks inherit. */
static weft_status process_identity(uint64_t *identity)
{
    static _Atomic uint64_t salt;
    uint64_t unset = 0, fresh = 0;

    WEFT_TRY(weft_random(&fresh, sizeof fresh));
    atomic_compare_exchange_strong(&salt, &unset, fresh | 1);
    *identity = atomic_load(&salt) + (uint64_t)getpid();
    return WEFT_OK;
}

static void list_cpus(struct weft_peer_info *info)
{
    cpu_set_t cpus;

    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0) {
        memset(info->cpus, 0xff, sizeof info->cpus);
        return;
    }
    for (int cpu = 0; cpu < CPU_SETSIZE && cpu < 8 * WEFT_PEER_INFO_CPU_BYTES; cpu++)
        if (CPU_ISSET(cpu, &cpus))
            info->cpus[cpu / 64] |= (uint64_t)1 << cpu % 64;
}

weft_status weft_peer_info_make(const struct weft_comm *comm, struct weft_peer_info *info)
{
    const struct weft_device *device = comm->device;
    char hostname[HOST_NAME_MAX + 1] = "";

    gethostname(hostname, sizeof hostname - 1);
    *info = (struct weft_peer_info){
        .host = host_identity(hostname),
        .machine = machine_identity(hostname),
        .first_epoch = (uint64_t)weft_config_number(WEFT_SETTING_FIRST_EPOCH),
        .send_mib = (uint64_t)weft_config_number(WEFT_SETTING_SEND_MIB),
        .rules = weft_path_rules_read(device && device->exports_memory),
    };
    list_cpus(info);
    if (device) {
        struct weft_block_limits limits = weft_settings_block_limits(
            (struct weft_block_limits){comm->options.min_blocks, comm->options.max_blocks});

        info->has_gpu = true;
        info->context = device->context_id;
        memcpy(info->uuid, &device->uuid, sizeof info->uuid);
        info->sms = (uint64_t)device->sms;
        info->under_mps = device->under_mps;
        info->executor = (uint64_t)weft_config_number(WEFT_SETTING_EXECUTOR);
        info->min_blocks = (uint64_t)limits.least;
        info->max_blocks = (uint64_t)limits.most;
    }
    WEFT_TRY(weft_random(&info->nonce, sizeof info->nonce));
    return process_identity(&info->process);
}
