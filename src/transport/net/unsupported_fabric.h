/* Detects a fast network that only a plugin can use, so that a warning can name it. */
#ifndef WEFT_TRANSPORT_NET_UNSUPPORTED_FABRIC_H
#define WEFT_TRANSPORT_NET_UNSUPPORTED_FABRIC_H

/* Gives a phrase such as "an EFA device", or NULL. Reads files below `root`, which may be "". */
const char *weft_unsupported_fabric_find(const char *root);

#endif
