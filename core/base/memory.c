#include "core/base/memory.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *or_abort(void *memory)
{
    if (memory == NULL) {
        (void)fputs("runnel: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *memory_new(size_t size)
{
    return or_abort(calloc(1, GREATER(size, 1)));
}

void *memory_resize(void *memory, size_t size)
{
    return or_abort(realloc(memory, GREATER(size, 1)));
}

char *memory_string(const char *text)
{
    return or_abort(strdup(text));
}

char *memory_format(const char *format, ...)
{
    char *text;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&text, format, values);
    va_end(values);
    return or_abort(length < 0 ? NULL : text);
}

void *memory_grow(void *items, size_t count, size_t item_size)
{
    /* The capacity is not stored: it doubles whenever the count reaches a power of two. */
    if ((count & (count - 1)) == 0)
        items = memory_resize(items, GREATER(count * 2, 1) * item_size);
    memset((char *)items + count * item_size, 0, item_size);
    return items;
}

void memory_trim(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
