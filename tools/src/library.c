#include "library.h"

#include "../../compat/abi_types.h"
#include "fail.h"

#include <dlfcn.h>

/* NCCL_WIN_COLL_SYMMETRIC, which older headers lack. */
#define SYMMETRIC 1

_Static_assert(sizeof(ncclUniqueId) <= TOOL_WORLD_MAX_MESSAGE, "the ID must fit one message");

bool tool_library_set_failure(const struct tool_library *library, enum tool_failure failure)
{
    int none = TOOL_FAILURE_NONE;
    return atomic_compare_exchange_strong(library->failure, &none, (int)failure);
}

void tool_library_check(const struct tool_library *library, const char *call, ncclResult_t result)
{
    if (result == ncclSuccess)
        return;
    if (library->failure) {
        if (tool_library_set_failure(library, TOOL_FAILURE_ERROR))
            tool_print_error("%s failed: %s", call, library->ncclGetErrorString(result));
        return;
    }
    const char *detail = library->ncclGetLastError(NULL);
    TOOL_FAIL("%s of %s failed: %s: %s", call, library->path, library->ncclGetErrorString(result),
              detail && *detail ? detail : "set NCCL_DEBUG=WARN to see why");
}

static void load(struct tool_library *library)
{
    /* By path and local: the SONAME would find whichever NCCL library was loaded first. */
    void *handle = dlopen(library->path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        TOOL_FAIL("cannot load the library: %s", dlerror());
#define FIND(name) library->name = (__typeof__(library->name))dlsym(handle, #name);
#define REQUIRE(name)                                                                              \
    FIND(name)                                                                                     \
    missing = library->name ? missing : #name;
    const char *missing = NULL;
    TOOL_LIBRARY_FUNCTIONS(REQUIRE)
    FIND(ncclCommAbort)
    FIND(ncclAlltoAll)
    FIND(ncclGather)
    FIND(ncclScatter)
    FIND(ncclMemAlloc)
    FIND(ncclMemFree)
    FIND(ncclCommRegister)
    FIND(ncclCommDeregister)
    FIND(ncclGroupSimulateEnd)
    FIND(ncclCommWindowRegister)
    FIND(ncclCommWindowDeregister)
    if (missing)
        TOOL_FAIL("%s lacks %s; give an NCCL library, 2.18 or later", library->path, missing);
}

void tool_library_load(struct tool_library *library, const char *path,
                       const struct tool_world *world, const struct tool_device *device)
{
    *library = (struct tool_library){.path = path, .world = world, .device = device};
    load(library);
    TOOL_NCCL(library, ncclGetVersion, &library->version);
}

void tool_library_join(struct tool_library *library)
{
    const struct tool_world *world = library->world;
    ncclUniqueId id = {0};
    if (world->rank == 0)
        TOOL_NCCL(library, ncclGetUniqueId, &id);
    tool_world_broadcast(world, &id, sizeof id);
    TOOL_NCCL(library, ncclCommInitRank, &library->comm, world->size, id, world->rank);
}

void tool_library_begin_group(const struct tool_library *library)
{
    tool_library_check(library, "ncclGroupStart", library->ncclGroupStart());
}

void tool_library_end_group(const struct tool_library *library)
{
    tool_library_check(library, "ncclGroupEnd", library->ncclGroupEnd());
}

double tool_library_simulate_group(const struct tool_library *library)
{
    struct weft_nccl_sim_info info = WEFT_NCCL_SIM_INFO_INITIALIZER;
    if (!library->ncclGroupSimulateEnd)
        TOOL_FAIL("the library lacks ncclGroupSimulateEnd; install Weft again");
    tool_library_check(library, "ncclGroupSimulateEnd", library->ncclGroupSimulateEnd(&info));
    return info.estimatedTime * 1e-6;
}

struct tool_allocation tool_library_alloc(const struct tool_library *library,
                                          enum tool_registration registration, size_t bytes)
{
    struct tool_allocation made = {0};
    if (registration == TOOL_UNREGISTERED) {
        made.memory = tool_device_alloc(library->device, TOOL_MEMORY_BUFFER, bytes);
        return made;
    }
    bool window = registration == TOOL_WINDOW;
    if (!library->ncclMemAlloc ||
        (window ? !library->ncclCommWindowRegister : !library->ncclCommRegister))
        TOOL_FAIL("%s is too old for -R %d, which needs NCCL %s or later", library->path,
                  (int)registration, window ? "2.27" : "2.19");
    TOOL_NCCL(library, ncclMemAlloc, &made.memory, bytes);
    if (window)
        TOOL_NCCL(library, ncclCommWindowRegister, library->comm, made.memory, bytes, &made.handle,
                  SYMMETRIC);
    else
        TOOL_NCCL(library, ncclCommRegister, library->comm, made.memory, bytes, &made.handle);
    return made;
}

void tool_library_free(const struct tool_library *library, enum tool_registration registration,
                       struct tool_allocation allocation)
{
    if (registration == TOOL_UNREGISTERED) {
        tool_device_free(library->device, TOOL_MEMORY_BUFFER, allocation.memory);
        return;
    }
    if (registration == TOOL_WINDOW)
        TOOL_NCCL(library, ncclCommWindowDeregister, library->comm, allocation.handle);
    else
        TOOL_NCCL(library, ncclCommDeregister, library->comm, allocation.handle);
    TOOL_NCCL(library, ncclMemFree, allocation.memory);
}

static void check_files_differ(const char *name, void *one, void *other)
{
    Dl_info files[2];
    if (!dladdr(one, &files[0]) || !dladdr(other, &files[1]))
        TOOL_FAIL("cannot tell which files hold %s", name);
    if (files[0].dli_fbase == files[1].dli_fbase)
        TOOL_FAIL("both libraries take %s from %s; compare two different files", name,
                  files[0].dli_fname);
    /* A library's calls to its own exported functions look in the global scope first. */
    void *global = dlsym(RTLD_DEFAULT, name);
    if (global && dladdr(global, &files[0]))
        TOOL_FAIL("%s is loaded globally, so both libraries could call its %s; take it out of "
                  "LD_PRELOAD",
                  files[0].dli_fname, name);
}

void tool_library_check_apart(const struct tool_library *one, const struct tool_library *other)
{
#define COMPARE(name) check_files_differ(#name, (void *)one->name, (void *)other->name);
    TOOL_LIBRARY_FUNCTIONS(COMPARE)
}

/* A failed call may hold its stream for ever, so blocking in the driver could hang. */
void tool_library_wait(const struct tool_library *library)
{
    while (!tool_device_is_idle(library->device)) {
        ncclResult_t state = ncclSuccess;
        TOOL_NCCL(library, ncclCommGetAsyncError, library->comm, &state);
        if (state != ncclInProgress)
            tool_library_check(library, "an enqueued call", state);
        tool_world_pause(library->world);
    }
}

/* The file stays loaded: its threads and exit handlers may still need its code. */
void tool_library_close(const struct tool_library *library)
{
    TOOL_NCCL(library, ncclCommDestroy, library->comm);
}
