#include "core/base/findings.h"

#include "core/base/memory.h"
#include "core/base/text.h"

#include <stdlib.h>

void findings_free(struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++)
        free(findings->items[i].sql);
    free(findings->items);
    *findings = (struct findings){0};
}

void findings_add_problem(struct findings *findings, const char *side, const struct error *err,
                          const char *sql)
{
    struct finding *finding = ARRAY_PUSH(findings->items, findings->count);
    finding->side = side;
    finding->error = *err;
    finding->sql = sql != NULL ? memory_string(sql) : NULL;
    if (sql != NULL && err->hint[0] == '\0')
        error_hint(&finding->error, "Run on the %s: %s", side, sql);
}

void findings_add_warning(struct findings *findings, const char *side, const struct error *err,
                          const char *sql)
{
    findings_add_problem(findings, side, err, sql);
    findings->items[findings->count - 1].is_warning = true;
}

void findings_add_note(struct findings *findings, const char *side, const struct error *note)
{
    findings_add_warning(findings, side, note, NULL);
    findings->items[findings->count - 1].is_note = true;
}

void findings_add_new(struct findings *findings, const struct findings *more)
{
    for (size_t n = 0; n < more->count; n++) {
        const struct finding *item = &more->items[n];
        bool is_new = true;
        for (size_t i = 0; i < findings->count; i++)
            is_new &= !text_equal(findings->items[i].error.message, item->error.message);
        if (is_new)
            (item->is_warning ? findings_add_warning : findings_add_problem)(findings, item->side,
                                                                             &item->error, item->sql);
    }
}

bool findings_pass(const struct findings *findings, struct error *err)
{
    for (size_t i = 0; i < findings->count; i++) {
        if (!findings->items[i].is_warning) {
            *err = findings->items[i].error;
            return false;
        }
    }
    return true;
}

void findings_to_json(const struct findings *findings, json_t *object)
{
    json_object_update_new(object, json_pack("{s[] s[]}", "problems", "warnings"));
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        json_t *item = error_to_json(&finding->error);
        json_object_set_new(item, "side", json_string(finding->side));
        json_object_set_new(item, "sql", finding->sql != NULL ? text_to_json(finding->sql) : json_null());
        json_array_append_new(json_object_get(object, finding->is_warning ? "warnings" : "problems"), item);
    }
}
