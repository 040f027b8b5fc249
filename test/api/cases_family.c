#include "cases.h"

const struct test_case family_cases[] = {{0}};
