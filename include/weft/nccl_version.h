/* The NCCL release whose host API Weft has, and which it reports. */
#ifndef WEFT_NCCL_VERSION_H
#define WEFT_NCCL_VERSION_H

#define WEFT_NCCL_MAJOR 2
#define WEFT_NCCL_MINOR 32
#define WEFT_NCCL_PATCH 7

/* The number that ncclGetVersion gives. */
#define WEFT_NCCL_VERSION (WEFT_NCCL_MAJOR * 10000 + WEFT_NCCL_MINOR * 100 + WEFT_NCCL_PATCH)

/* The same as a string literal, with dots between the three numbers. */
#define WEFT_NCCL_RELEASE WEFT_NCCL_DOTTED(WEFT_NCCL_MAJOR, WEFT_NCCL_MINOR, WEFT_NCCL_PATCH)
#define WEFT_NCCL_DOTTED(major, minor, patch) WEFT_NCCL_QUOTED(major, minor, patch)
#define WEFT_NCCL_QUOTED(major, minor, patch) #major "." #minor "." #patch

#endif
