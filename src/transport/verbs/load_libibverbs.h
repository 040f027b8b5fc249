/*
 * The functions of libibverbs, which is opened at run time. Posting, polling and arming are not
 * listed: the header's inline functions reach those through the device's context.
 */
#ifndef WEFT_TRANSPORT_VERBS_LOAD_LIBIBVERBS_H
#define WEFT_TRANSPORT_VERBS_LOAD_LIBIBVERBS_H

#include <infiniband/verbs.h>

/*
 * X(member, symbol, version). The version matters, since most symbols also exist at 1.0 with other
 * structs. Where the header has a macro that would link us to the library, the function behind it
 * is listed.
 */
#define WEFT_IBV_FUNCTIONS(X)                                                                      \
    X(ack_async_event, ibv_ack_async_event, "1.1")                                                 \
    X(ack_cq_events, ibv_ack_cq_events, "1.1")                                                     \
    X(alloc_pd, ibv_alloc_pd, "1.1")                                                               \
    X(close_device, ibv_close_device, "1.1")                                                       \
    X(create_comp_channel, ibv_create_comp_channel, "1.0")                                         \
    X(create_cq, ibv_create_cq, "1.1")                                                             \
    X(create_qp, ibv_create_qp, "1.1")                                                             \
    X(dealloc_pd, ibv_dealloc_pd, "1.1")                                                           \
    X(dereg_mr, ibv_dereg_mr, "1.1")                                                               \
    X(destroy_comp_channel, ibv_destroy_comp_channel, "1.0")                                       \
    X(destroy_cq, ibv_destroy_cq, "1.1")                                                           \
    X(destroy_qp, ibv_destroy_qp, "1.1")                                                           \
    X(event_type_str, ibv_event_type_str, "1.1")                                                   \
    X(fork_init, ibv_fork_init, "1.1")                                                             \
    X(free_device_list, ibv_free_device_list, "1.1")                                               \
    X(get_async_event, ibv_get_async_event, "1.1")                                                 \
    X(get_cq_event, ibv_get_cq_event, "1.1")                                                       \
    X(get_device_guid, ibv_get_device_guid, "1.1")                                                 \
    X(get_device_list, ibv_get_device_list, "1.1")                                                 \
    X(modify_qp, ibv_modify_qp, "1.1")                                                             \
    X(open_device, ibv_open_device, "1.1")                                                         \
    X(query_device, ibv_query_device, "1.1")                                                       \
    X(query_ece, ibv_query_ece, "1.10")                                                            \
    X(query_gid_ex, _ibv_query_gid_ex, "1.11")                                                     \
    X(query_port, ibv_query_port, "1.1")                                                           \
    X(reg_mr_iova2, ibv_reg_mr_iova2, "1.8")                                                       \
    X(set_ece, ibv_set_ece, "1.10")                                                                \
    X(wc_status_str, ibv_wc_status_str, "1.1")

struct weft_ibv {
#define WEFT_IBV_MEMBER(member, symbol, version) __typeof__(symbol) *(member);
    WEFT_IBV_FUNCTIONS(WEFT_IBV_MEMBER)
#undef WEFT_IBV_MEMBER
    __typeof__(ibv_reg_dmabuf_mr) *reg_dmabuf_mr; /* NULL before rdma-core 34 */
};

extern struct weft_ibv weft_ibv;

/* Fills in `weft_ibv` and returns NULL, or returns why it cannot. */
const char *weft_verbs_load(void);

#endif
