/*
 * The functions of libc that the rig replaces. Only callers in Weft's build folder get the doubles
 * and the described sysfs, so a framework in the same process still sees the real machine.
 */
#undef _FORTIFY_SOURCE /* which would define some of these inline */
#include "double.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

/*
 * The function that ours replaces. It is looked up only once, since that takes the loader's lock.
 */
#define NEXT(function)                                                                             \
    ({                                                                                             \
        static void *_Atomic next;                                                                 \
        if (!next)                                                                                 \
            next = real_dlsym()(RTLD_NEXT, #function);                                             \
        (__typeof__(function) *)next;                                                              \
    })

#ifdef __x86_64__
#define OLDEST_GLIBC "GLIBC_2.2.5"
#else
#define OLDEST_GLIBC "GLIBC_2.17"
#endif

struct rig_driver rig_real;

static PFN_cuGetProcAddress_v11030 real_find;
/* These are empty until start() has run. A sanitizer's runtime calls dlsym() before that. */
static char own_file[PATH_MAX], build_folder[PATH_MAX], sysfs[PATH_MAX];

static __typeof__(dlsym) *real_dlsym(void)
{
    static __typeof__(dlsym) *_Atomic found;

    if (!found)
        found = (__typeof__(dlsym) *)dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC);
    return found;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool find_file_of(const void *code, char path[PATH_MAX])
{
    struct link_map *object = NULL;
    Dl_info info;

    return dladdr1(code, &info, (void **)&object, RTLD_DL_LINKMAP) &&
           NEXT(realpath)(*object->l_name ? object->l_name : "/proc/self/exe", path);
}

__attribute__((constructor)) static void start(void)
{
    const char *folder = getenv(RIG_SYSFS_VARIABLE);

    if (!folder || !NEXT(realpath)(folder, sysfs) || !find_file_of(sysfs, own_file)) {
        fputs("rig: this library is for the program `rig` to preload\n", stderr);
        abort();
    }
    snprintf(build_folder, sizeof build_folder, "%.*s",
             (int)(strlen(own_file) - strlen("test/rig/librig.so")), own_file);
}

static bool is_wefts(const void *caller)
{
    char path[PATH_MAX];

    return find_file_of(caller, path) && starts_with(path, build_folder);
}

static void *double_of(const char *name)
{
#define MATCH(function, version, suffix)                                                           \
    if (strcmp(name, "cu" #function) == 0 || strcmp(name, "cu" #function #suffix) == 0)            \
        return (void *)rig_cu##function;
    RIG_DOUBLED_FUNCTIONS(MATCH)
    return NULL;
}

static CUresult find(const char *name, void **function, int version, cuuint64_t flags)
{
    CUresult result = real_find(name, function, version, flags);

    if (result == CUDA_SUCCESS && double_of(name))
        *function = double_of(name);
    return result;
}

static void open_driver(void *library)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&lock);
    if (!real_find && (real_find = real_dlsym()(library, "cuGetProcAddress"))) {
#define RESOLVE(name, version, suffix)                                                             \
    real_find("cu" #name, (void **)&rig_real.name, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
        RIG_REAL_FUNCTIONS(RESOLVE)
    }
    pthread_mutex_unlock(&lock);
}

/* Out of line, like opens_nvml(), since its buffers would keep the caller from making a jump. */
__attribute__((noinline)) static void *look_up(void *library, const char *name, const void *caller)
{
    if (!*build_folder || !(starts_with(name, "cu") || starts_with(name, "nvml")) ||
        !is_wefts(caller))
        return NULL;
    if (*name == 'n') {
        if (!rig_nvml_function(name)) {
            fprintf(stderr, "rig: there is no double of %s\n", name);
            abort();
        }
        return rig_nvml_function(name);
    }
    open_driver(library);
    if (!real_find)
        return NULL;
    return strcmp(name, "cuGetProcAddress") == 0 ? (void *)find : double_of(name);
}

/* RTLD_NEXT and search paths depend on who calls, so these two must end in a jump, not a call. */
EXPORT void *dlsym(void *restrict handle, const char *restrict name)
{
    void *found = look_up(handle, name, CALLER);

    if (found)
        return found;
    return real_dlsym()(handle, name);
}

__attribute__((noinline)) static bool opens_nvml(const char *file, const void *caller)
{
    return *build_folder && file && starts_with(file, "libnvidia-ml.so") && is_wefts(caller);
}

EXPORT void *dlopen(const char *file, int mode)
{
    return NEXT(dlopen)(opens_nvml(file, CALLER) ? own_file : file, mode);
}

/* Returns `path`, or its place in the described sysfs, which is then written to `moved`. */
static const char *redirect(const char *path, const void *caller, char moved[PATH_MAX])
{
    if (!*build_folder || !path ||
        !(starts_with(path, "/sys/bus/pci/devices") || starts_with(path, "/sys/devices/pci") ||
          starts_with(path, "/sys/devices/system")) ||
        !is_wefts(caller))
        return path;
    return snprintf(moved, PATH_MAX, "%s%s", sysfs, path + strlen("/sys")) < PATH_MAX ? moved : "";
}

#define REDIRECT(path) redirect(path, CALLER, (char[PATH_MAX]){0})

EXPORT FILE *fopen64(const char *restrict filename, const char *restrict modes)
{
    return NEXT(fopen64)(REDIRECT(filename), modes);
}

EXPORT int scandir64(const char *restrict dir, struct dirent64 ***restrict namelist,
                     int (*selector)(const struct dirent64 *),
                     int (*cmp)(const struct dirent64 **, const struct dirent64 **))
{
    return NEXT(scandir64)(REDIRECT(dir), namelist, selector, cmp);
}

static char *resolve(const char *path, char *resolved)
{
    /* Before glibc 2.36, NEXT() can find the old version of realpath(), which refuses NULL. */
    char *found = resolved ? NEXT(realpath)(path, resolved) : canonicalize_file_name(path);

    if (found && *build_folder && starts_with(found, sysfs) && found[strlen(sysfs)] == '/') {
        const char *below = found + strlen(sysfs);

        memmove(found + strlen("/sys"), below, strlen(below) + 1);
        for (int i = 0; "/sys"[i]; i++)
            found[i] = "/sys"[i];
    }
    return found;
}

EXPORT char *realpath(const char *restrict name, char *restrict resolved)
{
    return resolve(REDIRECT(name), resolved);
}

/* What realpath() becomes with _FORTIFY_SOURCE. */
char *__realpath_chk(const char *name, char *resolved, size_t room);
EXPORT char *__realpath_chk(const char *name, char *resolved, size_t room)
{
    if (room < PATH_MAX)
        abort();
    return resolve(REDIRECT(name), resolved);
}
