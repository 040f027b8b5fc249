#include "transport/plugin/load.h"

#include "base/environment.h"
#include "base/fork.h"
#include "base/pci.h"
#include "base/sizes.h"
#include "transport/net/carrier_select.h"

#include <ctype.h>
#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DEFAULT_FILE "libnccl-net.so"
#define DEVICES_MAX 256
#define MESSAGE_MAX_BYTES (1024 * WEFT_MIB)

/* A name from NCCL_NET_PLUGIN, and what came of it. */
struct library {
    struct library *next;
    struct weft_plugin plugin;
    const char *path;
    const char *network; /* its name for NCCL_NET, which NVIDIA's plugin changes when it starts */
    int devices;         /* 0 until it has started */
    bool is_absent, has_warned;
    char problem[WEFT_PLUGIN_CAUSE_BYTES]; /* "" unless it has failed, which is for good */
    char name[];
};

static struct library *libraries;
WEFT_FORK_SAFE_MUTEX(lock, WEFT_FORK_LEVEL_BOOTSTRAP, (void)0)

/* A file that is there but cannot be loaded is a better reason than one that is not there. */
static void *open_file(struct library *library, const char *file)
{
    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    const char *error = handle ? NULL : dlerror();

    if (error && (library->is_absent || !library->problem[0])) {
        library->is_absent = strstr(error, file) == error && strstr(error, "cannot open shared");
        snprintf(library->problem, sizeof library->problem, "%s", error);
    }
    return handle;
}

/* A name is a file, or else the suffix in libnccl-net-SUFFIX.so. STATIC_PLUGIN is the program. */
static void *open_name(struct library *library)
{
    char file[WEFT_SETTING_TEXT_MAX + sizeof DEFAULT_FILE + 1];
    const char *name = library->name;

    if (strcasecmp(name, "STATIC_PLUGIN") == 0)
        return dlopen(NULL, RTLD_NOW);
    void *handle = open_file(library, name);
    if (handle || strchr(name, '/') || (strncmp(name, "lib", 3) == 0 && strstr(name, ".so")))
        return handle;
    snprintf(file, sizeof file, "libnccl-net-%s.so", name);
    return open_file(library, file);
}

static void load(struct library *library)
{
    void *handle = open_name(library);
    Dl_info found;
    char symbol[32];

    if (!handle)
        return;
    library->is_absent = false;
    library->problem[0] = '\0';
    for (size_t i = 0; i < sizeof weft_plugin_versions / sizeof *weft_plugin_versions; i++) {
        snprintf(symbol, sizeof symbol, "ncclNetPlugin_v%d", weft_plugin_versions[i].number);
        library->plugin = (struct weft_plugin){.functions = dlsym(handle, symbol),
                                               .version = &weft_plugin_versions[i],
                                               .traffic_class = WEFT_PLUGIN_DEFAULT_CLASS};
        if (!library->plugin.functions)
            continue;
        library->path = dladdr(library->plugin.functions, &found) ? found.dli_fname : library->name;
        library->network = library->plugin.functions->name;
        return;
    }
    snprintf(library->problem, sizeof library->problem,
             "it has none of versions 8 to 12 of NCCL's network interface");
}

/*
 * Two names for one file give one entry, so that the plugin is started only once. A default file
 * that is not there gives NULL, and leaves no entry.
 */
static struct library *find_or_load(const char *name, bool is_default)
{
    struct library *library = libraries;

    while (library && strcmp(library->name, name) != 0)
        library = library->next;
    if (!library && (library = calloc(1, sizeof *library + strlen(name) + 1))) {
        memcpy(library->name, name, strlen(name));
        load(library);
        if (is_default && library->is_absent) {
            free(library);
            return NULL;
        }
        library->next = libraries;
        libraries = library;
    }
    for (struct library *older = library; older; older = older->next)
        if (library->plugin.functions && older->plugin.functions == library->plugin.functions)
            library = older;
    return library;
}

static void start(struct library *library)
{
    int count = 0, result = weft_plugin_init(&library->plugin, 0);

    if (result != 0)
        weft_plugin_cause("init", result, library->problem);
    else if ((result = library->plugin.functions->count_devices(&count)) != 0)
        weft_plugin_cause("devices", result, library->problem);
    else if (count <= 0)
        snprintf(library->problem, sizeof library->problem, "it finds no device");
    else
        library->devices = (int)weft_min(count, DEVICES_MAX);
}

static int read_int(const union weft_plugin_properties *properties, size_t at)
{
    int value;

    memcpy(&value, properties->bytes + at, sizeof value);
    return value;
}

/*
 * The GPU's place among the machine's, so that neighbours take different devices even if they are
 * in different communicators. Without that, the rank's place on its host.
 */
static size_t find_turn(const struct weft_net_self *self)
{
    size_t turn = (size_t)self->local_rank;
    glob_t gpus;

    if (!self->gpu_bus || glob("/sys/bus/pci/drivers/nvidia/*:*", 0, NULL, &gpus) != 0)
        return turn;
    for (size_t i = 0; i < gpus.gl_pathc; i++)
        if (weft_pci_address_parse(strrchr(gpus.gl_pathv[i], '/') + 1) ==
            weft_pci_address_parse(self->gpu_bus))
            turn = i;
    globfree(&gpus);
    return turn;
}

/*
 * The nearest devices, and of those the fastest, are shared in turn. -1 if none can be described.
 */
static int pick_device(const struct library *library, const struct weft_net_self *self,
                       enum weft_pci_distance *nearest)
{
    char gpu[WEFT_PCI_FOLDER_BYTES] = "";
    int best[DEVICES_MAX], ties = 0, fastest = 0;

    if (self->gpu_bus)
        weft_pci_folder(self->gpu_bus, gpu);
    for (int device = 0; device < library->devices; device++) {
        union weft_plugin_properties properties = {.bytes = {0}};

        if (library->plugin.functions->describe(device, &properties) != 0)
            continue;
        int speed = read_int(&properties, library->plugin.version->speed_at);
        enum weft_pci_distance distance = self->gpu_bus && properties.pci_folder
                                              ? weft_pci_distance(gpu, properties.pci_folder)
                                              : WEFT_PCI_ANYWHERE;

        if (ties == 0 || distance < *nearest || (distance == *nearest && speed > fastest)) {
            ties = 0;
            *nearest = distance;
            fastest = speed;
        }
        if (distance == *nearest && speed == fastest)
            best[ties++] = device;
    }
    return ties ? best[find_turn(self) % (size_t)ties] : -1;
}

/* Ranks whose plugins have different names cannot talk, so the fabric is a hash of the name. */
static uint8_t fabric_of(const char *name)
{
    unsigned hash = 0;

    for (; *name; name++)
        hash = (hash * 31 + (unsigned)tolower((unsigned char)*name)) % 251;
    return (uint8_t)(hash + 1);
}

static bool take_device(const struct library *library, const struct weft_net_self *self,
                        struct weft_plugin_choice *choice, struct weft_carrier_offer *offer)
{
    const struct weft_plugin_functions *functions = library->plugin.functions;
    const struct weft_plugin_version *version = library->plugin.version;
    union weft_plugin_properties properties = {.bytes = {0}};
    size_t max_bytes = 0;

    *choice = (struct weft_plugin_choice){.plugin = library->plugin, .path = library->path};
    int device = choice->plugin.device = pick_device(library, self, &choice->distance);
    if (device < 0 || functions->describe(device, &properties) != 0)
        return false;
    if (version->max_bytes_at)
        memcpy(&max_bytes, properties.bytes + version->max_bytes_at, sizeof max_bytes);
    choice->max_bytes = (uint32_t)weft_min(max_bytes ? max_bytes : SIZE_MAX, MESSAGE_MAX_BYTES);

    bool may_dmabuf = functions->reg_dmabuf && weft_config_number(WEFT_SETTING_DMABUF);
    /* A device with offload leaves received data in pieces, which NCCL's kernels put together. */
    if (read_int(&properties, version->offload_at) == 0)
        choice->gpu_kinds =
            properties.memory_kinds & (WEFT_PLUGIN_CUDA | (may_dmabuf ? WEFT_PLUGIN_DMABUF : 0));
    *offer = (struct weft_carrier_offer){
        .fabric = fabric_of(functions->name),
        .reaches_gpu = self->gpu_bus && choice->gpu_kinds &&
                       weft_config_number(WEFT_SETTING_GDR_READ) &&
                       choice->distance <= weft_config_number(WEFT_SETTING_GDR_LEVEL)};
    snprintf(offer->device, sizeof offer->device, "%.24s v%d, %.30s", functions->name,
             version->number, properties.name ? properties.name : "unnamed");
    return true;
}

/*
 * NVIDIA's containers have a plugin for InfiniBand and RoCE on the library path. Weft's own verbs
 * need fewer messages and can fail over, so such a plugin is used only if a setting asks for it.
 */
static bool try_library(struct library *library, bool is_default, const struct weft_net_self *self,
                        struct weft_plugin_choice *choice, struct weft_carrier_offer *offer)
{
    char text[WEFT_SETTING_TEXT_MAX];
    const char *wanted = weft_carrier_wanted_name(self, text);

    if (library->network &&
        (wanted[0] ? strcasecmp(wanted, library->network) != 0
                   : is_default && weft_carrier_names_verbs(library->network))) {
        snprintf(offer->why_not, sizeof offer->why_not, "the network of %.100s is named %.40s",
                 library->name, library->network);
        return false;
    }
    if (!library->problem[0] && library->devices == 0)
        start(library);
    /* A plugin may set NCCL's variables as it starts. */
    weft_environment_refresh();
    if (!library->problem[0] && take_device(library, self, choice, offer))
        return true;
    if (!library->problem[0])
        snprintf(library->problem, sizeof library->problem, "it cannot describe its devices");
    snprintf(offer->why_not, sizeof offer->why_not, "%.60s: %.130s", library->name,
             library->problem);
    if (!library->has_warned)
        weft_log_warning(self->rank,
                         "not using the network plugin %s: %s; set NCCL_NET_PLUGIN to another, or "
                         "to none",
                         library->name, library->problem);
    library->has_warned = true;
    return false;
}

static char *trim(char *word)
{
    for (size_t length = strlen(word); length > 0 && isblank((unsigned char)word[length - 1]);)
        word[--length] = '\0';
    return word + strspn(word, " \t");
}

bool weft_plugin_choose(const struct weft_net_self *self, struct weft_plugin_choice *choice,
                        struct weft_carrier_offer *offer)
{
    char list[WEFT_SETTING_TEXT_MAX], *rest = list;
    bool is_set = weft_config_text(WEFT_SETTING_NET_PLUGIN, list)[0], found = false;

    *offer = (struct weft_carrier_offer){0};
    snprintf(offer->why_not, sizeof offer->why_not, "%s",
             is_set ? "NCCL_NET_PLUGIN names none"
                    : DEFAULT_FILE " is not on the library path, and NCCL_NET_PLUGIN is unset");
    if (!is_set)
        snprintf(list, sizeof list, DEFAULT_FILE);
    pthread_mutex_lock(&lock);
    while (rest && !found) {
        const char *name = trim(strsep(&rest, ","));
        struct library *library =
            name[0] && strcasecmp(name, "none") != 0 ? find_or_load(name, !is_set) : NULL;

        found = library && try_library(library, !is_set, self, choice, offer);
    }
    pthread_mutex_unlock(&lock);
    return found;
}
