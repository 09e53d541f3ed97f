#include "publisher/snapshot/contents.h"

#include "core/base/memory.h"
#include "publisher/catalog/catalog.h"
#include "publisher/catalog/describe.h"
#include "publisher/history/columns.h"
#include "publisher/history/history.h"
#include "publisher/rules.h"
#include "publisher/snapshot/writers.h"

#include <stdlib.h>

struct reading {
    struct publisher *publisher;
    struct pg *pg;
    const struct contents_request *request;
    json_t *whole;   /* the remembered catalog, which may be the watch's own */
    json_t *catalog; /* the same with only the tables asked for, and their history as of the snapshot */
};

static json_t *table_of(const json_t *catalog, const char *label)
{
    return json_object_get(json_object_get(catalog, "tables"), label);
}

/* The tables are those that the watch had announced at the snapshot, so they agree with the notices around
 * it. Mostly that is what the watch still has. */
static bool recall_catalog(struct reading *reading, struct error *err)
{
    struct publisher *publisher = reading->publisher;
    pthread_mutex_lock(&publisher->lock);
    struct source_names names = publisher->names;
    struct catalog_stamp kept_stamp = publisher->catalog_stamp;
    json_t *kept = json_incref(publisher->catalog);
    pthread_mutex_unlock(&publisher->lock);
    struct catalog_stamp stamp;
    if (catalog_read_stamp(reading->pg, &names, &stamp, err))
        reading->whole = kept != NULL && text_equal(stamp.text, kept_stamp.text)
                             ? json_incref(kept)
                             : catalog_recall(reading->pg, &names, err);
    json_decref(kept);
    if (json_is_null(reading->whole))
        error_set(err, ERROR_RETRY, "a publication of Runnel's was dropped on the source");
    return json_is_object(reading->whole);
}

/* What is wrong with a rule blocks the publication, once the watch sees it, and not the subscriber. */
static bool leave_to_watch(struct error *err)
{
    err->kind = err->kind == ERROR_BLOCKING ? ERROR_RETRY : err->kind;
    return false;
}

/* The watch may not have seen what was renamed or attached just before the snapshot. A tag table is found by
 * its name, which any table may have taken, so for that the history of all is needed. */
static bool select_tables(struct reading *reading, struct error *err)
{
    const struct names *labels = reading->request->tables;
    json_t *catalog = reading->catalog = json_copy(reading->whole);
    bool needs_all = labels == NULL;
    if (labels != NULL)
        json_object_set_new(catalog, "tables", json_object());
    for (size_t i = 0; labels != NULL && i < labels->count; i++) {
        json_t *table = table_of(reading->whole, labels->items[i]);
        json_object_set(json_object_get(catalog, "tables"), labels->items[i], table);
        needs_all |= text_field(table, "tag_table")[0] != '\0';
    }
    char *roots = needs_all ? NULL : catalog_root_oids(catalog);
    json_t *history = history_read_roots(reading->pg, reading->publisher->config, text_field(catalog, "slot"),
                                         json_object_get(catalog, "history"), roots, err);
    free(roots);
    json_object_set_new(catalog, "history", history);
    return history != NULL && (history_check_all(history, err) || leave_to_watch(err));
}

/* The snapshot may have leaves that the catalog has yet to get. */
static uint64_t find_unseen_writer(const struct reading *reading, const struct table_definition *table)
{
    const json_t *unseen = reading->request->unseen;
    const json_t *entry = table_of(reading->whole, table->label);
    uint64_t xid = writers_of_table(unseen, entry);
    for (size_t i = 0; xid == 0 && i < table->leaf_count; i++)
        xid = writers_of_relation(unseen, pg_number(table->leaves[i].oid).text);
    return xid != 0 ? xid
                    : writers_of_table(unseen, table_of(reading->whole, text_field(entry, "tag_table")));
}

static bool mark_lacking(const struct reading *reading, struct schema *schema, struct snapshot_lack *lack,
                         struct error *err)
{
    for (size_t i = 0; i < schema->table_count; i++) {
        struct table_definition *table = &schema->tables[i];
        uint64_t xid = find_unseen_writer(reading, table);
        /* While its keys are loaded, changes make the table stale in ways that only a later snapshot settles.
         */
        bool awaits_keys = reading->request->was_loading_keys &&
                           flag_field(table_of(reading->whole, table->label), "is_filtered");
        table->lacks_rows |= xid != 0 || awaits_keys;
        if (!table->lacks_rows || lack->table.text[0] != '\0')
            continue;
        char *writer = xid != 0 ? writers_name(reading->pg, xid, err) : NULL;
        if (xid != 0 && writer == NULL)
            return false;
        lack->table = name_label(table->schema, table->name);
        if (writer != NULL)
            text_format(lack->waiting_for, sizeof lack->waiting_for,
                        "open transactions on the source that have written to %s: %s", table->label, writer);
        else
            text_format(lack->waiting_for, sizeof lack->waiting_for,
                        awaits_keys ? "the keys that pass the filter of %s to be read"
                                    : "an exclusive lock on %s to be released on the source",
                        table->label);
        free(writer);
    }
    return true;
}

static bool needs_plan(const struct publication_config *config, const json_t *history)
{
    struct arena arena = {0};
    struct table_rule rule = history_rule(config, history, &arena);
    arena_free(&arena);
    return rules_filter_rows(&rule) || columns_have_changed(history);
}

static bool bind_filters(const struct reading *reading, struct contents *contents, struct error *err)
{
    const struct publication_config *config = reading->publisher->config;
    contents->plans = (struct plan **)memory_new(contents->schema->table_count * sizeof(struct plan *));
    bool ok = true;
    for (size_t i = 0; ok && i < contents->schema->table_count; i++) {
        const struct table_definition *table = &contents->schema->tables[i];
        json_t *history = catalog_history_of(reading->catalog, table_of(reading->catalog, table->label));
        bool is_needed = !table->lacks_rows && needs_plan(config, history);
        ok = !is_needed || plan_bind(reading->pg, config, table->oid, history, &contents->plans[i], err) ||
             leave_to_watch(err);
        json_decref(history);
        if (ok && is_needed && contents->plans[i] == NULL) {
            error_set(err, ERROR_RETRY, "%s was dropped while a snapshot was being taken", table->label);
            return false;
        }
    }
    return ok;
}

bool contents_read(struct publisher *publisher, struct pg *pg, const struct contents_request *request,
                   struct contents *contents, struct snapshot_lack *lack, struct error *err)
{
    struct reading reading = {publisher, pg, .request = request};
    *lack = (struct snapshot_lack){0};
    bool ok = recall_catalog(&reading, err);
    if (ok)
        writers_add_unseen(request->unseen, json_object_get(reading.whole, EARLY_WRITERS),
                           request->visibility);
    ok = ok && select_tables(&reading, err) &&
         (contents->schema = describe_tables_around_locks(pg, publisher->config, reading.catalog, err)) !=
             NULL &&
         mark_lacking(&reading, contents->schema, lack, err) && bind_filters(&reading, contents, err);
    json_decref(reading.catalog);
    json_decref(reading.whole);
    return ok;
}

void contents_free(struct contents *contents)
{
    for (size_t i = 0; contents->plans != NULL && i < contents->schema->table_count; i++)
        plan_free(contents->plans[i]);
    free((void *)contents->plans);
    schema_free(contents->schema);
}
