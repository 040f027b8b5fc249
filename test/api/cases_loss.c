#include "cases.h"

const struct test_case loss_cases[] = {{0}};
