/* Results on standard output. commands_main() notices a write that failed. */
#ifndef RUNNEL_OUTPUT_H
#define RUNNEL_OUTPUT_H

#include "core/base/attributes.h"

#include <jansson.h>
#include <stdbool.h>

/* One line, with control characters written as escapes: names and values cannot steer a terminal. */
PRINTF_LIKE(1, 2) void output_line(const char *format, ...);
void output_blank_line(void);
void output_json(const json_t *value, bool on_one_line);

/* A line for each field of an error_to_json() that is set, after `margin`; the message after `heading`. */
void output_error(const char *margin, const char *heading, const json_t *error);

/* The "warnings" and the "problems" of a result, as findings_to_json() sets them. */
void output_findings(const json_t *result);

/* Zero if there is no number under `key`. */
long long output_number(const json_t *object, const char *key);
/* The columns that the longest "name" among the objects takes, within reason. */
int output_name_width(const json_t *objects);

#endif
