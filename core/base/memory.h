/* Heap allocation that aborts on failure. Check a length from outside before passing it here. */
#ifndef RUNNEL_MEMORY_H
#define RUNNEL_MEMORY_H

#include "core/base/attributes.h"

#include <stddef.h>
#include <stdint.h>

/* Zeroed. Everything here is released with free(). */
NEVER_NULL void *memory_new(size_t size);
NEVER_NULL void *memory_resize(void *memory, size_t size);
NEVER_NULL char *memory_string(const char *text);
NEVER_NULL PRINTF_LIKE(1, 2) char *memory_format(const char *format, ...);

/* Makes room for item number `count` in an array that only this function has sized. */
NEVER_NULL void *memory_grow(void *items, size_t count, size_t item_size);

/* Gives freed pages back to the system, in some milliseconds. Unless it is asked, glibc keeps those of many
 * small pieces that lay among others which live on. */
void memory_trim(void);

/* Appends a zeroed item to such an array and yields its address. */
#define ARRAY_PUSH(items, count)                                                                             \
    ((items) = memory_grow((items), (count), sizeof *(items)), &(items)[(count)++])

#endif
