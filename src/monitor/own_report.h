/* Makes a rank's report for a survey, from its monitor. */
#ifndef WEFT_MONITOR_OWN_REPORT_H
#define WEFT_MONITOR_OWN_REPORT_H

#include "monitor/internal.h"

void weft_own_report_make(struct weft_monitor *monitor, struct weft_rank_report *report);

#endif
