/* Added to a copy of the library, whose allocations and system calls can then be made to fail. */
#ifndef TEST_FRAGILE_H
#define TEST_FRAGILE_H

/* Fails the next call, of any thread, that has never failed before with the same callers. */
void fragile_arm(void);

/* Returns what has failed since, as "function at offsets in the library"; or NULL. */
const char *fragile_disarm(void);

/* How many allocations and mappings the library has. */
int fragile_holdings(void);

#endif
