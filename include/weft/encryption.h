/* The process's pre-shared key. While it has one, every TCP connection uses TLS. */
#ifndef WEFT_ENCRYPTION_H
#define WEFT_ENCRYPTION_H

#include "weft/types.h"

/* Sets the program's key, which comes before that of WEFT_KEY_FILE. NULL takes it back. */
weft_status weft_encryption_set(const char *key);

/* Call before making an ID or a communicator. Reads WEFT_KEY_FILE, unless that is not needed. */
weft_status weft_encryption_prepare(void);

#endif
