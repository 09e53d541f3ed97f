#include "publisher/capture/relations.h"

#include "core/base/memory.h"
#include "publisher/capture/pgoutput.h"
#include "publisher/catalog/catalog.h"
#include "publisher/catalog/timescale.h"
#include "publisher/filter/sieves.h"
#include "publisher/filter/tag_load.h"
#include "publisher/history/history.h"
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
    bool was_inspected; /* its columns were read from the source */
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
    json_t *remembered; /* each is an index: by oid, [table, member, history]; and "history" */
    json_t *live;
    uint64_t live_for_lsn; /* the transaction for which `live` was read */
    uint32_t ended_xid;    /* the transactions before this one have ended; zero if that is not known */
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
    relations->ended_xid = 0;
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
    json_t *history = json_object_get(catalog, "history");
    json_t *index = json_pack("{sO? s[]}", "history", history, "hypertables");
    const char *label;
    const char *oid;
    json_t *table;
    json_t *member;
    char key[32];
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        if (table_is_hypertable(table))
            json_array_append_new(json_object_get(index, "hypertables"),
                                  json_pack("[O{}O?]", table, history));
        json_object_foreach (json_object_get(table, "members"), oid, member)
            json_object_set_new(index, oid, json_pack("[OOO?]", table, member, history));
        json_object_foreach (json_object_get(table, "retired"), oid, member) {
            text_format(key, sizeof key, "retired %s", oid);
            json_object_set_new(index, key, json_pack("[OOO?]", table, member, history));
        }
    }
    json_decref(catalog);
    return index;
}

/* A commit is decoded once it is flushed, which may be before other sessions see what it created. */
bool relations_await_visible(struct relations *relations, uint32_t xid, struct error *err)
{
    struct pg *pg = relations->pg;
    if (relations->ended_xid != 0 && (int32_t)(xid - relations->ended_xid) < 0)
        return true;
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
        relations->live = index_by_oid(catalog_read(relations->pg, relations->config, &relations->names,
                                                    relations->remembered, NULL, err));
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

/* Sets `found` to an entry of an index, or to NULL if no catalog knows the relation. */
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
    if (!sieves_list(relations->sieves, &list, err))
        return false;
    size_t count = 0;
    for (size_t i = 0; i < list.count; i++)
        count += number_field(list.items[i]->plan->tag_table, "oid") == entry->oid;
    relation->followers = arena_take(&entry->arena, count * sizeof *relation->followers);
    for (size_t i = 0; i < list.count; i++) {
        const struct plan *plan = list.items[i]->plan;
        if (number_field(plan->tag_table, "oid") == entry->oid)
            relation->followers[relation->follower_count++] =
                (struct sieve_use){list.items[i], layout_find(plan, &relation->shape, true, &entry->arena)};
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
    relations->ended_xid = (uint32_t)number_field(known->present, "ended_xid");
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

static bool choose_columns(struct relations *relations, struct entry *entry, struct resolution *known,
                           struct error *err)
{
    struct relation *relation = &entry->relation;
    struct sieve_use *filter = &relation->filter;
    struct shape sent = relation->shape;
    struct projection_input input = {&known->rule, known->called, json_object_get(known->present, "sent"),
                                     known->member};
    relation->columns = projection_apply(&input, &relation->shape, &entry->arena);
    relation->is_filtered = relation->is_selected && rules_filter_rows(&known->rule);
    if (relation->is_filtered &&
        !sieves_find(relations->sieves, relation->root_oid, known->called, &filter->sieve, err))
        return false;
    if (filter->sieve != NULL) {
        struct shape named =
            projection_rename(&relation->columns, &sent, filter->sieve->plan->history, &entry->arena);
        filter->layout = layout_find(filter->sieve->plan, &named, false, &entry->arena);
        relation->key = passed_keys_find_key(filter->sieve->plan, &named, entry->oid, &entry->arena);
    }
    struct error displaced;
    if (relation->columns.is_unsafe || !columns_check_displaced(known->called, &known->rule, &displaced))
        relation->unsendable = "its columns had other names for a while";
    else if (has_joined_stricter_table(relations, relation, known))
        relation->unsendable = "a part of it has joined a table with stricter rules";
    else if (relation->is_filtered && filter->sieve == NULL)
        relation->unsendable = "it was dropped or renamed before its changes could be filtered";
    return true;
}

static void place_under_root(struct relations *relations, struct entry *entry, struct resolution *known)
{
    struct relation *relation = &entry->relation;
    struct shape *shape = &relation->shape;
    relation->root_oid = known->table != NULL ? (uint32_t)number_field(known->table, "oid") : entry->oid;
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

/* A chunk that came and went while nobody looked is in no catalog, but its name says whose it was. An archive
 * needs its rows. */
static bool find_lost_chunk(struct relations *relations, struct entry *entry, json_t **found,
                            struct error *err)
{
    const struct shape *shape = &entry->relation.shape;
    size_t i;
    json_t *hypertable;
    json_array_foreach (json_object_get(relations->remembered, "hypertables"), i, hypertable) {
        bool *is_gone = &entry->relation.has_left_unseen;
        if (!timescale_names_chunk(json_array_get(hypertable, 0), shape->schema, shape->table))
            continue;
        if (!pg_query_bool(relations->pg, "SELECT NOT EXISTS (SELECT FROM pg_class WHERE oid = $1::oid)",
                           PARAMS(pg_number(entry->oid).text), is_gone, err))
            return false;
        *found = *is_gone ? hypertable : NULL;
    }
    return true;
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
    if (found == NULL && !find_lost_chunk(relations, entry, &found, err))
        return false;
    struct resolution known = {json_array_get(found, 0), json_array_get(found, 1),
                               .history = found != NULL ? json_array_get(found, 2)
                                                        : json_object_get(relations->live, "history")};
    place_under_root(relations, entry, &known);
    bool ok = history_check(known.called, err) && find_followers(relations, entry, err) &&
              inspect_leaf(relations, entry, &known, transaction, err) &&
              choose_columns(relations, entry, &known, err);
    json_decref(known.present);
    json_decref(known.called);
    arena_free(&known.arena);
    if (!ok)
        return false;
    choose_identity(entry, known.member);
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

static bool has_filters(const struct publication_config *config)
{
    for (size_t i = 0; i < config->rules.count; i++)
        if (rules_filter_rows(&config->rules.items[i]))
            return true;
    return false;
}

bool relations_list_filtered(struct relations *relations, const struct commit *transaction,
                             struct sieve_list *list, struct error *err)
{
    *list = (struct sieve_list){0};
    return !has_filters(relations->config) ||
           (recall(relations, transaction, err) && sieves_list(relations->sieves, list, err));
}

bool relations_load_tags(struct relations *relations, const struct commit *transaction, struct error *err)
{
    struct sieve_list list;
    bool ok = relations_list_filtered(relations, transaction, &list, err);
    for (size_t i = 0; ok && i < list.count; i++)
        ok = tag_load(relations->pg, list.items[i], err);
    return ok;
}

bool relations_ready_filter(struct relations *relations, const struct relation *relation, struct error *err)
{
    return !sieve_needs_map(relation->filter.sieve) || tag_load(relations->pg, relation->filter.sieve, err);
}
