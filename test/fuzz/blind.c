/* Stands in for libFuzzer in ordinary builds: a few random inputs keep each target in working
 * order. */
#include "fuzz.h"

#include <stdlib.h>

#define INPUTS 500
#define MAX_BYTES 600

int main(void)
{
    unsigned seed = 1;

    for (int i = 0; i < INPUTS; i++) {
        size_t size = 1 + (size_t)rand_r(&seed) % MAX_BYTES;
        uint8_t *data = malloc(size);

        /* Most of a valid message is zeros and small numbers. */
        for (size_t at = 0; data && at < size; at++)
            data[at] = (uint8_t)(rand_r(&seed) % 256 >> rand_r(&seed) % (1 + i % 24));
        REQUIRE(data && LLVMFuzzerTestOneInput(data, size) == 0);
        free(data);
    }
    return 0;
}
