/*
 * The binary interface between a library and an NVTX tool, such as Nsight Systems, as far as Weft
 * uses it. NVTX's own headers are a separate package, and those of CUDA 12 lack payloads.
 *
 * The library gives the tool tables of function pointers, and the tool fills in those that it has.
 */
#ifndef WEFT_COMPAT_NVTX_ABI_H
#define WEFT_COMPAT_NVTX_ABI_H

#include <stddef.h>
#include <stdint.h>

#define WEFT_NVTX_VERSION 3

/* The tool's InitializeInjectionNvtx2 gets a function that gives these two tables. */
enum { WEFT_NVTX_TABLE_MODULES = 1, WEFT_NVTX_TABLE_VERSION = 3 };

struct weft_nvtx_modules {
    size_t bytes;
    /* Gives a module's array of `*count` addresses of function pointers, of which 0 is unused. */
    int (*get)(int module, void ****functions, unsigned *count);
};

struct weft_nvtx_version {
    size_t bytes;
    uint32_t version, reserved;
    void (*tell_tool_version)(uint32_t version);
};

/* The module that has domains, and the indices of its functions. */
enum { WEFT_NVTX_MODULE_DOMAINS = 5 };
enum { WEFT_NVTX_PUSH = 4, WEFT_NVTX_POP = 5, WEFT_NVTX_STRING = 10, WEFT_NVTX_DOMAIN = 12 };

#define WEFT_NVTX_MESSAGE_IS_TEXT 1
#define WEFT_NVTX_MESSAGE_IS_REGISTERED 3
#define WEFT_NVTX_HAS_PAYLOADS 0xdfbd0009

struct weft_nvtx_payload {
    uint64_t schema;
    size_t bytes;
    const void *data;
};

struct weft_nvtx_attributes {
    uint16_t version, bytes;
    uint32_t category, colour_type, colour;
    uint32_t payload_type, payload_count;
    const struct weft_nvtx_payload *payloads;
    int32_t message_type;
    const void *message;
};

/* Payloads are an extension, which the tool's InitializeInjectionNvtxExtension fills in. */
#define WEFT_NVTX_PAYLOAD_MODULE 2
#define WEFT_NVTX_PAYLOAD_RELEASE 0x0103
#define WEFT_NVTX_PAYLOAD_FUNCTIONS 63
enum { WEFT_NVTX_SCHEMA = 0, WEFT_NVTX_ENUM = 1, WEFT_NVTX_POP_WITH_PAYLOAD = 4 };

struct weft_nvtx_segment {
    size_t id, count;
    void **functions;
};

struct weft_nvtx_type_layout {
    uint16_t bytes, alignment;
};

struct weft_nvtx_extension {
    uint16_t version, bytes, module, release;
    size_t segment_count;
    struct weft_nvtx_segment *segments;
    void *get_export;
    /* By the type's number. Entry 0 has the count of entries, and the size of one. */
    const struct weft_nvtx_type_layout *types;
};

enum { WEFT_NVTX_INT = 5, WEFT_NVTX_UINT64 = 18, WEFT_NVTX_SIZE = 22 };

/* A library numbers its schemas and enums from here. An enum's number is also a field's type. */
#define WEFT_NVTX_FIRST_ID (1 << 24)

struct weft_nvtx_field {
    uint64_t flags, type;
    const char *name, *description;
    uint64_t array_length, offset;
    const void *semantics, *reserved;
};

/* For `given`: a schema's type, fields, field count, size and ID, and an enum's last four. */
#define WEFT_NVTX_SCHEMA_GIVEN 0x174
#define WEFT_NVTX_ENUM_GIVEN 0x3c
#define WEFT_NVTX_SCHEMA_IS_STATIC 1

struct weft_nvtx_schema {
    uint64_t given;
    const char *name;
    uint64_t type, flags;
    const struct weft_nvtx_field *fields;
    size_t field_count, payload_bytes, packing;
    uint64_t id;
    void *extension;
};

struct weft_nvtx_enum_value {
    const char *name;
    uint64_t value;
    int8_t is_flag;
};

struct weft_nvtx_enum {
    uint64_t given;
    const char *name;
    const struct weft_nvtx_enum_value *values;
    size_t value_count, bytes;
    uint64_t id;
    void *extension;
};

#endif
