/* Writes and reads struct weft_control_address. */
#include "base/config.h"
#include "control/internal.h"

#include <stdio.h>
#include <unistd.h>

/* Byte offsets. The packed endpoint comes first. */
enum {
    PID_AT = WEFT_ENDPOINT_BYTES,
    HOST_AT = PID_AT + 4,
    KEY_AT = HOST_AT + WEFT_CONTROL_HOST_BYTES
};
_Static_assert(KEY_AT + WEFT_KEY_BYTES == sizeof(struct weft_control_address), "the key ends it");

void weft_control_write_address(const struct weft_control *control,
                                struct weft_control_address *address)
{
    char host[WEFT_SETTING_TEXT_MAX] = "";

    if (!*weft_config_text(WEFT_SETTING_HOSTID, host))
        gethostname(host, sizeof host - 1);
    *address = (struct weft_control_address){{0}};
    if (control->listener)
        weft_endpoint_pack(&control->listener->acceptor.bound, address->bytes);
    weft_put32(address->bytes + PID_AT, (uint32_t)getpid());
    memcpy(address->bytes + HOST_AT, host, strnlen(host, WEFT_CONTROL_HOST_BYTES));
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

char *weft_control_host(const struct weft_control *control, int rank,
                        char text[WEFT_CONTROL_HOST_BYTES + 1])
{
    memcpy(text, control->addresses[rank].bytes + HOST_AT, WEFT_CONTROL_HOST_BYTES);
    text[WEFT_CONTROL_HOST_BYTES] = '\0';
    return text;
}

char *weft_control_name(const struct weft_control *control, int rank,
                        char text[WEFT_CONTROL_NAME_BYTES])
{
    char host[WEFT_CONTROL_HOST_BYTES + 1];

    snprintf(text, WEFT_CONTROL_NAME_BYTES, "rank %d (host %s, pid %u)", rank,
             weft_control_host(control, rank, host),
             weft_get32(control->addresses[rank].bytes + PID_AT));
    return text;
}

bool weft_control_shares_process(const struct weft_control *control, int rank)
{
    return memcmp(&control->addresses[rank], &control->addresses[control->self.rank], KEY_AT) == 0;
}
