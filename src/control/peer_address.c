/* Writes and reads struct weft_control_address. */
#include "control/internal.h"

#include <stdio.h>

/* Byte offsets. The packed endpoint comes first. */
enum { IDENTITY_AT = WEFT_ENDPOINT_BYTES, KEY_AT = IDENTITY_AT + WEFT_IDENTITY_BYTES };
_Static_assert(KEY_AT + WEFT_KEY_BYTES <= sizeof(struct weft_control_address), "the key fits");

void weft_control_write_address(const struct weft_control *control, uint64_t process,
                                struct weft_control_address *address)
{
    struct weft_identity own = weft_identity_own(control->self.gpu_plus_one - 1);

    own.process = process;
    *address = (struct weft_control_address){{0}};
    if (control->listener)
        weft_endpoint_pack(&control->listener->acceptor.bound, address->bytes);
    weft_identity_pack(&own, address->bytes + IDENTITY_AT);
    memcpy(address->bytes + KEY_AT, control->key, WEFT_KEY_BYTES);
}

const unsigned char *weft_control_key(const struct weft_control *control, int rank)
{
    return control->addresses[rank].bytes + KEY_AT;
}

void weft_control_endpoint(const struct weft_control *control, int rank,
                           struct weft_endpoint *endpoint)
{
    if (!weft_endpoint_unpack(control->addresses[rank].bytes, endpoint))
        endpoint->count = 0;
}

struct weft_identity weft_control_address_identity(const struct weft_control_address *address)
{
    return weft_identity_unpack(address->bytes + IDENTITY_AT);
}

struct weft_identity weft_control_identity(const struct weft_control *control, int rank)
{
    return weft_control_address_identity(&control->addresses[rank]);
}

char *weft_control_name(const struct weft_control *control, int rank,
                        char text[WEFT_CONTROL_NAME_BYTES])
{
    struct weft_identity identity = weft_control_identity(control, rank);
    char who[WEFT_IDENTITY_TEXT_BYTES];

    snprintf(text, WEFT_CONTROL_NAME_BYTES, "rank %d (%s)", rank,
             weft_identity_text(&identity, who));
    return text;
}

bool weft_control_shares_process(const struct weft_control *control, int rank)
{
    return weft_control_identity(control, rank).process ==
           weft_control_identity(control, control->self.rank).process;
}
