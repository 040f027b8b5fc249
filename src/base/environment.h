/*
 * The environment, as the calling thread may read it. The program can call setenv() at any time
 * between its calls, which frees the array that getenv() walks. So each of the library's own
 * threads reads a copy, which was made as it started.
 */
#ifndef WEFT_BASE_ENVIRONMENT_H
#define WEFT_BASE_ENVIRONMENT_H

/* Use these in place of `environ` and getenv(). */
char **weft_environment(void);
const char *weft_getenv(const char *name);

/* A copy of the calling thread's, to be freed with free(). NULL if there is no memory. */
char **weft_environment_copy(void);

/* Has the calling thread read `copy`, or with NULL the real one. Frees any earlier copy. */
void weft_environment_adopt(char **copy);

/* Renews the calling thread's copy, if it has one, after code that may have set variables. */
void weft_environment_refresh(void);

#endif
