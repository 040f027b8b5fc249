/*
 * The list of carriers. To add one, give it a folder in src/transport that defines its
 * struct weft_carrier_ops, and a row here.
 */
#ifndef WEFT_TRANSPORT_NET_CARRIER_TABLE_H
#define WEFT_TRANSPORT_NET_CARRIER_TABLE_H

/*
 * X(ID, ops), best first: a job takes the first carrier that all its ranks can use. The last row
 * is the fallback, which must work on every host.
 */
#define WEFT_CARRIERS(X)                                                                           \
    X(PLUGIN, weft_carrier_plugin)                                                                 \
    X(VERBS, weft_carrier_verbs)                                                                   \
    X(TCP, weft_carrier_tcp)

#define WEFT_CARRIER_ID(id, ops) WEFT_CARRIER_##id,
enum weft_carrier_id {
    WEFT_CARRIERS(WEFT_CARRIER_ID) WEFT_CARRIER_COUNT,
    WEFT_CARRIER_FALLBACK = WEFT_CARRIER_COUNT - 1,
    WEFT_CARRIER_ANY = WEFT_CARRIER_COUNT, /* as a preference: no setting names a carrier */
};
#undef WEFT_CARRIER_ID

#endif
