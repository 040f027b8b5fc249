#include "../../compat/abi.h"

int main(void)
{
    ncclParamDumpAll();
    return 0;
}
