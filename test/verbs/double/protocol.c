/* What requester and responder make of each packet. */
#include "double.h"

#include <stdio.h>

#define PSN_MASK 0xffffff
#define FULL_MEMBER 0x8000

static const struct port *port_of(const struct pair *pair)
{
    return double_port((struct adapter *)pair->verbs.context, pair->attr.port_num);
}

enum ibv_wc_status double_compose(const struct pair *pair, struct packet *packet)
{
    const struct request *request = double_oldest(&pair->sends);
    const struct port *port = port_of(pair);
    const struct ibv_ah_attr *path = &pair->attr.ah_attr;
    uint32_t left = request->bytes - pair->moved;

    packet->from = pair->verbs.qp_num;
    packet->to = pair->attr.dest_qp_num;
    packet->psn = pair->attr.sq_psn;
    packet->ethernet = port->ethernet;
    packet->rail = port->rail;
    packet->source = port->gids[path->is_global ? path->grh.sgid_index : 0];
    packet->path = *path;
    packet->mtu = pair->attr.path_mtu;
    packet->pkey = port->pkeys[pair->attr.pkey_index];
    packet->opcode = request->opcode;
    packet->solicited = request->flags & IBV_SEND_SOLICITED;
    packet->immediate = request->immediate;
    packet->rkey = request->rkey;
    packet->address = request->remote_address;
    packet->total = request->bytes;
    packet->offset = pair->moved;
    packet->bytes = left < PIECE_BYTES ? left : PIECE_BYTES;

    if (request->lost || ((struct adapter *)pair->verbs.context)->down_until)
        return IBV_WC_RETRY_EXC_ERR;
    if (request->inlined)
        memcpy(packet->payload, request->inlined, request->bytes);
    else if (request->opcode != IBV_WR_RDMA_READ && !double_copy(pair, request, packet, false))
        return IBV_WC_LOC_PROT_ERR;
    return IBV_WC_SUCCESS;
}

static bool has_gid(const struct port *port, const union ibv_gid *value, enum ibv_gid_type type)
{
    for (const struct gid *gid = port->gids; gid < port->gids + MAX_GIDS; gid++)
        if (gid->presence == GID_PRESENT && gid->type == type &&
            memcmp(gid->value.raw, value->raw, sizeof value->raw) == 0)
            return true;
    return false;
}

static void check_addressing(const struct pair *pair, const struct packet *packet)
{
    const struct port *port = port_of(pair);
    const struct ibv_ah_attr *path = &packet->path;
    uint16_t pkey = port->pkeys[pair->attr.pkey_index];
    double_require(packet->ethernet == port->ethernet, "InfiniBand is paired with Ethernet");
    double_require(port->ethernet || path->dlid == port->lid, "a packet for LID %u went to %u",
                   path->dlid, (unsigned)port->lid);
    if (path->is_global)
        double_require(has_gid(port, &path->grh.dgid, packet->source.type),
                       "a packet is for a GID that its port lacks, or has in another RoCE version");
    else
        double_require(!port->grh_required && packet->source.value.global.subnet_prefix ==
                                                  port->gids[0].value.global.subnet_prefix,
                       "a packet needs a GRH to reach its port");
    double_require((pkey | FULL_MEMBER) == (packet->pkey | FULL_MEMBER) &&
                       (pkey | packet->pkey) & FULL_MEMBER,
                   "partition keys %#x and %#x cannot talk", packet->pkey, pkey);
    double_require(packet->mtu == pair->attr.path_mtu, "the ends of a path differ in MTU");
    double_require(((packet->psn ^ pair->attr.rq_psn) & PSN_MASK) == 0,
                   "a packet has sequence number %u, not %u", packet->psn, pair->attr.rq_psn);
}

static enum ibv_wc_status access_memory(struct adapter *adapter, struct pair *pair,
                                        struct packet *packet)
{
    bool reads = packet->opcode == IBV_WR_RDMA_READ;
    unsigned access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    double_require(!reads || pair->attr.max_dest_rd_atomic, "a read needs max_dest_rd_atomic");
    char *memory = double_reach(pair, packet->rkey, true, packet->address, packet->total, access);
    /* An empty access needs no key. */
    if (!(pair->attr.qp_access_flags & access) || (!memory && packet->total)) {
        fprintf(stderr, "verbs double: remote key %#x does not give access to %u bytes at %#llx\n",
                packet->rkey, packet->total, (unsigned long long)packet->address);
        double_raise(adapter, (struct ibv_async_event){.element.qp = &pair->verbs,
                                                       .event_type = IBV_EVENT_QP_ACCESS_ERR});
        return IBV_WC_REM_ACCESS_ERR;
    }
    if (memory && reads)
        double_move(adapter, packet->payload, memory + packet->offset, packet->bytes);
    else if (memory)
        double_move(adapter, memory + packet->offset, packet->payload, packet->bytes);
    return IBV_WC_SUCCESS;
}

static enum ibv_wc_status deliver(struct adapter *adapter, struct pair *pair, struct packet *packet)
{
    bool sends = packet->opcode == IBV_WR_SEND || packet->opcode == IBV_WR_SEND_WITH_IMM;
    bool immediate =
        packet->opcode == IBV_WR_SEND_WITH_IMM || packet->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    enum ibv_wc_status status = sends ? IBV_WC_SUCCESS : access_memory(adapter, pair, packet);
    if (status != IBV_WC_SUCCESS || !(sends || immediate))
        return status;

    const struct request *receive = double_oldest(&pair->receives);
    double_require(receive, "a message found no receive posted");
    if (sends) {
        double_require(packet->total <= receive->bytes, "a send of %u bytes met a receive of %u",
                       packet->total, receive->bytes);
        if (!double_copy(pair, receive, packet, true))
            return IBV_WC_REM_OP_ERR;
    }
    struct ibv_wc wc = {.opcode = sends ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
                        .byte_len = packet->total,
                        .imm_data = immediate ? packet->immediate : 0,
                        .wc_flags = immediate ? IBV_WC_WITH_IMM : 0};
    if (packet->offset + packet->bytes == packet->total)
        double_finish_receive(pair, wc, packet->solicited);
    return IBV_WC_SUCCESS;
}

enum ibv_wc_status double_respond(struct adapter *adapter, struct packet *packet)
{
    struct pair *pair = double_find_pair(adapter, packet->to);
    /* One that has been connected and then reset was ready in time. */
    if (!pair || adapter->down_until || packet->rail != port_of(pair)->rail ||
        pair->verbs.state == IBV_QPS_ERR ||
        (pair->verbs.state == IBV_QPS_RESET && pair->attr.dest_qp_num))
        return IBV_WC_RETRY_EXC_ERR;
    double_require(pair->verbs.state >= IBV_QPS_RTR, "a message came before its peer was in RTR");
    double_require(pair->attr.dest_qp_num == packet->from,
                   "queue pair %#x sent to one that is connected to %#x", packet->from,
                   pair->attr.dest_qp_num);
    check_addressing(pair, packet);
    pair->attr.rq_psn++;
    enum ibv_wc_status status = deliver(adapter, pair, packet);
    if (status != IBV_WC_SUCCESS)
        double_break(pair);
    return status;
}

void double_take_reply(struct pair *pair, struct packet *packet)
{
    const struct request *request = double_oldest(&pair->sends);
    if (packet->status == IBV_WC_SUCCESS && request->opcode == IBV_WR_RDMA_READ &&
        !double_copy(pair, request, packet, true))
        packet->status = IBV_WC_LOC_PROT_ERR;
    if (packet->status != IBV_WC_SUCCESS) {
        double_finish_send(pair, packet->status);
        double_break(pair);
        return;
    }
    pair->attr.sq_psn++;
    pair->moved += packet->bytes;
    if (pair->moved == request->bytes)
        double_finish_send(pair, IBV_WC_SUCCESS);
}
