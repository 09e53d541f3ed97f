#include "subscriber/sinks/postgres/departures.h"

#include "core/base/log.h"
#include "core/pg/bound.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/statements.h"

#define ANY_ROW "true"

enum departure_fate departures_fate(const struct target_state *state, const struct table_record *record)
{
    if (table_record_keeps_deleted(record))
        return FATE_KEPT;
    if (!table_record_owns(state, record))
        return FATE_KEPT_UNOWNED;
    if (record->placement.policy.write != WRITE_MIRROR)
        return FATE_MARKED;
    return table_record_retention_ms(record) != 0 ? FATE_DELETED_UNLESS_EXPIRED : FATE_DELETED;
}

void departures_describe(const struct target_state *state, const struct table_record *record,
                         struct error *note)
{
    static const char *const outcomes[] = {
        [FATE_DELETED] = "are deleted on the target too",
        [FATE_DELETED_UNLESS_EXPIRED] =
            "are kept on the target, unless they are younger than source_retention",
        [FATE_MARKED] = "are kept on the target, and marked as deleted",
        [FATE_KEPT] = "are kept on the target",
        [FATE_KEPT_UNOWNED] = "are kept on the target, because the subscription does not own the table",
    };
    enum departure_fate fate = departures_fate(state, record);
    error_set(note, ERROR_BLOCKING, "rows that leave %s with a dropped or detached partition %s",
              record->base.label, outcomes[fate]);
    error_table(note, record->base.label);
    if (fate != FATE_DELETED || state->config->schema == SCHEMA_FULL)
        return;
    if (record->placement.policy.source_retention_ms != 0)
        error_hint(note,
                   "To keep them, give the table a \"time\", without which source_retention does not apply.");
    else
        error_hint(note, "To keep them, set \"deletes: ignore\" or \"source_retention\".");
}

static void set_fact(struct table_record *record, const char *name, json_t *value)
{
    json_object_set_new(record->source, name, value);
    record->base.is_dirty = true;
}

void departures_enlist(const struct target_state *state, struct table_record *record)
{
    const struct table_record *first = (const struct table_record *)state->base.tables;
    if (first == record || flag_field(first->source, "follows_departures"))
        set_fact(record, "follows_departures", json_true());
}

void departures_note_new_columns(struct table_record *record)
{
    set_fact(record, "has_new_columns", json_true());
}

/* A copy has only the leaves of its snapshot, and the reader of a topic's first partition acts for the
 * others. */
static bool is_affected(const struct target_state *state, const struct table_record *record)
{
    enum departure_fate fate = departures_fate(state, record);
    return fate != FATE_KEPT && fate != FATE_KEPT_UNOWNED && record->base.state != TABLE_COPYING &&
           state->config->partition == 0;
}

/* Returns whether it is news. */
static bool note_leaf(struct table_record *record, uint32_t oid)
{
    if (json_object_get(record->kept, pg_number(oid).text) != NULL)
        return false;
    json_object_set_new(record->kept, pg_number(oid).text, json_null());
    record->base.is_dirty = true;
    return true;
}

static void widen_departed(struct table_record *record, const char *bound)
{
    struct arena arena = {0};
    const char *before = text_field(record->source, "departed");
    const char *both = before[0] == '\0' ? bound : arena_format(&arena, "%s OR %s", before, bound);
    bool is_plain = bound_is_plain(bound) && !text_equal(before, ANY_ROW) &&
                    bound_is_plain(arena_format(&arena, "(%s)", both));
    set_fact(record, "departed", text_to_json(is_plain ? both : ANY_ROW));
    arena_free(&arena);
}

static void leave_to_reconcile(struct table_record *record, const char *bound)
{
    widen_departed(record, bound);
    table_record_mark_stale(record, "a partition was dropped or detached", STALE_AGREED | STALE_ROUTINE);
}

void departures_take_notice(const struct target_state *state, struct table_record *record,
                            const struct departure *departure)
{
    note_leaf(record, departure->oid);
    if (departures_fate(state, record) == FATE_KEPT_UNOWNED && state->config->partition == 0)
        log_warning(
            "%s keeps the rows of a dropped or detached partition, because the subscription does not own it",
            record->base.label);
    if (!is_affected(state, record))
        return;
    if (!departure->is_exact || record->base.stale_reason != NULL) {
        leave_to_reconcile(record, departure->bound);
    } else {
        /* What a snapshot has put there is done with. */
        record->base.is_dirty |= json_object_del(record->source, "departed") == 0;
    }
}

static bool has_leaf(const struct table_definition *source, uint32_t oid)
{
    for (size_t i = 0; i < source->leaf_count; i++)
        if (source->leaves[i].oid == oid)
            return true;
    return false;
}

void departures_take_snapshot(const struct target_state *state, struct table_record *record,
                              const struct table_definition *source)
{
    /* One that was attached again is the source's again. */
    for (size_t i = 0; i < source->leaf_count; i++)
        record->base.is_dirty |= json_object_del(record->kept, pg_number(source->leaves[i].oid).text) == 0;
    for (size_t i = 0; i < source->retired_count; i++) {
        const struct retired_leaf *leaf = &source->retired[i];
        /* Under `schema: full` the partition is dropped before any reconcile. */
        if (!has_leaf(source, leaf->oid) && note_leaf(record, leaf->oid) && is_affected(state, record) &&
            state->config->schema != SCHEMA_FULL)
            widen_departed(record, leaf->bound);
    }
}

bool departures_permit(const struct target_state *state, const struct table_record *record,
                       struct answers *answers, struct error *err)
{
    const char *name = state->config->name;
    /* Under `schema: full` they have always gone. */
    if (flag_field(record->source, "follows_departures") || departures_fate(state, record) != FATE_DELETED ||
        state->config->schema == SCHEMA_FULL)
        return true;
    error_set(
        err, ERROR_BLOCKING,
        "a partition of %s was dropped or detached on the source, so its rows are to be deleted on the target",
        record->base.label);
    error_table(err, record->base.label);
    error_identify(err, "departures of %s", name);
    error_detail(err,
                 "The release that began this subscription kept such rows. Those stay, whatever the answer.");
    error_hint(
        err,
        "Run \"runnel resume %s --accept %s\" to have such rows deleted from now on, in all tables. To keep "
        "them, set \"deletes: ignore\" or \"source_retention\".",
        name, err->id);
    if (answers == NULL || !answers_has(answers, err->id, ANSWER_ACCEPT))
        return false;
    EACH_RECORD (state, table)
        set_fact(table, "follows_departures", json_true());
    return true;
}

bool departures_choose_removal(const struct target_state *state, const struct route *route)
{
    struct table_record *record = route->record;
    if (!is_affected(state, record))
        return false;
    /* Where rows have become one, that row may stand for one of another partition too. */
    if (record->base.stale_reason == NULL && !record->has_repeats &&
        !flag_field(record->source, "has_new_columns"))
        return true;
    leave_to_reconcile(record, route->shape.bound);
    return false;
}

/* The listing that follows drops such a partition, which is far cheaper than emptying it. */
static bool will_be_dropped(struct pg *pg, const struct target_state *state, const struct route *route,
                            bool *answer, struct error *err)
{
    *answer = false;
    return state->config->schema != SCHEMA_FULL ||
           pg_query_bool(pg,
                         "SELECT true FROM pg_partition_tree($1::oid) WHERE isleaf"
                         " AND pg_get_partition_constraintdef(relid) = $2",
                         PARAMS(pg_number(route->table->oid).text, route->shape.bound), answer, err);
}

bool departures_remove(struct pg *pg, const struct target_state *state, const struct route *route,
                       int64_t time_us, struct error *err)
{
    bool is_needless;
    if (!will_be_dropped(pg, state, route, &is_needless, err))
        return false;
    if (is_needless)
        return true;
    struct arena arena = {0};
    PGresult *result =
        pg_command(pg, err, "SAVEPOINT departure; %s%s", user_path_enter(&arena, route->table->path),
                   statements_remove_all(route, time_us, &arena));
    arena_free(&arena);
    if (result != NULL) {
        log_info("a partition has left %s on the source, and %llu rows went with it",
                 route->record->base.label, (unsigned long long)pg_rows_affected(result));
        PQclear(result);
        return pg_exec(pg, err, SET_OWN_PATH "; RELEASE departure");
    }
    /* The target may lack the bound's column, or have it in another type. */
    if (err->kind != ERROR_BLOCKING || !pg_exec(pg, err, "ROLLBACK TO departure; RELEASE departure"))
        return false;
    leave_to_reconcile(route->record, route->shape.bound);
    return true;
}

bool departures_count(const struct diff *diff, const struct table_record *record, uint64_t *count,
                      struct error *err)
{
    *count = 0;
    const char *departed = text_field(record->source, "departed");
    if (departed[0] == '\0')
        return true;
    PGresult *result =
        pg_command(diff->pg, err,
                   "SAVEPOINT departed; SELECT count(*) FROM (SELECT tableoid, ctid FROM %s WHERE %s) t"
                   " JOIN %s p ON " DIFF_PRESENT_ROW " AND " DIFF_IS_EXTRA,
                   diff->rows, departed, diff->pairs);
    /* A bound that does not fit the target's columns is as good as none. */
    *count = result != NULL ? (uint64_t)pg_integer(result, 0, 0) : diff->extra;
    bool ok = result != NULL || err->kind == ERROR_BLOCKING;
    PQclear(result);
    return ok && pg_exec(diff->pg, err, "ROLLBACK TO departed; RELEASE departed");
}
