/* Small operations on NUL-terminated UTF-8 text. */
#ifndef RUNNEL_TEXT_H
#define RUNNEL_TEXT_H

#include "core/base/attributes.h"

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Both always terminate, and cut at a character's boundary what does not fit. */
void text_copy(char *into, size_t size, const char *text);
PRINTF_LIKE(3, 4) void text_format(char *into, size_t size, const char *format, ...);

bool text_equal(const char *a, const char *b);
/* Either may be NULL. */
bool text_same(const char *a, const char *b);
bool text_starts_with(const char *text, const char *prefix);

bool text_is_utf8(const char *text);

/* A JSON string. In text that is not UTF-8, every byte above ASCII becomes '?'. */
json_t *text_to_json(const char *text);
/* The string under `key`, or "" if there is none. It lives as long as the object. */
NEVER_NULL const char *text_field(const json_t *object, const char *key);
/* Likewise: zero, or false, if there is none. */
int64_t number_field(const json_t *object, const char *key);
bool flag_field(const json_t *object, const char *key);

/* The ending of a noun after this count: "" or "s". */
const char *text_plural(int64_t count);

/* A short text returned by value, for use within one expression. */
struct short_text {
    char text[40];
};

/* "12.3 MB", in powers of 1024. */
struct short_text text_bytes(uint64_t bytes);
/* In decimal. */
struct short_text text_number(int64_t number);

#endif
