/* Weft cannot encrypt, and never sends in the clear what a program asked to have encrypted. */
#ifndef WEFT_COMPAT_ENCRYPTION_H
#define WEFT_COMPAT_ENCRYPTION_H

#include "convert.h"

/* For calls that open connections. Fails while the program's latest request is to encrypt. */
weft_status weft_nccl_allow_plaintext(const char *function);

#endif
