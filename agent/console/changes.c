#include "agent/console/changes.h"

#include "core/base/clock.h"
#include "core/base/text.h"
#include "core/pg/lsn.h"
#include "publisher/inquiry.h"

/* Testing one may take long. */
#define LARGE_CHANGE (4 * KIB)

const char *const CHANGE_NAMES[CHANGE_KINDS] = {"insert", "update", "delete", "truncate"};

static const struct query_column OWN_COLUMNS[CHANGE_COLUMNS] = {
    {"_op", TEXT_OID, false}, {"_table", TEXT_OID, false}, {"_commit_time", TIMESTAMPTZ_OID, false},
    {"_lsn", LSN_OID, false}, {"_xid", INT8_OID, false},   {"_old", JSON_OID, true},
};

static struct query_shape *find_shape(struct changes *changes, struct bytes encoded)
{
    struct arena *arena = &changes->query->arena;
    struct query_shape *known;
    HASH_FIND(hh, changes->shapes, encoded.data, encoded.size, known);
    if (known != NULL)
        return known;
    known = arena_zeroed(arena, sizeof *known);
    encoded = arena_copy(arena, encoded);
    known->is_wanted = shape_decode(encoded, arena, &known->shape) &&
                       patterns_match(&changes->query->tables, known->shape.schema, known->shape.table);
    changes->reads_all |= known->is_wanted && changes->reader.sieve.peer != NULL &&
                          shape_peer_column(&known->shape) < known->shape.column_count;
    if (known->is_wanted)
        known->label = arena_string(arena, name_label(known->shape.schema, known->shape.table).text);
    HASH_ADD_KEYPTR(hh, changes->shapes, encoded.data, encoded.size, known);
    return known;
}

static const char *name_in_query(struct query *query, const char *name)
{
    return query_find_column(query, name) < CHANGE_COLUMNS
               ? arena_format(&query->arena, OWN_COLUMN_PREFIX "%s", name)
               : name;
}

size_t changes_find_column(struct query *query, const char *name)
{
    return query_find_column(query, name_in_query(query, name));
}

/* It has come since the answer's columns were named. */
static void tell_of_new_column(struct query *query, const char *table, const char *column)
{
    struct error what;
    error_set(&what, ERROR_GAP, "%s has the new column %s, which this answer lacks", table, column);
    error_hint(&what, "Run the query again, from the last _lsn that it printed.");
    for (size_t i = 0; i < query->select->item_count; i++)
        if (query->select->items[i].kind == ITEM_STAR)
            query_gap(query, &what);
}

struct query_shape *changes_shape(struct changes *changes, struct bytes encoded)
{
    struct query *query = changes->query;
    struct query_shape *known = find_shape(changes, encoded);
    if (!known->is_wanted || known->places != NULL)
        return known->is_wanted ? known : NULL;
    known->places = arena_take(&query->arena, (known->shape.column_count + 1) * sizeof *known->places);
    for (size_t i = 0; i < known->shape.column_count; i++) {
        known->places[i] = changes_find_column(query, known->shape.columns[i].name);
        if (known->places[i] == NO_PLACE)
            tell_of_new_column(query, known->label, known->shape.columns[i].name);
    }
    return known;
}

static void meet_shapes(struct changes *changes, struct bytes summary)
{
    struct shape_summary part;
    for (struct reader in = reader_of(summary); summary_next(&in, &part);) {
        struct query_shape *known = find_shape(changes, part.shape);
        known->last_lsn = GREATER(known->last_lsn, part.last_lsn);
        known->last_us = GREATER(known->last_us, part.last_us);
    }
}

void changes_note_notice(struct query_shape *shape, const struct commit *transaction)
{
    shape->last_lsn = GREATER(shape->last_lsn, transaction->lsn);
    shape->last_us = GREATER(shape->last_us, transaction->time_us);
}

static int compare_ages(const struct query_shape *a, const struct query_shape *b)
{
    return (a->last_lsn > b->last_lsn) - (a->last_lsn < b->last_lsn);
}

static bool survey_segment(struct changes *changes, size_t segment, struct error *err)
{
    struct index index;
    struct index_entry entry;
    bool is_done = index_open(&index, &changes->shelf, segment, changes->query->scope->publication, &entry);
    bool ok = true;
    if (is_done)
        meet_shapes(changes, entry.summary);
    while (!is_done && index_has_more(&index) &&
           (ok = query_check_time(changes->query, err) && index_next(&index, &entry, err)))
        meet_shapes(changes, entry.summary);
    const struct segment *own = &changes->shelf.segments[segment];
    struct block_header last;
    bool has_blocks =
        own->size > SEGMENT_HEADER_SIZE && shelf_peek(&changes->shelf, own, index.last_block_at, &last);
    changes->ends[segment] = has_blocks ? last.end : own->start;
    index_close(&index);
    return ok;
}

static void add_column(struct query *query, const char *name, uint32_t type_oid)
{
    query_add_column(query, name_in_query(query, name), type_oid, false);
}

/* For tables of which the journal has no change. */
static bool ask_source(struct query *query, json_t *labels, struct error *err)
{
    json_t *tables = query_reach_source(query, err)
                         ? publisher_list_rows(query->source, query->scope->publication, query->scope->folder,
                                               &query->tables, err)
                         : NULL;
    if (tables == NULL)
        error_context(err, "the journal has no change of %s", query->tables.items[0].text);
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const char *name;
        json_t *type;
        json_object_set_new(labels, text_field(json_array_get(tables, i), "label"), json_null());
        json_object_foreach (json_object_get(json_array_get(tables, i), "columns"), name, type)
            add_column(query, name, (uint32_t)json_integer_value(type));
    }
    bool ok = tables != NULL && (json_array_size(tables) > 0 || query_refuse_table(query, err));
    json_decref(tables);
    return ok;
}

static bool find_columns(struct changes *changes, struct error *err)
{
    struct query *query = changes->query;
    json_t *labels = json_object();
    for (size_t i = 0; i < CHANGE_COLUMNS; i++)
        query_add_column(query, OWN_COLUMNS[i].name, OWN_COLUMNS[i].type_oid, OWN_COLUMNS[i].is_hidden);
    for (const struct query_shape *known = changes->shapes; known != NULL; known = known->hh.next) {
        for (size_t i = 0; known->is_wanted && i < known->shape.column_count; i++)
            add_column(query, known->shape.columns[i].name, known->shape.columns[i].type_oid);
        if (known->is_wanted && !shelf_is_notice(&known->shape))
            json_object_set_new(labels, known->label, json_null());
    }
    bool ok = (query->column_count > CHANGE_COLUMNS && !query->request->follows) ||
              ask_source(query, labels, err) || json_object_size(labels) > 0;
    json_object_set_new(query->plan, "tables", json_array());
    for (void *at = json_object_iter(labels); at != NULL; at = json_object_iter_next(labels, at))
        json_array_append_new(json_object_get(query->plan, "tables"), json_string(json_object_iter_key(at)));
    for (size_t i = 0; query->backend == BACKEND_LATEST && i < CHANGE_COLUMNS; i++)
        query->columns[i].is_hidden = i != COLUMN_TABLE || json_object_size(labels) == 1;
    json_decref(labels);
    return ok;
}

bool changes_open(struct changes *changes, struct query *query, struct error *err)
{
    *changes =
        (struct changes){query, .tuple = arena_take(&query->arena, MAX_COLUMNS * sizeof(struct value))};
    changes->reader.sieve = query->scope->sieve;
    changes->reads_all = query->request->reads_all || query->scope->sieve.has_rules;
    bool ok = shelf_open(&changes->shelf, query->scope->folder, query->scope->journal, err);
    changes->ends = arena_take(&query->arena, (changes->shelf.count + 1) * sizeof *changes->ends);
    for (size_t i = 0; ok && i < changes->shelf.count; i++)
        ok = survey_segment(changes, i, err);
    HASH_SORT(changes->shapes, compare_ages);
    if (!ok || !find_columns(changes, err) || !query_bind(query, NULL, err) ||
        !result_open(&query->result, query->select, query->columns, query->column_count, false, err))
        return false;
    changes->row = arena_zeroed(&query->arena, query->column_count * sizeof *changes->row);
    for (size_t i = 0; i < query->tested_count; i++)
        changes->wants_old |= query->tested[i] == COLUMN_OLD;
    for (size_t i = 0; i < query->result.column_count; i++)
        changes->wants_old |= query->result.columns[i].place == COLUMN_OLD;
    return true;
}

void changes_close(struct changes *changes)
{
    HASH_CLEAR(hh, changes->shapes);
    buffer_free(&changes->old);
    shelf_reader_free(&changes->reader);
    shelf_close(&changes->shelf);
}

struct short_text changes_time(int64_t time_us)
{
    struct short_text iso = clock_format(time_us), own;
    text_format(own.text, sizeof own.text, "%.10s %.15s+00", iso.text, iso.text + strlen("2026-01-01T"));
    return own;
}

struct zone changes_span(enum form form, const char *least, const char *most)
{
    return (struct zone){true, false, true, form, bytes_of(least), .most = bytes_of(most)};
}

static bool decode(struct changes *changes, const struct query_shape *shape, struct bytes tuple,
                   struct error *err)
{
    if (tuple_decode(tuple, changes->tuple, shape->shape.column_count))
        return true;
    error_set(err, ERROR_GAP, "a block of the journal holds a malformed row");
    return false;
}

/* Of an old key, the other columns are not known. */
static struct value old_row(struct changes *changes, const struct shape *shape)
{
    json_t *object = json_object();
    for (size_t i = 0; i < shape->column_count; i++) {
        const struct value *value = &changes->tuple[i];
        if (shape->columns[i].is_key || shape->identity == IDENTITY_FULL)
            json_object_set_new(object, shape->columns[i].name,
                                value->state == VALUE_TEXT ? json_stringn(value->text.data, value->text.size)
                                                           : json_null());
    }
    changes->old.size = 0;
    buffer_add_json(&changes->old, object);
    json_decref(object);
    return (struct value){VALUE_TEXT, buffer_bytes(&changes->old)};
}

bool changes_fill(struct changes *changes, const struct query_shape *shape, const struct record *change,
                  const struct commit *transaction, bool is_former, struct error *err)
{
    struct value *row = changes->row;
    enum change_kind kind = change_kind_of(change);
    if (change->new_tuple.size + change->old_tuple.size > LARGE_CHANGE &&
        !query_check_time(changes->query, err))
        return false;
    if (changes->filled_lsn != transaction->lsn) {
        changes->filled_lsn = transaction->lsn;
        changes->time = changes_time(transaction->time_us);
        changes->lsn = lsn_format(transaction->lsn);
        changes->xid = pg_number(transaction->xid);
        row[COLUMN_COMMIT_TIME] = (struct value){VALUE_TEXT, bytes_of(changes->time.text)};
        row[COLUMN_LSN] = (struct value){VALUE_TEXT, bytes_of(changes->lsn.text)};
        row[COLUMN_XID] = (struct value){VALUE_TEXT, bytes_of(changes->xid.text)};
    }
    /* A column that was added later may have given the row a default. */
    bool is_latest = changes->query->backend == BACKEND_LATEST;
    row[COLUMN_OP] = (struct value){VALUE_TEXT, bytes_of(CHANGE_NAMES[kind])};
    row[COLUMN_TABLE] = (struct value){VALUE_TEXT, bytes_of(shape->label)};
    for (size_t i = COLUMN_OLD; i < changes->query->column_count; i++)
        row[i] = (struct value){i > COLUMN_OLD && is_latest ? VALUE_UNCHANGED : VALUE_NULL, {"", 0}};
    if (kind == CHANGE_TRUNCATE)
        return true;
    if (changes->wants_old && change->old_tuple.size > 0) {
        if (!decode(changes, shape, change->old_tuple, err))
            return false;
        row[COLUMN_OLD] = old_row(changes, &shape->shape);
    }
    if (!decode(changes, shape, is_former || kind == CHANGE_DELETE ? change->old_tuple : change->new_tuple,
                err))
        return false;
    for (size_t i = 0; i < shape->shape.column_count; i++)
        if (shape->places[i] != NO_PLACE)
            row[shape->places[i]] = changes->tuple[i];
    return true;
}
