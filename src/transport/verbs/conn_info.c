#include "transport/verbs/conn_info.h"

#include "base/bytes.h"

#include <string.h>

/* Offsets in a hello, in each of its ports, and in the description of a queue pair. */
enum { RANGE_AT = 0, RANGE_BYTES_AT = 8, POOL_AT = 16, POOL_BYTES_AT = 24, FABRIC_AT = 32 };
enum { QPS_AT = FABRIC_AT + 1, RAILS_AT, COUNT_AT, PORTS_AT };
enum { RATE_AT = 16, FAILED_AT = 20, RAIL_AT = 24, PLANE_AT = 26, INDEX_AT = 28 };
enum { DISTANCE_AT = INDEX_AT + 1, UP_AT, OWN_AT, PORT_BYTES };
enum { MAX_MESSAGE_AT = 16, NUMBER_AT = 20, PSN_AT = 24, RKEY_AT = 28, TABLE_RKEY_AT = 32 };
enum { TABLE_AT = 36, VENDOR_AT = 44, OPTIONS_AT = 48, LID_AT = 52, MTU_AT = 54, GRH_AT };

_Static_assert(PORTS_AT + PORT_BYTES * WEFT_VERBS_PORTS_MAX == WEFT_VERBS_HELLO_BYTES &&
                   GRH_AT + 1 == WEFT_VERBS_QP_INFO_BYTES,
               "the offsets must fill the messages");

void weft_verbs_hello_write(const struct weft_verbs_hello *hello,
                            unsigned char bytes[WEFT_VERBS_HELLO_BYTES])
{
    memset(bytes, 0, WEFT_VERBS_HELLO_BYTES);
    weft_put64(bytes + RANGE_AT, hello->range_address);
    weft_put64(bytes + RANGE_BYTES_AT, hello->range_bytes);
    weft_put64(bytes + POOL_AT, hello->pool_address);
    weft_put64(bytes + POOL_BYTES_AT, hello->pool_bytes);
    bytes[FABRIC_AT] = hello->fabric;
    bytes[QPS_AT] = hello->qps_per_path;
    bytes[RAILS_AT] = hello->keeps_rails;
    bytes[COUNT_AT] = hello->count;
    for (size_t i = 0; i < hello->count; i++) {
        const struct weft_verbs_port *port = &hello->ports[i];
        unsigned char *at = bytes + PORTS_AT + i * PORT_BYTES;

        memcpy(at, port->address.gid.raw, sizeof port->address.gid.raw);
        weft_put32(at + RATE_AT, port->rate);
        weft_put32(at + FAILED_AT, hello->failed[i]);
        weft_put16(at + RAIL_AT, port->rail);
        weft_put16(at + PLANE_AT, port->plane);
        at[INDEX_AT] = port->index;
        at[DISTANCE_AT] = (uint8_t)port->distance;
        at[UP_AT] = port->is_up;
        at[OWN_AT] = port->is_own;
    }
}

bool weft_verbs_hello_read(const unsigned char bytes[WEFT_VERBS_HELLO_BYTES],
                           struct weft_verbs_hello *hello)
{
    *hello = (struct weft_verbs_hello){.range_address = weft_get64(bytes + RANGE_AT),
                                       .range_bytes = weft_get64(bytes + RANGE_BYTES_AT),
                                       .pool_address = weft_get64(bytes + POOL_AT),
                                       .pool_bytes = weft_get64(bytes + POOL_BYTES_AT),
                                       .fabric = bytes[FABRIC_AT],
                                       .qps_per_path = bytes[QPS_AT],
                                       .keeps_rails = bytes[RAILS_AT] != 0,
                                       .count = bytes[COUNT_AT]};
    if (hello->fabric < WEFT_VERBS_INFINIBAND || hello->fabric > WEFT_VERBS_ROCE ||
        hello->qps_per_path < 1 || hello->count < 1 || hello->count > WEFT_VERBS_PORTS_MAX)
        return false;
    for (size_t i = 0; i < hello->count; i++) {
        const unsigned char *at = bytes + PORTS_AT + i * PORT_BYTES;

        if (at[DISTANCE_AT] > WEFT_PCI_ANYWHERE)
            return false;
        hello->ports[i] = (struct weft_verbs_port){.rate = weft_get32(at + RATE_AT),
                                                   .rail = weft_get16(at + RAIL_AT),
                                                   .plane = weft_get16(at + PLANE_AT),
                                                   .index = at[INDEX_AT],
                                                   .distance = at[DISTANCE_AT],
                                                   .is_up = at[UP_AT] != 0,
                                                   .is_own = at[OWN_AT] != 0};
        memcpy(hello->ports[i].address.gid.raw, at, sizeof(union ibv_gid));
        hello->failed[i] = weft_get32(at + FAILED_AT);
    }
    return true;
}

static bool share_family(const struct weft_verbs_hello *own, const struct weft_verbs_hello *peer)
{
    for (int i = 0; i < own->count; i++)
        for (int j = 0; j < peer->count; j++)
            if (weft_gid_is_ipv4(&own->ports[i].address.gid) ==
                weft_gid_is_ipv4(&peer->ports[j].address.gid))
                return true;
    return false;
}

const char *weft_verbs_hello_mismatch(const struct weft_verbs_hello *own,
                                      const struct weft_verbs_hello *peer)
{
    if (peer->fabric != own->fabric)
        return "one of us has InfiniBand and the other Ethernet; choose adapters with NCCL_IB_HCA";
    if (!share_family(own, peer))
        return "one of our GIDs is IPv4 and the other IPv6; set NCCL_IB_ADDR_FAMILY";
    if (peer->range_bytes != own->range_bytes)
        return "our mailboxes differ in size; use the same settings in every process";
    if (peer->pool_bytes != own->pool_bytes)
        return "our pools differ in size; use the same settings in every process";
    return NULL;
}

void weft_verbs_qp_info_write(const struct weft_verbs_qp_info *info,
                              unsigned char bytes[WEFT_VERBS_QP_INFO_BYTES])
{
    memcpy(bytes, info->address.gid.raw, sizeof info->address.gid.raw);
    weft_put32(bytes + MAX_MESSAGE_AT, info->address.max_message);
    weft_put32(bytes + NUMBER_AT, info->number);
    weft_put32(bytes + PSN_AT, info->first_psn);
    weft_put32(bytes + RKEY_AT, info->rkey);
    weft_put32(bytes + TABLE_RKEY_AT, info->table_rkey);
    weft_put64(bytes + TABLE_AT, info->table_address);
    weft_put32(bytes + VENDOR_AT, info->ece_vendor);
    weft_put32(bytes + OPTIONS_AT, info->ece_options);
    weft_put16(bytes + LID_AT, info->address.lid);
    bytes[MTU_AT] = info->address.mtu;
    bytes[GRH_AT] = info->address.needs_grh;
}

bool weft_verbs_qp_info_read(const unsigned char bytes[WEFT_VERBS_QP_INFO_BYTES],
                             struct weft_verbs_qp_info *info)
{
    *info =
        (struct weft_verbs_qp_info){.address = {.mtu = bytes[MTU_AT],
                                                .needs_grh = bytes[GRH_AT] != 0,
                                                .lid = weft_get16(bytes + LID_AT),
                                                .max_message = weft_get32(bytes + MAX_MESSAGE_AT)},
                                    .number = weft_get32(bytes + NUMBER_AT),
                                    .first_psn = weft_get32(bytes + PSN_AT),
                                    .rkey = weft_get32(bytes + RKEY_AT),
                                    .table_rkey = weft_get32(bytes + TABLE_RKEY_AT),
                                    .table_address = weft_get64(bytes + TABLE_AT),
                                    .ece_vendor = weft_get32(bytes + VENDOR_AT),
                                    .ece_options = weft_get32(bytes + OPTIONS_AT)};
    memcpy(info->address.gid.raw, bytes, sizeof info->address.gid.raw);
    return info->address.mtu >= IBV_MTU_256 && info->address.mtu <= IBV_MTU_4096 &&
           info->address.max_message >= WEFT_ID_BYTES;
}
