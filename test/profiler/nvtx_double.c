/*
 * An NVTX tool that writes each range as a line of text, with its payload decoded by the schema
 * that the library registered. It is built with NVTX's own headers, and so checks the library's
 * mirror of them. WEFT_TEST_NVTX=plain makes it take no payloads, and =refuse makes its init fail.
 */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExtPayload.h>

#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_SCHEMAS 32

/* A test reads these. */
char nvtx_double_lines[1 << 14];
int nvtx_double_inits;

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);
int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static nvtxPayloadSchemaAttr_t schemas[MOST_SCHEMAS];
static nvtxPayloadEnumAttr_t ops;
static const nvtxPayloadEntryTypeInfo_t *types;
static _Thread_local char line[512];

#define APPEND(text, ...) snprintf((text) + strlen(text), sizeof(text) - strlen(text), __VA_ARGS__)

static int is_mode(const char *mode)
{
    const char *chosen = getenv("WEFT_TEST_NVTX");

    return chosen && strcmp(chosen, mode) == 0;
}

static nvtxDomainHandle_t create_domain(const char *name)
{
    return (nvtxDomainHandle_t)name;
}

static nvtxStringHandle_t add_string(nvtxDomainHandle_t domain, const char *text)
{
    assert(domain);
    return (nvtxStringHandle_t)text;
}

static uint64_t add_schema(nvtxDomainHandle_t domain, const nvtxPayloadSchemaAttr_t *schema)
{
    uint64_t index = schema->schemaId - NVTX_PAYLOAD_SCHEMA_ID_STATIC_START;

    assert(domain && index < MOST_SCHEMAS && !schemas[index].schemaId);
    assert(schema->type == NVTX_PAYLOAD_SCHEMA_TYPE_STATIC);
    assert(schema->fieldMask ==
           (NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
            NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES |
            NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_STATIC_SIZE | NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID));
    schemas[index] = *schema;
    return schema->schemaId;
}

static uint64_t add_enum(nvtxDomainHandle_t domain, const nvtxPayloadEnumAttr_t *given)
{
    assert(domain && given->sizeOfEnum == sizeof(int));
    assert(given->fieldMask ==
           (NVTX_PAYLOAD_ENUM_ATTR_FIELD_ENTRIES | NVTX_PAYLOAD_ENUM_ATTR_FIELD_NUM_ENTRIES |
            NVTX_PAYLOAD_ENUM_ATTR_FIELD_SIZE | NVTX_PAYLOAD_ENUM_ATTR_FIELD_SCHEMA_ID));
    ops = *given;
    return given->schemaId;
}

static void write_field(const nvtxPayloadSchemaEntry_t *field, const nvtxPayloadData_t *payload)
{
    int is_op = field->type == ops.schemaId;
    nvtxPayloadEntryTypeInfo_t type = types[is_op ? NVTX_PAYLOAD_ENTRY_TYPE_INT : field->type];
    const char *at = (const char *)payload->payload + field->offset;

    assert(field->offset % type.align == 0 && field->offset + type.size <= payload->size);
    APPEND(line, ", %s=", field->name);
    if (is_op) {
        for (size_t i = 0; i < ops.numEntries; i++)
            if (ops.entries[i].value == *(const unsigned *)at)
                APPEND(line, "%s", ops.entries[i].name);
    } else if (field->type == NVTX_PAYLOAD_ENTRY_TYPE_INT) {
        APPEND(line, "%d", *(const int *)at);
    } else {
        assert(field->type == NVTX_PAYLOAD_ENTRY_TYPE_UINT64 ||
               field->type == NVTX_PAYLOAD_ENTRY_TYPE_SIZE);
        APPEND(line, "%zu", *(const size_t *)at);
    }
}

static void write_payload(const nvtxPayloadData_t *payload)
{
    const nvtxPayloadSchemaAttr_t *schema =
        &schemas[payload->schemaId - NVTX_PAYLOAD_SCHEMA_ID_STATIC_START];

    assert(payload->size == schema->payloadStaticSize);
    for (size_t i = 0; i < schema->numEntries; i++)
        write_field(&schema->entries[i], payload);
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range)
{
    assert(!line[0] && range->version == NVTX_VERSION && range->size == sizeof *range);
    assert(range->messageType == NVTX_MESSAGE_TYPE_REGISTERED);
    APPEND(line, "%s:%s", (const char *)domain, (const char *)range->message.registered);
    if (range->payloadType == NVTX_PAYLOAD_UNKNOWN)
        return 0;
    assert(range->payloadType == NVTX_PAYLOAD_TYPE_EXT && range->reserved0 == 1);
    write_payload((const nvtxPayloadData_t *)range->payload.ullValue);
    return 0;
}

static int pop(nvtxDomainHandle_t domain)
{
    assert(domain && line[0]);
    pthread_mutex_lock(&lock);
    APPEND(nvtx_double_lines, "%s\n", line);
    pthread_mutex_unlock(&lock);
    line[0] = '\0';
    return 0;
}

static int pop_with_payload(nvtxDomainHandle_t domain, const nvtxPayloadData_t *payload,
                            size_t count)
{
    assert(count == 1);
    write_payload(payload);
    return pop(domain);
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    static const unsigned sizes[] = {[NVTX_CB_MODULE_CORE] = NVTX_CBID_CORE_SIZE,
                                     [NVTX_CB_MODULE_CUDA] = NVTX_CBID_CUDA_SIZE,
                                     [NVTX_CB_MODULE_OPENCL] = NVTX_CBID_OPENCL_SIZE,
                                     [NVTX_CB_MODULE_CUDART] = NVTX_CBID_CUDART_SIZE,
                                     [NVTX_CB_MODULE_CORE2] = NVTX_CBID_CORE2_SIZE,
                                     [NVTX_CB_MODULE_SYNC] = NVTX_CBID_SYNC_SIZE};
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    const NvtxExportTableVersionInfo *version = get_table(NVTX_ETID_VERSIONINFO);
    NvtxFunctionTable table = NULL;
    unsigned size = 0;

    nvtx_double_inits++;
    assert(callbacks->struct_size == sizeof *callbacks && version->struct_size == sizeof *version);
    version->SetInjectionNvtxVersion(NVTX_VERSION);
    for (int module = NVTX_CB_MODULE_CORE; module <= NVTX_CB_MODULE_SYNC; module++) {
        int found = callbacks->GetModuleFunctionTable(module, &table, &size);

        assert(found && size == sizes[module] && table[size - 1] && !table[size]);
    }
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, NULL);
    *table[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *table[NVTX_CBID_CORE2_DomainRegisterStringA] = (NvtxFunctionPointer)add_string;
    *table[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *table[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    return !is_mode("refuse");
}

int InitializeInjectionNvtxExtension(nvtxExtModuleInfo_t *module)
{
    intptr_t *slots = module->segments[0].functionSlots;

    assert(module->structSize == sizeof *module && module->moduleId == NVTX_EXT_PAYLOAD_MODULEID);
    types = module->extInfo;
    assert(types[0].size == NVTX_PAYLOAD_ENTRY_TYPE_INFO_ARRAY_SIZE);
    assert(types[NVTX_PAYLOAD_ENTRY_TYPE_LONGDOUBLE].size == sizeof(long double));
    slots[NVTX3EXT_CBID_nvtxPayloadSchemaRegister] = (intptr_t)add_schema;
    slots[NVTX3EXT_CBID_nvtxPayloadEnumRegister] = (intptr_t)add_enum;
    slots[NVTX3EXT_CBID_nvtxRangePopPayload] = (intptr_t)pop_with_payload;
    return !is_mode("plain");
}
