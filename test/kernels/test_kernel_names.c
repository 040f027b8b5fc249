/*
 * Loads the kernels through a driver that reads the embedded fatbins. Every kernel that the library
 * looks up must be in each GPU's code, and every kernel there must have a name that profilers take
 * for communication.
 */
#include "driver/device.h"

#include <dlfcn.h>
#include <elf.h>
#include <regex.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define EXIT_SKIPPED 77

#define FATBIN_MAGIC 0xba55ed50
#define KIND_MACHINE_CODE 2
#define PACKED_BY_LZ4 0x2000
#define PACKED_BY_ZSTD 0x8000
#define SYMBOL_IS_KERNEL 0x10 /* in st_other */

struct fatbin {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t bytes;
};

struct image {
    uint16_t kind, version;
    uint32_t header_bytes;
    uint64_t padded_bytes;
    uint32_t packed_bytes, unused[5];
    uint64_t flags, reserved, bytes;
};

struct CUmod_st {
    int count;
    const char *cubins[16];
};

static struct CUmod_st modules[16];
static int module_count, lookups;

static void *decompressor(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_NOW);

    if (!handle) {
        printf("skipped: the kernels cannot be unpacked without %s\n", library);
        exit(EXIT_SKIPPED);
    }
    return dlsym(handle, name);
}

static const char *unpack(const struct image *image)
{
    const char *packed = (const char *)image + image->header_bytes;

    if (!(image->flags & (PACKED_BY_ZSTD | PACKED_BY_LZ4)))
        return packed;
    char *cubin = malloc(image->bytes);
    assert_non_null(cubin);
    if (image->flags & PACKED_BY_ZSTD) {
        size_t (*zstd)(void *, size_t, const void *, size_t) =
            decompressor("libzstd.so.1", "ZSTD_decompress");

        assert_int_equal(zstd(cubin, image->bytes, packed, image->packed_bytes), image->bytes);
    } else {
        int (*lz4)(const char *, char *, int, int) =
            decompressor("liblz4.so.1", "LZ4_decompress_safe");

        assert_int_equal(lz4(packed, cubin, (int)image->packed_bytes, (int)image->bytes),
                         image->bytes);
    }
    assert_memory_equal(cubin, ELFMAG, SELFMAG);
    return cubin;
}

/* Counts the cubin's kernels whose names match an extended regular expression. */
static int count_kernels(const char *cubin, const char *pattern)
{
    const Elf64_Ehdr *header = (const void *)cubin;
    const Elf64_Shdr *sections = (const void *)(cubin + header->e_shoff);
    regex_t compiled;
    int count = 0;

    assert_int_equal(regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB), 0);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB)
            continue;
        const Elf64_Sym *symbols = (const void *)(cubin + table->sh_offset);
        const char *names = cubin + sections[table->sh_link].sh_offset;

        for (size_t i = 0; i < table->sh_size / sizeof *symbols; i++)
            count += ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
                     symbols[i].st_other & SYMBOL_IS_KERNEL &&
                     regexec(&compiled, names + symbols[i].st_name, 0, NULL, 0) == 0;
    }
    regfree(&compiled);
    return count;
}

static CUresult load_module(CUmodule *loaded, const void *data)
{
    const struct fatbin *fatbin = data;
    const char *at = (const char *)data + fatbin->header_bytes, *end = at + fatbin->bytes;

    assert_int_equal(fatbin->magic, FATBIN_MAGIC);
    assert_in_range(module_count, 0, sizeof modules / sizeof *modules - 1);
    CUmodule module = *loaded = &modules[module_count++];
    while (at < end) {
        const struct image *image = (const void *)at;

        assert_in_range(module->count, 0, sizeof module->cubins / sizeof *module->cubins - 1);
        if (image->kind == KIND_MACHINE_CODE)
            module->cubins[module->count++] = unpack(image);
        at += image->header_bytes + image->padded_bytes;
    }
    assert_true(module->count > 0);
    return CUDA_SUCCESS;
}

static CUresult get_function(CUfunction *function, CUmodule module, const char *name)
{
    char exactly[128];

    snprintf(exactly, sizeof exactly, "^%s$", name);
    for (int i = 0; i < module->count; i++)
        if (count_kernels(module->cubins[i], exactly) != 1)
            fail_msg("%s is not in its fatbin", name);
    lookups++;
    *function = NULL;
    return CUDA_SUCCESS;
}

static CUresult get_priorities(int *lowest, int *highest)
{
    *lowest = *highest = 0;
    return CUDA_SUCCESS;
}

static CUresult get_attribute(int *value, CUfunction_attribute which, CUfunction function)
{
    (void)which, (void)function;
    *value = 0;
    return CUDA_SUCCESS;
}

static void kernels_are_found_and_count_as_communication(void **state)
{
    /* Holistic Trace Analysis's, that of Nsight's recipes, and the usual one in scripts. */
    static const char *const patterns[] = {"^nccl.*Kernel", "^nccl", "^ncclDevKernel"};
    struct weft_device device = {0};
    int kernels = 0;

    (void)state;
    weft_cuda = (struct weft_cuda){.ModuleLoadData = load_module,
                                   .ModuleGetFunction = get_function,
                                   .CtxGetStreamPriorityRange = get_priorities,
                                   .FuncGetAttribute = get_attribute};
    assert_int_equal(weft_device_load(0, &device), WEFT_OK);
    for (const struct CUmod_st *module = modules; module < modules + module_count; module++) {
        kernels += count_kernels(module->cubins[0], ".");
        for (int i = 0; i < module->count; i++)
            for (size_t p = 0; p < sizeof patterns / sizeof *patterns; p++)
                assert_int_equal(count_kernels(module->cubins[i], patterns[p]),
                                 count_kernels(module->cubins[i], "."));
    }
    assert_true(lookups > 0);
    assert_int_equal(lookups, kernels);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernels_are_found_and_count_as_communication)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
