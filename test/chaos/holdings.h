/* What a process has that the library might leave behind. */
#ifndef TEST_HOLDINGS_H
#define TEST_HOLDINGS_H

struct holdings {
    int descriptors;
    int threads;
};

/* Waits until the library's threads have ended, and its shared memory is unmapped. */
struct holdings holdings_at_rest(void);

/* Fails the case unless the process comes to rest with no more than that. */
void holdings_expect(struct holdings before, const char *after);

#endif
