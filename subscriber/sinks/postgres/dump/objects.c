#include "subscriber/sinks/postgres/dump/objects.h"

#include "core/base/log.h"
#include "core/pg/quote.h"
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/dump/database.h"
#include "subscriber/sinks/postgres/schema/type_records.h"

#include <stdlib.h>

/* These hold no data, and all that depends on them can be made again, except a column of a view's type. */
#define CASCADING "VIEW,MATERIALIZED VIEW,INDEX,CONSTRAINT"
#define REBUILT "INDEX,CONSTRAINT,FK CONSTRAINT,CHECK CONSTRAINT"
#define REPLACED                                                                                             \
    "FUNCTION,PROCEDURE,AGGREGATE,VIEW,MATERIALIZED VIEW,TRIGGER,EVENT TRIGGER,RULE,POLICY,STATISTICS,TYPE,DOMAIN,CAST"
#define IN_THE_WAY REBUILT ",VIEW,MATERIALIZED VIEW,TRIGGER,RULE,DETAIL,SEQUENCE,CAGG,TIMESCALE"

/* clang-format off */
static const char drop_query[] =
    "SELECT coalesce((SELECT format('ALTER %s DROP CONSTRAINT %I', CASE WHEN conrelid <> 0 THEN 'TABLE ' || conrelid::regclass"
    "   ELSE 'DOMAIN ' || contypid::regtype END, conname) FROM pg_constraint WHERE tableoid = $1::oid AND oid = $2::oid),"
    " (SELECT format('ALTER TABLE %s ALTER %I DROP IDENTITY', attrelid::regclass, attname) FROM pg_depend"
    "   JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid AND attidentity <> ''"
    "   WHERE classid = $1::oid AND objid = $2::oid AND deptype = 'i' AND type = 'sequence'),"
    " 'DROP ' || replace(replace(type, 'statistics object', 'statistics'), 'foreign-data', 'foreign data') || ' ' || identity)"
    " FROM pg_identify_object($1::oid, $2::oid, 0)";
/* clang-format on */

/* Of an entry of the target. "" if there is none; NULL on failure. */
static const char *drop_statement(struct mirror *mirror, const struct dump_entry *there, struct error *err)
{
    const char *inverse = there->undo != NULL ? there->undo : entry_inverse(&mirror->arena, there);
    if (inverse != NULL || there->catalog == 0)
        return inverse != NULL ? inverse : "";
    char *drop = pg_query_text(mirror->target->pg, drop_query,
                               PARAMS(pg_number(there->catalog).text, pg_number(there->oid).text), err);
    if (drop == NULL)
        return err->kind == ERROR_BLOCKING ? "" : NULL;
    const char *cascade = entry_is(there, CASCADING) ? CASCADE_SPARING_COLUMNS : "";
    const char *sql = drop[0] == '\0' ? "" : arena_format(&mirror->arena, "%s%s;", drop, cascade);
    free(drop);
    return sql;
}

static bool is_gone(const struct mirror *mirror, const struct dump_entry *there)
{
    return mirror_is_obsolete(mirror, there) && !entry_is(there, RELATION_TYPES) &&
           !text_equal(there->key, "SCHEMA public");
}

/* Whether either is a column's identity, and the other is not that column's. */
static bool is_other_sequence(const struct dump_entry *a, const struct dump_entry *b)
{
    const struct dump_entry *identity = text_starts_with(a->sql, "ALTER TABLE") ? a : b;
    const char *end = entry_is(a, "SEQUENCE") ? strstr(identity->sql, " ADD GENERATED ") : NULL;
    return end != NULL && strncmp(a->sql, b->sql, (size_t)(end - identity->sql) + 1) != 0;
}

static bool is_in_the_way(const struct mirror *mirror, const struct dump_entry *there)
{
    const struct dump_entry *entry = script_find(&mirror->source.script, there->key);
    if (entry == NULL)
        return is_gone(mirror, there) && entry_is(there, IN_THE_WAY);
    bool is_check = entry_is(there, "DETAIL") && strstr(there->undo, " DROP CONSTRAINT ") != NULL;
    return (is_check || is_other_sequence(entry, there) || entry_is(there, REBUILT)) &&
           mirror_standing(mirror, entry) == STANDING_CHANGED;
}

static bool is_unvalidated(const struct mirror *mirror, const struct dump_entry *there)
{
    return entry_is(there, "CONSTRAINT,CHECK CONSTRAINT") && strstr(there->sql, " NOT VALID;") != NULL &&
           json_object_get(mirror->records, there->key) != NULL;
}

static bool is_former_parent(const struct mirror *mirror, const struct dump_entry *there)
{
    return entry_is(there, "DETAIL") && strstr(there->identity, " parent ") != NULL && is_gone(mirror, there);
}

static bool drop_each(struct mirror *mirror,
                      bool (*must_go)(const struct mirror *, const struct dump_entry *), const char *why,
                      struct error *err)
{
    const struct script *script = &mirror->there.script;
    for (size_t i = script->count; i-- > 0;) {
        const struct dump_entry *there = &script->entries[i];
        const char *sql = must_go(mirror, there) ? drop_statement(mirror, there, err) : "";
        if (sql == NULL)
            return false;
        if (sql[0] == '\0')
            continue;
        if (mirror_run(mirror, NULL, sql, err))
            log_info("dropped %s, %s", there->key, why);
        else if (err->kind != ERROR_BLOCKING)
            return false;
    }
    return true;
}

bool objects_drop(struct mirror *mirror, bool is_last, struct error *err)
{
    return drop_each(mirror, is_last ? is_gone : is_in_the_way, "as on the source", err);
}

bool objects_drop_inheritance(struct mirror *mirror, struct error *err)
{
    return drop_each(mirror, is_former_parent, "as on the source", err);
}

bool objects_drop_unvalidated(struct mirror *mirror, struct error *err)
{
    return drop_each(mirror, is_unvalidated, "until the rows are there", err);
}

static const struct dump_entry *find_renamed(const struct mirror *mirror, const struct dump_entry *there)
{
    uint32_t origin = mirror_is_obsolete(mirror, there) ? mirror_origin(mirror, there) : 0;
    if (origin == 0 || !entry_is(there, "TABLE,VIEW,SEQUENCE,TYPE,DOMAIN,INDEX"))
        return NULL;
    const json_t *relation = survey_relation(&mirror->there, there);
    if (entry_is(there, "TABLE") && flag_field(relation, "is_logged") &&
        text_field(relation, "parent")[0] == '\0')
        return NULL;
    SCRIPT_EACH(&mirror->source.script, entry)
    if (entry->oid == origin && entry_is(entry, there->type))
        return mirror_standing(mirror, entry) == STANDING_MISSING ? entry : NULL;
    return NULL;
}

bool objects_rename(struct mirror *mirror, struct error *err)
{
    struct arena *arena = &mirror->arena;
    SCRIPT_EACH(&mirror->there.script, there)
    {
        const struct dump_entry *entry = find_renamed(mirror, there);
        if (entry == NULL)
            continue;
        const char *sql = "";
        if (!text_equal(there->name, entry->name))
            sql = arena_format(arena, "ALTER %s %s RENAME TO %s;", entry->type,
                               quote_qualified(arena, there->schema, there->name),
                               quote_name(arena, entry->name));
        if (!text_equal(there->schema, entry->schema))
            sql = arena_format(arena, "%s ALTER %s %s SET SCHEMA %s;", sql, entry->type,
                               quote_qualified(arena, there->schema, entry->name),
                               quote_name(arena, entry->schema));
        /* Its record says that it is Runnel's, but not that it is up to date. */
        struct dump_entry renamed = *entry;
        renamed.sql = there->sql;
        if (mirror_run(mirror, &renamed, sql, err))
            log_info("%s is %s now, as on the source", there->key, entry->key);
        else if (err->kind != ERROR_BLOCKING)
            return false;
    }
    return true;
}

static bool is_outgrown(struct mirror *mirror, const struct dump_entry *there)
{
    const struct script *source = &mirror->source.script;
    const struct dump_entry *entry = script_find(source, there->key);
    if (!entry_is(there, "TYPE,DOMAIN") || json_object_get(mirror->records, there->key) == NULL)
        return false;
    if (entry == NULL)
        return script_find(source, arena_format(&mirror->arena, "%s %s.%s",
                                                entry_is(there, "TYPE") ? "DOMAIN" : "TYPE", there->schema,
                                                there->name)) != NULL;
    return mirror_standing(mirror, entry) == STANDING_CHANGED &&
           strncmp(entry->sql, there->sql, entry->first_size) != 0 &&
           (entry_is(there, "TYPE") || mirror_origin(mirror, there) != entry->oid);
}

bool objects_set_types_aside(struct mirror *mirror, const struct schema *schema, struct error *err)
{
    struct pg *pg = mirror->target->pg;
    json_t *followed = type_records_load(pg, mirror->state->config, err);
    bool ok = followed != NULL;
    SCRIPT_EACH(&mirror->there.script, there)
    {
        if (!ok || !is_outgrown(mirror, there) ||
            (type_records_find(followed, there->schema, there->name) != NULL &&
             schema_type(schema, &(struct type_name){.schema = there->schema, .name = there->name}) != NULL))
            continue;
        ok = pg_exec(pg, err, "BEGIN; " SET_BRIEF_LOCK_TIMEOUT) &&
             type_records_set_aside(pg, mirror->state->config, there->schema, there->name, err) &&
             target_state_commit(pg, mirror->state, err);
    }
    json_decref(followed);
    return ok;
}

static bool is_same_view(struct pg *pg, const char *name, const char *query, bool *answer, struct error *err)
{
    *answer = false;
    bool has_asked =
        pg_exec(pg, err, "BEGIN; CREATE VIEW runnel.probe AS %s", query) &&
        pg_query_bool(pg, "SELECT pg_get_viewdef('runnel.probe'::regclass) = pg_get_viewdef($1::regclass)",
                      PARAMS(name), answer, err);
    return (has_asked || err->kind == ERROR_BLOCKING) && pg_exec(pg, err, "ROLLBACK");
}

bool objects_recognise(struct mirror *mirror, struct error *err)
{
    SCRIPT_EACH(&mirror->source.script, entry)
    {
        const char *name;
        const char *query;
        bool is_same;
        if (mirror_standing(mirror, entry) != STANDING_FOREIGN ||
            !entry_view(&mirror->arena, entry, &name, &query))
            continue;
        const struct dump_entry *there = script_find(&mirror->there.script, entry->key);
        /* Its options come before the first line break, and its owner after the first statement. */
        if (strncmp(entry->sql, there->sql, strcspn(entry->sql, "\n")) != 0 ||
            !text_equal(entry->sql + entry->first_size, there->sql + there->first_size))
            continue;
        if (!is_same_view(mirror->target->pg, name, query, &is_same, err) ||
            (is_same && !mirror_run(mirror, entry, "", err)))
            return false;
    }
    return true;
}

static bool replace(struct mirror *mirror, const struct dump_entry *entry, struct error *err)
{
    struct arena *arena = &mirror->arena;
    const struct dump_entry *there = script_find(&mirror->there.script, entry->key);
    const char *rest = entry->sql + entry->first_size;
    bool has_details = entry_is(entry, RELATION_TYPES ",SEQUENCE");
    if (entry_is(entry, "FUNCTION,PROCEDURE,AGGREGATE,VIEW")) {
        if (mirror_run(mirror, entry,
                       arena_format(arena, "CREATE OR REPLACE%s", entry->sql + strlen("CREATE")), err))
            return true;
        if (err->kind != ERROR_BLOCKING)
            return false;
    } else if (entry_is(entry, "SEQUENCE OWNED BY") || text_starts_with(entry->sql, "CREATE OR REPLACE") ||
               text_equal(entry->key, "SCHEMA public")) {
        return mirror_run(mirror, entry, entry->sql, err);
    } else if (has_details || (entry->catalog != 0 && rest[0] != '\0' &&
                               strncmp(entry->sql, there->sql, entry->first_size) == 0)) {
        return mirror_run(mirror, entry, rest, err); /* its owner, for one */
    }
    if (entry->catalog != 0 && !entry_is(entry, REPLACED))
        return true;
    const char *drop = drop_statement(mirror, there, err);
    /* It stays as it is if something needs it, such as a column its type. */
    return drop != NULL && (mirror_run(mirror, entry, arena_format(arena, "%s %s", drop, entry->sql), err) ||
                            error_is_sqlstate(err, "2BP01"));
}

bool objects_may_lack(const struct survey *source, const struct dump_entry *entry, const struct error *err)
{
    bool lacks_something =
        error_is_sqlstate(err, "42P01") || error_is_sqlstate(err, "42704") || error_is_sqlstate(err, "42883");
    return entry_is(entry, "TUNING") ||
           (entry_is(entry, DATABASE_TYPES) && error_is_sqlstate(err, "42704") && entry->owner[0] == '\0') ||
           (lacks_something && json_object_size(source->left_out) > 0 && !entry_is(entry, "TABLE")) ||
           (error_is_sqlstate(err, "42501") && entry_is_of_public(entry));
}

bool objects_bring(struct mirror *mirror, const struct dump_entry *entry, struct error *err)
{
    enum standing standing = mirror_standing(mirror, entry);
    if (standing == STANDING_BROUGHT || standing == STANDING_FOREIGN || entry_is(entry, "LAYOUT"))
        return true;
    return (standing == STANDING_MISSING ? mirror_run(mirror, entry, entry->sql, err)
                                         : replace(mirror, entry, err)) ||
           mirror_explain(mirror, entry, err);
}
