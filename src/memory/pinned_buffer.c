#include "memory/pinned_buffer.h"

#include "base/sizes.h"
#include "memory/shm.h"

#include <unistd.h>

weft_status weft_pinned_buffer_create(int rank, const struct weft_device *device, size_t bytes,
                                      struct weft_region **region, char **address)
{
    int fd = -1;
    weft_status status = weft_shm_create(rank, weft_round_up(bytes, WEFT_PAGE_BYTES), region, &fd);

    if (fd >= 0)
        close(fd);
    WEFT_TRY(status);
    weft_shm_place(*region, device);
    *address = (*region)->base;
    return device ? weft_shm_pin(rank, *region, 0, (*region)->bytes, address) : WEFT_OK;
}
