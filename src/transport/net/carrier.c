/* The table of carriers, and the handshake and socket options of their TCP connections. */
#include "transport/net/carrier.h"

#include "base/config.h"
#include "base/descriptor.h"
#include "base/sizes.h"
#include "io/handshake.h"
#include "transport/net/handle.h"
#include "weft/log.h"

#include <ctype.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>

#define ROW(id, ops) [WEFT_CARRIER_##id] = &(ops),
const struct weft_carrier_ops *const weft_carriers[WEFT_CARRIER_COUNT] = {WEFT_CARRIERS(ROW)};

static bool adopt(struct weft_carrier_env *env, int probe, const char *name)
{
    return strlen(name) < sizeof env->congestion && weft_tcp_set_congestion(probe, name) &&
           snprintf(env->congestion, sizeof env->congestion, "%s", name) > 0;
}

/*
 * Avoids BBR, which paces each connection at the share of the link that it last had. Shares change
 * many times in a call, so that leaves links idle. Reno is always allowed, but CUBIC may not be.
 */
void weft_carrier_choose_congestion(struct weft_carrier_env *env)
{
    char wanted[WEFT_SETTING_TEXT_MAX], usual[WEFT_TCP_CONGESTION_MAX] = "";
    int probe = weft_descriptor_socket(AF_INET, SOCK_STREAM);

    if (probe < 0)
        return;
    getsockopt(probe, IPPROTO_TCP, TCP_CONGESTION, usual, &(socklen_t){sizeof usual - 1});
    for (char *letter = weft_config_text(WEFT_SETTING_TCP_CONGESTION, wanted); *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    if (wanted[0] && !adopt(env, probe, wanted))
        weft_log_warning(
            env->self->rank,
            "ignoring WEFT_TCP_CONGESTION=%s: this kernel lacks it or does not allow it; "
            "see `sysctl net.ipv4.tcp_allowed_congestion_control`",
            wanted);
    if (!env->congestion[0] && strncmp(usual, "bbr", 3) == 0 && !adopt(env, probe, "cubic"))
        adopt(env, probe, "reno");
    weft_descriptor_close(probe);
}

const unsigned char *weft_carrier_key(const struct weft_carrier_env *env, int rank)
{
    return weft_net_handle_key(&env->handles[rank]);
}

/* One send is enough, since a new socket has room for the whole handshake. */
bool weft_carrier_answer_handshake(const struct weft_carrier_env *env, int peer, int socket)
{
    unsigned char handshake[WEFT_HANDSHAKE_BYTES];

    weft_handshake_write(weft_carrier_key(env, peer), env->self->rank, peer, handshake);
    return weft_tcp_send(socket, handshake, sizeof handshake) == sizeof handshake;
}

/* Each side relies on the other's keepalives, so the shorter timeout sets their rate. */
void weft_carrier_tune(const struct weft_carrier_env *env, int peer, int socket)
{
    struct weft_net_info info;

    weft_net_handle_read(&env->handles[peer], &info);
    weft_tcp_keep_probing(socket, (int)weft_min(env->timeout_s, info.timeout_s), env->timeout_s);
    if (env->congestion[0])
        weft_tcp_set_congestion(socket, env->congestion);
}
