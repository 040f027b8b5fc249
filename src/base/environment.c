#include "base/environment.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static _Thread_local char **own_copy;

char **weft_environment(void)
{
    return own_copy ? own_copy : environ;
}

const char *weft_getenv(const char *name)
{
    size_t length = strlen(name);

    if (!own_copy)
        return getenv(name);
    for (char **variable = own_copy; *variable; variable++)
        if (strncmp(*variable, name, length) == 0 && (*variable)[length] == '=')
            return *variable + length + 1;
    return NULL;
}

/* One allocation has the pointers, and then the texts. */
static char **copy_of(char *const *variables)
{
    size_t count = 0, room = 0;

    for (; variables && variables[count]; count++)
        room += strlen(variables[count]) + 1;
    char **copy = calloc(1, (count + 1) * sizeof *copy + room);
    char *text = copy ? (char *)(copy + count + 1) : NULL;

    /* Another thread of the program may have changed or removed a variable since the count. */
    for (size_t i = 0; copy && i < count; i++) {
        const char *variable = variables[i];
        char *end = variable ? memccpy(text, variable, '\0', room) : NULL;

        if (!end)
            break;
        copy[i] = text;
        room -= (size_t)(end - text);
        text = end;
    }
    return copy;
}

char **weft_environment_copy(void)
{
    return copy_of(weft_environment());
}

void weft_environment_adopt(char **copy)
{
    free(own_copy);
    own_copy = copy;
}

void weft_environment_refresh(void)
{
    char **copy = own_copy ? copy_of(environ) : NULL;

    if (copy)
        weft_environment_adopt(copy);
}
