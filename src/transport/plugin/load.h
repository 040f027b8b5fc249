/* Finds the plugin that NCCL would use, and the device of it that a rank takes. */
#ifndef WEFT_TRANSPORT_PLUGIN_LOAD_H
#define WEFT_TRANSPORT_PLUGIN_LOAD_H

#include "base/config.h"
#include "transport/net/carrier.h"
#include "transport/plugin/calls.h"

struct weft_plugin_choice {
    struct weft_plugin plugin; /* its context is the process's, which is never finalised */
    const char *path;
    enum weft_pci_distance distance; /* from the rank's GPU */
    int gpu_kinds;                   /* WEFT_PLUGIN_CUDA and _DMABUF, as far as they may be used */
    uint32_t max_bytes;              /* of a message */
};

/*
 * Takes the first plugin of NCCL_NET_PLUGIN that starts, has a device, and has the name that
 * NCCL_NET or the program asks for, if either does. Fills in `offer` in any case. Warns once in a
 * process of each plugin that fails. Plugins stay loaded until the process ends.
 */
bool weft_plugin_choose(const struct weft_net_self *self, struct weft_plugin_choice *choice,
                        struct weft_carrier_offer *offer);

#endif
