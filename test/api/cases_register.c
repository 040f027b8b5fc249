#include "cases.h"

const struct test_case register_cases[] = {{0}};
