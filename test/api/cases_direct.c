#include "cases.h"

const struct test_case direct_cases[] = {{0}};
