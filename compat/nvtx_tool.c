#include "nvtx_tool.h"

#include "weft/log.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <wchar.h>

#define MOST_FUNCTIONS 16

/* How many functions each module has. A tool may refuse a library that lacks any of the modules. */
static const unsigned function_counts[] = {0, 16, 9, 15, 7, 16, 7};
#define MODULES (sizeof function_counts / sizeof *function_counts)

static void *functions[MODULES][MOST_FUNCTIONS], **addresses[MODULES][MOST_FUNCTIONS + 1];
static void *payload_functions[WEFT_NVTX_PAYLOAD_FUNCTIONS];
static void **const domain_functions = functions[WEFT_NVTX_MODULE_DOMAINS];
static void *domain;

static int get_module(int module, void ****table, unsigned *count)
{
    if (module < 1 || module >= (int)MODULES)
        return 0;
    for (unsigned i = 1; i < function_counts[module]; i++)
        addresses[module][i] = &functions[module][i];
    if (table)
        *table = addresses[module];
    if (count)
        *count = function_counts[module];
    return 1;
}

static void ignore_tool_version(uint32_t version)
{
    (void)version;
}

static const void *get_table(uint32_t id)
{
    static const struct weft_nvtx_modules modules = {sizeof modules, get_module};
    static const struct weft_nvtx_version version = {sizeof version, WEFT_NVTX_VERSION, 0,
                                                     ignore_tool_version};

    if (id == WEFT_NVTX_TABLE_MODULES)
        return &modules;
    return id == WEFT_NVTX_TABLE_VERSION ? &version : NULL;
}

static void open_payloads(void *tool)
{
#define TYPE(type)                                                                                 \
    {                                                                                              \
        sizeof(type), _Alignof(type)                                                               \
    }
#define BOTH_SIGNS(type) TYPE(type), TYPE(type)
    /* In NVTX's order. C11 has no char8_t, and the last two are char16_t and char32_t. */
    static const struct weft_nvtx_type_layout types[28] = {{28, sizeof *types},
                                                           BOTH_SIGNS(char),
                                                           BOTH_SIGNS(short),
                                                           BOTH_SIGNS(int),
                                                           BOTH_SIGNS(long),
                                                           BOTH_SIGNS(int64_t),
                                                           BOTH_SIGNS(int8_t),
                                                           BOTH_SIGNS(int16_t),
                                                           BOTH_SIGNS(int32_t),
                                                           BOTH_SIGNS(int64_t),
                                                           TYPE(float),
                                                           TYPE(double),
                                                           TYPE(long double),
                                                           TYPE(size_t),
                                                           TYPE(void *),
                                                           TYPE(wchar_t),
                                                           {0, 0},
                                                           TYPE(uint16_t),
                                                           TYPE(uint32_t)};
#undef BOTH_SIGNS
#undef TYPE
    static struct weft_nvtx_segment segment = {0, WEFT_NVTX_PAYLOAD_FUNCTIONS, payload_functions};
    static struct weft_nvtx_extension extension = {.version = WEFT_NVTX_VERSION,
                                                   .bytes = sizeof extension,
                                                   .module = WEFT_NVTX_PAYLOAD_MODULE,
                                                   .release = WEFT_NVTX_PAYLOAD_RELEASE,
                                                   .segment_count = 1,
                                                   .segments = &segment,
                                                   .types = types};
    int (*init)(struct weft_nvtx_extension *) = dlsym(tool, "InitializeInjectionNvtxExtension");

    if (init && !init(&extension))
        for (size_t i = 0; i < WEFT_NVTX_PAYLOAD_FUNCTIONS; i++)
            payload_functions[i] = NULL;
}

/* The tool stays loaded even if it refuses, since it may have started threads. */
bool weft_nvtx_tool_open(void)
{
    const char *path = getenv("NVTX_INJECTION64_PATH");

    if (!path || !path[0])
        return false;
    void *tool = dlopen(path, RTLD_LAZY);
    int (*init)(const void *(*)(uint32_t)) = tool ? dlsym(tool, "InitializeInjectionNvtx2") : NULL;
    if (!init) {
        weft_log_warning(WEFT_NO_RANK,
                         "making no NVTX ranges: %s; correct or unset NVTX_INJECTION64_PATH",
                         dlerror());
        return false;
    }
    if (!init(get_table) || !domain_functions[WEFT_NVTX_PUSH] || !domain_functions[WEFT_NVTX_POP]) {
        weft_log_info(WEFT_NO_RANK, "making no NVTX ranges: %s takes none", path);
        return false;
    }
    void *(*create_domain)(const char *) = domain_functions[WEFT_NVTX_DOMAIN];
    domain = create_domain ? create_domain("NCCL") : NULL;
    open_payloads(tool);
    return true;
}

struct weft_nvtx_attributes weft_nvtx_tool_name(const char *name)
{
    void *(*add_string)(void *, const char *) = domain_functions[WEFT_NVTX_STRING];
    const void *registered = add_string ? add_string(domain, name) : NULL;

    return (struct weft_nvtx_attributes){
        .version = WEFT_NVTX_VERSION,
        .bytes = sizeof(struct weft_nvtx_attributes),
        .message_type = registered ? WEFT_NVTX_MESSAGE_IS_REGISTERED : WEFT_NVTX_MESSAGE_IS_TEXT,
        .message = registered ? registered : name};
}

bool weft_nvtx_tool_add_schema(const struct weft_nvtx_schema *schema)
{
    uint64_t (*add)(void *, const struct weft_nvtx_schema *) = payload_functions[WEFT_NVTX_SCHEMA];

    return add && add(domain, schema) != 0;
}

void weft_nvtx_tool_add_enum(const struct weft_nvtx_enum *values)
{
    uint64_t (*add)(void *, const struct weft_nvtx_enum *) = payload_functions[WEFT_NVTX_ENUM];

    if (add)
        add(domain, values);
}

void weft_nvtx_tool_push(struct weft_nvtx_attributes name, const struct weft_nvtx_payload *payload)
{
    int (*push)(void *, const struct weft_nvtx_attributes *) = domain_functions[WEFT_NVTX_PUSH];

    name.payload_type = payload ? WEFT_NVTX_HAS_PAYLOADS : 0;
    name.payload_count = payload != NULL;
    name.payloads = payload;
    push(domain, &name);
}

void weft_nvtx_tool_pop(const struct weft_nvtx_payload *payload)
{
    int (*pop)(void *) = domain_functions[WEFT_NVTX_POP];
    int (*pop_with)(void *, const struct weft_nvtx_payload *, size_t) =
        payload_functions[WEFT_NVTX_POP_WITH_PAYLOAD];

    if (payload && pop_with)
        pop_with(domain, payload, 1);
    else
        pop(domain);
}
