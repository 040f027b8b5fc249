/* Measurements that a run makes once, before its sweeps. */
#ifndef WEFT_BENCH_SURVEY_H
#define WEFT_BENCH_SURVEY_H

#include "../library.h"

/*
 * Joins a loaded library's communicator and runs one small all-reduce, which must be right. Returns
 * the seconds until every rank has finished it. Every rank calls it.
 */
double weft_survey_join(struct weft_library *library);

/* The bytes read plus written per second by a large copy on the library's device. For one rank. */
double weft_survey_copy(const struct weft_library *library);

#endif
