#include "subscriber/sinks/postgres/dump/full.h"

#include "core/base/crash.h"
#include "core/base/log.h"
#include "subscriber/sinks/postgres/dump/indexes.h"
#include "subscriber/sinks/postgres/dump/objects.h"
#include "subscriber/sinks/postgres/dump/passes.h"
#include "subscriber/sinks/postgres/dump/preflight.h"
#include "subscriber/sinks/postgres/dump/trees.h"
#include "subscriber/sinks/postgres/schema/extension_rows.h"

/* At a snapshot */

static bool pass_preflight(struct mirror *mirror, struct error *err)
{
    struct pg *pg = mirror->target->pg;
    struct findings findings = {0};
    uint64_t before = pg->definitions;
    bool ok = pg_exec(pg, err, "BEGIN") &&
              preflight_check(mirror->source_pg, &mirror->source, mirror->target, mirror->state->config->name,
                              &findings, err) &&
              findings_pass(&findings, err) && pg_exec(pg, err, "COMMIT");
    if (ok)
        passes_log_warnings(mirror, before, &findings);
    findings_free(&findings);
    return ok;
}

bool full_begin(struct mirror *mirror, const struct target *target, struct target_state *state,
                const struct snapshot *snapshot, struct error *err)
{
    /* Until the last step, so that a restart comes back here, and nothing counts as complete. */
    state->base.wants_all = true;
    if (!target_state_save_alone(target->pg, state, &state->base.marker, err) ||
        !mirror_open(mirror, target, state, snapshot, err) || !mirror_look_at_both(mirror, snapshot, err) ||
        !pass_preflight(mirror, err))
        return false;
    mirror->is_first = state->base.tables == NULL && json_object_size(mirror->records) == 0;
    return mirror_look(mirror, err) && (mirror->is_first || passes_try_each(mirror, "SCHEMA", err));
}

bool full_bring_types(struct mirror *mirror, const struct schema *schema, struct error *err)
{
    return mirror->is_first || (mirror_look(mirror, err) && objects_rename(mirror, err) &&
                                mirror_look(mirror, err) && objects_drop_inheritance(mirror, err) &&
                                objects_set_types_aside(mirror, schema, err) && mirror_look(mirror, err) &&
                                passes_try_each(mirror, "EXTENSION,COLLATION,TYPE,DOMAIN,FUNCTION", err));
}

static bool awaits_rebuild(const struct target_state *state)
{
    EACH_RECORD (state, table)
        if (table_record_awaits_rebuild(table))
            return true;
    return false;
}

/* No row needs it, and it may need a column or a NOT NULL that is yet to come. */
static bool may_come_later(const struct mirror *mirror, const struct dump_entry *entry,
                           const struct error *err)
{
    return err->kind == ERROR_BLOCKING && !entry_is(entry, RELATION_TYPES) &&
           (awaits_rebuild(mirror->state) || entry_is(entry, "SEQUENCE"));
}

bool full_prepare(struct mirror *mirror, const struct schema *schema, struct error *err)
{
    if (!mirror_look(mirror, err) || !trees_prune(mirror, err) || !mirror_look(mirror, err) ||
        !objects_drop(mirror, false, err) || !mirror_look(mirror, err) ||
        !passes_bring_database(mirror, err) || !passes_try_each(mirror, "SCHEMA,EXTENSION", err) ||
        !extension_rows_bring(mirror->target->pg, schema, NULL, err))
        return false;
    SCRIPT_EACH(&mirror->source.script, entry)
    if (!entry->is_late && !passes_bring(mirror, entry, NULL, err) && !may_come_later(mirror, entry, err))
        return false;
    return trees_attach(mirror, NULL, err);
}

bool full_make_way(struct mirror *mirror, struct error *err)
{
    return mirror->is_first || (mirror_take_stock(mirror, err) && objects_drop_unvalidated(mirror, err));
}

static bool is_missing_from(const struct mirror *mirror, const struct dump_entry *entry, const char *label)
{
    return mirror_standing(mirror, entry) == STANDING_MISSING &&
           text_equal(text_field(survey_relation(&mirror->source, entry), "root_label"), label);
}

/* A replica identity, and the key of a partitioned table, need their NOT NULLs first. */
const char *full_keys(struct mirror *mirror, const char *label)
{
    struct buffer not_nulls = {0};
    struct buffer keys = {0};
    SCRIPT_EACH(&mirror->source.script, entry)
    {
        bool is_key = survey_is_key(&mirror->source, entry);
        if ((is_key || entry_is_not_null(entry)) && is_missing_from(mirror, entry, label))
            buffer_add_text(is_key ? &keys : &not_nulls, entry->sql);
    }
    const char *sql = keys.size == 0
                          ? ""
                          : arena_format(&mirror->arena, "%s%s", buffer_text(&not_nulls), buffer_text(&keys));
    buffer_free(&keys);
    buffer_free(&not_nulls);
    return sql;
}

bool full_resume(struct mirror *mirror, const struct target *target, struct target_state *state,
                 const struct snapshot *snapshot, struct error *err)
{
    return mirror_open(mirror, target, state, snapshot, err) && mirror_look_at_both(mirror, snapshot, err) &&
           mirror_look(mirror, err);
}

static bool look_after_rows(struct mirror *mirror, struct meter *meter, struct error *err)
{
    uint64_t weight = 0;
    if (!mirror_look(mirror, err) || !objects_recognise(mirror, err))
        return false;
    SCRIPT_EACH(&mirror->source.script, entry)
    weight += passes_is_due(mirror, entry) ? indexes_weight(mirror, entry) : 0;
    meter_start(meter, weight > 0 ? "indexing" : NULL, weight);
    return true;
}

static bool bring_all(struct mirror *mirror, struct meter *meter, struct error *err)
{
    return passes_settle(mirror, meter, NULL, err) && passes_refresh_views(mirror, false, NULL, err);
}

bool full_after_rows(struct mirror *mirror, const json_t *labels, bool has_all_tables, struct meter *meter,
                     struct error *err)
{
    crash_point("rows_copied");
    mirror->is_outdated = true;
    return look_after_rows(mirror, meter, err) &&
           (has_all_tables ? bring_all(mirror, meter, err) : indexes_build(mirror, labels, meter, err));
}

bool full_finish(struct mirror *mirror, struct meter *meter, struct error *err)
{
    if (!look_after_rows(mirror, meter, err) || !bring_all(mirror, meter, err))
        return false;
    SCRIPT_EACH(&mirror->source.script, entry)
    if (passes_is_due(mirror, entry))
        log_warning("%s differs on the target, and Runnel cannot alter it; a cutover will say how",
                    entry->key);
    state_want_only(&mirror->state->base, NULL);
    return true;
}

static bool are_alike(const struct script *a, const struct script *b)
{
    bool alike = a->count == b->count;
    for (size_t i = 0; alike && i < a->count; i++)
        alike = text_equal(a->entries[i].sql, b->entries[i].sql);
    return alike;
}

bool full_has_changed(const struct mirror *mirror, const struct schema *schema)
{
    struct error ignored;
    struct survey now = {0};
    struct pg *source = pg_open_beside(mirror->source_pg, PG_SQL, &ignored);
    bool has = source != NULL &&
               mirror_survey(mirror->target, mirror->database, &now, source, "",
                             mirror_published(mirror->state, schema), &ignored) &&
               !are_alike(&now.script, &mirror->source.script);
    survey_free(&now);
    pg_close(source);
    return has;
}

/* A refused row */

static bool add_partitions(struct mirror *mirror, const char *label, bool *has_added, struct error *err)
{
    if (!mirror_look_at_both(mirror, NULL, err) || !mirror_look(mirror, err))
        return false;
    SCRIPT_EACH(&mirror->source.script, entry)
    {
        if (!entry_is(entry, RELATION_TYPES) || mirror_standing(mirror, entry) != STANDING_MISSING ||
            !text_equal(text_field(survey_relation(&mirror->source, entry), "root_label"), label))
            continue;
        if (!objects_bring(mirror, entry, err))
            return false;
        *has_added = true;
    }
    return !*has_added || trees_attach(mirror, label, err);
}

bool full_meet_refusal(const struct target *target, struct target_state *state, struct table_record *table,
                       struct error *err)
{
    struct mirror mirror;
    bool has_added = false;
    bool ok = mirror_open(&mirror, target, state, NULL, err) &&
              add_partitions(&mirror, table->base.label, &has_added, err);
    mirror_close(&mirror);
    if (!ok && (err->kind != ERROR_BLOCKING || !pg_is_idle(target->pg)))
        return false;
    if (!ok || !has_added)
        table_record_mark_stale(table, "the target refuses a row that the source took", STALE_SUSPENDS);
    state->base.wants_all = true;
    return target_state_save_alone(target->pg, state, &state->base.marker, err);
}
