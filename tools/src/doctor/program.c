/* Whether preloading will take effect on a program, which is read but never run. */
#include "checks.h"

#include "../../../compat/refused.h"
#include "binary.h"
#include "child.h"
#include "findings.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define CHILD_SECONDS 60
#define CONFIRM "`NCCL_DEBUG=VERSION weft run ...` prints a line if Weft is in use"

/* Prints the frameworks' libraries that call NCCL, without importing any of them. */
static const char python_query[] =
    "import glob, importlib.util as util\n"
    "for package, pattern in [('torch', 'lib/libtorch_cuda*.so'), ('torch', "
    "'lib/libtorch_python.so'),\n"
    "        ('cupy_backends', 'cuda/libs/nccl*.so'), ('jax_plugins', '*/xla_cuda_plugin.so'),\n"
    "        ('tensorflow', 'libtensorflow_cc.so*')]:\n"
    "    for folder in getattr(util.find_spec(package), 'submodule_search_locations', None) or "
    "[]:\n"
    "        for path in glob.glob(glob.escape(folder) + '/' + pattern):\n"
    "            print(path)\n";

struct examination {
    void *weft;
    int importers, loaders, obstacles;
};

static const char *refused_feature(const char *function)
{
#define MATCH(name, feature)                                                                       \
    if (strcmp(function + (*function == 'p'), #name) == 0)                                         \
        return feature;
    WEFT_NCCL_REFUSED(MATCH)
#undef MATCH
    return NULL;
}

static void check_imports(const struct examination *exam, const struct doctor_binary *binary)
{
    for (int i = 0; i < binary->import_count; i++) {
        const char *name = binary->imports[i];
        const char *feature = refused_feature(name);
        if (feature)
            doctor_findings_fact("  %s is refused (%s): it fails if it is called", name, feature);
        else if (!dlsym(exam->weft, name))
            doctor_findings_problem(
                "Weft has no %s, so a call would reach NVIDIA's library with "
                "Weft's handles, or not link; build against NCCL 2.32 or earlier",
                name);
    }
}

static void check_binary(struct examination *exam, const char *path,
                         const struct doctor_binary *binary)
{
    if (binary->is_nccl) {
        doctor_findings_fact("%s: Weft takes its place", path);
    } else if (binary->import_count > 0) {
        exam->importers++;
        doctor_findings_fact("%s: imports %d NCCL functions", path, binary->import_count);
        check_imports(exam, binary);
    } else if (binary->mentions_nccl && !binary->holds_nccl) {
        exam->loaders++;
        doctor_findings_fact("%s: loads NCCL while it runs", path);
    }
    /* Functions with NCCL's names are stubs in a file that loads the library. */
    if (!binary->is_nccl &&
        (binary->holds_nccl || (binary->defines_nccl && !binary->mentions_nccl))) {
        exam->obstacles++;
        doctor_findings_problem(
            "%s has NCCL linked statically, which preloading cannot replace; link "
            "it with `pkg-config --libs weft`, or build PyTorch with "
            "USE_SYSTEM_NCCL=1",
            path);
    }
}

/* Each line of `list` has a path, or has one as ldd writes it: "name => path (address)". */
static void check_listed(struct examination *exam, FILE *list)
{
    struct doctor_binary binary;
    char line[2 * PATH_MAX];

    while (fgets(line, sizeof line, list)) {
        char *path = strchr(line, '/'), *address = strstr(line, " (0x");
        line[address ? (size_t)(address - line) : strcspn(line, "\n")] = '\0';
        if (path && !doctor_binary_read(path, &binary))
            check_binary(exam, path, &binary);
    }
}

static void check_output_of(struct examination *exam, const char *const *command)
{
    FILE *list = doctor_findings_scratch();

    if (doctor_child_run(&(struct doctor_child){command, NULL, list, NULL, CHILD_SECONDS}) != 0)
        doctor_findings_problem(
            "cannot list the program's libraries, because %s fails; check that it "
            "is installed and on PATH",
            command[0]);
    check_listed(exam, list);
    fclose(list);
}

/* The loader ignores LD_PRELOAD for a program that gains rights by starting. */
static bool gains_rights(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 &&
           ((file.st_mode & S_ISUID && file.st_uid != getuid()) ||
            (file.st_mode & S_ISGID && file.st_gid != getgid()) ||
            (getuid() != 0 && getxattr(path, "security.capability", NULL, 0) > 0));
}

static void check_elf(struct examination *exam, const char *path)
{
    struct doctor_binary binary, own;
    const char *unreadable = doctor_binary_read(path, &binary);
    const char *obstacle = NULL;

    if (unreadable) {
        exam->obstacles++;
        doctor_findings_problem("cannot examine %s: %s; give an executable, a shared library or a "
                                "Python script",
                                path, unreadable);
        return;
    }
    check_binary(exam, path, &binary);
    if (!doctor_binary_read("/proc/self/exe", &own) && own.machine != binary.machine)
        obstacle = "is for another kind of processor; use a Weft that was built for that";
    else if (gains_rights(path))
        obstacle = "is set-user-ID, set-group-ID or has capabilities, so LD_PRELOAD is ignored; "
                   "link it with `pkg-config --libs weft`";
    else if (binary.is_dynamic)
        check_output_of(exam, (const char *[]){"ldd", path, NULL});
    else if (binary.import_count == 0)
        obstacle = "is a static executable, so LD_PRELOAD is ignored; link it dynamically";
    if (obstacle) {
        exam->obstacles++;
        doctor_findings_problem("%s %s", path, obstacle);
    }
}

/* As a shell would, but a script or a library in this folder need not be executable. */
static bool find_program(const char *name, char path[PATH_MAX])
{
    const char *folders = strchr(name, '/') ? NULL : getenv("PATH");

    while (folders && *folders) {
        size_t length = strcspn(folders, ":");
        snprintf(path, PATH_MAX, "%.*s/%s", (int)length, folders, name);
        if (length > 0 && access(path, X_OK) == 0)
            return true;
        folders += length + (folders[length] == ':');
    }
    snprintf(path, PATH_MAX, "%s%s", strchr(name, '/') ? "" : "./", name);
    return access(path, F_OK) == 0;
}

static bool names_python(const char *path)
{
    return strncmp(basename(path), "python", strlen("python")) == 0;
}

/* The program that a script's first line names, behind any `env`. "" if it has no such line. */
static void read_interpreter(const char *path, char interpreter[PATH_MAX])
{
    struct stat status;
    char line[PATH_MAX] = "";
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    char *rest, *word = NULL;

    if (file && fgets(line, sizeof line, file) && strncmp(line, "#!", 2) == 0)
        word = strtok_r(line + 2, " \t\r\n", &rest);
    while (word && (strcmp(basename(word), "env") == 0 || *word == '-'))
        word = strtok_r(NULL, " \t\r\n", &rest);
    snprintf(interpreter, PATH_MAX, "%s", word ? word : "");
    if (file)
        fclose(file);
}

static void examine(struct examination *exam, const char *path)
{
    char interpreter[PATH_MAX];
    const char *suffix = strrchr(path, '.');
    const char *python = NULL;

    read_interpreter(path, interpreter);
    if (names_python(interpreter))
        python = interpreter;
    else if (suffix && strcmp(suffix, ".py") == 0)
        python = "python3";
    else if (names_python(path))
        python = path;

    if (python) {
        doctor_findings_fact("looking at the PyTorch, CuPy, JAX and TensorFlow of %s", python);
        check_output_of(exam, (const char *[]){python, "-c", python_query, NULL});
    } else if (*interpreter) {
        doctor_findings_fact("it is a script for %s: ask about the program that it starts",
                             interpreter);
    } else {
        check_elf(exam, path);
    }
}

void doctor_program(const char *name, const char *library)
{
    struct examination exam = {.weft = dlopen(library, RTLD_NOW | RTLD_LOCAL)};
    char path[PATH_MAX];

    doctor_findings_section("%s", name);
    if (!exam.weft) {
        doctor_findings_problem("cannot load Weft: %s; build or install it again", dlerror());
        return;
    }
    if (!find_program(name, path)) {
        doctor_findings_problem("there is no %s here or on PATH; give its path", name);
        return;
    }
    examine(&exam, path);
    if (exam.obstacles > 0)
        return;
    if (exam.importers > 0)
        doctor_findings_fact("preloading will take effect");
    else if (exam.loaders > 0)
        doctor_findings_fact(
            "preloading will take effect, unless it loads NCCL by a full path; " CONFIRM);
    else
        doctor_findings_fact(
            "found no use of NCCL, but what it loads or starts may have one; " CONFIRM);
}
