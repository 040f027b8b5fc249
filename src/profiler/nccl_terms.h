/* NCCL's names and numbers for datatypes and ops, which plugins and log parsers expect. */
#ifndef WEFT_PROFILER_NCCL_TERMS_H
#define WEFT_PROFILER_NCCL_TERMS_H

#include "weft/call.h"

/* Such as "ncclFloat32". */
const char *weft_nccl_datatype_name(weft_datatype datatype);

/* The ncclDataType_t and the ncclRedOp_t that the program passed. */
int weft_nccl_datatype_number(weft_datatype datatype);
int weft_nccl_op_number(const struct weft_call *call);

#endif
