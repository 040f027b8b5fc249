/* Reads the commands of NCCL's RAS protocol, a line each, from `weft status` or ncclras. */
#ifndef WEFT_MONITOR_STATUS_COMMANDS_H
#define WEFT_MONITOR_STATUS_COMMANDS_H

#include <stdbool.h>
#include <stdint.h>

/* What a client has asked for so far. Starts as zeros. */
struct weft_status_request {
    bool is_complete; /* it now waits for the job's status */
    bool is_json, is_verbose;
    bool monitors;        /* it gets the findings again whenever they change */
    bool lists_processes; /* the answer starts with a line of the IDs of the job's processes */
    uint32_t timeout_s;   /* for processes that do not answer; 0 for the default */
};

/* Acts on a line, which it may change. Returns the reply, which may be "". */
const char *weft_status_command(struct weft_status_request *request, char *line);

#endif
