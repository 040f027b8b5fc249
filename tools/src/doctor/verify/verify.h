/* `weft doctor --verify`: checks and times every pair of GPUs and every collective. */
#ifndef WEFT_DOCTOR_VERIFY_H
#define WEFT_DOCTOR_VERIFY_H

#include "../checks.h"

/* A large call starts at this size, and grows for as long as its share of the time allows. */
enum { VERIFY_SMALL_BYTES = 1 << 10, VERIFY_FIRST_LARGE_BYTES = 64 << 10 };

/* Prints the whole report, and returns the exit status. For 0 `ranks`, each GPU gets one. */
int doctor_verify(const char *library, int ranks, struct doctor_trial_limits limits);

#endif
