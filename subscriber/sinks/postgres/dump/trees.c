#include "subscriber/sinks/postgres/dump/trees.h"

#include "core/base/log.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/create.h"
#include "subscriber/sinks/postgres/dump/objects.h"
#include "subscriber/sinks/postgres/dump/partitions.h"

#include <stdlib.h>

static const char may_go_query[] =
    "WITH RECURSIVE tree(oid) AS (SELECT to_regclass($2)::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = oid)"
    " SELECT concat('SELECT ', (to_regclass($2) IS NOT NULL)::text,"
    "  string_agg(format(' AND NOT EXISTS (SELECT FROM ONLY %s)', oid::regclass), '')) FROM tree JOIN pg_class USING (oid)"
    " WHERE relkind = 'r' AND NOT (relpersistence = 'u' AND $4::bool) AND NOT EXISTS (SELECT FROM runnel.tables WHERE subscription = $1 AND is_owned"
    "  AND target_oid = coalesce(pg_partition_root(oid), oid)::int8 AND NOT ($3::bool AND EXISTS (SELECT FROM pg_attribute"
    "   WHERE attrelid = target_oid::oid AND attnum > 0 AND attislocal AND NOT attisdropped"
    "   AND NOT ((source #> '{columns,by_name}') || coalesce(source #> '{columns,claimed}', '{}')) ? attname)))";

static bool is_left_out(const struct mirror *mirror, uint32_t oid)
{
    const char *name;
    json_t *other;
    json_object_foreach (mirror->source.left_out, name, other)
        if (json_integer_value(other) == oid)
            return true;
    return false;
}

static bool has_other_columns(struct mirror *mirror, const char *name)
{
    const struct dump_entry *layout =
        script_find(&mirror->source.script, arena_format(&mirror->arena, "LAYOUT %s: columns", name));
    return layout != NULL && mirror_standing(mirror, layout) != STANDING_BROUGHT;
}

/* No ALTER makes a column an inherited one. */
static bool lacks_inheritance(const struct mirror *mirror, const json_t *source)
{
    if (!flag_field(source, "is_heir"))
        return false;
    SCRIPT_EACH(&mirror->source.script, entry)
    if (entry_is(entry, "LAYOUT") && text_equal(entry->subject, text_field(source, "name")) &&
        mirror_standing(mirror, entry) == STANDING_MISSING)
        return true;
    return false;
}

/* No ALTER will do, or nothing alters it because it was never published. */
static bool must_come_anew(struct mirror *mirror, const json_t *relation, const json_t *source)
{
    const struct table_record *record = target_state_table(mirror->state, text_field(relation, "root_label"));
    if (record != NULL)
        return text_equal(text_field(record->source, FACT_REBUILD), REBUILD_BY_DUMP) ||
               (table_record_awaits_rebuild(record) && flag_field(source, "has_heirs"));
    return has_other_columns(mirror, text_field(relation, "name"));
}

/* Only such a one can be altered into another that has taken its name. */
static bool is_plain(const json_t *relation)
{
    return flag_field(relation, "is_logged") && text_field(relation, "key")[0] == '\0' &&
           text_field(relation, "parent")[0] == '\0';
}

static bool must_go(struct mirror *mirror, const struct dump_entry *there, const json_t *relation)
{
    const struct dump_entry *entry = script_find(&mirror->source.script, there->key);
    uint32_t origin = mirror_origin(mirror, there);
    bool is_partition = text_field(relation, "parent")[0] != '\0';
    /* One that the target had first is used as it is, unless another table's rows would be written into it.
     */
    if (origin == 0)
        return entry != NULL && is_partition &&
               !text_equal(text_field(survey_relation(&mirror->source, entry), "root"),
                           text_field(relation, "root"));
    if (entry == NULL)
        return is_partition || !is_left_out(mirror, origin);
    const json_t *source = survey_relation(&mirror->source, entry);
    return !text_equal(text_field(source, "bound"), text_field(relation, "bound")) ||
           !text_equal(text_field(source, "parent"), text_field(relation, "parent")) ||
           (origin != entry->oid && !(is_plain(source) && is_plain(relation))) ||
           (text_field(source, "key")[0] != '\0' &&
            !text_equal(text_field(source, "key"), text_field(relation, "key"))) ||
           lacks_inheritance(mirror, source) || must_come_anew(mirror, relation, source);
}

/* If it and all below it are owned, foreign or empty, or unlogged and from the source, which a cutover fills
 * anew. Not if it has gone with its parent. One that is to come anew must have no column of the target's own.
 */
static bool may_go(struct mirror *mirror, const struct dump_entry *there, const json_t *relation,
                   bool *answer, struct error *err)
{
    struct pg *pg = mirror->target->pg;
    const char *name = text_field(relation, "name");
    bool comes_anew =
        json_object_get(mirror->source.relations, name) != NULL && text_field(relation, "parent")[0] == '\0';
    char *question = pg_query_text(pg, may_go_query,
                                   PARAMS(mirror->state->config->name, name, comes_anew ? "t" : "f",
                                          mirror_origin(mirror, there) != 0 ? "t" : "f"),
                                   err);
    bool ok = question != NULL && pg_query_bool(pg, question, NO_PARAMS, answer, err);
    free(question);
    return ok;
}

/* A source that cannot say counts as having some. */
static bool source_has_rows_within(struct mirror *mirror, const json_t *partition, bool *answer,
                                   struct error *err)
{
    const char *condition = text_field(partition, "condition");
    const char *sql = arena_format(&mirror->arena, "SELECT true FROM %s WHERE %s LIMIT 1",
                                   text_field(partition, "root"), condition[0] != '\0' ? condition : "true");
    if (pg_query_bool(mirror->source_pg, sql, NO_PARAMS, answer, err))
        return true;
    *answer = true;
    return err->kind == ERROR_BLOCKING;
}

static bool drop(struct mirror *mirror, const struct dump_entry *there, const json_t *relation,
                 struct error *err)
{
    struct pg *pg = mirror->target->pg;
    struct target_state *state = mirror->state;
    const char *name = text_field(relation, "name");
    struct table_record *root = target_state_table(state, text_field(relation, "root_label"));
    bool is_root = text_equal(name, text_field(relation, "root"));
    bool loses_rows = false;
    if (root != NULL && !is_root && !source_has_rows_within(mirror, relation, &loses_rows, err))
        return false;
    if (loses_rows)
        table_record_mark_stale(root, "a partition has taken the place of another",
                                STALE_SUSPENDS | STALE_AGREED);
    bool ok = pg_exec(pg, err, "BEGIN; " SET_BRIEF_LOCK_TIMEOUT) &&
              pg_define(pg, err, "DROP %s %s" CASCADE_SPARING_COLUMNS, there->type, name) &&
              (root == NULL || !is_root || target_state_remove_table(pg, state, root, err)) &&
              target_state_save_and_commit(pg, state, err);
    if (ok)
        log_info("dropped %s, which the source has dropped, moved or made anew", name);
    else
        error_context(err, "cannot drop %s, as on the source", name);
    if (!ok && error_is_sqlstate(err, "2BP01"))
        error_hint(
            err,
            "Attach or detach it on the target yourself, as on the source, then run \"runnel resume %s\".",
            state->config->name);
    return ok;
}

bool trees_prune(struct mirror *mirror, struct error *err)
{
    SCRIPT_EACH(&mirror->there.script, there)
    {
        const json_t *relation =
            entry_is(there, RELATION_TYPES) ? survey_relation(&mirror->there, there) : NULL;
        bool goes = false;
        if ((relation != NULL && must_go(mirror, there, relation) &&
             !may_go(mirror, there, relation, &goes, err)) ||
            (goes && !drop(mirror, there, relation, err)))
            return false;
    }
    return true;
}

static bool attach(struct mirror *mirror, const json_t *partition, struct error *err)
{
    const struct table_record *root = target_state_table(mirror->state, text_field(partition, "root_label"));
    const char *name = text_field(partition, "name");
    if (root != NULL && root->base.state != TABLE_COPYING) {
        SCRIPT_EACH(&mirror->source.script, entry)
        if (entry_is(entry, "INDEX,CONSTRAINT") && survey_relation(&mirror->source, entry) == partition &&
            !objects_bring(mirror, entry, err))
            return false;
    }
    const char *sql = partition_attachment(mirror->target->pg, text_field(partition, "parent"), name,
                                           partition, &mirror->arena, err);
    if (sql != NULL && mirror_run(mirror, NULL, sql, err))
        return true;
    if (err->kind == ERROR_BLOCKING && root != NULL && table_record_awaits_rebuild(root))
        return true;
    if (err->kind == ERROR_BLOCKING) {
        error_context(err, "cannot attach %s to %s, as on the source", name, text_field(partition, "parent"));
        error_hint(err, "Drop or detach what is in its way on the target, then run \"runnel resume %s\".",
                   mirror->state->config->name);
    }
    return false;
}

/* From the leaves up, so that rows can move into a partition that has partitions. */
static bool attach_below(struct mirror *mirror, const json_t *parent, struct error *err)
{
    const char *name;
    json_t *partition;
    if (text_field(parent, "key")[0] == '\0')
        return true;
    json_object_foreach (mirror->source.relations, name, partition) {
        if (!text_equal(text_field(partition, "parent"), text_field(parent, "name")))
            continue;
        bool is_attached = text_field(json_object_get(mirror->there.relations, name), "parent")[0] != '\0';
        if (!attach_below(mirror, partition, err) || (!is_attached && !attach(mirror, partition, err)))
            return false;
    }
    return true;
}

bool trees_attach(struct mirror *mirror, const char *label, struct error *err)
{
    const char *name;
    json_t *relation;
    json_object_foreach (mirror->source.relations, name, relation)
        if (text_equal(name, text_field(relation, "root")) &&
            json_object_get(mirror->source.left_out, name) == NULL &&
            (label == NULL || text_equal(label, text_field(relation, "root_label"))) &&
            !attach_below(mirror, relation, err))
            return false;
    return true;
}
