/* The files that a configuration names: tokens, certificates and keys. */
#ifndef RUNNEL_CONFIG_FILES_H
#define RUNNEL_CONFIG_FILES_H

#include "core/base/buffer.h"
#include "core/base/error.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* It is read with the configuration, so that a reload sees it change. Zeroed is none. */
struct named_file {
    char *path;
    char *text; /* without white space at its ends */
};

struct named_files {
    struct named_file *items;
    size_t count;
};

/* A relative path starts at the folder of the file `base`, and "~/" at the home folder. The caller frees it.
 */
char *files_resolve(const char *path, const char *base);

/* These fail with ERROR_USAGE. */

/* Reads one byte more than `limit`, so that the caller sees an excess. */
MUST_USE bool files_read(const char *path, size_t limit, struct buffer *text, struct error *err);
/* Resolves its path, and reads it. */
MUST_USE bool files_load(struct named_file *file, const char *base, struct error *err);

#endif
