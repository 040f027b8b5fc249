#include "cases.h"

const struct test_case mismatch_cases[] = {{0}};
