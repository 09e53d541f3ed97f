#include "subscriber/sinks/postgres/former_names.h"

/* Of one table's records, the later has the longer list. Those that were let go count too, for the notice of
 * that comes before a rename is seen. */
static const char records_query[] =
    "SELECT coalesce(json_agg(json_build_object('label', name, 'schema', schema_name, 'name', table_name,"
    " 'oid', CASE WHEN source #>> '{columns,source_id}' = $2 THEN source #> '{columns,oid}' END,"
    " 'former', source -> '" FACT_FORMER_NAMES "')"
    " ORDER BY jsonb_array_length(nullif(source -> '" FACT_FORMER_NAMES
    "', 'null')) DESC NULLS LAST, name), '[]')"
    " FROM runnel.tables WHERE subscription = $1";

struct search {
    const struct subscription_config *config;
    const struct schema *schema;
    const struct table_definition *table;
    json_t *names; /* that were found */
};

static bool is_named(const json_t *entry, const char *schema, const char *name)
{
    return text_equal(text_field(entry, "schema"), schema) && text_equal(text_field(entry, "name"), name);
}

/* The size of the list if it lacks the name. */
static size_t place_of(const json_t *names, const char *schema, const char *name)
{
    size_t at = 0;
    while (at < json_array_size(names) && !is_named(json_array_get(names, at), schema, name))
        at++;
    return at;
}

static void add(struct search *search, const json_t *entry)
{
    if (place_of(search->names, text_field(entry, "schema"), text_field(entry, "name")) ==
        json_array_size(search->names))
        json_array_append_new(search->names, json_deep_copy(entry));
}

static void add_first(struct search *search, const json_t *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        add(search, json_array_get(names, i));
}

/* Two tables cannot go into one. So a table that an `into` names stays with whoever has the name now. */
static void leave_places(struct search *search, bool leaves_all)
{
    for (size_t i = 0; i < json_array_size(search->names); i++) {
        json_t *entry = json_array_get(search->names, i);
        if (leaves_all ||
            policy_names_table(search->config, text_field(entry, "schema"), text_field(entry, "name")))
            json_object_set_new(entry, "has_left", json_true());
    }
}

static void follow_rename(struct search *search, const json_t *record)
{
    const char *schema = text_field(record, "schema"), *name = text_field(record, "name");
    const json_t *former = json_object_get(record, "former");
    add_first(search, former, json_array_size(former));
    if (json_array_size(former) > 0 ||
        !policy_treats_alike(search->config, schema, name, search->table->schema, search->table->name)) {
        json_t *entry = policy_former_name(search->config, schema, name);
        add(search, entry);
        json_decref(entry);
    }
    if (schema_table(search->schema, text_field(record, "label")) != NULL)
        leave_places(search, false);
}

/* The table that had its name is gone, or has been renamed in turn. */
static void succeed(struct search *search, const json_t *record)
{
    const struct table_definition *table = search->table;
    const json_t *former = json_object_get(record, "former");
    size_t count = place_of(former, table->schema, table->name);
    bool has_name = text_equal(text_field(record, "label"), table->label);
    if (!has_name && count == json_array_size(former))
        return;
    size_t own = json_array_size(search->names);
    if (has_name)
        leave_places(search, true);
    add_first(search, former, has_name ? json_array_size(former) : count);
    for (size_t i = own; !has_name && i < json_array_size(search->names); i++)
        json_object_del(json_array_get(search->names, i), "has_left");
}

static bool is_of(const json_t *record, const struct table_definition *table)
{
    return number_field(record, "oid") == table->oid;
}

static json_t *names_of(struct search *search, const json_t *records, const json_t *by_label)
{
    const json_t *record = json_object_get(by_label, search->table->label);
    if (is_of(record, search->table))
        return json_incref(json_object_get(record, "former"));
    search->names = json_array();
    for (size_t i = 0; i < json_array_size(records); i++)
        if (is_of(json_array_get(records, i), search->table))
            follow_rename(search, json_array_get(records, i));
    for (size_t i = 0; i < json_array_size(records); i++)
        if (!is_of(json_array_get(records, i), search->table))
            succeed(search, json_array_get(records, i));
    return search->names;
}

bool former_names_learn(struct pg *pg, struct target_state *state, const struct schema *schema,
                        struct error *err)
{
    if (!state->exists || state->config->overrides.count == 0)
        return true;
    json_t *records = pg_query_json(
        pg, records_query,
        PARAMS(state->config->name, pg_number((int64_t)pg_database_id(&schema->source)).text), err);
    if (records == NULL)
        return false;
    json_t *by_label = json_object();
    for (size_t i = 0; i < json_array_size(records); i++)
        json_object_set(by_label, text_field(json_array_get(records, i), "label"),
                        json_array_get(records, i));
    for (size_t i = 0; i < schema->table_count; i++) {
        struct search search = {state->config, schema, &schema->tables[i], NULL};
        json_t *names = names_of(&search, records, by_label);
        target_state_know_former_names(state, search.table->label, names);
        json_decref(names);
    }
    json_decref(by_label);
    json_decref(records);
    return true;
}
