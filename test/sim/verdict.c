#include "verdict.h"

#include <stdarg.h>
#include <stdio.h>

#define FAULT_NAME(NAME, name) name,

const char *sim_fault_name(sim_fault fault)
{
    static const char *const names[] = {SIM_FAULTS(FAULT_NAME)};

    return names[fault];
}

void sim_fail(struct sim_verdict *verdict, sim_fault fault, const char *format, ...)
{
    va_list arguments;

    if (verdict->fault)
        return;
    verdict->fault = fault;
    va_start(arguments, format);
    vsnprintf(verdict->detail, sizeof verdict->detail, format, arguments);
    va_end(arguments);
}
