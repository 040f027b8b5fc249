/* The all-gather and the barrier that init's stages use, over the bootstrap's tree. */
#include "comm/init/setup.h"

#include "base/bytes.h"
#include "bootstrap/bootstrap.h"

#include <stdlib.h>
#include <string.h>

weft_status weft_setup_allgather(const struct weft_setup *setup, const void *mine, size_t bytes,
                                 void *all)
{
    size_t total = bytes * (size_t)setup->comm->nranks;
    unsigned char record[WEFT_BOOTSTRAP_RECORD_MAX] = {0}, *records = malloc(total);
    uint64_t word = 0;

    memcpy(all, &records, sizeof records);
    if (!records)
        return weft_fail(WEFT_ERR_SYSTEM, setup->comm->rank, "out of memory");
    for (size_t at = 0; at < bytes; at += 8) {
        memcpy(&word, (const char *)mine + at, 8);
        weft_put64(record + at, word);
    }
    if (setup->bootstrap)
        WEFT_TRY(weft_bootstrap_allgather(setup->bootstrap, record, records, bytes));
    for (size_t at = 0; at < total; at += 8) {
        word = weft_get64(setup->bootstrap ? records + at : record + at);
        memcpy(records + at, &word, 8);
    }
    return WEFT_OK;
}

weft_status weft_setup_barrier(const struct weft_setup *setup)
{
    char nothing = 0;

    return setup->bootstrap ? weft_bootstrap_allgather(setup->bootstrap, &nothing, &nothing, 0)
                            : WEFT_OK;
}
