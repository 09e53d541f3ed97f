#include "agent/config/expand.h"

#include "agent/config/files.h"
#include "core/base/buffer.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#include <stdlib.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"
#define FILE_START "${file:"
#define WHITE_SPACE " \t\r\n"

/* `at` points behind "${". Returns what follows the closing brace, or NULL. */
static const char *add_variable(struct buffer *out, const char *at, struct error *err)
{
    char name[256];
    size_t length = strspn(at, NAME_CHARACTERS);
    bool has_default = text_starts_with(at + length, ":-");
    const char *fallback = at + length + (has_default ? 2 : 0);
    const char *end = has_default ? fallback + strcspn(fallback, "{}") : fallback;
    if (length == 0 || length >= sizeof name || *end != '}') {
        error_set(err, ERROR_USAGE, "\"${\" does not start a well-formed variable");
        error_hint(
            err,
            "Write ${NAME}, ${NAME:-default} or ${file:PATH}, with no braces inside, or $${ for a literal ${.");
        return NULL;
    }
    text_copy(name, length + 1, at);
    const char *value = getenv(name);
    if (value == NULL && !has_default) {
        error_set(err, ERROR_USAGE, "the environment variable %s is not set", name);
        error_hint(err, "Set it, or give it a default: ${%s:-default}.", name);
        return NULL;
    }
    bool is_empty = value == NULL || value[0] == '\0';
    buffer_add(out, is_empty ? (struct bytes){fallback, (size_t)(end - fallback)} : bytes_of(value));
    return end + 1;
}

/* Likewise, behind FILE_START. */
static const char *add_file(struct buffer *out, const char *at, const char *base, struct error *err)
{
    size_t length = strcspn(at, "{}");
    if (length == 0 || at[length] != '}') {
        error_set(err, ERROR_USAGE, "\"" FILE_START "\" is not followed by a path and a closing brace");
        error_hint(err, "Write it as in " FILE_START "/run/secrets/kafka}.");
        return NULL;
    }
    struct named_file file = {.path = memory_format("%.*s", (int)length, at)};
    bool ok = files_load(&file, base, err);
    if (ok)
        buffer_add_text(out, file.text);
    free(file.text);
    free(file.path);
    return ok ? at + length + 1 : NULL;
}

char *expand_variables(const char *text, const char *base, struct error *err)
{
    struct buffer out = {0};
    while (text != NULL && *text != '\0') {
        if (text_starts_with(text, "$${")) {
            buffer_add_text(&out, "${");
            text += 3;
        } else if (text_starts_with(text, FILE_START) && !text_starts_with(text, FILE_START "-")) {
            text = add_file(&out, text + strlen(FILE_START), base, err);
        } else if (text_starts_with(text, "${")) {
            text = add_variable(&out, text + 2, err);
        } else {
            buffer_add_byte(&out, *text++);
        }
    }
    while (out.size > 0 && strchr(WHITE_SPACE, out.data[out.size - 1]) != NULL)
        out.size--;
    const char *result = buffer_text(&out);
    char *expanded = text != NULL ? memory_string(result + strspn(result, WHITE_SPACE)) : NULL;
    buffer_free(&out);
    return expanded;
}
