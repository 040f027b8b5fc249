/*
 * What the fuzz targets share. Each target is a file with one function, as libFuzzer wants it.
 * No target reaches a network: peers are socket pairs, and names are never looked up.
 */
#ifndef TEST_FUZZ_H
#define TEST_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Aborts unless the condition holds. */
#define REQUIRE(condition) fuzz_require(condition, #condition, __FILE__, __LINE__)
void fuzz_require(bool holds, const char *condition, const char *file, int line);

/* What is left of an input. Beyond its end, it gives zeros. */
struct input {
    const uint8_t *data;
    size_t size;
};

/* Copies `count` bytes, and returns how many of them the input had. */
size_t take_bytes(struct input *input, void *bytes, size_t count);
uint8_t take_byte(struct input *input);

/* As many bytes as the next one says. With 255, all the rest. */
struct input take_piece(struct input *input);

/* The rest, as a string to free. */
char *take_text(struct input *input);

/* Returns the library's end of a connection. Neither end blocks. */
int connect_peer(int *peer);

/* What does not fit in the socket is lost. */
void say(int peer, const void *bytes, size_t count);

/* Mostly a whole message of the bootstrap, so that inputs get past its framing. */
void say_to_bootstrap(int peer, struct input *input);

/* Answers the library's attempts to connect, with its end or -1. While NULL, all are refused. */
extern int (*fuzz_answer)(void);

#endif
