/* Entry points for registered buffers, windows and one-sided calls. */
#include "convert.h"
#include "weft/buffers.h"

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buff, size_t size, void **handle)
{
    weft_status status = weft_nccl_need(__func__, "handle", handle);

    if (status == WEFT_OK)
        status = weft_buffer_register(weft_nccl_handle(comm), buff, size, (weft_handle *)handle);
    return weft_nccl_result(status);
}
WEFT_PROFILING_ALIAS(ncclCommRegister);

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle)
{
    return weft_nccl_result(weft_buffer_deregister(weft_nccl_handle(comm), (weft_handle)handle));
}
WEFT_PROFILING_ALIAS(ncclCommDeregister);
