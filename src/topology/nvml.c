#include "topology/nvml.h"

#include "base/pci_address.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

/* Not every CUDA toolkit has nvml.h, so we declare the little that we use. Calls return 0 if OK. */
enum { ERROR_INVALID_ARGUMENT = 2, ERROR_NOT_SUPPORTED = 3 };
enum { REMOTE_GPU = 0, REMOTE_CPU = 1, REMOTE_SWITCH = 2, REMOTE_UNKNOWN = 0xff };

struct pci_info {
    char short_bus[16];
    unsigned domain, bus, device, ids[2];
    char long_bus[32];
};

static struct {
    int (*find_gpu)(const char *bus, void **gpu);
    int (*link_state)(void *gpu, unsigned link, int *is_active);
    int (*remote_type)(void *gpu, unsigned link, int *type);
    int (*remote_pci)(void *gpu, unsigned link, struct pci_info *info);
} nvml;

struct answer {
    struct answer *next;
    uint64_t address;
    struct weft_nvlinks nvlinks;
    const char *problem;
};

static pthread_once_t opened = PTHREAD_ONCE_INIT;
static const char *problem;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct answer *answers;

static bool resolve(void *library, const char *name, void *slot)
{
    return (*(void **)slot = dlsym(library, name));
}

static void open_nvml(void)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    int (*init)(void) = NULL;

    if (!library)
        problem = "libnvidia-ml.so.1 cannot be loaded";
    else if (!resolve(library, "nvmlInit_v2", &init) ||
             !resolve(library, "nvmlDeviceGetHandleByPciBusId_v2", &nvml.find_gpu) ||
             !resolve(library, "nvmlDeviceGetNvLinkState", &nvml.link_state) ||
             !resolve(library, "nvmlDeviceGetNvLinkRemoteDeviceType", &nvml.remote_type) ||
             !resolve(library, "nvmlDeviceGetNvLinkRemotePciInfo_v2", &nvml.remote_pci))
        problem = "libnvidia-ml.so.1 is too old";
    else if (init() != 0)
        problem = "NVML does not start";
}

/*
 * Adds an active NVLink to the list. Returns false if it may lead to a GPU that NVML does not name.
 * A virtual machine is often not shown its NVSwitches, whose address then has all bits set.
 */
static bool add_link(void *gpu, unsigned link, uint64_t own, struct weft_nvlinks *nvlinks)
{
    struct pci_info info = {0};
    int is_active = 0, type = REMOTE_UNKNOWN;
    int error = nvml.link_state(gpu, link, &is_active);

    if (!error && !is_active)
        return true;
    if (nvml.remote_type(gpu, link, &type) != 0)
        type = REMOTE_UNKNOWN;
    if (type == REMOTE_CPU)
        return true;
    /* Only these two errors mean that the GPU has no such link. */
    if (type == REMOTE_UNKNOWN && error)
        return error == ERROR_INVALID_ARGUMENT || error == ERROR_NOT_SUPPORTED;
    if (type != REMOTE_SWITCH && nvml.remote_pci(gpu, link, &info) != 0)
        return false;
    if (type == REMOTE_SWITCH || (type == REMOTE_UNKNOWN && info.device > 31))
        return weft_nvlinks_add(nvlinks, own, WEFT_NVSWITCH);
    return type == REMOTE_GPU && info.device <= 31 && (info.domain || info.bus || info.device) &&
           weft_nvlinks_add(nvlinks, own, weft_pci_address(info.domain, info.bus, info.device, 0));
}

static void ask(const char *bus, struct answer *answer)
{
    void *gpu = NULL;

    if (nvml.find_gpu(bus, &gpu) != 0) {
        answer->problem = "NVML does not find the GPU";
        return;
    }
    for (unsigned link = 0; link < WEFT_MAX_NVLINKS; link++)
        if (!add_link(gpu, link, answer->address, &answer->nvlinks))
            answer->problem = "NVML does not say where the GPU's NVLinks lead";
}

/* What NVML says of the GPU at `bus`, which is asked once and kept. NULL if there is no memory. */
static const struct answer *answer_for(const char *bus)
{
    uint64_t address = weft_pci_address_parse(bus);
    struct answer *answer = answers;

    while (answer && answer->address != address)
        answer = answer->next;
    if (!answer && (answer = malloc(sizeof *answer))) {
        *answer = (struct answer){.next = answers, .address = address};
        ask(bus, answer);
        answers = answer;
    }
    return answer;
}

const char *weft_nvml_list_nvlinks(const char *bus, struct weft_nvlinks *nvlinks)
{
    nvlinks->count = 0;
    pthread_once(&opened, open_nvml);
    if (problem)
        return problem;
    pthread_mutex_lock(&lock);
    const struct answer *answer = answer_for(bus);
    pthread_mutex_unlock(&lock);
    if (!answer)
        return "there is no memory to ask NVML";
    *nvlinks = answer->nvlinks;
    return answer->problem;
}
