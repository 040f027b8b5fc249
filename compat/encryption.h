/* Weft never sends in clear text what a program asked to have encrypted. */
#ifndef WEFT_COMPAT_ENCRYPTION_H
#define WEFT_COMPAT_ENCRYPTION_H

#include "convert.h"

/* For calls that open connections. Fails if encryption was asked for, and cannot be had. */
weft_status weft_nccl_prepare_encryption(const char *function);

#endif
