/*
 * What each end of a verbs link sends on its socket: a hello, from which both choose the paths, and
 * then a description of each queue pair that it has made for them.
 */
#ifndef WEFT_TRANSPORT_VERBS_CONN_INFO_H
#define WEFT_TRANSPORT_VERBS_CONN_INFO_H

#include "transport/verbs/port_select.h"

#define WEFT_VERBS_QPS_MAX 16
#define WEFT_VERBS_HELLO_BYTES (36 + 32 * WEFT_VERBS_PORTS_MAX)
#define WEFT_VERBS_QP_INFO_BYTES 56

struct weft_verbs_hello {
    /* The part of the sender's inbox that is for the receiver. */
    uint64_t range_address, range_bytes;
    uint64_t pool_address, pool_bytes;
    uint8_t fabric;
    uint8_t qps_per_path;
    bool keeps_rails; /* the sender assumes that no switch joins the rails */
    uint8_t count;
    struct weft_verbs_port ports[WEFT_VERBS_PORTS_MAX]; /* only what paths.c needs is sent */
    /* By port: a bit for each of the receiver's ports to which a path has lately failed. */
    uint32_t failed[WEFT_VERBS_PORTS_MAX];
};

struct weft_verbs_qp_info {
    struct weft_verbs_address address;
    uint32_t number, first_psn;
    uint32_t rkey; /* for the whole inbox, pool included */
    /* Where to read this port's rkeys for registered buffers. Address 0: a key holds its rkey. */
    uint32_t table_rkey;
    uint64_t table_address;
    uint32_t ece_vendor, ece_options; /* the vendor is 0 without ECE */
};

void weft_verbs_hello_write(const struct weft_verbs_hello *hello,
                            unsigned char bytes[WEFT_VERBS_HELLO_BYTES]);
void weft_verbs_qp_info_write(const struct weft_verbs_qp_info *info,
                              unsigned char bytes[WEFT_VERBS_QP_INFO_BYTES]);

/* These two return false if the message is damaged. */
bool weft_verbs_hello_read(const unsigned char bytes[WEFT_VERBS_HELLO_BYTES],
                           struct weft_verbs_hello *hello);
bool weft_verbs_qp_info_read(const unsigned char bytes[WEFT_VERBS_QP_INFO_BYTES],
                             struct weft_verbs_qp_info *info);

/* Returns NULL, or why the two ranks can never connect. */
const char *weft_verbs_hello_mismatch(const struct weft_verbs_hello *own,
                                      const struct weft_verbs_hello *peer);

#endif
