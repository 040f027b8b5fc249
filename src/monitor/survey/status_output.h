/* The answers to `weft status` and ncclras. docs/status.md shows both forms. */
#ifndef WEFT_MONITOR_SURVEY_STATUS_OUTPUT_H
#define WEFT_MONITOR_SURVEY_STATUS_OUTPUT_H

#include "monitor/survey/findings.h"

#include <stdio.h>

/* Without `is_verbose`, tables keep to their first rows. */
void weft_status_write_text(FILE *out, const struct weft_findings *findings, bool is_verbose);

/* Only the findings, a line each, or one line that says that there are none. */
void weft_status_write_findings(FILE *out, const struct weft_findings *findings);

/* One JSON object, on one line. */
void weft_status_write_json(FILE *out, const struct weft_findings *findings);

#endif
