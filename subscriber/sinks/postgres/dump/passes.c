#include "subscriber/sinks/postgres/dump/passes.h"

#include "core/base/log.h"
#include "subscriber/sinks/postgres/dump/database.h"
#include "subscriber/sinks/postgres/dump/indexes.h"
#include "subscriber/sinks/postgres/dump/objects.h"
#include "subscriber/sinks/postgres/dump/roles.h"
#include "subscriber/sinks/postgres/dump/timescale.h"

/* A replacement may take dependents along, which the next pass finds missing. */
#define MAX_PASSES 3

bool passes_bring(struct mirror *mirror, const struct dump_entry *entry, struct findings *findings,
                  struct error *err)
{
    if (objects_bring(mirror, entry, err))
        return true;
    if (err->kind != ERROR_BLOCKING)
        return false;
    bool may_lack = objects_may_lack(&mirror->source, entry, err) ||
                    (findings == NULL && entry_is(entry, DATABASE_TYPES));
    if (findings != NULL)
        (may_lack ? findings_add_warning : findings_add_problem)(findings, "target", err, NULL);
    else if (may_lack)
        log_warning("%s; it is left out", err->message);
    else
        return false;
    json_object_set_new(mirror->given_up, entry->key, json_true());
    return true;
}

bool passes_is_due(const struct mirror *mirror, const struct dump_entry *entry)
{
    return json_object_get(mirror->given_up, entry->key) == NULL &&
           mirror_standing(mirror, entry) != STANDING_BROUGHT;
}

bool passes_try_each(struct mirror *mirror, const char *types, struct error *err)
{
    SCRIPT_EACH(&mirror->source.script, entry)
    if (entry_is(entry, types) && !objects_bring(mirror, entry, err) && err->kind != ERROR_BLOCKING)
        return false;
    return true;
}

/* Its rows must come with it, which takes a listing. */
static bool is_new_table(const struct mirror *mirror, const struct dump_entry *entry)
{
    return entry_is(entry, RELATION_TYPES) && mirror_standing(mirror, entry) == STANDING_MISSING &&
           flag_field(survey_relation(&mirror->source, entry), "is_logged");
}

static bool bring_rest(struct mirror *mirror, struct meter *meter, struct findings *findings,
                       struct error *err)
{
    /* An identity needs its NOT NULL first. */
    if (!passes_try_each(mirror, "DETAIL", err) ||
        (findings == NULL && !indexes_build(mirror, NULL, meter, err)))
        return false;
    SCRIPT_EACH(&mirror->source.script, entry)
    {
        if (!passes_is_due(mirror, entry) || (findings != NULL && is_new_table(mirror, entry)))
            continue;
        if (!passes_bring(mirror, entry, findings, err))
            return false;
        meter->bytes_done += indexes_weight(mirror, entry);
    }
    return objects_drop(mirror, true, err);
}

bool passes_settle(struct mirror *mirror, struct meter *meter, struct findings *findings, struct error *err)
{
    for (int pass = 0; pass < MAX_PASSES; pass++) {
        if (!bring_rest(mirror, meter, findings, err))
            return false;
        if (!mirror->is_outdated)
            break;
        if (!mirror_look(mirror, err))
            return false;
    }
    return mirror_take_stock(mirror, err);
}

bool passes_refresh_views(struct mirror *mirror, bool takes_all, struct findings *findings, struct error *err)
{
    SCRIPT_EACH(&mirror->source.script, entry)
    {
        const json_t *view =
            entry_is(entry, "MATERIALIZED VIEW") ? survey_relation(&mirror->source, entry) : NULL;
        const char *name = text_field(view, "name");
        const json_t *there = json_object_get(mirror->there.relations, name);
        if (there == NULL || !flag_field(view, "is_populated") ||
            (!takes_all && flag_field(there, "is_populated")) ||
            mirror_run_on(mirror, mirror->target->pg, NULL,
                          arena_format(&mirror->arena, "REFRESH MATERIALIZED VIEW %s", name), err))
            continue;
        if (err->kind != ERROR_BLOCKING)
            return false;
        error_context(err, "cannot refresh %s", name);
        error_hint(err, "Refresh it on the target yourself.");
        if (findings != NULL)
            (flag_field(there, "is_populated") ? findings_add_warning
                                               : findings_add_problem)(findings, "target", err, NULL);
        else
            log_failure(LOG_LEVEL_WARNING, err);
    }
    return dump_timescale_fill(mirror, takes_all, err);
}

void passes_log_warnings(const struct mirror *mirror, uint64_t definitions_before,
                         const struct findings *findings)
{
    bool is_news =
        mirror->state->base.tables == NULL || mirror->target->pg->definitions != definitions_before;
    for (size_t i = 0; is_news && i < findings->count; i++)
        if (findings->items[i].is_warning)
            log_failure(LOG_LEVEL_WARNING, &findings->items[i].error);
}

bool passes_bring_database(struct mirror *mirror, struct error *err)
{
    struct pg *pg = mirror->target->pg;
    struct findings findings = {0};
    json_t *roles = json_object();
    uint64_t before = pg->definitions;
    SCRIPT_EACH(&mirror->source.script, entry)
    if (entry_is(entry, DATABASE_TYPES) &&
        (passes_is_due(mirror, entry) ||
         (entry_is(entry, "ACCESS") && mirror->there.is_fenced && !mirror_leaves_out(mirror, entry))))
        roles_note(roles, entry);
    bool ok = json_object_size(roles) == 0 ||
              (pg_exec(pg, err, "BEGIN") &&
               roles_bring(mirror->source_pg, pg, mirror->state->config->name, roles, &findings, err) &&
               pg_exec(pg, err, "COMMIT"));
    passes_log_warnings(mirror, before, &findings);
    json_decref(roles);
    findings_free(&findings);
    return ok && passes_try_each(mirror, DATABASE_TYPES, err);
}
