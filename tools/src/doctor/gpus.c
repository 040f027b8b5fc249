/* The GPUs, seen without making a context on any. */
#include "checks.h"
#include "findings.h"

#include "base/derived_settings.h"
#include "driver/cuda.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* 0 where the driver does not know the attribute. */
static int attribute(CUdevice gpu, CUdevice_attribute which)
{
    int value = 0;
    weft_cuda.DeviceGetAttribute(&value, which, gpu);
    return value;
}

static void explain_absence(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");

    if (visible)
        doctor_findings_fact("CUDA_VISIBLE_DEVICES=%s",
                             visible[strspn(visible, "0123456789,- ")] ? DOCTOR_HIDDEN : visible);
    doctor_findings_fact("none, so buffers are host memory");
    if (weft_config_number(WEFT_SETTING_DEVICE) == WEFT_DEVICE_GPU)
        doctor_findings_problem("WEFT_DEVICE is gpu, but there is no GPU; unset it, or check "
                                "`nvidia-smi`");
    else if (!visible && access("/proc/driver/nvidia/version", F_OK) == 0)
        doctor_findings_problem("NVIDIA's kernel module is loaded, but CUDA shows no GPU; check "
                                "`nvidia-smi` and that libcuda.so.1 is the driver's and not the "
                                "toolkit's stub, or for Docker pass `--gpus all`");
}

static void show_gpu(int ordinal, CUdevice gpu, char bus[16])
{
    char name[128] = "";

    WEFT_CUDA(WEFT_NO_RANK, DeviceGetName, name, sizeof name, gpu);
    WEFT_CUDA(WEFT_NO_RANK, DeviceGetPCIBusId, bus, 16, gpu);
    doctor_findings_fact("GPU %d: %s, sm_%d%d, %d SMs, bus %s, MPS %s", ordinal, name,
                         attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                         attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                         attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), bus,
                         attribute(gpu, WEFT_CUDA_MPS_ENABLED) ? "on" : "off");
    if (!attribute(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        doctor_findings_fact("GPU %d cannot export its memory, so its data passes through the host",
                             ordinal);
    if (attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) == CU_COMPUTEMODE_PROHIBITED)
        doctor_findings_problem("GPU %d allows no computing; run `nvidia-smi -c DEFAULT` as root",
                                ordinal);
}

static void show_peers(const CUdevice *gpus, int count)
{
    const char *detour =
        weft_config_number(WEFT_SETTING_SHM_DISABLE) ? "the network" : "host memory";
    enum weft_pci_distance level = weft_settings_peer_level();
    bool complete = true;

    for (int from = 0; from < count; from++) {
        char list[4 * DOCTOR_MAX_GPUS] = "";
        for (int to = 0; to < count; to++) {
            int can = 0;
            if (to == from)
                continue;
            WEFT_CUDA(WEFT_NO_RANK, DeviceCanAccessPeer, &can, gpus[from], gpus[to]);
            if (can)
                snprintf(list + strlen(list), sizeof list - strlen(list), " %d", to);
            complete = complete && can;
        }
        doctor_findings_fact("GPU %d has peer access to:%s", from, *list ? list : " none");
    }
    if (level == WEFT_PCI_SAME_DEVICE)
        doctor_findings_fact(
            "picks %s between GPUs, because NCCL_P2P_DISABLE or NCCL_P2P_LEVEL forbids peer access",
            detour);
    else if (level != WEFT_PCI_ANYWHERE)
        doctor_findings_fact(
            "picks direct writes between GPUs that have peer access and are within "
            "NCCL_P2P_LEVEL, and %s between the rest",
            detour);
    else if (complete)
        doctor_findings_fact("picks direct writes between GPUs, because all have peer access");
    else
        doctor_findings_fact("picks %s between GPUs without peer access, and direct writes "
                             "between the rest; `nvidia-smi topo -p2p w` says why",
                             detour);
}

static void show_sharing(CUdevice gpu)
{
    if (weft_config_number(WEFT_SETTING_EXECUTOR) != WEFT_EXECUTOR_AUTO)
        doctor_findings_fact("picks the executor that WEFT_EXECUTOR names");
    else if (attribute(gpu, WEFT_CUDA_MPS_ENABLED))
        doctor_findings_fact("picks the spin executor, because under MPS all ranks run at once");
    else
        doctor_findings_fact(
            "picks the spin executor, or stream for processes that share a GPU, "
            "because they take turns; under `nvidia-cuda-mps-control -d` they would not");
}

void doctor_gpus(struct doctor_machine *machine)
{
    CUdevice gpus[DOCTOR_MAX_GPUS];
    bool has_gpu = false;
    int count = 0;

    doctor_findings_section("GPUs");
    if (weft_config_number(WEFT_SETTING_DEVICE) == WEFT_DEVICE_HOST) {
        doctor_findings_fact("not looked for, because WEFT_DEVICE is host");
        return;
    }
    if (weft_cuda_open(WEFT_NO_RANK, &has_gpu) != WEFT_OK ||
        (has_gpu && WEFT_CUDA(WEFT_NO_RANK, DeviceGetCount, &count) != WEFT_OK))
        return;
    if (count <= 0) {
        explain_absence();
        return;
    }
    doctor_findings_fact("this build needs a driver for CUDA %d, and has one", CUDA_VERSION / 1000);
    for (int ordinal = 0; ordinal < count && ordinal < DOCTOR_MAX_GPUS; ordinal++) {
        if (WEFT_CUDA(WEFT_NO_RANK, DeviceGet, &gpus[ordinal], ordinal) != WEFT_OK)
            return;
        show_gpu(ordinal, gpus[ordinal], machine->buses[machine->gpus++]);
    }
    if (machine->gpus > 1)
        show_peers(gpus, machine->gpus);
    show_sharing(gpus[0]);
}
