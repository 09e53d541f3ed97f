#include "publisher/capture/relations.h"

#include "core/base/memory.h"
#include "publisher/capture/pgoutput.h"
#include "publisher/catalog/catalog.h"
#include "publisher/filter/sieves.h"
#include "publisher/filter/tag_load.h"
#include "publisher/filter/validate.h"
#include "publisher/rules.h"

#include <stdlib.h>
#include <uthash.h>

struct entry {
    uint32_t oid;
    struct buffer described; /* the last RELATION message */
    uint64_t generation;     /* of the catalog that it was resolved with; zero for unresolved */
    uint64_t valid_until_lsn;
    uint64_t last_change_lsn;
    bool has_awaited_look;
    struct arena arena;
    struct relation relation;
    UT_hash_handle hh;
};

struct relations {
    struct pg *pg;
    struct publisher *publisher;
    const struct publication_config *config;
    struct source_names names;
    struct sieves *sieves;
    struct entry *entries;
    struct entry *latest;
    uint64_t generation;
    json_t *remembered; /* each is an index: by oid, [table, member] */
    json_t *live;
    uint64_t live_for_lsn; /* the transaction for which `live` was read */
};

struct relations *relations_new(struct pg *pg, struct publisher *publisher, const struct source_names *names)
{
    struct relations *relations = memory_new(sizeof *relations);
    *relations = (struct relations){
        .pg = pg, .publisher = publisher, .config = publisher->config, .names = *names, .generation = 1};
    relations->sieves = sieves_new(pg, publisher->config);
    return relations;
}

struct pg *relations_connection(const struct relations *relations)
{
    return relations->pg;
}

void relations_forget_catalog(struct relations *relations)
{
    json_decref(relations->remembered);
    json_decref(relations->live);
    relations->remembered = relations->live = NULL;
    relations->generation++;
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
    sieves_free(relations->sieves);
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
    if (bytes_equal(buffer_bytes(&entry->described), content))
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
        if (entry->relation.root_oid == leaf->root_oid) {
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

/* Takes over the catalog. A leaf that was detached from one table and is now part of another is under both
 * its oid and "retired" plus its oid. */
static json_t *index_by_oid(json_t *catalog)
{
    if (catalog == NULL)
        return NULL;
    json_t *index = json_object();
    const char *label;
    const char *oid;
    json_t *table;
    json_t *member;
    char key[32];
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        json_object_foreach (json_object_get(table, "members"), oid, member)
            json_object_set_new(index, oid, json_pack("[OO]", table, member));
        json_object_foreach (json_object_get(table, "retired"), oid, member) {
            text_format(key, sizeof key, "retired %s", oid);
            json_object_set_new(index, key, json_pack("[OO]", table, member));
        }
    }
    json_decref(catalog);
    return index;
}

/* A commit is decoded once it is flushed, which may be before other sessions see what it created. */
bool relations_await_visible(struct relations *relations, uint32_t xid, struct error *err)
{
    struct pg *pg = relations->pg;
    for (;;) {
        bool is_running;
        if (!pg_query_bool(
                pg,
                "SELECT true FROM pg_locks WHERE transactionid = $1::xid AND mode = 'ExclusiveLock' AND granted",
                PARAMS(pg_number(xid).text), &is_running, err))
            return false;
        if (!is_running)
            return true;
        stop_sleep(pg->stop, 5);
    }
}

static bool read_live(struct relations *relations, const struct commit *transaction, struct error *err)
{
    json_decref(relations->live);
    relations->live = NULL;
    relations->live_for_lsn = transaction->lsn;
    if (relations_await_visible(relations, transaction->xid, err))
        relations->live =
            index_by_oid(catalog_read(relations->pg, relations->config, &relations->names, NULL, err));
    return relations->live != NULL;
}

/* It reads only in a new generation, so no current relation has a sieve that is freed here. */
static bool recall(struct relations *relations, const struct commit *transaction, struct error *err)
{
    if (relations->remembered != NULL)
        return true;
    json_t *catalog = relations_await_visible(relations, transaction->xid, err)
                          ? catalog_recall(relations->pg, &relations->names, err)
                          : NULL;
    if (catalog == NULL)
        return false;
    sieves_renew(relations->sieves, catalog);
    relations->remembered = index_by_oid(catalog);
    return true;
}

bool relations_find_retired(struct relations *relations, uint32_t oid, const struct commit *transaction,
                            json_t **found, struct error *err)
{
    char key[32];
    text_format(key, sizeof key, "retired %u", oid);
    bool ok = recall(relations, transaction, err);
    *found = json_object_get(relations->remembered, key);
    return ok;
}

/* The watch can miss only a leaf that it has seen. One that came and went between two looks would leave its
 * rows on the target for good. */
static bool await_look(struct relations *relations, struct error *err)
{
    struct publisher *publisher = relations->publisher;
    pthread_mutex_lock(&publisher->lock);
    uint64_t request = ++publisher->heartbeats.requested;
    pthread_mutex_unlock(&publisher->lock);
    bell_ring(&publisher->heartbeat_wanted);
    for (bool is_done = false; !is_done && stop_sleep(relations->pg->stop, 2);) {
        pthread_mutex_lock(&publisher->lock);
        is_done = publisher->heartbeats.tried >= request;
        pthread_mutex_unlock(&publisher->lock);
    }
    relations_forget_catalog(relations);
    return stop_check(relations->pg->stop, err);
}

/* Sets `found` to [table, member], or to NULL if no catalog knows the relation. */
static bool look_up(struct relations *relations, struct entry *entry, const struct commit *transaction,
                    json_t **found, struct error *err)
{
    if (!relations_find_retired(relations, entry->oid, transaction, found, err))
        return false;
    entry->valid_until_lsn = (uint64_t)number_field(json_array_get(*found, 1), "until");
    if (transaction->lsn < entry->valid_until_lsn)
        return true;
    entry->valid_until_lsn = UINT64_MAX;
    struct short_text oid = pg_number(entry->oid);
    *found = json_object_get(relations->remembered, oid.text);
    if (*found != NULL)
        return true;
    bool is_fresh = relations->live != NULL && relations->live_for_lsn == transaction->lsn;
    if (json_object_get(relations->live, oid.text) == NULL && !is_fresh &&
        !read_live(relations, transaction, err))
        return false;
    *found = json_object_get(relations->live, oid.text);
    if (number_field(json_array_get(*found, 1), "parent") != 0 && !entry->has_awaited_look) {
        entry->has_awaited_look = true;
        return await_look(relations, err) && look_up(relations, entry, transaction, found, err);
    }
    return *found == NULL || catalog_inspect_member(relations->pg, oid.text, json_array_get(*found, 1), err);
}

/* Whether the plan's table has an excluded column that was not sent: it may have come under another name. */
static bool misses_excluded(const struct shape *sent, const struct plan *plan)
{
    for (size_t i = 0; i < plan->rule.exclude_columns.count; i++) {
        const char *name = plan->rule.exclude_columns.items[i];
        if (flag_field(facts_column(plan->table, name), "is_sent") &&
            shape_find_column(sent, name) == sent->column_count)
            return true;
    }
    return false;
}

/* Drops the columns that only this child has, and those that the rule withholds. */
static void project(struct entry *entry, const json_t *member, const struct table_rule *rule)
{
    struct shape *shape = &entry->relation.shape;
    size_t *positions = arena_take(&entry->arena, shape->column_count * sizeof *positions);
    const struct plan *plan =
        entry->relation.filter.sieve != NULL ? entry->relation.filter.sieve->plan : NULL;
    bool drops_unknown = plan != NULL && misses_excluded(shape, plan);
    size_t kept = 0;
    for (size_t i = 0; i < shape->column_count; i++) {
        const char *name = shape->columns[i].name;
        if (!field_lists(member, "own_columns", name) && rules_publish_column(rule, name) &&
            !(drops_unknown && facts_column(plan->table, name) == NULL)) {
            positions[kept] = i;
            shape->columns[kept++] = shape->columns[i];
        } else if (shape->columns[i].is_key) {
            shape->identity = IDENTITY_NONE;
        }
    }
    entry->relation.sent_count = shape->column_count;
    entry->relation.positions = positions;
    shape->column_count = kept;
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
    struct sieve_list list;
    if (!sieves_with_tags(relations->sieves, &list, err))
        return false;
    relation->followers = arena_take(&entry->arena, list.count * sizeof *relation->followers);
    for (size_t i = 0; i < list.count; i++) {
        const struct plan *plan = list.items[i]->plan;
        if (number_field(plan->tag_table, "oid") == entry->oid)
            relation->followers[relation->follower_count++] =
                (struct sieve_use){list.items[i], layout_find(plan, &relation->shape, true, &entry->arena)};
    }
    return true;
}

/* Likewise. */
static bool find_sieve(struct relations *relations, struct entry *entry, uint32_t root,
                       const struct table_rule *rule, struct error *err)
{
    struct relation *relation = &entry->relation;
    struct sieve_use *filter = &relation->filter;
    relation->is_filtered = rules_filter_rows(rule);
    if (!relation->is_selected || (!relation->is_filtered && rule->exclude_columns.count == 0))
        return true;
    if (!sieves_find(relations->sieves, root, relation->shape.schema, relation->shape.table, &filter->sieve,
                     err))
        return false;
    if (filter->sieve != NULL)
        filter->layout = layout_find(filter->sieve->plan, &relation->shape, false, &entry->arena);
    return true;
}

static bool place_under_root(struct relations *relations, struct entry *entry, const json_t *table,
                             const json_t *member, struct error *err)
{
    struct relation *relation = &entry->relation;
    struct shape *shape = &relation->shape;
    uint32_t root = table != NULL ? (uint32_t)number_field(table, "oid") : entry->oid;
    bool is_root = root == entry->oid;
    /* A root's too: when a schema is renamed, the source does not describe its tables again. */
    if (table != NULL)
        shape->schema = arena_string(&entry->arena, text_field(table, "schema"));
    if (!is_root)
        shape->table = arena_string(&entry->arena, text_field(table, "name"));
    relation->root_oid = root;
    struct table_rule rule = rules_for(relations->config, shape->schema, shape->table);
    relation->is_selected = catalog_selects(relations->config, shape->schema, shape->table);
    relation->operations = rule.operations;
    relation->bound = arena_string(&entry->arena, text_field(member, "bound"));
    relation->leaf_count = GREATER(count_leaves(table), 1);
    if (!find_followers(relations, entry, err) || !find_sieve(relations, entry, root, &rule, err))
        return false;
    project(entry, member, &rule);
    if (shape->identity == IDENTITY_KEY &&
        (is_root ? relation->leaf_count > 1 : !key_spans_root(shape, member))) {
        shape->identity = IDENTITY_LEAF_KEY;
        shape->bound = relation->bound;
    }
    return true;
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
    if (!look_up(relations, entry, transaction, &found, err))
        return false;
    struct relation *relation = &entry->relation;
    arena_free(&entry->arena);
    *relation = (struct relation){0};
    if (!pgoutput_parse_relation(buffer_bytes(&entry->described), &entry->arena, &relation->shape)) {
        error_set(err, ERROR_BLOCKING, "the source sent a malformed description of relation %u", entry->oid);
        return false;
    }
    if (!place_under_root(relations, entry, json_array_get(found, 0), json_array_get(found, 1), err))
        return false;
    encode_shapes(entry);
    entry->generation = relations->generation;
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
    bool is_current = entry->generation == relations->generation && transaction->lsn < entry->valid_until_lsn;
    return is_current || resolve(relations, entry, transaction, err) ? &entry->relation : NULL;
}

static bool has_tag_tables(const struct publication_config *config)
{
    for (size_t i = 0; i < config->rules.count; i++)
        if (config->rules.items[i].tag_table.count > 0)
            return true;
    return false;
}

bool relations_load_tags(struct relations *relations, const struct commit *transaction, struct error *err)
{
    struct sieve_list list = {0};
    bool ok = !has_tag_tables(relations->config) ||
              (recall(relations, transaction, err) && sieves_with_tags(relations->sieves, &list, err));
    for (size_t i = 0; ok && i < list.count; i++)
        ok = tag_load(relations->pg, list.items[i], err);
    return ok;
}

bool relations_ready_filter(struct relations *relations, const struct relation *relation, struct error *err)
{
    return !sieve_needs_map(relation->filter.sieve) || tag_load(relations->pg, relation->filter.sieve, err);
}
