#include "base/conf_file.h"

#include "weft/log.h"

#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_FILE_BYTES (1 << 20)
#define BLANKS " \t\f\v"
#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

static bool from_utf16(const char *bytes, size_t size, char *text, size_t *length)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    char *in = (char *)bytes;
    char *out = text;
    size_t room = 2 * size;

    if (converter == (iconv_t)-1)
        return false;
    bool converted = iconv(converter, &in, &size, &out, &room) != (size_t)-1;
    iconv_close(converter);
    *length = (size_t)(out - text);
    return converted;
}

/* `text` is zeroed, and has room for twice `size` and a terminator. False unless it is text. */
static bool decode(const char *bytes, size_t size, char *text)
{
    size_t length = size;

    if (size < 2 || (memcmp(bytes, "\xff\xfe", 2) != 0 && memcmp(bytes, "\xfe\xff", 2) != 0))
        memcpy(text, bytes, size);
    else if (!from_utf16(bytes, size, text, &length))
        return false;
    return strlen(text) == length;
}

/* Makes plain what comes along, unseen, when lines are pasted from a web page or a document. */
static void simplify(char *text)
{
    static const struct {
        const char *fancy, *plain;
    } forms[] = {
        {"\ufeff", ""},  {"\u200b", ""},  {"\u00a0", " "}, {"\u201c", "\""}, {"\u201d", "\""},
        {"\u2018", "'"}, {"\u2019", "'"}, {"\r\n", "\n"},  {"\r", "\n"},
    };
    const size_t count = sizeof forms / sizeof forms[0];
    char *out = text;

    for (const char *in = text; *in;) {
        size_t i = 0;

        while (i < count && strncmp(in, forms[i].fancy, strlen(forms[i].fancy)) != 0)
            i++;
        if (i == count) {
            *out++ = *in++;
            continue;
        }
        in += strlen(forms[i].fancy);
        out = mempcpy(out, forms[i].plain, strlen(forms[i].plain));
    }
    *out = '\0';
}

static char *skip_blanks(char *at)
{
    return at + strspn(at, BLANKS);
}

static bool is_blank(char letter)
{
    return letter != '\0' && strchr(BLANKS, letter);
}

/* NULL if a quote is not closed, or if more than a comment follows it. */
static char *cut_value(char *after_sign)
{
    char *value = skip_blanks(after_sign);
    char *end = value;

    if (*value == '"' || *value == '\'') {
        end = strchr(value + 1, *value);
        if (!end || !strchr("#;", *skip_blanks(end + 1)))
            return NULL;
        *end = '\0';
        return value + 1;
    }
    /* As in a shell, a # within a word is part of it. */
    while (*end && !(*end == '#' && is_blank(end[-1])))
        end++;
    while (end > value && (is_blank(end[-1]) || end[-1] == ';'))
        end--;
    *end = '\0';
    return value;
}

static bool cut_entry(char *line, struct weft_conf_entry *entry)
{
    if (strncmp(line, "export", 6) == 0 && is_blank(line[6]))
        line = skip_blanks(line + 6);
    char *name_end = line + strspn(line, NAME_LETTERS);
    char *sign = skip_blanks(name_end);

    if (name_end == line || *sign != '=')
        return false;
    entry->name = line;
    entry->value = cut_value(sign + 1);
    if (entry->value)
        *name_end = '\0';
    return entry->value;
}

static void visit_lines(char *text, const char *path, weft_conf_visitor *visit)
{
    struct weft_conf_entry entry = {.path = path};

    while (text) {
        char *line = skip_blanks(strsep(&text, "\n"));

        entry.line++;
        if (*line == '#' || *line == ';')
            continue;
        if (cut_entry(line, &entry))
            visit(&entry);
        else if (strcasestr(line, "NCCL_") || strcasestr(line, "WEFT_"))
            weft_log_warning(WEFT_NO_RANK,
                             "ignoring line %d of %s, which is not NAME=VALUE: %.200s", entry.line,
                             path, line);
    }
}

void weft_conf_parse(const char *bytes, size_t size, const char *path, weft_conf_visitor *visit)
{
    char *text = calloc(1, 2 * size + 1);

    if (!text) {
        weft_log_warning(WEFT_NO_RANK, "ignoring %s: %m", path);
    } else if (!decode(bytes, size, text)) {
        weft_log_warning(WEFT_NO_RANK, "ignoring %s: it is not readable text; save it as UTF-8",
                         path);
    } else {
        simplify(text);
        visit_lines(text, path, visit);
    }
    free(text);
}

void weft_conf_read(const char *path, bool expected, weft_conf_visitor *visit)
{
    if (!expected && access(path, F_OK) != 0)
        return;
    FILE *file = fopen(path, "re");
    char *bytes = file ? malloc(MAX_FILE_BYTES + 1) : NULL;
    size_t size = bytes ? fread(bytes, 1, MAX_FILE_BYTES + 1, file) : 0;

    if (!bytes || ferror(file))
        weft_log_warning(WEFT_NO_RANK, "cannot read settings from %s: %m", path);
    else if (size > MAX_FILE_BYTES)
        weft_log_warning(WEFT_NO_RANK, "ignoring %s: a file of settings has at most 1 MiB", path);
    else
        weft_conf_parse(bytes, size, path, visit);
    free(bytes);
    if (file)
        fclose(file);
}
