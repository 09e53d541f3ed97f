#include "agent/config/value.h"

#include "core/base/datetime.h"
#include "core/base/memory.h"

#include <ctype.h>
#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SLOT_NAME_LIMIT 50
#define TOKEN_LIMIT 1024
#define DIGITS "0123456789"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define LETTERS LOWER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
/* Every whole number up to this is exact as a double. */
#define LARGEST_AMOUNT 9e15

struct unit {
    const char *spellings; /* separated by spaces; the first is the one to print */
    int64_t factor;
};

static const struct unit time_units[] = {
    {"ms msec millisecond milliseconds", 1},
    {"s sec secs second seconds", 1000},
    {"m min mins minute minutes", 60 * 1000LL},
    {"h hr hrs hour hours", 3600 * 1000LL},
    {"d day days", 86400 * 1000LL},
    {NULL, 0},
};

static const struct unit size_units[] = {
    {"b byte bytes", 1},  {"kb kib k ki", KIB},        {"mb mib m mi", MIB},
    {"gb gib g gi", GIB}, {"tb tib t ti", 1024 * GIB}, {NULL, 0},
};

static bool is_among(const char *word, size_t length, const char *words)
{
    while (*words != '\0') {
        size_t size = strcspn(words, " ");
        if (size == length && strncasecmp(word, words, length) == 0)
            return true;
        words += size + (words[size] == ' ');
    }
    return false;
}

static bool take_character(const char **at, const char *any_of)
{
    if (**at == '\0' || strchr(any_of, **at) == NULL)
        return false;
    (*at)++;
    return true;
}

static bool take_number(const char **at, double *number)
{
    const char *start = *at;
    for (*number = 0; isdigit((unsigned char)**at); (*at)++)
        *number = *number * 10 + (**at - '0');
    if (*at == start || !take_character(at, "."))
        return *at != start;
    double scale = 1;
    for (start = *at; isdigit((unsigned char)**at); (*at)++) {
        scale /= 10;
        *number += (**at - '0') * scale;
    }
    return *at != start;
}

/* Adds one number with its unit to `sum`. */
static bool take_amount(const char **at, const struct unit *units, double *sum)
{
    double number;
    if (!take_number(at, &number))
        return false;
    *at += strspn(*at, " \t");
    size_t length = strspn(*at, LETTERS);
    while (units->spellings != NULL && !is_among(*at, length, units->spellings))
        units++;
    *at += length;
    *at += strspn(*at, " \t");
    *sum += number * (double)units->factor;
    return units->spellings != NULL;
}

/* What is too large for any option stays too large, without overflowing. */
static int64_t rounded(double amount)
{
    return (int64_t)(LESSER(amount, LARGEST_AMOUNT) + 0.5);
}

static bool is_whole_number(const char *text)
{
    return text[0] != '\0' && text[strspn(text, DIGITS)] == '\0';
}

static bool refuse(const char *text, const char *what, const char *hint, struct error *err)
{
    error_set(err, ERROR_USAGE, "%s is not %s", value_quote(text).text, what);
    error_hint(err, "%s", hint);
    return false;
}

bool value_duration(const char *text, int64_t *ms, struct error *err)
{
    double sum = 0;
    bool ok = text[0] != '\0';
    for (const char *at = text_equal(text, "0") ? "" : text; ok && *at != '\0';)
        ok = take_amount(&at, time_units, &sum);
    *ms = rounded(sum);
    return ok ||
           refuse(text, "a duration", "Write a number and a unit (ms, s, m, h or d), as in 2s or 1.5h.", err);
}

bool value_count(const char *text, int64_t *count, struct error *err)
{
    double number = 0;
    const char *at = text;
    bool ok = is_whole_number(text) && take_number(&at, &number);
    *count = rounded(number);
    return ok || refuse(text, "a whole number", "Write digits only, as in 8.", err);
}

bool value_size(const char *text, int64_t *bytes, struct error *err)
{
    if (is_whole_number(text))
        return value_count(text, bytes, err);
    double sum = 0;
    const char *at = text;
    bool ok = take_amount(&at, size_units, &sum) && *at == '\0';
    *bytes = rounded(sum);
    return ok ||
           refuse(text, "a size", "Write a number and a unit (kB, MB, GB or TB), as in 512MB or 1.5GB.", err);
}

bool value_rate(const char *text, int64_t *bytes_per_s, struct error *err)
{
    double sum = 0;
    const char *at = text;
    /* Links are sold in bits, which a small b stands for. */
    bool ok = take_amount(&at, size_units, &sum) && strcasecmp(at, "/s") == 0 &&
              (strstr(text, "Mb") == NULL && strstr(text, "Kb") == NULL && strstr(text, "Gb") == NULL);
    *bytes_per_s = rounded(sum);
    return ok || refuse(text, "a rate in bytes",
                        "Write a size and /s, as in 200kB/s or 1.5MB/s. 8 Mbit/s are 1MB/s.", err);
}

bool value_boolean(const char *text, bool *value, struct error *err)
{
    *value = is_among(text, strlen(text), "true yes on 1");
    return *value || is_among(text, strlen(text), "false no off 0") ||
           refuse(text, "true or false", "Write true or false.", err);
}

bool value_time(const char *text, int64_t *wall_us, struct error *err)
{
    return (datetime_parse_zoned(bytes_of(text), wall_us) && *wall_us > 0) ||
           refuse(text, "a time with a zone, after 1970",
                  "Write it as in 2026-01-31T12:00:00Z or \"2026-01-31 13:00:00.5+01:00\".", err);
}

static bool is_made_of(const char *text, const char *characters, size_t limit)
{
    size_t length = strspn(text, characters);
    return length > 0 && length <= limit && text[length] == '\0';
}

bool value_task_name(const char *text, struct error *err)
{
    return (text[0] != '-' && is_made_of(text, LETTERS DIGITS "_-", TASK_NAME_LIMIT)) ||
           refuse(text, "a valid name", "Use up to 63 letters, digits, _ and -, and do not start with -.",
                  err);
}

bool value_task_reference(const char *text, struct error *err)
{
    const char *slash = strchr(text, '/');
    if (slash == NULL || slash == text || text[0] == '.')
        return value_task_name(text, err);
    char *own = memory_format("%.*s", (int)(slash - text), text);
    bool ok = value_task_name(own, err) &&
              (strchr(slash + 1, '/') == strrchr(slash + 1, '/') ? value_task_reference
                                                                 : value_task_name)(slash + 1, err);
    free(own);
    return ok;
}

bool value_token(const char *text, struct error *err)
{
    size_t length = 0;
    while (text[length] > ' ' && text[length] <= '~')
        length++;
    if (length > 0 && length <= TOKEN_LIMIT && text[length] == '\0')
        return true;
    error_set(err, ERROR_USAGE, "a token is one word of 1 to %d ASCII characters", TOKEN_LIMIT);
    error_hint(err, "Make one with: openssl rand -hex 32");
    return false;
}

bool value_webhook_url(const char *url, struct error *err)
{
    CURLU *parsed = curl_url();
    bool ok = (strncasecmp(url, "http://", 7) == 0 || strncasecmp(url, "https://", 8) == 0) &&
              curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;
    curl_url_cleanup(parsed);
    if (!ok) {
        error_set(err, ERROR_USAGE, "it is not an HTTP URL");
        error_hint(err, "Write it as in https://hooks.example/path, with any space percent-encoded.");
    }
    return ok;
}

bool value_slot_name(const char *text, struct error *err)
{
    return is_made_of(text, LOWER_CASE DIGITS "_", SLOT_NAME_LIMIT) ||
           refuse(text, "a valid slot name", "Use up to 50 lower-case letters, digits and _.", err);
}

struct short_text value_format_duration(int64_t ms)
{
    const struct unit *unit = time_units;
    while (unit[1].spellings != NULL && ms != 0 && ms % unit[1].factor == 0)
        unit++;
    struct short_text out;
    text_format(out.text, sizeof out.text, "%lld%.*s", (long long)(ms / unit->factor),
                (int)strcspn(unit->spellings, " "), unit->spellings);
    return out;
}

struct quoted value_quote(const char *text)
{
    struct quoted out = {"the given text"};
    if (strchr(text, '@') != NULL || strstr(text, "://") != NULL ||
        (strchr(text, '=') != NULL && strcasestr(text, "password") != NULL))
        return out;
    char start[81];
    text_copy(start, sizeof start, text);
    text_format(out.text, sizeof out.text, "\"%s%s\"", start, text[strlen(start)] != '\0' ? "..." : "");
    return out;
}
