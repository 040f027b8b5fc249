/*
 * Calls a plugin in whichever version it has. Results are the plugin's, so 0 is success. A NULL
 * comm or request with success means "not yet": the call must be made again later.
 */
#ifndef WEFT_TRANSPORT_PLUGIN_CALLS_H
#define WEFT_TRANSPORT_PLUGIN_CALLS_H

#include "transport/plugin/abi.h"

#define WEFT_PLUGIN_CAUSE_BYTES 240

/* One communicator's use of a plugin. */
struct weft_plugin {
    const struct weft_plugin_functions *functions;
    const struct weft_plugin_version *version;
    void *context;
    int device, traffic_class;
};

/* Before version 11 this is called once in a process. From then on it makes a context. */
int weft_plugin_init(struct weft_plugin *plugin, uint64_t job);

int weft_plugin_listen(struct weft_plugin *plugin, void *handle, void **listener);

/* The plugin keeps its progress in `handle`, so each attempt must pass the same one. */
int weft_plugin_connect(struct weft_plugin *plugin, void *handle, void **comm);

int weft_plugin_send(const struct weft_plugin *plugin, void *comm, void *data, uint32_t bytes,
                     void *mr, void **request);
int weft_plugin_receive(const struct weft_plugin *plugin, void *comm, void *data, uint32_t bytes,
                        void *mr, void **request);

/* Says that `call` gave `result`, with the warning that the plugin last logged in this thread. */
char *weft_plugin_cause(const char *call, int result, char cause[WEFT_PLUGIN_CAUSE_BYTES]);

/*
 * Between a call with true and one with false, which may nest, this thread logs the plugin's
 * warnings as information. A peer's exit causes some, and an error that matters quotes the last.
 */
void weft_plugin_expect_warnings(bool expected);

#endif
