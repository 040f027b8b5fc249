#include "profiler/nccl_terms.h"

static const struct {
    const char *name;
    int number;
} datatypes[WEFT_DATATYPE_COUNT] = {
    [WEFT_INT8] = {"ncclInt8", 0},
    [WEFT_UINT8] = {"ncclUint8", 1},
    [WEFT_INT32] = {"ncclInt32", 2},
    [WEFT_UINT32] = {"ncclUint32", 3},
    [WEFT_INT64] = {"ncclInt64", 4},
    [WEFT_UINT64] = {"ncclUint64", 5},
    [WEFT_FLOAT16] = {"ncclFloat16", 6},
    [WEFT_FLOAT32] = {"ncclFloat32", 7},
    [WEFT_FLOAT64] = {"ncclFloat64", 8},
    [WEFT_BFLOAT16] = {"ncclBfloat16", 9},
    [WEFT_FLOAT8E4M3] = {"ncclFloat8e4m3", 10},
    [WEFT_FLOAT8E5M2] = {"ncclFloat8e5m2", 11},
};

const char *weft_nccl_datatype_name(weft_datatype datatype)
{
    return datatypes[datatype].name;
}

int weft_nccl_datatype_number(weft_datatype datatype)
{
    return datatypes[datatype].number;
}

int weft_nccl_op_number(const struct weft_call *call)
{
    static const int numbers[WEFT_OP_COUNT] = {
        [WEFT_SUM] = 0, [WEFT_PROD] = 1, [WEFT_MAX] = 2,
        [WEFT_MIN] = 3, [WEFT_AVG] = 4,  [WEFT_PREMUL_SUM] = 5};

    return numbers[call->op] + (call->op == WEFT_PREMUL_SUM ? call->premul : 0);
}
