/* The NVTX tool that NVTX_INJECTION64_PATH names. Everything goes to its domain "NCCL". */
#ifndef WEFT_COMPAT_NVTX_TOOL_H
#define WEFT_COMPAT_NVTX_TOOL_H

#include "nvtx_abi.h"

#include <stdbool.h>

/* Call once. False if there is no tool that takes ranges; the rest may then not be called. */
bool weft_nvtx_tool_open(void);

/* What a range is pushed with, for a name that lasts for ever. */
struct weft_nvtx_attributes weft_nvtx_tool_name(const char *name);

/* These two do nothing, and the first gives false, if the tool takes no payloads. */
bool weft_nvtx_tool_add_schema(const struct weft_nvtx_schema *schema);
void weft_nvtx_tool_add_enum(const struct weft_nvtx_enum *values);

/* `payload` may be NULL. */
void weft_nvtx_tool_push(struct weft_nvtx_attributes name, const struct weft_nvtx_payload *payload);
void weft_nvtx_tool_pop(const struct weft_nvtx_payload *payload);

#endif
