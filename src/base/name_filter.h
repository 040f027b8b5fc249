/*
 * Matches a device name against a list as in NCCL_SOCKET_IFNAME or NCCL_IB_HCA: [^][=]name,... A
 * name is a prefix, unless = asks for whole names. ^ excludes the names.
 */
#ifndef WEFT_BASE_NAME_FILTER_H
#define WEFT_BASE_NAME_FILTER_H

enum {
    WEFT_NAME_FILTER_REFUSED = -2,
    WEFT_NAME_FILTER_UNNAMED = -1, /* admitted, as the list is empty or excludes only others */
};

/*
 * The index of the first word of `filter` that admits `name`, or else WEFT_NAME_FILTER_REFUSED or
 * _UNNAMED. Unless `port` is 0, a word may read name:port, and further fields may follow.
 */
int weft_name_filter_index(const char *filter, const char *name, int port);

/* In word `index` of `filter`, the number after its `field`th colon; -1 if there is none. */
long weft_name_filter_field(const char *filter, int index, int field);

#endif
