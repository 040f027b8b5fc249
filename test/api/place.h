/* Puts a world's processes on their hosts. */
#ifndef TEST_PLACE_H
#define TEST_PLACE_H

#include "world.h"

/* Where rank 0 listens in a world of two guests. */
#define FIRST_GUEST "10.77.0.1:29400"

/* False for the processes of the other guest. */
bool place_is_here(const struct world *world, int process);

/* Call it before the process starts any thread. */
void place_enter(const struct world *world, int process);

/* Moves the calling thread into a network namespace that namespaces.sh has made. */
void place_enter_namespace(const char *name);

#endif
