#ifndef WEFT_COMM_GROUP_H
#define WEFT_COMM_GROUP_H

#include "weft/weft.h"

/* Connects a new rank: now, or at the end of this thread's open group. */
weft_status weft_group_init(weft_handle handle);

#endif
