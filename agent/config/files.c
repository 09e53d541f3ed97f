#include "agent/config/files.h"

#include "agent/config/value.h"
#include "core/base/memory.h"

#include <stdio.h>
#include <stdlib.h>

#define NAMED_FILE_MAX_BYTES MIB
#define WHITE_SPACE " \t\r\n"

char *files_resolve(const char *path, const char *base)
{
    const char *slash = strrchr(base, '/');
    const char *home = getenv("HOME");
    if (text_starts_with(path, "~/") && home != NULL)
        return memory_format("%s%s", home, path + 1);
    return memory_format("%.*s%s", path[0] != '/' && slash != NULL ? (int)(slash + 1 - base) : 0, base, path);
}

bool files_read(const char *path, size_t limit, struct buffer *text, struct error *err)
{
    FILE *file = fopen(path, "re");
    if (file != NULL)
        text->size = fread(buffer_room(text, limit + 1), 1, limit + 1, file);
    bool ok = file != NULL && !ferror(file);
    if (!ok)
        error_set_errno(err, ERROR_USAGE, "cannot read the file %s", value_quote(path).text);
    if (file != NULL)
        (void)fclose(file);
    return ok;
}

bool files_load(struct named_file *file, const char *base, struct error *err)
{
    char *path = files_resolve(file->path, base);
    struct buffer text = {0};
    free(file->path);
    file->path = path;
    bool ok = files_read(path, NAMED_FILE_MAX_BYTES, &text, err);
    if (ok && (text.size > NAMED_FILE_MAX_BYTES || strlen(buffer_text(&text)) != text.size)) {
        error_set(err, ERROR_USAGE, "%s is not a text of at most %s", value_quote(path).text,
                  text_bytes(NAMED_FILE_MAX_BYTES).text);
        error_hint(err, "Save a secret as UTF-8, and certificates and keys in the PEM format.");
        ok = false;
    }
    if (ok) {
        while (text.size > 0 && strchr(WHITE_SPACE, text.data[text.size - 1]) != NULL)
            text.size--;
        const char *start = buffer_text(&text);
        start += text_starts_with(start, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
        file->text = memory_string(start + strspn(start, WHITE_SPACE));
    }
    buffer_free(&text);
    return ok;
}
