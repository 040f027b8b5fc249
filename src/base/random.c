#include "base/random.h"

#include "weft/log.h"

#include <errno.h>
#include <sys/random.h>

weft_status weft_random(void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t got = getrandom((unsigned char *)bytes + done, count - done, 0);
        if (got >= 0)
            done += (size_t)got;
        else if (errno != EINTR)
            return weft_fail(WEFT_ERR_SYSTEM, WEFT_NO_RANK,
                             "cannot get random bytes: %m; allow the getrandom system call");
    }
    return WEFT_OK;
}
