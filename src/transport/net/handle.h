/* Packs and unpacks a rank's network handle: how to reach it, and which carriers it can use. */
#ifndef WEFT_TRANSPORT_NET_HANDLE_H
#define WEFT_TRANSPORT_NET_HANDLE_H

#include "io/address.h"
#include "io/handshake.h"
#include "transport/net/carrier_table.h"
#include "transport/net/types.h"

struct weft_net_info {
    uint8_t preference; /* enum weft_carrier_id, from NCCL_NET or netName */
    /* By carrier: the kind of fabric, which all ranks must share; 0 if the rank cannot use it. */
    uint8_t fabrics[WEFT_CARRIER_FALLBACK];
    uint16_t timeout_s;
    unsigned char key[WEFT_KEY_BYTES]; /* the secret that peers' handshakes must carry */
    struct weft_endpoint endpoint;
    struct {
        /* Names the device, from 1; 0 if no stripe (extra TCP connection) may use it. */
        uint8_t number;
        /* Its subnet is routed by another device, so stripes must connect to `shadowed_port`. */
        bool is_shadowed;
    } interfaces[WEFT_ADDRESSES_MAX]; /* one for each of the endpoint's addresses */
    uint16_t shadowed_port;
    bool has_adapter;  /* for verbs, even if it is unusable; a handle does not hold this */
    char why_not[200]; /* why verbs, or else the plugin, is unusable; a handle may cut it short */
};

void weft_net_handle_write(const struct weft_net_info *info, struct weft_net_handle *handle);

/* The handle's `key`, without unpacking the rest. */
const unsigned char *weft_net_handle_key(const struct weft_net_handle *handle);

/* Returns false if the handle is damaged. */
bool weft_net_handle_read(const struct weft_net_handle *handle, struct weft_net_info *info);

#endif
