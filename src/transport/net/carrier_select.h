/* Picks the carrier that all ranks of a job will use. */
#ifndef WEFT_TRANSPORT_NET_CARRIER_SELECT_H
#define WEFT_TRANSPORT_NET_CARRIER_SELECT_H

#include "base/config.h"
#include "transport/net/handle.h"

/* NCCL_NET, which is read into `text`, or else the program's netName, or else "". */
const char *weft_carrier_wanted_name(const struct weft_net_self *self,
                                     char text[WEFT_SETTING_TEXT_MAX]);

/* Whether a plugin with that name drives InfiniBand and RoCE, as the verbs carrier does. */
bool weft_carrier_names_verbs(const char *name);

/* Gives the enum weft_carrier_id of that name. Any that is not Weft's own is a plugin's. */
weft_status weft_carrier_read_preference(const struct weft_net_self *self, uint8_t *preference);

/*
 * Every rank gets the same `*chosen` from the same handles. `own` is what our handle was written
 * from. Warns, once in a process, if the job passes over a faster network that a rank has.
 */
weft_status weft_carrier_select(const struct weft_net_self *self, const struct weft_net_info *own,
                                const struct weft_net_handle *handles,
                                enum weft_carrier_id *chosen);

#endif
