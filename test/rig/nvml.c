/* Doubles of the functions of libnvidia-ml.so.1 that Weft calls. Toolkits may lack nvml.h. */
#include "double.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum result { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND = 6 };
enum { REMOTE_GPU = 0, REMOTE_SWITCH = 2 };

#define MOST_NVLINKS 18
#define NVSWITCH_DEVICE_ID 0x22a3

/* nvmlPciInfo_t. */
struct pci_info {
    char legacy_bus_id[16];
    unsigned domain, bus, device, pci_device_id, pci_subsystem_id;
    char bus_id[32];
};

static atomic_bool is_started;

static enum result init(void)
{
    is_started = true;
    return SUCCESS;
}

/* A handle is the GPU's description. The domain may have four digits, as from CUDA, or eight. */
static enum result handle_by_bus_id(const char *bus_id, const struct rig_gpu **handle)
{
    const struct rig_machine *machine = rig_machine();

    if (!is_started)
        return UNINITIALIZED;
    bus_id += strncmp(bus_id, "00000000:", 9) == 0 ? 4 : 0;
    for (int gpu = 0; gpu < machine->gpu_count; gpu++)
        if (strcasecmp(bus_id, rig_bus_id(machine, gpu)) == 0 &&
            (machine->view != RIG_SEES_ONE || gpu == rig_gpu_of(0))) {
            *handle = &machine->gpus[gpu];
            return SUCCESS;
        }
    return NOT_FOUND;
}

static enum result check_link(unsigned link)
{
    if (link >= MOST_NVLINKS)
        return INVALID_ARGUMENT;
    return link < (unsigned)rig_machine()->nvlinks ? SUCCESS : NOT_SUPPORTED;
}

static enum result link_state(const struct rig_gpu *gpu, unsigned link, int *is_active)
{
    if (check_link(link) == SUCCESS)
        *is_active = rig_machine()->has_nvswitch || gpu->nvlink_partner != RIG_NONE;
    return check_link(link);
}

static enum result remote_type(const struct rig_gpu *gpu, unsigned link, int *type)
{
    if (check_link(link) == SUCCESS)
        *type = gpu->nvlink_partner == RIG_NONE ? REMOTE_SWITCH : REMOTE_GPU;
    return check_link(link);
}

static enum result remote_pci_info(const struct rig_gpu *gpu, unsigned link, struct pci_info *info)
{
    const struct rig_machine *machine = rig_machine();
    bool is_switch = gpu->nvlink_partner == RIG_NONE;

    if (check_link(link) != SUCCESS)
        return check_link(link);
    *info = (struct pci_info){
        .bus = rig_bus_of(is_switch ? rig_nvswitch_bus_id(rig_nvswitch_of_link((int)link))
                                    : rig_bus_id(machine, gpu->nvlink_partner)),
        .pci_device_id = (is_switch ? NVSWITCH_DEVICE_ID : machine->pci_device_id) << 16 | 0x10de};
    snprintf(info->legacy_bus_id, sizeof info->legacy_bus_id, "0000:%02X:00.0", info->bus & 0xff);
    snprintf(info->bus_id, sizeof info->bus_id, "00000000:%02X:00.0", info->bus);
    return SUCCESS;
}

void *rig_nvml_function(const char *name)
{
    static const struct {
        const char *name;
        void *function;
    } known[] = {
        {"nvmlInit_v2", (void *)init},
        {"nvmlDeviceGetHandleByPciBusId_v2", (void *)handle_by_bus_id},
        {"nvmlDeviceGetNvLinkState", (void *)link_state},
        {"nvmlDeviceGetNvLinkRemoteDeviceType", (void *)remote_type},
        {"nvmlDeviceGetNvLinkRemotePciInfo_v2", (void *)remote_pci_info},
    };

    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcmp(name, known[i].name) == 0)
            return known[i].function;
    return NULL;
}
