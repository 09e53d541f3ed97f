#include "publisher/capture/leaf_index.h"

#include "publisher/catalog/batches.h"
#include "publisher/catalog/catalog.h"
#include "publisher/catalog/timescale.h"

void leaf_index_forget(struct leaf_index *index)
{
    json_decref(index->remembered);
    json_decref(index->live);
    index->remembered = index->live = NULL;
    index->ended_xid = 0;
    index->generation++;
}

#define RETIRED "retired "
#define DROPPED "dropped "

struct index_key {
    char text[32];
};

static struct index_key key_of(const char *prefix, const char *oid)
{
    struct index_key key;
    text_format(key.text, sizeof key.text, "%s%s", prefix, oid);
    return key;
}

static void index_leaves(json_t *index, const char *prefix, json_t *table, const char *field, json_t *history)
{
    const char *oid;
    json_t *member;
    json_object_foreach (json_object_get(table, field), oid, member)
        json_object_set_new(index, key_of(prefix, oid).text, json_pack("[OOO?]", table, member, history));
}

/* Takes over the catalog. A leaf that was detached from one table and is now part of another is under both
 * its oid and "retired" plus its oid. One of a table that has gone is under "dropped" plus its oid. */
static json_t *index_by_oid(json_t *catalog)
{
    if (catalog == NULL)
        return NULL;
    json_t *history = json_object_get(catalog, "history");
    json_t *index = json_pack("{sO? s[]}", "history", history, "hypertables");
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        if (table_is_hypertable(table))
            json_array_append_new(json_object_get(index, "hypertables"),
                                  json_pack("[O{}O?]", table, history));
        index_leaves(index, "", table, "members", history);
        index_leaves(index, RETIRED, table, "retired", history);
    }
    json_object_foreach (json_object_get(catalog, "dropped"), label, table) {
        index_leaves(index, DROPPED, table, "members", history);
        index_leaves(index, DROPPED, table, "retired", history);
    }
    json_decref(catalog);
    return index;
}

/* A commit is decoded once it is flushed, which may be before other sessions see what it created. */
bool leaf_index_await_visible(struct leaf_index *index, uint32_t xid, struct error *err)
{
    struct pg *pg = index->pg;
    if (index->ended_xid != 0 && (int32_t)(xid - index->ended_xid) < 0)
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

static bool read_live(struct leaf_index *index, const struct commit *transaction, struct error *err)
{
    json_decref(index->live);
    index->live = NULL;
    index->live_for_lsn = transaction->lsn;
    if (leaf_index_await_visible(index, transaction->xid, err))
        index->live = index_by_oid(
            catalog_read(index->pg, index->publisher->config, &index->names, index->remembered, NULL, err));
    return index->live != NULL;
}

/* It reads only in a new generation, so no current relation has a table filter that is freed here. */
bool leaf_index_recall(struct leaf_index *index, const struct commit *transaction, struct error *err)
{
    if (index->remembered != NULL)
        return true;
    json_t *catalog = leaf_index_await_visible(index, transaction->xid, err)
                          ? catalog_recall(index->pg, &index->names, err)
                          : NULL;
    if (catalog == NULL)
        return false;
    table_filters_renew(index->table_filters, catalog);
    index->remembered = index_by_oid(catalog);
    return true;
}

bool leaf_index_find_retired(struct leaf_index *index, uint32_t oid, const struct commit *transaction,
                             json_t **found, struct error *err)
{
    bool ok = leaf_index_recall(index, transaction, err);
    *found = json_object_get(index->remembered, key_of(RETIRED, text_number(oid).text).text);
    return ok;
}

/* The watch can miss only a leaf that it has seen. One that came and went between two looks would leave its
 * rows on the target for good. */
static bool await_look(struct leaf_index *index, struct error *err)
{
    struct publisher *publisher = index->publisher;
    pthread_mutex_lock(&publisher->lock);
    uint64_t request = ++publisher->heartbeats.requested;
    pthread_mutex_unlock(&publisher->lock);
    bell_ring(&publisher->heartbeat_wanted);
    for (bool is_done = false; !is_done && stop_sleep(index->pg->stop, 2);) {
        pthread_mutex_lock(&publisher->lock);
        is_done = publisher->heartbeats.tried >= request;
        pthread_mutex_unlock(&publisher->lock);
    }
    leaf_index_forget(index);
    return stop_check(index->pg->stop, err);
}

static json_t *find_dropped(const struct leaf_index *index, uint32_t leaf, struct leaf_search *search,
                            const struct commit *transaction)
{
    json_t *found = json_object_get(index->remembered, key_of(DROPPED, text_number(leaf).text).text);
    const json_t *member = json_array_get(found, 1);
    uint64_t until_lsn = (uint64_t)number_field(
        json_object_get(member, "until") != NULL ? member : json_array_get(found, 0), "until");
    if (transaction->lsn >= until_lsn)
        return NULL;
    search->valid_until_lsn = until_lsn;
    return found;
}

bool leaf_index_find(struct leaf_index *index, uint32_t leaf, struct leaf_search *search,
                     const struct commit *transaction, json_t **found, struct error *err)
{
    if (!leaf_index_find_retired(index, leaf, transaction, found, err))
        return false;
    search->valid_until_lsn = (uint64_t)number_field(json_array_get(*found, 1), "until");
    if (transaction->lsn < search->valid_until_lsn)
        return true;
    search->valid_until_lsn = UINT64_MAX;
    struct short_text oid = pg_number(leaf);
    *found = json_object_get(index->remembered, oid.text);
    if (*found != NULL)
        return true;
    bool is_fresh = index->live != NULL && index->live_for_lsn == transaction->lsn;
    if (json_object_get(index->live, oid.text) == NULL && !is_fresh && !read_live(index, transaction, err))
        return false;
    *found = json_object_get(index->live, oid.text);
    if (number_field(json_array_get(*found, 1), "parent") != 0 && !search->has_awaited_look) {
        search->has_awaited_look = true;
        return await_look(index, err) && leaf_index_find(index, leaf, search, transaction, found, err);
    }
    if (*found != NULL)
        return catalog_inspect_member(index->pg, oid.text, json_array_get(*found, 1), err);
    *found = find_dropped(index, leaf, search, transaction);
    return true;
}

bool leaf_index_find_lost_chunk(struct leaf_index *index, uint32_t leaf, const struct shape *shape,
                                json_t **found, struct error *err)
{
    size_t i;
    json_t *hypertable;
    json_array_foreach (json_object_get(index->remembered, "hypertables"), i, hypertable) {
        bool is_gone;
        json_t *batches = batches_recognise(json_array_get(hypertable, 0), shape->schema, shape->table);
        if (batches != NULL) {
            *found =
                json_pack("[OoO]", json_array_get(hypertable, 0), batches, json_array_get(hypertable, 2));
            json_object_set_new(index->remembered, pg_number(leaf).text, *found);
            return true;
        }
        if (!timescale_names_chunk(json_array_get(hypertable, 0), shape->schema, shape->table))
            continue;
        if (!pg_query_bool(index->pg, "SELECT NOT EXISTS (SELECT FROM pg_class WHERE oid = $1::oid)",
                           PARAMS(pg_number(leaf).text), &is_gone, err))
            return false;
        *found = is_gone ? hypertable : NULL;
    }
    return true;
}
