/* WEFT_STALL_REPORT and WEFT_TIMEOUT, applied to one wait for other ranks. */
#ifndef WEFT_IO_STALL_TIMEOUT_H
#define WEFT_IO_STALL_TIMEOUT_H

#include "base/clock.h"
#include "base/config.h"

struct weft_timeout {
    int64_t report_s, limit_s; /* 0 for never */
    bool reported;
};

static inline struct weft_timeout weft_timeout_from_settings(void)
{
    return (struct weft_timeout){.report_s = weft_config_number(WEFT_SETTING_STALL_REPORT),
                                 .limit_s = weft_config_number(WEFT_SETTING_TIMEOUT)};
}

/* True once, the first time that the wait has lasted long enough for a stall report. */
static inline bool weft_timeout_take_report(struct weft_timeout *timeout, int64_t waited_ns)
{
    if (timeout->reported || !timeout->report_s || waited_ns / WEFT_NS_PER_S < timeout->report_s)
        return false;
    timeout->reported = true;
    return true;
}

static inline bool weft_timeout_has_expired(const struct weft_timeout *timeout, int64_t waited_ns)
{
    return timeout->limit_s && waited_ns / WEFT_NS_PER_S >= timeout->limit_s;
}

#endif
