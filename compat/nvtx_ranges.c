#include "nvtx_ranges.h"

#include "convert.h"
#include "nvtx_tool.h"
#include "weft/settings.h"

#include <pthread.h>

#define MOST_FIELDS 7

/* NCCL's number for its enum of ops. Its schemas have those below. */
#define OP_ENUM (WEFT_NVTX_FIRST_ID + 24)

/* A field of a payload, and the member of struct weft_range that has its value. */
struct field {
    const char *name;
    uint64_t type;
    size_t member, bytes;
};

#define FIELD(name, type, member)                                                                  \
    {                                                                                              \
        name, type, offsetof(struct weft_range, member), sizeof(((struct weft_range *)0)->member)  \
    }
#define INT(name, member) FIELD(name, WEFT_NVTX_INT, member)

/* Nsight's reports find the fields by these names. */
#define COMM FIELD("NCCL communicator ID", WEFT_NVTX_UINT64, comm_id)
#define MADE FIELD("NCCL communicator ID", WEFT_NVTX_UINT64, made_id)
#define PARENT FIELD("Parent NCCL communicator ID", WEFT_NVTX_UINT64, comm_id)
#define BYTES FIELD("Message size [bytes]", WEFT_NVTX_SIZE, bytes)
#define OP FIELD("Reduction operation", OP_ENUM, op)
#define ROOT INT("Root", peer)
#define PEER INT("Peer rank", peer)
#define CONTEXT INT("Context ID", context)
#define PLACE INT("No. of ranks", nranks), INT("Rank", rank), INT("CUDA device", device)

static const struct {
    const char *name;
    int schema; /* NCCL's number for it */
    struct field fields[MOST_FIELDS];
} kinds[WEFT_RANGE_KINDS] = {
    [WEFT_ALL_REDUCE] = {"ncclAllReduce", 5, {COMM, BYTES, OP}},
    [WEFT_REDUCE_SCATTER] = {"ncclReduceScatter", 7, {COMM, BYTES, OP}},
    [WEFT_ALL_GATHER] = {"ncclAllGather", 4, {COMM, BYTES}},
    [WEFT_REDUCE] = {"ncclReduce", 8, {COMM, BYTES, ROOT, OP}},
    [WEFT_BROADCAST] = {"ncclBroadcast", 6, {COMM, BYTES, ROOT}},
    [WEFT_ALL_TO_ALL] = {"ncclAlltoAll", 16, {COMM, BYTES}},
    [WEFT_GATHER] = {"ncclGather", 17, {COMM, BYTES, ROOT}},
    [WEFT_SCATTER] = {"ncclScatter", 18, {COMM, BYTES, ROOT}},
    [WEFT_SEND] = {"ncclSend", 9, {COMM, BYTES, PEER}},
    [WEFT_RECV] = {"ncclRecv", 10, {COMM, BYTES, PEER}},
    [WEFT_RANGE_PUT_SIGNAL] = {"ncclPutSignal", 21, {COMM, BYTES, PEER, CONTEXT}},
    [WEFT_RANGE_SIGNAL] = {"ncclSignal", 22, {COMM, PEER, CONTEXT}},
    [WEFT_RANGE_WAIT_SIGNAL] = {"ncclWaitSignal",
                                23,
                                {COMM, INT("Number of peers", count), CONTEXT}},
    [WEFT_RANGE_GROUP_START] = {.name = "ncclGroupStart"},
    [WEFT_RANGE_GROUP_END] = {.name = "ncclGroupEnd"},
    [WEFT_RANGE_INIT_RANK] = {"ncclCommInitRank", 0, {MADE, PLACE}},
    [WEFT_RANGE_INIT_RANK_CONFIG] = {"ncclCommInitRankConfig", 11, {MADE, PLACE}},
    [WEFT_RANGE_INIT_RANK_SCALABLE] = {"ncclCommInitRankScalable", 12, {MADE, PLACE}},
    [WEFT_RANGE_INIT_ALL] = {"ncclCommInitAll", 1, {MADE, INT("No. of devices", nranks)}},
    [WEFT_RANGE_SPLIT] = {"ncclCommSplit",
                          13,
                          {MADE, PARENT, PLACE, INT("Color", colour), INT("Key", key)}},
    [WEFT_RANGE_SHRINK] = {"ncclCommShrink", 15, {COMM, PLACE, INT("num_exclude", count)}},
    [WEFT_RANGE_GROW] = {"ncclCommGrow", 20, {MADE, PARENT, PLACE}},
    [WEFT_RANGE_REVOKE] = {"ncclCommRevoke", 19, {COMM, PLACE}},
    [WEFT_RANGE_FINALIZE] = {"ncclCommFinalize", 14, {COMM}},
    [WEFT_RANGE_DESTROY] = {"ncclCommDestroy", 2, {COMM, PLACE}},
    [WEFT_RANGE_ABORT] = {"ncclCommAbort", 3, {COMM, PLACE}},
};

/* What the tool has been told of each kind. A schema's `id` is 0 if the range has no payload. */
static struct {
    struct weft_nvtx_attributes name;
    struct weft_nvtx_schema schema;
    struct weft_nvtx_field fields[MOST_FIELDS];
} registered[WEFT_RANGE_KINDS];

atomic_bool weft_ranges_may_be_on = true;

/* Every kind lists its 8-byte fields first, so that end to end they lie as in NCCL's structs. */
static void register_kind(int kind)
{
    const struct field *fields = kinds[kind].fields;
    struct weft_nvtx_schema *schema = &registered[kind].schema;
    size_t count = 0, at = 0;

    registered[kind].name = weft_nvtx_tool_name(kinds[kind].name);
    for (; count < MOST_FIELDS && fields[count].name; at += fields[count++].bytes)
        registered[kind].fields[count] = (struct weft_nvtx_field){
            .type = fields[count].type, .name = fields[count].name, .offset = at};
    *schema = (struct weft_nvtx_schema){.given = WEFT_NVTX_SCHEMA_GIVEN,
                                        .type = WEFT_NVTX_SCHEMA_IS_STATIC,
                                        .fields = registered[kind].fields,
                                        .field_count = count,
                                        .payload_bytes = (at + 7) / 8 * 8,
                                        .id = WEFT_NVTX_FIRST_ID + (uint64_t)kinds[kind].schema};
    if (count == 0 || !weft_nvtx_tool_add_schema(schema))
        schema->id = 0;
}

static void open_ranges(void)
{
    static const struct weft_nvtx_enum_value values[] = {{"Sum", ncclSum, 0},
                                                         {"Product", ncclProd, 0},
                                                         {"Max", ncclMax, 0},
                                                         {"Min", ncclMin, 0},
                                                         {"Avg", ncclAvg, 0}};
    static const struct weft_nvtx_enum ops = {.given = WEFT_NVTX_ENUM_GIVEN,
                                              .values = values,
                                              .value_count = sizeof values / sizeof *values,
                                              .bytes = sizeof(int),
                                              .id = OP_ENUM};
    struct weft_setting_value disabled;

    weft_settings_read(weft_settings_find("NCCL_NVTX_DISABLE"), &disabled);
    if (disabled.number || !weft_nvtx_tool_open()) {
        atomic_store(&weft_ranges_may_be_on, false);
        return;
    }
    weft_nvtx_tool_add_enum(&ops);
    for (int kind = 0; kind < WEFT_RANGE_KINDS; kind++)
        register_kind(kind);
}

/* Gives the communicator's ID, or 0 if it has none yet. The entry point reports a bad handle. */
static uint64_t read_comm(ncclComm_t comm, struct weft_range *range)
{
    struct weft_comm_info info;

    weft_log_withhold(true);
    weft_status status = comm ? weft_comm_query(weft_nccl_handle(comm), &info) : WEFT_ERR_ARGUMENT;
    weft_log_withhold(false);
    if (status != WEFT_OK)
        return 0;
    range->nranks = info.nranks;
    range->rank = info.rank;
    range->device = info.device;
    return info.fingerprint;
}

struct packed {
    struct weft_nvtx_payload payload;
    uint64_t data[MOST_FIELDS];
};

static const struct weft_nvtx_payload *pack(const struct weft_range *range, struct packed *packed)
{
    const struct weft_nvtx_schema *schema = &registered[range->kind].schema;
    const struct field *fields = kinds[range->kind].fields;

    *packed = (struct packed){.payload = {schema->id, schema->payload_bytes, packed->data}};
    for (size_t i = 0; i < schema->field_count; i++)
        memcpy((char *)packed->data + schema->fields[i].offset,
               (const char *)range + fields[i].member, fields[i].bytes);
    return schema->id ? &packed->payload : NULL;
}

struct weft_range *weft_range_push(struct weft_range *range)
{
    static pthread_once_t opened = PTHREAD_ONCE_INIT;
    struct packed packed;

    pthread_once(&opened, open_ranges);
    if (!weft_ranges_are_wanted())
        return NULL;
    range->comm_id = read_comm(range->comm, range);
    weft_nvtx_tool_push(registered[range->kind].name, range->made ? NULL : pack(range, &packed));
    return range;
}

/* An init that ends later, in a group or in the background, has no ID yet, and so no payload. */
void weft_range_pop(struct weft_range *range)
{
    struct weft_range child = *range;
    struct packed packed;

    if (range->made)
        child.made_id = range->made_id =
            read_comm(__atomic_load_n(range->made, __ATOMIC_RELAXED), &child);
    /* As in NCCL, a split gives the rank's place in the parent, and the others that in the child.
     */
    weft_nvtx_tool_pop(
        range->made_id ? pack(range->kind == WEFT_RANGE_SPLIT ? range : &child, &packed) : NULL);
}
