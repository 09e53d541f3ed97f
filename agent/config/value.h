/* The values that people write in a file or a flag. Case and spaces before a unit do not matter. */
#ifndef RUNNEL_VALUE_H
#define RUNNEL_VALUE_H

#include "core/base/error.h"
#include "core/base/text.h"

#define TASK_NAME_LIMIT 63

/* All of these fail with ERROR_USAGE. */

/* 500ms, 2s, 1.5h, 1h30m, or 0. */
MUST_USE bool value_duration(const char *text, int64_t *ms, struct error *err);
/* 64kB, 1.5GB, 10GiB or a number of bytes. Units are powers of 1024, as in PostgreSQL. */
MUST_USE bool value_size(const char *text, int64_t *bytes, struct error *err);
/* A size with "/s" after it. */
MUST_USE bool value_rate(const char *text, int64_t *bytes_per_s, struct error *err);
MUST_USE bool value_count(const char *text, int64_t *count, struct error *err);
/* true, yes, on or 1, and their opposites. */
MUST_USE bool value_boolean(const char *text, bool *value, struct error *err);
/* ISO 8601 with a zone, which includes what PostgreSQL prints. After 1970. */
MUST_USE bool value_time(const char *text, int64_t *wall_us, struct error *err);
/* A name that passes is safe as a folder's name, in a message and on a shell's command line. */
MUST_USE bool value_task_name(const char *text, struct error *err);
/* NAME, NAME/PEER or NAME/PEER/SUBSCRIPTION. */
MUST_USE bool value_task_reference(const char *text, struct error *err);
MUST_USE bool value_slot_name(const char *text, struct error *err);
/* One that passes is safe in an HTTP header. The error does not repeat it. */
MUST_USE bool value_token(const char *text, struct error *err);
/* The error does not repeat this either, for the URL may hold a secret. */
MUST_USE bool value_webhook_url(const char *url, struct error *err);

/* In the largest unit that it is a whole number of. */
struct short_text value_format_duration(int64_t ms);

struct quoted {
    char text[96];
};

/* The text in quotes and cut short, for a message; or a stand-in, if it may hold a password. */
struct quoted value_quote(const char *text);

#endif
