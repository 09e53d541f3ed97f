/* Whether a table's placement, dedup rule and write mode can work. No I/O. */
#include "core/pg/quote.h"
#include "subscriber/sinks/postgres/fit.h"

struct review {
    const struct fit *fit;
    const struct table_definition *source;
    struct placement placement;
    struct names key;
    struct arena arena;
};

static void object(struct review *review, struct error *problem, const char *sql)
{
    error_table(problem, review->source->label);
    findings_add_problem(review->fit->findings, "target", problem, sql);
}

static void check_alone(struct review *review)
{
    const struct schema *schema = review->fit->schema;
    for (const struct table_definition *other = schema->tables; other < schema->tables + schema->table_count;
         other++) {
        struct placement placement = target_state_placement(review->fit->state, other);
        if (other == review->source || !text_equal(placement.name, review->placement.name) ||
            !text_equal(placement.schema, review->placement.schema))
            continue;
        struct error problem;
        error_set(&problem, ERROR_BLOCKING, "%s and %s would both go into %s", review->source->label,
                  other->label, name_label(placement.schema, placement.name).text);
        error_hint(&problem, "Give each a table of its own under \"into\".");
        object(review, &problem, NULL);
    }
}

static void check_source_columns(struct review *review)
{
    const struct table_definition *source = review->source;
    const struct table_policy *policy = &review->placement.policy;
    struct error problem;
    const struct column_definition *newest = table_column(source, policy->dedup.column);
    if (policy->dedup.rule == DEDUP_NEWEST && review->key.count > 0 && (newest == NULL || !newest->is_sent)) {
        error_set(&problem, ERROR_BLOCKING,
                  "the dedup rule of %s goes by the column %s, which is not published", source->label,
                  quote_name(&review->arena, policy->dedup.column));
        error_hint(&problem, "Name one of its columns, or give the table another rule under \"overrides\".");
        object(review, &problem, NULL);
    }
    const char *origin_column = review->fit->state->config->origin_column;
    if (origin_column != NULL && table_column(source, origin_column) != NULL) {
        share_refuse_column(source->label, origin_column, &problem);
        object(review, &problem, NULL);
    }
    for (size_t i = 0; i < source->column_count; i++) {
        if (!policy_is_own_column(policy->write, source->columns[i].name))
            continue;
        error_set(&problem, ERROR_BLOCKING,
                  "%s has a column %s on the source, and the write mode needs that name", source->label,
                  source->columns[i].name);
        error_hint(&problem,
                   "Leave it out with \"exclude_columns\", or use \"write: mirror\" for this table.");
        object(review, &problem, NULL);
    }
}

static void check_retention(struct review *review)
{
    const struct table_record *record = target_state_table(review->fit->state, review->source->label);
    if (record == NULL || table_record_retention_ms(record) == 0 || review->source->time[0] != '\0')
        return;
    struct error problem;
    error_set(&problem, ERROR_BLOCKING,
              "%s no longer has a time, so a reconcile would delete the rows that source_retention has kept",
              record->base.label);
    error_hint(&problem, "Set \"time\" for it again, or take \"source_retention\" away from it.");
    object(review, &problem, NULL);
}

static void check_mode_columns(struct review *review, const struct target_table *table)
{
    static const char *const names[] = {DELETED_AT, VALID_FROM, VALID_TO};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (!policy_is_own_column(review->placement.policy.write, names[i]) ||
            tables_column(table, names[i]) != NULL)
            continue;
        struct error problem;
        error_set(&problem, ERROR_BLOCKING,
                  "%s lacks the column %s on the target, which its write mode needs", table->label, names[i]);
        object(review, &problem,
               arena_format(&review->arena, "ALTER TABLE %s ADD COLUMN %s timestamptz;", table->label,
                            names[i]));
    }
}

static void check_unique_index(struct review *review, const struct target_table *table,
                               const struct names *columns)
{
    const struct table_policy *policy = &review->placement.policy;
    bool is_on_key = true;
    bool is_on_source_columns = true;
    for (size_t i = 0; i < columns->count; i++) {
        is_on_key &= names_contain(&review->key, columns->items[i]);
        is_on_source_columns &= table_column(review->source, columns->items[i]) != NULL;
    }
    bool keeps_versions = policy->write == WRITE_HISTORY && is_on_source_columns;
    if (!keeps_versions && !(policy->dedup.rule == DEDUP_KEEP && is_on_key))
        return;
    struct error problem;
    error_set(&problem, ERROR_BLOCKING,
              "%s has a unique index on the target, and \"%s\" needs several rows for a key", table->label,
              keeps_versions ? "write: history" : "dedup: keep");
    error_hint(&problem, "Replace that index or primary key with an ordinary index%s.",
               keeps_versions ? ", or with one that is limited by WHERE " VALID_TO " IS NULL" : "");
    object(review, &problem, NULL);
}

static bool covers(const struct names *index, const struct names *key)
{
    bool has_all = key->count > 0;
    for (size_t i = 0; has_all && i < key->count; i++)
        has_all = names_contain(index, key->items[i]);
    return has_all;
}

/* A shared table may have its key from another origin, under which two rows of this one would become one. */
static void check_shared_key(struct review *review, const struct target_table *table)
{
    const struct table_definition *source = review->source;
    const struct names *strange_key = NULL;
    for (size_t n = 0; n < table->index_count; n++) {
        const struct names *index = &table->indexes[n].columns;
        if (covers(index, &source->primary_key) || covers(index, &source->identity) ||
            covers(index, &review->key))
            return;
        bool is_on_source_columns = true;
        for (size_t i = 0; i < index->count; i++)
            is_on_source_columns &= table_column(source, index->items[i]) != NULL;
        if (strange_key == NULL && is_on_source_columns)
            strange_key = index;
    }
    if (strange_key == NULL)
        return;
    struct error problem;
    error_set(&problem, ERROR_BLOCKING, "%s has a key on the target that it does not have on this source",
              table->label);
    error_detail(&problem, "Rows that differ on the source could override each other.");
    error_hint(&problem,
               "Give the table the same key on every source, or widen or drop the one on the target.");
    object(review, &problem, NULL);
}

static void suggest_index(struct review *review, const struct target_table *table)
{
    struct buffer list = {0};
    bool has_index = review->key.count == 0;
    if (table->share.column != NULL)
        buffer_add_text(&list, table->share.column->quoted);
    for (size_t i = 0; i < review->key.count; i++) {
        for (size_t n = 0; n < table->order_count; n++)
            has_index |=
                table->orders[n].count > 0 && text_equal(table->orders[n].items[0], review->key.items[i]);
        buffer_format(&list, "%s%s", list.size > 0 ? ", " : "",
                      quote_name(&review->arena, review->key.items[i]));
    }
    const struct table_record *record = target_state_table(review->fit->state, review->source->label);
    bool gets_sources = review->fit->state->config->schema == SCHEMA_FULL;
    if (!has_index && !gets_sources && (record == NULL || !record->lacks_indexes)) {
        struct error advice;
        error_set(&advice, ERROR_BLOCKING, "%s has no index on the target to look its keys up by",
                  table->label);
        error_detail(&advice, "It works without one, but every look-up reads the whole table.");
        error_table(&advice, review->source->label);
        findings_add_warning(
            review->fit->findings, "target", &advice,
            arena_format(&review->arena, "CREATE INDEX ON %s (%s);", table->label, buffer_text(&list)));
    }
    buffer_free(&list);
}

void fit_policy(const struct fit *fit, const struct table_definition *source,
                const struct target_table *table)
{
    struct review review = {fit, source, .placement = target_state_placement(fit->state, source)};
    review.key = policy_series_key(&review.arena, source).columns;
    bool has_into = review.placement.schema != source->schema; /* or else it borrows the source's name */
    if (has_into)
        check_alone(&review);
    check_source_columns(&review);
    check_retention(&review);
    if (table != NULL && table->is_table) {
        check_mode_columns(&review, table);
        for (size_t i = 0; i < table->index_count; i++)
            check_unique_index(&review, table, &table->indexes[i].columns);
        if (table->share.column != NULL)
            check_shared_key(&review, table);
        suggest_index(&review, table);
    }
    arena_free(&review.arena);
}
