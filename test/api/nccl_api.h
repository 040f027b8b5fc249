/* nccl.h, and what its older releases lack. */
#ifndef TEST_NCCL_API_H
#define TEST_NCCL_API_H

#include "../../compat/abi.h"

#endif
