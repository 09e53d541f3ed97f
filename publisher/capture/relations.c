#include "publisher/capture/relations.h"

#include "core/base/memory.h"
#include "publisher/capture/leaf_index.h"
#include "publisher/capture/pgoutput.h"
#include "publisher/catalog/catalog.h"
#include "publisher/catalog/timescale.h"
#include "publisher/filter/table_filters.h"
#include "publisher/filter/tag_load.h"
#include "publisher/history/history.h"
#include "publisher/rules.h"

#include <stdlib.h>
#include <uthash.h>

struct entry {
    uint32_t oid;
    struct buffer described; /* the last RELATION message */
    uint64_t generation;     /* of the catalog that it was resolved with; zero for unresolved */
    struct leaf_search search;
    uint64_t last_change_lsn;
    bool was_inspected; /* its columns were read from the source */
    struct arena arena;
    struct relation relation;
    UT_hash_handle hh;
};

struct relations {
    struct pg *pg;
    const struct publication_config *config;
    struct table_filters *table_filters;
    struct entry *entries;
    struct entry *latest;
    struct leaf_index index;
};

struct relations *relations_new(struct pg *pg, struct publisher *publisher, const struct source_names *names)
{
    struct relations *relations = memory_new(sizeof *relations);
    *relations = (struct relations){
        .pg = pg, .config = publisher->config, .table_filters = table_filters_new(pg, publisher->config)};
    relations->index = (struct leaf_index){.pg = pg,
                                           .publisher = publisher,
                                           .names = *names,
                                           .table_filters = relations->table_filters,
                                           .generation = 1};
    return relations;
}

struct pg *relations_connection(const struct relations *relations)
{
    return relations->pg;
}

void relations_forget_catalog(struct relations *relations)
{
    leaf_index_forget(&relations->index);
}

void relations_free(struct relations *relations)
{
    if (relations == NULL)
        return;
    struct entry *entry = relations->entries;
    HASH_CLEAR(hh, relations->entries);
    while (entry != NULL) {
        struct entry *next = entry->hh.next;
        buffer_free(&entry->described);
        arena_free(&entry->arena);
        free(entry);
        entry = next;
    }
    relations_forget_catalog(relations);
    table_filters_free(relations->table_filters);
    free(relations);
}

static struct entry *find_entry(struct relations *relations, uint32_t oid)
{
    struct entry *entry = relations->latest;
    if (entry == NULL || entry->oid != oid)
        HASH_FIND(hh, relations->entries, &oid, sizeof oid, entry);
    relations->latest = entry;
    return entry;
}

void relations_describe(struct relations *relations, uint32_t oid, struct bytes content)
{
    struct entry *entry = find_entry(relations, oid);
    if (entry == NULL) {
        relations->latest = entry = memory_new(sizeof *entry);
        entry->oid = oid;
        HASH_ADD(hh, relations->entries, oid, sizeof oid, entry);
    }
    /* The same names may be other columns now, or the leaf part of another table. */
    if (bytes_equal(buffer_bytes(&entry->described), content) && !entry->was_inspected)
        return;
    buffer_reset(&entry->described);
    buffer_add(&entry->described, content);
    entry->generation = 0;
}

size_t relations_leaf_count(const struct relations *relations, const struct relation *leaf)
{
    size_t counted = 0;
    size_t seen = 0;
    for (const struct entry *entry = relations->entries; entry != NULL; entry = entry->hh.next) {
        if (entry->relation.root_oid == leaf->root_oid && entry->relation.batches_of == 0) {
            counted = GREATER(counted, entry->relation.leaf_count);
            seen++;
        }
    }
    return GREATER(counted, seen);
}

uint64_t relations_last_change_lsn(struct relations *relations, uint32_t oid)
{
    const struct entry *entry = find_entry(relations, oid);
    return entry != NULL ? entry->last_change_lsn : 0;
}

struct label relations_latest(const struct relations *relations)
{
    if (relations->latest == NULL)
        return (struct label){""};
    struct reader names = reader_of(buffer_bytes(&relations->latest->described));
    const char *schema = reader_string(&names);
    return name_label(schema, reader_string(&names));
}

bool relations_await_visible(struct relations *relations, uint32_t xid, struct error *err)
{
    return leaf_index_await_visible(&relations->index, xid, err);
}

bool relations_find_retired(struct relations *relations, uint32_t oid, const struct commit *transaction,
                            json_t **found, struct error *err)
{
    return leaf_index_find_retired(&relations->index, oid, transaction, found, err);
}

static bool key_spans_root(const struct shape *shape, const json_t *member)
{
    for (size_t i = 0; i < shape->column_count; i++)
        if (shape->columns[i].is_key != field_lists(member, "key", shape->columns[i].name))
            return false;
    return flag_field(member, "key_spans_root");
}

static size_t count_leaves(const json_t *table)
{
    size_t count = json_object_size(json_object_get(table, "retired"));
    const char *oid;
    json_t *member;
    json_object_foreach (json_object_get(table, "members"), oid, member)
        count += member_is_leaf(member);
    return count;
}

/* The shape must still have all the columns that are sent. */
static bool find_followers(struct relations *relations, struct entry *entry, struct error *err)
{
    struct relation *relation = &entry->relation;
    struct table_filter_list list;
    if (!table_filters_list(relations->table_filters, &list, err))
        return false;
    size_t count = 0;
    for (size_t i = 0; i < list.count; i++)
        count += number_field(list.items[i]->plan->tag_table, "oid") == entry->oid;
    relation->followers = arena_take(&entry->arena, count * sizeof *relation->followers);
    for (size_t i = 0; i < list.count; i++) {
        const struct plan *plan = list.items[i]->plan;
        if (number_field(plan->tag_table, "oid") == entry->oid)
            relation->followers[relation->follower_count++] = (struct table_filter_use){
                list.items[i], layout_find(plan, &relation->shape, true, &entry->arena)};
    }
    return true;
}

/* What is known of a relation while it is resolved. */
struct resolution {
    const json_t *table; /* both NULL if no catalog has it */
    const json_t *member;
    const json_t *history; /* of all tables */
    json_t *called;        /* its root's entry there, as of the change */
    json_t *present;       /* see history_read_leaf(); NULL if that was not needed */
    struct table_rule rule;
    struct arena arena;
};

/* The subscriber checks the names of a table that has one leaf, but does not know each partition's order. */
static bool inspect_leaf(struct relations *relations, struct entry *entry, struct resolution *known,
                         const struct commit *transaction, struct error *err)
{
    const struct relation *relation = &entry->relation;
    entry->was_inspected = json_is_object(known->history);
    if (!relation->is_selected || (!entry->was_inspected && relation->leaf_count == 1))
        return true;
    if (!relations_await_visible(relations, transaction->xid, err) ||
        (known->present = history_read_leaf(relations->pg, entry->oid, relation->root_oid, err)) == NULL)
        return false;
    relations->index.ended_xid = (uint32_t)number_field(known->present, "ended_xid");
    json_t *names = json_object_get(known->present, "names");
    if (entry->was_inspected && json_is_object(names))
        columns_advance(known->called, &known->rule, names);
    return true;
}

/* The catalog may still have it where it was before. */
static bool has_joined_stricter_table(const struct relations *relations, const struct relation *relation,
                                      const struct resolution *known)
{
    uint32_t root = (uint32_t)number_field(known->present, "root");
    const json_t *other = root != relation->root_oid ? history_table(known->history, root) : NULL;
    return other != NULL && history_withholds_more(relations->config, other, known->called);
}

/* Returns whether the changes have it. */
static bool mark_peer_column(struct relation *relation, const struct resolution *known)
{
    const char *wanted = columns_present_name(known->called, known->rule.peer_column);
    const json_t *present = json_object_get(known->called, "column_names");
    for (size_t i = 0; i < relation->shape.column_count; i++) {
        struct shape_column *column = &relation->shape.columns[i];
        const char *number = relation->columns.numbers[relation->columns.positions[i]];
        if ((column->names_peer = number != NULL && text_equal(text_field(present, number), wanted)))
            return true;
    }
    return false;
}

static bool choose_columns(struct relations *relations, struct entry *entry, struct resolution *known,
                           struct error *err)
{
    struct relation *relation = &entry->relation;
    struct table_filter_use *filter = &relation->filter;
    struct shape sent = relation->shape;
    struct projection_input input = {&known->rule, known->called, json_object_get(known->present, "sent"),
                                     known->member};
    relation->columns = projection_apply(&input, &relation->shape, &entry->arena);
    relation->is_filtered = relation->is_selected && rules_filter_rows(&known->rule);
    if (relation->is_filtered && !table_filters_find(relations->table_filters, relation->root_oid,
                                                     known->called, &filter->table_filter, err))
        return false;
    if (filter->table_filter != NULL) {
        struct shape named =
            projection_rename(&relation->columns, &sent, filter->table_filter->plan->history, &entry->arena);
        filter->layout = layout_find(filter->table_filter->plan, &named, false, &entry->arena);
        relation->key = passed_keys_find_key(filter->table_filter->plan, &named, entry->oid, &entry->arena);
    }
    struct error displaced;
    if (relation->columns.is_unsafe || !columns_check_displaced(known->called, &known->rule, &displaced))
        relation->unsendable = "its columns had other names for a while";
    else if (has_joined_stricter_table(relations, relation, known))
        relation->unsendable = "a part of it has joined a table with stricter rules";
    else if (relation->is_filtered && filter->table_filter == NULL)
        relation->unsendable = "it was dropped or renamed before its changes could be filtered";
    else if (known->rule.peer_column != NULL && !mark_peer_column(relation, known))
        relation->unsendable = "its changes lacked the peer column";
    return true;
}

static void compare_names(struct entry *entry, const struct resolution *known)
{
    struct relation *relation = &entry->relation;
    const json_t *table = known->table;
    if (table == NULL || flag_field(table, "is_hidden") ||
        text_equal(relation->shape.table, text_field(table, "name")) ||
        (relation->is_selected && text_equal(rules_digest(&known->rule).text, text_field(table, "rules"))))
        return;
    relation->watched_as = (struct shape){.schema = relation->shape.schema,
                                          .table = arena_string(&entry->arena, text_field(table, "name")),
                                          .oid = relation->root_oid};
}

static void place_under_root(struct relations *relations, struct entry *entry, struct resolution *known)
{
    struct relation *relation = &entry->relation;
    struct shape *shape = &relation->shape;
    relation->root_oid = known->table != NULL ? (uint32_t)number_field(known->table, "oid") : entry->oid;
    shape->oid = relation->root_oid;
    /* A root's too: when a schema is renamed, the source does not describe its tables again. */
    if (known->table != NULL)
        shape->schema = arena_string(&entry->arena, text_field(known->table, "schema"));
    if (relation->root_oid != entry->oid)
        shape->table = arena_string(&entry->arena, text_field(known->table, "name"));
    json_t *past = history_table(known->history, relation->root_oid);
    known->called = history_as_called(past, shape->schema, shape->table);
    known->rule = history_rule(relations->config, known->called, &known->arena);
    /* One that nobody has seen as a table was a part of one, and there is no telling of which. */
    relation->is_selected = (past != NULL || !json_is_object(known->history)) &&
                            catalog_selects(relations->config, known->called);
    relation->operations = known->rule.operations;
    const char *bound = text_field(known->member, "bound");
    relation->bound =
        columns_publish_bound(known->called, &known->rule, bound) ? arena_string(&entry->arena, bound) : "";
    relation->leaf_count = GREATER(count_leaves(known->table), 1);
    relation->is_chunk = table_is_hypertable(known->table) && relation->root_oid != entry->oid;
    relation->batches_of = (uint32_t)strtoul(text_field(known->member, "chunk"), NULL, 10);
    relation->is_lost = flag_field(known->member, "is_lost");
}

static void choose_identity(struct entry *entry, const json_t *member)
{
    struct relation *relation = &entry->relation;
    struct shape *shape = &relation->shape;
    if (shape->identity == IDENTITY_KEY &&
        (relation->root_oid == entry->oid ? relation->leaf_count > 1 : !key_spans_root(shape, member))) {
        shape->identity = IDENTITY_LEAF_KEY;
        shape->bound = relation->bound;
    }
}

static void encode_shapes(struct entry *entry)
{
    struct shape shape = entry->relation.shape;
    struct buffer encoded = {0};
    for (size_t i = 0; i < COUNT_OF(entry->relation.block_shapes); i++) {
        shape.presence = (enum presence)i;
        buffer_reset(&encoded);
        shape_encode(&encoded, &shape);
        entry->relation.block_shapes[i].encoded = arena_copy(&entry->arena, buffer_bytes(&encoded));
    }
    buffer_free(&encoded);
}

static bool resolve(struct relations *relations, struct entry *entry, const struct commit *transaction,
                    struct error *err)
{
    json_t *found;
    if (!leaf_index_find(&relations->index, entry->oid, &entry->search, transaction, &found, err))
        return false;
    struct relation *relation = &entry->relation;
    arena_free(&entry->arena);
    *relation = (struct relation){0};
    if (!pgoutput_parse_relation(buffer_bytes(&entry->described), &entry->arena, &relation->shape)) {
        error_set(err, ERROR_BLOCKING, "the source sent a malformed description of relation %u", entry->oid);
        return false;
    }
    bool is_unknown = found == NULL;
    if (is_unknown &&
        !leaf_index_find_lost_chunk(&relations->index, entry->oid, &relation->shape, &found, err))
        return false;
    relation->has_left_unseen = is_unknown && found != NULL;
    struct resolution known = {json_array_get(found, 0), json_array_get(found, 1),
                               .history = found != NULL ? json_array_get(found, 2)
                                                        : json_object_get(relations->index.live, "history")};
    place_under_root(relations, entry, &known);
    compare_names(entry, &known);
    bool ok = history_check(known.called, err) &&
              (relation->batches_of != 0 || (find_followers(relations, entry, err) &&
                                             inspect_leaf(relations, entry, &known, transaction, err) &&
                                             choose_columns(relations, entry, &known, err)));
    json_decref(known.present);
    json_decref(known.called);
    arena_free(&known.arena);
    if (!ok)
        return false;
    choose_identity(entry, known.member);
    encode_shapes(entry);
    entry->generation = relations->index.generation;
    return true;
}

struct relation *relations_find(struct relations *relations, uint32_t oid, const struct commit *transaction,
                                struct error *err)
{
    struct entry *entry = find_entry(relations, oid);
    if (entry == NULL) {
        error_set(err, ERROR_RETRY, "the source sent a change of relation %u without describing it", oid);
        return NULL;
    }
    entry->last_change_lsn = transaction->lsn;
    bool is_current =
        entry->generation == relations->index.generation && transaction->lsn < entry->search.valid_until_lsn;
    return is_current || resolve(relations, entry, transaction, err) ? &entry->relation : NULL;
}

static bool has_filters(const struct publication_config *config)
{
    for (size_t i = 0; i < config->rules.count; i++)
        if (rules_filter_rows(&config->rules.items[i]))
            return true;
    return false;
}

bool relations_list_filtered(struct relations *relations, const struct commit *transaction,
                             struct table_filter_list *list, struct error *err)
{
    *list = (struct table_filter_list){0};
    return !has_filters(relations->config) || (leaf_index_recall(&relations->index, transaction, err) &&
                                               table_filters_list(relations->table_filters, list, err));
}

bool relations_load_tags(struct relations *relations, const struct commit *transaction, struct error *err)
{
    struct table_filter_list list;
    bool ok = relations_list_filtered(relations, transaction, &list, err);
    for (size_t i = 0; ok && i < list.count; i++)
        ok = tag_load(relations->pg, list.items[i], err);
    return ok;
}

bool relations_ready_filter(struct relations *relations, const struct relation *relation, struct error *err)
{
    return !table_filter_needs_map(relation->filter.table_filter) ||
           tag_load(relations->pg, relation->filter.table_filter, err);
}
