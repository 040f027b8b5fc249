#include "library.h"

#include "fail.h"

#include <dlfcn.h>

/* NCCL_WIN_COLL_SYMMETRIC, which older headers lack. */
#define SYMMETRIC 1

_Static_assert(sizeof(ncclUniqueId) <= WEFT_TEAM_MAX_MESSAGE, "the ID must fit one message");

void weft_library_check(const struct weft_library *library, const char *call, ncclResult_t result)
{
    if (result == ncclSuccess)
        return;
    const char *detail = library->ncclGetLastError(NULL);
    WEFT_FAIL("%s of %s failed: %s: %s", call, library->path, library->ncclGetErrorString(result),
              detail && *detail ? detail : "set NCCL_DEBUG=WARN to see why");
}

static void load(struct weft_library *library)
{
    /* By path and local: the SONAME would find whichever NCCL library was loaded first. */
    void *handle = dlopen(library->path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        WEFT_FAIL("cannot load the library: %s", dlerror());
#define FIND(name) library->name = (__typeof__(library->name))dlsym(handle, #name);
#define REQUIRE(name)                                                                              \
    FIND(name)                                                                                     \
    missing = library->name ? missing : #name;
    const char *missing = NULL;
    WEFT_LIBRARY_FUNCTIONS(REQUIRE)
    FIND(ncclAlltoAll)
    FIND(ncclGather)
    FIND(ncclScatter)
    FIND(ncclMemAlloc)
    FIND(ncclMemFree)
    FIND(ncclCommRegister)
    FIND(ncclCommDeregister)
    FIND(ncclCommWindowRegister)
    FIND(ncclCommWindowDeregister)
    if (missing)
        WEFT_FAIL("%s lacks %s; give an NCCL library, 2.18 or later", library->path, missing);
}

void weft_library_load(struct weft_library *library, const char *path, const struct weft_team *team,
                       const struct weft_device *device)
{
    *library = (struct weft_library){.path = path, .team = team, .device = device};
    load(library);
    WEFT_NCCL(library, ncclGetVersion, &library->version);
}

void weft_library_join(struct weft_library *library)
{
    const struct weft_team *team = library->team;
    ncclUniqueId id;
    if (team->rank == 0)
        WEFT_NCCL(library, ncclGetUniqueId, &id);
    weft_team_broadcast(team, &id, sizeof id);
    WEFT_NCCL(library, ncclCommInitRank, &library->comm, team->size, id, team->rank);
}

void weft_library_begin_group(const struct weft_library *library)
{
    weft_library_check(library, "ncclGroupStart", library->ncclGroupStart());
}

void weft_library_end_group(const struct weft_library *library)
{
    weft_library_check(library, "ncclGroupEnd", library->ncclGroupEnd());
}

struct weft_allocation weft_library_alloc(const struct weft_library *library,
                                          enum weft_registration registration, size_t bytes)
{
    struct weft_allocation made = {0};
    if (registration == WEFT_UNREGISTERED) {
        made.memory = weft_device_alloc(library->device, WEFT_MEMORY_BUFFER, bytes);
        return made;
    }
    bool window = registration == WEFT_WINDOW;
    if (!library->ncclMemAlloc ||
        (window ? !library->ncclCommWindowRegister : !library->ncclCommRegister))
        WEFT_FAIL("%s is too old for -R %d, which needs NCCL %s or later", library->path,
                  (int)registration, window ? "2.27" : "2.19");
    WEFT_NCCL(library, ncclMemAlloc, &made.memory, bytes);
    if (window)
        WEFT_NCCL(library, ncclCommWindowRegister, library->comm, made.memory, bytes, &made.handle,
                  SYMMETRIC);
    else
        WEFT_NCCL(library, ncclCommRegister, library->comm, made.memory, bytes, &made.handle);
    return made;
}

void weft_library_free(const struct weft_library *library, enum weft_registration registration,
                       struct weft_allocation allocation)
{
    if (registration == WEFT_UNREGISTERED) {
        weft_device_free(library->device, WEFT_MEMORY_BUFFER, allocation.memory);
        return;
    }
    if (registration == WEFT_WINDOW)
        WEFT_NCCL(library, ncclCommWindowDeregister, library->comm, allocation.handle);
    else
        WEFT_NCCL(library, ncclCommDeregister, library->comm, allocation.handle);
    WEFT_NCCL(library, ncclMemFree, allocation.memory);
}

static void check_files_differ(const char *name, void *one, void *other)
{
    Dl_info files[2];
    if (!dladdr(one, &files[0]) || !dladdr(other, &files[1]))
        WEFT_FAIL("cannot tell which files hold %s", name);
    if (files[0].dli_fbase == files[1].dli_fbase)
        WEFT_FAIL("both libraries take %s from %s; compare two different files", name,
                  files[0].dli_fname);
    /* A library's calls to its own exported functions look in the global scope first. */
    void *global = dlsym(RTLD_DEFAULT, name);
    if (global && dladdr(global, &files[0]))
        WEFT_FAIL("%s is loaded globally, so both libraries could call its %s; take it out of "
                  "LD_PRELOAD",
                  files[0].dli_fname, name);
}

void weft_library_check_apart(const struct weft_library *one, const struct weft_library *other)
{
#define COMPARE(name) check_files_differ(#name, (void *)one->name, (void *)other->name);
    WEFT_LIBRARY_FUNCTIONS(COMPARE)
}

/* A failed call may hold its stream for ever, so blocking in the driver could hang. */
void weft_library_wait(const struct weft_library *library)
{
    while (!weft_device_is_idle(library->device)) {
        ncclResult_t state;
        WEFT_NCCL(library, ncclCommGetAsyncError, library->comm, &state);
        if (state != ncclInProgress)
            weft_library_check(library, "an enqueued call", state);
        weft_team_pause(library->team);
    }
}

/* The file stays loaded: its threads and exit handlers may still need its code. */
void weft_library_close(const struct weft_library *library)
{
    WEFT_NCCL(library, ncclCommDestroy, library->comm);
}
