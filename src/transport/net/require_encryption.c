#include "transport/net/require_encryption.h"

#include "base/config.h"
#include "transport/net/carrier.h"
#include "weft/log.h"

#include <stdatomic.h>
#include <strings.h>
#include <unistd.h>

weft_status weft_carrier_prefer_encrypted(const struct weft_net_self *self, uint8_t *preference)
{
    static _Atomic(pid_t) warned_by; /* a pid, so that a forked child gives its own warning */
    char text[WEFT_SETTING_TEXT_MAX];
    bool is_set = weft_config_text(WEFT_SETTING_NET, text)[0] != '\0';
    const char *name = is_set || !self->wanted ? text : self->wanted;

    *preference = WEFT_CARRIER_FALLBACK;
    if (name[0] && strcasecmp(name, weft_carriers[WEFT_CARRIER_FALLBACK]->nccl_name) != 0)
        return weft_fail(WEFT_ERR_USAGE, self->rank,
                         "encryption is on, but %s=%s asks for a network that is not encrypted; "
                         "set NCCL_NET=Socket, or turn encryption off",
                         is_set ? "NCCL_NET" : "netName", name);
    if (!name[0] && self->rank == 0 && atomic_exchange(&warned_by, getpid()) != getpid())
        weft_log_warning(self->rank,
                         "encryption is on, so using TCP between hosts: RDMA and network plugins "
                         "are not encrypted; set NCCL_NET=Socket to accept that");
    weft_log_info(self->rank, "TCP connections are encrypted with TLS 1.3");
    return WEFT_OK;
}
