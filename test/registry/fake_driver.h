/* CUDA's virtual memory calls, played on memfds, so that the registry's GPU side runs without one.
 */
#ifndef WEFT_TEST_FAKE_DRIVER_H
#define WEFT_TEST_FAKE_DRIVER_H

#include "driver/device.h"

#define SEGMENT ((size_t)2 << 20)

/* How many segments the library has mapped. */
extern atomic_int fake_imports;

/* Fills in the library's table of driver functions. */
const struct weft_device *fake_driver_start(void);

/* Addresses for that many segments, with nothing behind them. */
char *fake_reserve(size_t segments);

/* Puts a new allocation at the address, in place of any that is there. */
void fake_allocate(char *at, bool exportable);

#endif
