/*
 * Profilers tell communication from compute by a kernel's name, so each of ours starts as NCCL's
 * do. Comments and tests leave the prefix out: they call ncclDevKernel_weft_run weft_run.
 */
#ifndef WEFT_DRIVER_KERNEL_NAME_H
#define WEFT_DRIVER_KERNEL_NAME_H

#define WEFT_KERNEL_PREFIX "ncclDevKernel_"

#endif
