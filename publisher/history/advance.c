/* From one look at the source's tables to the next: which rules pass to which table. */
#include "core/pg/query.h"
#include "publisher/history/columns.h"
#include "publisher/history/entry.h"

static bool tracks_columns(const struct publication_config *config, const json_t *table)
{
    return entry_has_rules(config, table) || rules_need_tags_of(config, schema_of(table), name_of(table));
}

/* A name without rules is kept only if it is the last, for the changes that were made under it. */
static void forget_idle_names(const struct publication_config *config, json_t *table)
{
    json_t *kept = json_array();
    size_t count =
        own_rule(config, table).inherits == INHERITS_NOTHING ? 0 : json_array_size(inherited(table));
    for (size_t i = 0; i < count; i++) {
        json_t *named = json_array_get(inherited(table), i);
        if (entry_has_rules(config, named) ||
            (i == count - 1 && text_equal(text_field(named, "how"), RENAMED)))
            json_array_append(kept, named);
    }
    json_object_set_new(table, "inherits", kept);
    if (json_array_size(kept) == 0)
        json_object_del(table, "inherits");
}

struct step {
    const struct publication_config *config;
    json_t *known;
    const struct live_tables *live;
};

static json_t *same_object(const json_t *known, const char *source, const char *kind, const char *oid)
{
    return text_equal(text_field(known, "source"), source)
               ? json_object_get(json_object_get(known, kind), oid)
               : NULL;
}

/* The entry of the table that this one was a part of at the last look, or NULL. */
static json_t *last_root(const struct step *step, const char *oid)
{
    json_t *root = same_object(step->known, step->live->source, "parts", oid);
    return root != NULL ? history_table(step->known, (uint32_t)json_integer_value(root)) : NULL;
}

static json_t *live_column_names(const struct step *step, const char *oid)
{
    return json_object_get(json_object_get(step->live->columns, oid), "names");
}

bool history_is_new(const json_t *known, const char *source, const char *oid)
{
    const json_t *before = same_object(known, source, "tables", oid);
    return before == NULL || is_gone(before);
}

bool history_needs_columns(const struct publication_config *config, const json_t *known, const char *source,
                           const char *oid, const json_t *table)
{
    const json_t *before = same_object(known, source, "tables", oid);
    return before == NULL || !is_called(before, schema_of(table), name_of(table)) ||
           tracks_columns(config, before);
}

static void inherit_all(json_t *table, const json_t *origin, const char *how)
{
    for (size_t i = 0; i < json_array_size(inherited(origin)); i++)
        entry_inherit_name(table, json_array_get(inherited(origin), i), how);
    if (!is_called(origin, schema_of(table), name_of(table)))
        entry_inherit_name(table, origin, how);
    columns_inherit(table, origin);
}

/* From the table that had this name at the last look, or earlier if its columns are alike. Returns whether
 * there is one, and says if it was published. */
static bool inherit_from_namesakes(const struct step *step, json_t *table, const char *oid,
                                   bool *was_published)
{
    const char *schema = schema_of(table), *name = name_of(table);
    bool any = false;
    const char *other_oid;
    json_t *other;
    json_object_foreach (json_object_get(step->known, "tables"), other_oid, other) {
        bool is_last = is_called(other, schema, name);
        if (!is_last && entry_find_former_name(other, schema, name) == SIZE_MAX)
            continue;
        json_t *then = history_as_called(other, schema, name);
        *was_published |= history_publishes(step->config, then);
        if ((is_last && !is_gone(other)) || columns_are_alike(other, live_column_names(step, oid))) {
            inherit_all(table, then, SWAPPED);
            any = true;
        }
        json_decref(then);
    }
    return any;
}

/* Whether a table with the same columns is published with no more withheld. Then they say nothing of what a
 * new table holds, as where each tenant or each day has its own. */
static bool has_open_twin(const struct step *step, const json_t *table)
{
    const char *oid;
    json_t *other;
    json_object_foreach (json_object_get(step->known, "tables"), oid, other)
        if (columns_are_alike(table, live_column_names(step, oid)) && !is_gone(other) &&
            history_publishes(step->config, other) && !history_withholds_more(step->config, other, table))
            return true;
    return false;
}

static bool has_parts(const json_t *history, const char *oid)
{
    const char *part;
    json_t *root;
    json_object_foreach (json_object_get(history, "parts"), part, root)
        if (text_equal(pg_number(json_integer_value(root)).text, oid))
            return true;
    return false;
}

/* The catalog does not say what a table was copied from, nor that it was a partition between two looks. So a
 * new table with the very columns of another is taken to be made of that one. */
static void inherit_from_alike(const struct step *step, json_t *table, const char *oid)
{
    bool was_part = flag_field(json_object_get(step->live->columns, oid), "was_part");
    json_t *bare = json_copy(table);
    const char *other_oid;
    json_t *other;
    json_object_foreach (json_object_get(step->known, "tables"), other_oid, other) {
        if (is_gone(other) ||
            !(columns_are_alike(other, live_column_names(step, oid)) ||
              columns_are_alike(bare, live_column_names(step, other_oid))) ||
            !entry_has_rules(step->config, other))
            continue;
        if (was_part && has_parts(step->known, other_oid))
            inherit_all(table, other, DETACHED);
        else if (!history_withholds_more(step->config, other, bare))
            columns_inherit(table, other);
        else if (!rules_name_exactly(step->config, schema_of(table), name_of(table)) &&
                 !has_open_twin(step, bare))
            inherit_all(table, other, ALIKE);
    }
    json_decref(bare);
}

/* Letting it go would leave the target's table of that name as it is, while all else goes on. */
static void find_displacement(const struct publication_config *config, json_t *table, bool was_published)
{
    struct arena arena = {0};
    struct table_rule rule;
    const json_t *strict = entry_find_rule(config, table, &rule, &arena);
    if (strict != NULL && rule.is_excluded && rules_select(config, schema_of(table), name_of(table)) &&
        (was_published || rules_name_exactly(config, schema_of(table), name_of(table))))
        json_object_set_new(
            table, "conflict",
            json_sprintf("it was left out as %s, and has taken the name of a table that is published",
                         label_of(strict).text));
    arena_free(&arena);
}

static json_t *advance_table(const struct step *step, const char *oid, const json_t *live)
{
    json_t *before = same_object(step->known, step->live->source, "tables", oid);
    json_t *names = live_column_names(step, oid);
    json_t *table = entry_rename(before, schema_of(live), name_of(live));
    bool is_new = history_is_new(step->known, step->live->source, oid);
    json_object_del(table, "until");
    struct arena arena = {0};
    struct table_rule rule = history_rule(step->config, table, &arena);
    if (names != NULL)
        columns_advance(table, &rule, names);

    bool was_published = false;
    bool has_namesake = (is_new || !is_called(before, schema_of(live), name_of(live))) &&
                        inherit_from_namesakes(step, table, oid, &was_published);
    if (last_root(step, oid) != NULL)
        inherit_all(table, last_root(step, oid), DETACHED);
    else if (is_new && !has_namesake)
        inherit_from_alike(step, table, oid);
    forget_idle_names(step->config, table);
    find_displacement(step->config, table, was_published);

    rule = history_rule(step->config, table, &arena);
    if (!tracks_columns(step->config, table)) {
        json_object_del(table, "column_names");
        json_object_del(table, "former_names");
    } else if (names != NULL) {
        columns_advance(table, &rule, names);
    }
    arena_free(&arena);
    if (!json_equal(table, before))
        return table;
    json_decref(table);
    return json_incref(before);
}

/* One table cannot have a partition with stricter rules than the others. */
static void check_attached(const struct step *step, json_t *tables, const char *oid, const json_t *root)
{
    struct short_text root_oid = pg_number(json_integer_value(root));
    if (json_equal(root, same_object(step->known, step->live->source, "parts", oid)))
        return;
    json_t *was = last_root(step, oid) != NULL ? last_root(step, oid)
                                               : same_object(step->known, step->live->source, "tables", oid);
    json_t *table = json_object_get(tables, root_oid.text);
    if (was == NULL || table == NULL || !history_publishes(step->config, table) ||
        own_rule(step->config, table).inherits == INHERITS_NOTHING ||
        !history_withholds_more(step->config, was, table))
        return;
    table = json_copy(table);
    json_object_set_new(
        table, "conflict",
        json_sprintf("it has a new partition or child that comes from %s, whose rules withhold more",
                     label_of(was).text));
    json_object_set_new(tables, root_oid.text, table);
}

static void check_tags(const struct step *step, json_t *tables, const char *oid)
{
    const char *source = step->live->source;
    json_t *table = json_object_get(tables, oid);
    struct arena arena = {0};
    struct table_rule rule = history_rule(step->config, table, &arena);
    bool follows = rule.tag_table.count > 0 && rule.inherits != INHERITS_NOTHING &&
                   history_publishes(step->config, table);
    struct error err;
    bool ok = true;
    const char *tags_oid;
    json_t *tags;
    json_object_foreach (follows ? tables : NULL, tags_oid, tags)
        if (patterns_match(&rule.tag_table, schema_of(tags), name_of(tags)))
            ok = columns_check_tags(
                (struct entry_pair){same_object(step->known, source, "tables", oid), table},
                (struct entry_pair){same_object(step->known, source, "tables", tags_oid), tags}, &rule, &err);
    arena_free(&arena);
    if (ok)
        return;
    table = json_copy(table);
    json_object_set_new(table, "conflict", text_to_json(err.message));
    json_object_set_new(table, "fix", text_to_json(err.hint));
    json_object_set_new(tables, oid, table);
}

static bool keeps_rules_for_namesake(const struct publication_config *config, const json_t *table)
{
    size_t i;
    json_t *named;
    json_array_foreach (inherited(table), i, named)
        if (entry_has_rules(config, named) &&
            (text_equal(text_field(named, "how"), RENAMED) || text_equal(text_field(named, "how"), SWAPPED)))
            return true;
    return json_object_get(table, "former_names") != NULL;
}

/* A table that is gone stays until capture has passed its last change, or for one that is made again in its
 * place. It is forgotten only along with other news, so that an idle source's history is not written. */
static void keep_gone_tables(const struct step *step, json_t *tables)
{
    if (!text_equal(text_field(step->known, "source"), step->live->source))
        return;
    json_t *known = json_object_get(step->known, "tables");
    json_t *names = json_object();
    const char *oid;
    json_t *table;
    json_object_foreach (tables, oid, table)
        json_object_set(names, label_of(table).text, json_true());
    json_object_foreach (known, oid, table) {
        if (json_object_get(tables, oid) != NULL)
            continue;
        json_t *gone = json_copy(table);
        if (!is_gone(gone))
            json_object_set_new(gone, "until", json_integer((json_int_t)step->live->lsn));
        json_object_set_new(tables, oid, gone);
    }
    void *next;
    json_object_foreach_safe (json_equal(tables, known) ? NULL : tables, next, oid, table)
        if (is_gone(table) && (uint64_t)number_field(table, "until") < step->live->confirmed_lsn &&
            (json_object_get(names, label_of(table).text) != NULL ||
             !keeps_rules_for_namesake(step->config, table)))
            json_object_del(tables, oid);
    json_decref(names);
}

json_t *history_advance(const struct publication_config *config, json_t *known,
                        const struct live_tables *live)
{
    struct step step = {config, known, live};
    json_t *tables = json_object();
    const char *oid;
    json_t *item;
    json_object_foreach (live->tables, oid, item)
        json_object_set_new(tables, oid, advance_table(&step, oid, item));
    json_object_foreach (live->parts, oid, item)
        check_attached(&step, tables, oid, item);
    json_object_foreach (live->tables, oid, item)
        check_tags(&step, tables, oid);
    keep_gone_tables(&step, tables);
    return json_pack("{ss sO so}", "source", live->source, "parts", live->parts, "tables", tables);
}
