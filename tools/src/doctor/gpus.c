/* The GPUs, seen without making a context on any. */
#include "checks.h"
#include "findings.h"

#include "driver/cuda.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

/*
 * The kernel module's line is like "NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.65.06 ...".
 */
static void show_driver(void)
{
    char line[WEFT_SYSFS_TEXT_BYTES];
    const char *release = strchr(weft_sysfs_read(line, "/proc/driver/nvidia/version"), '.');

    while (release && release > line && release[-1] != ' ')
        release--;
    release = release ? release : "unknown";
    doctor_findings_fact("driver: %.*s, which serves this build's CUDA %d",
                         (int)strcspn(release, " "), release, CUDA_VERSION / 1000);
}

static void show_gpu(int ordinal, CUdevice gpu, char bus[16])
{
    char name[128] = "";

    WEFT_CUDA(WEFT_NO_RANK, DeviceGetName, name, sizeof name, gpu);
    WEFT_CUDA(WEFT_NO_RANK, DeviceGetPCIBusId, bus, 16, gpu);
    doctor_findings_fact("GPU %d: %s, sm_%d%d, %d SMs, bus %s, MPS %s", ordinal, name,
                         weft_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                         weft_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                         weft_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), bus,
                         weft_cuda_attribute(gpu, WEFT_CUDA_MPS_ENABLED) ? "on" : "off");
    if (!weft_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        doctor_findings_fact("GPU %d cannot export its memory, so its data passes through the host",
                             ordinal);
    if (weft_cuda_attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) == CU_COMPUTEMODE_PROHIBITED)
        doctor_findings_problem("GPU %d allows no computing; run `nvidia-smi -c DEFAULT` as root",
                                ordinal);
}

static void show_sharing(CUdevice gpu)
{
    if (weft_config_number(WEFT_SETTING_EXECUTOR) != WEFT_EXECUTOR_AUTO)
        doctor_findings_fact("picks the executor that WEFT_EXECUTOR names");
    else if (weft_cuda_attribute(gpu, WEFT_CUDA_MPS_ENABLED))
        doctor_findings_fact("picks the spin executor, because under MPS all ranks run at once");
    else
        doctor_findings_fact(
            "picks the spin executor, or stream for processes that share a GPU, "
            "because they take turns; under `nvidia-cuda-mps-control -d` they would not");
}

void doctor_gpus(struct doctor_machine *machine)
{
    CUdevice gpus[DOCTOR_MAX_GPUS];
    cpu_set_t cpus;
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
    show_driver();
    for (int ordinal = 0; ordinal < count && ordinal < DOCTOR_MAX_GPUS; ordinal++) {
        if (WEFT_CUDA(WEFT_NO_RANK, DeviceGet, &gpus[ordinal], ordinal) != WEFT_OK ||
            weft_site_describe(WEFT_NO_RANK, ordinal, true, &machine->sites[ordinal], &cpus) !=
                WEFT_OK)
            return;
        show_gpu(ordinal, gpus[ordinal], machine->buses[machine->gpus++]);
    }
    show_sharing(gpus[0]);
}
