#include "cases.h"

const struct test_case nonblocking_cases[] = {{0}};
