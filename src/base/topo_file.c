#include "base/topo_file.h"

#include "base/config.h"
#include "base/pci_address.h"
#include "weft/log.h"

#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_PATH "/var/run/nvidia-topologyd/virtualTopology.xml"
#define MAX_FILE_BYTES (1 << 20)
#define BLANKS " \t\r\n"
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.:"

/* The elements are in the file's order. Their strings follow them in the same allocation. */
struct weft_topo_file {
    size_t count;
    struct weft_topo_element elements[];
};

struct parser {
    const char *at;
    char *strings; /* where the next string is kept */
    struct weft_topo_file *file;
    struct weft_topo_element *open; /* the innermost element that has yet to end */
    char fault[160];
};

/* Notes what is wrong at `parser->at`, and evaluates to false. */
#define FAULT(parser, ...) (snprintf((parser)->fault, sizeof(parser)->fault, __VA_ARGS__), false)

bool weft_cpu_mask_parse(const char *text, cpu_set_t *cpus)
{
    size_t length = strlen(text), cpu = 0;

    CPU_ZERO(cpus);
    if (strspn(text, "0123456789abcdefABCDEF,") != length)
        return false;
    while (length--) {
        unsigned long digit = strtoul((char[]){text[length], '\0'}, NULL, 16);

        for (int bit = 0; text[length] != ',' && bit < 4; bit++, cpu++)
            if (digit >> bit & 1 && cpu < CPU_SETSIZE)
                CPU_SET(cpu, cpus);
        if (text[length] == ',')
            cpu = (cpu + 31) / 32 * 32;
    }
    return true;
}

static bool take(struct parser *parser, const char *text)
{
    size_t length = strlen(text);
    bool found = strncmp(parser->at, text, length) == 0;

    parser->at += found ? length : 0;
    return found;
}

/* Also skips a byte-order mark, and the spaces of text that was pasted from a document. */
static void skip_blanks(struct parser *parser)
{
    do
        parser->at += strspn(parser->at, BLANKS);
    while (take(parser, "\ufeff") || take(parser, "\u00a0") || take(parser, "\u200b"));
}

/* Keeps the text up to `end`, without surrounding blanks, and moves on to `end`. */
static const char *take_until(struct parser *parser, const char *end)
{
    const char *last = end;
    char *kept = parser->strings;

    while (parser->at < last && strchr(BLANKS, *parser->at))
        parser->at++;
    while (parser->at < last && strchr(BLANKS, last[-1]))
        last--;
    parser->strings = mempcpy(kept, parser->at, (size_t)(last - parser->at));
    *parser->strings++ = '\0';
    parser->at = end;
    return kept;
}

static const char *take_name(struct parser *parser)
{
    return take_until(parser, parser->at + strspn(parser->at, NAME_LETTERS));
}

/* Reads an attribute's value, in straight or curly quotes. NULL if it has none. */
static const char *take_value(struct parser *parser)
{
    static const char *const quotes[][2] = {
        {"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};

    for (size_t i = 0; i < sizeof quotes / sizeof *quotes; i++) {
        if (!take(parser, quotes[i][0]))
            continue;
        const char *end = strstr(parser->at, quotes[i][1]);
        if (!end || memchr(parser->at, '<', (size_t)(end - parser->at)))
            return NULL;
        const char *value = take_until(parser, end);
        take(parser, quotes[i][1]);
        return value;
    }
    return NULL;
}

static bool take_attribute(struct parser *parser, struct weft_topo_element *element)
{
    const struct {
        const char *name, **value;
    } used[] = {{"numaid", &element->numaid},         {"affinity", &element->affinity},
                {"vendor", &element->vendor},         {"busid", &element->busid},
                {"link_speed", &element->link_speed}, {"link_width", &element->link_width},
                {"target", &element->target},         {"count", &element->count},
                {"tclass", &element->tclass}};
    const char *name = take_name(parser);

    skip_blanks(parser);
    if (!*name || !take(parser, "="))
        return FAULT(parser, "<%.20s> needs name=\"value\" or > here", element->name);
    skip_blanks(parser);
    const char *value = take_value(parser);
    if (!value)
        return FAULT(parser, "the value of %.20s is not in quotes", name);
    for (size_t i = 0; i < sizeof used / sizeof *used; i++) {
        if (strcasecmp(name, used[i].name) != 0 || !*value)
            continue;
        if (*used[i].value)
            return FAULT(parser, "<%.20s> has %s twice", element->name, used[i].name);
        *used[i].value = value;
    }
    return true;
}

static bool parse_number(const char *text, long least, long most, int *number)
{
    char *end = NULL;
    long value = text ? strtol(text, &end, 10) : 0;

    *number = (int)value;
    return text && !*end && value >= least && value <= most;
}

static bool is_named(const struct weft_topo_element *element, const char *name)
{
    return element && strcasecmp(element->name, name) == 0;
}

static bool check_cpu(struct parser *parser, struct weft_topo_element *cpu)
{
    cpu_set_t cpus;

    cpu->kind = WEFT_TOPO_CPU;
    if (!parse_number(cpu->numaid, -1, INT16_MAX, &cpu->number))
        return FAULT(parser, "<cpu> needs a numaid from -1 to %d", INT16_MAX);
    if (cpu->affinity && !weft_cpu_mask_parse(cpu->affinity, &cpus))
        return FAULT(parser, "the affinity %.40s is not a mask like 0000ffff,00000000",
                     cpu->affinity);
    return true;
}

static bool check_pci(struct parser *parser, struct weft_topo_element *pci)
{
    int width = 0;

    pci->kind = WEFT_TOPO_PCI;
    if (pci->parent->kind != WEFT_TOPO_CPU && pci->parent->kind != WEFT_TOPO_PCI)
        return FAULT(parser, "<pci> belongs in a <cpu> or another <pci>");
    if (!pci->busid || !(pci->address = weft_pci_address_parse(pci->busid)))
        return FAULT(parser, "<pci> needs a busid like 0000:1b:00.0");
    if (pci->link_width && !parse_number(pci->link_width, 0, INT16_MAX, &width))
        return FAULT(parser, "the link_width %.20s is not a number of lanes", pci->link_width);
    return true;
}

/* `tclass` is the PCI class of the far end: 0x03 for a GPU, and 0x068000 for an NVSwitch. */
static bool check_nvlink(struct parser *parser, struct weft_topo_element *nvlink)
{
    nvlink->kind = WEFT_TOPO_NVLINK;
    if (!is_named(nvlink->parent, "gpu"))
        return FAULT(parser, "<nvlink> belongs in a <gpu>");
    if (!parse_number(nvlink->count, 0, WEFT_MAX_NVLINKS, &nvlink->number))
        return FAULT(parser, "<nvlink> needs a count from 0 to %d", WEFT_MAX_NVLINKS);
    if (nvlink->tclass && strncasecmp(nvlink->tclass, "0x03", 4) != 0)
        nvlink->address = strcasecmp(nvlink->tclass, "0x068000") == 0 ? WEFT_NVSWITCH : 0;
    else if (!nvlink->target || !(nvlink->address = weft_pci_address_parse(nvlink->target)))
        return FAULT(parser, "<nvlink> needs a target like 0000:1b:00.0");
    return true;
}

/* Elements that we do not use, such as <nic>, need only be well formed. */
static bool check_element(struct parser *parser, struct weft_topo_element *element)
{
    if (!element->parent)
        return (parser->file->count == 1 && is_named(element, "system")) ||
               FAULT(parser, "<%.20s> is outside the one <system>", element->name);
    if (is_named(element, "cpu"))
        return check_cpu(parser, element);
    if (is_named(element, "pci"))
        return check_pci(parser, element);
    return !is_named(element, "nvlink") || check_nvlink(parser, element);
}

static bool take_start_tag(struct parser *parser)
{
    struct weft_topo_element *element = &parser->file->elements[parser->file->count++];

    *element = (struct weft_topo_element){.parent = parser->open, .name = take_name(parser)};
    if (!*element->name)
        return FAULT(parser, "a tag has no name");
    for (skip_blanks(parser); !take(parser, "/>"); skip_blanks(parser)) {
        if (take(parser, ">")) {
            parser->open = element;
            break;
        }
        if (!take_attribute(parser, element))
            return false;
    }
    return check_element(parser, element);
}

static bool take_end_tag(struct parser *parser)
{
    const char *name = take_name(parser);

    if (!parser->open)
        return FAULT(parser, "</%.20s> ends nothing", name);
    skip_blanks(parser);
    if (!is_named(parser->open, name) || !take(parser, ">"))
        return FAULT(parser, "</%.20s> should be here", parser->open->name);
    parser->open = parser->open->parent;
    return true;
}

static bool skip_past(struct parser *parser, const char *end)
{
    const char *found = strstr(parser->at, end);

    if (!found)
        return FAULT(parser, "no %s ends what starts here", end);
    parser->at = found + strlen(end);
    return true;
}

static bool take_markup(struct parser *parser)
{
    if (take(parser, "<!--"))
        return skip_past(parser, "-->");
    if (take(parser, "<?") || take(parser, "<!DOCTYPE"))
        return skip_past(parser, ">");
    if (take(parser, "</"))
        return take_end_tag(parser);
    return take(parser, "<") ? take_start_tag(parser) : FAULT(parser, "text is outside any tag");
}

static bool take_document(struct parser *parser)
{
    for (skip_blanks(parser); *parser->at; skip_blanks(parser))
        if (!take_markup(parser))
            return false;
    if (parser->open)
        return FAULT(parser, "the file ends before </%.20s>", parser->open->name);
    return parser->file->count || FAULT(parser, "there is no <system>");
}

static int line_at(const char *text, const char *at)
{
    int line = 1;

    for (; text < at; text++)
        line += *text == '\n' || (*text == '\r' && text[1] != '\n');
    return line;
}

/* Parses the file. Its strings fit in `size` bytes, as each NUL replaces a dropped character. */
static struct weft_topo_file *parse(const char *text, size_t size, const char *path)
{
    struct parser parser = {.at = text};
    size_t tags = 0;

    for (size_t i = 0; i < size; i++)
        tags += text[i] == '<';
    parser.file = malloc(sizeof *parser.file + tags * sizeof *parser.file->elements + size + 2);
    if (!parser.file) {
        weft_log_warning(WEFT_NO_RANK, "ignoring the topology file %s: %m", path);
        return NULL;
    }
    parser.file->count = 0;
    parser.strings = (char *)(parser.file->elements + tags);
    if (take_document(&parser))
        return parser.file;
    weft_log_warning(WEFT_NO_RANK, "ignoring the topology file %s: line %d: %s", path,
                     line_at(text, parser.at), parser.fault);
    free(parser.file);
    return NULL;
}

struct weft_topo_file *weft_topo_file_read(const char *path, bool expected)
{
    if (!expected && access(path, F_OK) != 0)
        return NULL;
    FILE *stream = fopen(path, "re");
    char *text = stream ? calloc(1, MAX_FILE_BYTES + 2) : NULL;
    size_t size = text ? fread(text, 1, MAX_FILE_BYTES + 1, stream) : 0;
    struct weft_topo_file *file = NULL;

    if (!text || ferror(stream))
        weft_log_warning(WEFT_NO_RANK, "cannot read the topology file %s: %m", path);
    else if (size > MAX_FILE_BYTES)
        weft_log_warning(WEFT_NO_RANK, "ignoring the topology file %s: it is over 1 MiB", path);
    else if (strlen(text) < size)
        weft_log_warning(WEFT_NO_RANK,
                         "ignoring the topology file %s: line %d has a NUL byte, as UTF-16 does; "
                         "save it as UTF-8",
                         path, line_at(text, text + strlen(text)));
    else
        file = parse(text, size, path);
    free(text);
    if (stream)
        fclose(stream);
    return file;
}

static const struct weft_topo_file *file_of_process;

static void read_file_of_process(void)
{
    char named[WEFT_SETTING_TEXT_MAX];
    const char *path = *weft_config_text(WEFT_SETTING_TOPO_FILE, named) ? named : DEFAULT_PATH;

    file_of_process = weft_topo_file_read(path, path == named);
    if (file_of_process)
        weft_log_info(WEFT_NO_RANK, "using the topology file %s", path);
}

const struct weft_topo_file *weft_topo_file_of_process(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, read_file_of_process);
    return file_of_process;
}

const struct weft_topo_element *weft_topo_file_find(const struct weft_topo_file *file,
                                                    uint64_t address)
{
    for (size_t i = 0; file && i < file->count; i++)
        if (file->elements[i].kind == WEFT_TOPO_PCI && file->elements[i].address == address)
            return &file->elements[i];
    return NULL;
}

void weft_topo_file_list_nvlinks(const struct weft_topo_file *file, uint64_t address,
                                 struct weft_nvlinks *nvlinks)
{
    const struct weft_topo_element *pci = weft_topo_file_find(file, address);

    nvlinks->count = 0;
    for (size_t i = 0; pci && i < file->count; i++) {
        const struct weft_topo_element *nvlink = &file->elements[i];

        if (nvlink->kind == WEFT_TOPO_NVLINK && nvlink->parent->parent == pci)
            for (int link = 0; link < nvlink->number; link++)
                weft_nvlinks_add(nvlinks, address, nvlink->address);
    }
}
