#include "cases.h"

const struct test_case config_cases[] = {{0}};
