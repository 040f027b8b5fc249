#include "transport/plugin/calls.h"

#include "base/config.h"
#include "weft/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_warning[160];
static _Thread_local int expectations;

/* As in NCCL, a plugin's warnings are printed only from NCCL_DEBUG=WARN up. */
WEFT_PRINTF(5)
static void log_line(int level, unsigned long subsystems, const char *file, int line,
                     const char *format, ...)
{
    char text[512];
    va_list arguments;

    (void)subsystems, (void)file, (void)line;
    if (level >= WEFT_PLUGIN_LOG_TRACE)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (size_t length = strlen(text); length > 0 && text[length - 1] == '\n';)
        text[--length] = '\0';
    if (level == WEFT_PLUGIN_LOG_WARN)
        snprintf(last_warning, sizeof last_warning, "%.*s", (int)sizeof last_warning - 1, text);
    if (level != WEFT_PLUGIN_LOG_WARN || expectations > 0)
        weft_log_info(WEFT_NO_RANK, "plugin: %s", text);
    else if (weft_config_number(WEFT_SETTING_DEBUG) >= WEFT_DEBUG_WARN)
        weft_log_warning(WEFT_NO_RANK, "plugin: %s", text);
}

/* Weft passes no network events to profilers, but a plugin may call this without a NULL check. */
static int ignore_event(void **event, int type, void *parent, int64_t plugin, void *data)
{
    (void)event, (void)type, (void)parent, (void)plugin, (void)data;
    return 0;
}

void weft_plugin_expect_warnings(bool expected)
{
    expectations += expected ? 1 : -1;
    last_warning[0] = '\0';
}

char *weft_plugin_cause(const char *call, int result, char cause[WEFT_PLUGIN_CAUSE_BYTES])
{
    snprintf(cause, WEFT_PLUGIN_CAUSE_BYTES, "the plugin's %s gave error %d%s%s%s", call, result,
             last_warning[0] ? " (" : "", last_warning, last_warning[0] ? ")" : "");
    last_warning[0] = '\0';
    return cause;
}

int weft_plugin_init(struct weft_plugin *plugin, uint64_t job)
{
    const struct weft_plugin_functions *functions = plugin->functions;

    if (plugin->version->has_context)
        return functions->init.v11(&plugin->context, job, &plugin->traffic_class, log_line,
                                   ignore_event);
    if (plugin->version->has_profiler)
        return functions->init.v10(log_line, ignore_event);
    return functions->init.v8(log_line);
}

int weft_plugin_listen(struct weft_plugin *plugin, void *handle, void **listener)
{
    if (plugin->version->has_context)
        return plugin->functions->listen.v11(plugin->context, plugin->device, handle, listener);
    return plugin->functions->listen.v8(plugin->device, handle, listener);
}

int weft_plugin_connect(struct weft_plugin *plugin, void *handle, void **comm)
{
    const struct weft_plugin_functions *functions = plugin->functions;
    void *offload = NULL;

    if (plugin->version->has_context)
        return functions->connect.v11(plugin->context, plugin->device, handle, comm, &offload);
    if (plugin->version->has_profiler)
        return functions->connect.v10(plugin->device, &plugin->traffic_class, handle, comm,
                                      &offload);
    return functions->connect.v8(plugin->device, handle, comm, &offload);
}

int weft_plugin_send(const struct weft_plugin *plugin, void *comm, void *data, uint32_t bytes,
                     void *mr, void **request)
{
    *request = NULL;
    if (plugin->version->has_profiler)
        return plugin->functions->send.v10(comm, data, bytes, 0, mr, NULL, request);
    if (plugin->version->has_wide_sizes)
        return plugin->functions->send.v9(comm, data, bytes, 0, mr, request);
    return plugin->functions->send.v8(comm, data, (int)bytes, 0, mr, request);
}

int weft_plugin_receive(const struct weft_plugin *plugin, void *comm, void *data, uint32_t bytes,
                        void *mr, void **request)
{
    const struct weft_plugin_functions *functions = plugin->functions;
    size_t wide = bytes;
    int narrow = (int)bytes, tag = 0;
    void *event = NULL;

    /* From version 9 on, a 1 here would let the plugin complete the receive before its data. */
    *request = NULL;
    if (plugin->version->has_profiler)
        return functions->receive.v10(comm, 1, &data, &wide, &tag, &mr, &event, request);
    if (plugin->version->has_wide_sizes)
        return functions->receive.v9(comm, 1, &data, &wide, &tag, &mr, request);
    return functions->receive.v8(comm, 1, &data, &narrow, &tag, &mr, request);
}
