#include "feed/kafka/parcel.h"

#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/schema_json.h"
#include "core/change/tuple.h"
#include "feed/kafka/unit.h"

#include <stdlib.h>

void parcel_encode(struct buffer *out, const struct snapshot *snapshot, json_t *tables)
{
    json_t *object = json_pack("{sI sI sI so so}", "id", (json_int_t)snapshot->id, "time_us",
                               (json_int_t)snapshot->time_us, "last_oid", (json_int_t)snapshot->last_oid,
                               "schema", schema_to_json(snapshot->schema), "tables", tables);
    struct buffer text = {0};
    json_t *others = json_array();
    for (size_t i = 0; i < snapshot->others.count; i++)
        json_array_append_new(others, text_to_json(snapshot->others.items[i]));
    json_object_set_new(object, "others", others);
    buffer_add_json(&text, object);
    unit_pack(out, buffer_bytes(&text));
    buffer_free(&text);
    json_decref(object);
}

struct span {
    int partition;
    int64_t offset;
};

static struct span span_at(const json_t *spans, size_t index)
{
    const json_t *pair = json_array_get(spans, index);
    uint64_t partition = (uint64_t)json_integer_value(json_array_get(pair, 0));
    return (struct span){(int)(partition % KAFKA_MAX_PARTITIONS),
                         json_integer_value(json_array_get(pair, 1))};
}

/* `firsts` remembers the first offset of each partition, plus one. */
static bool check_spans(struct partition_reader *reader, const json_t *spans, int64_t *firsts,
                        bool *are_there, struct error *err)
{
    for (size_t i = 0; *are_there && i < json_array_size(spans); i++) {
        struct span span = span_at(spans, i);
        int64_t *first = &firsts[span.partition];
        if (*first == 0) {
            if (!partition_first_offset(reader, span.partition, first, err))
                return false;
            ++*first;
        }
        *are_there = span.offset >= *first - 1;
    }
    return true;
}

static bool place_tables(struct parcel *parcel, struct partition_reader *reader, struct error *err)
{
    struct schema *schema = parcel->snapshot.schema;
    int64_t firsts[KAFKA_MAX_PARTITIONS] = {0};
    for (size_t n = 0; n < schema->table_count; n++) {
        struct table_definition *table = &schema->tables[n];
        const json_t *sent = json_object_get(parcel->tables, table->label);
        const json_t *spans = json_object_get(sent, "spans");
        bool are_there = sent != NULL;
        if (!check_spans(reader, spans, firsts, &are_there, err))
            return false;
        if (sent != NULL && !are_there)
            log_warning("the rows of %s have expired in the topic", table->label);
        table->lacks_rows = !are_there;
        table->is_sent_again = are_there && flag_field(sent, "is_again");
        table->has_all_inserts = flag_field(sent, "has_all_inserts");
        /* A file of its own for each snapshot, because the spans of two have nothing in common. */
        struct leaf_definition leaf = {UINT32_MAX,
                                       (uint32_t)parcel->rows_id,
                                       table->schema,
                                       table->name,
                                       (uint32_t)json_array_size(spans),
                                       (uint64_t)number_field(sent, "bytes") % SCHEMA_MAX_TABLE_BYTES,
                                       .bound = ""};
        for (size_t i = 0; i < table->leaf_count; i++)
            leaf.oid = LESSER(leaf.oid, table->leaves[i].oid);
        table->leaves = arena_take(&schema->arena, sizeof leaf);
        table->leaves[0] = leaf;
        table->leaf_count = 1;
    }
    return true;
}

bool parcel_decode(struct bytes content, size_t max_size, struct partition_reader *reader,
                   struct parcel *parcel, struct error *err)
{
    struct buffer text = {0};
    if (!unit_unpack(content, max_size, &text, err)) {
        buffer_free(&text);
        return false;
    }
    json_t *object = json_loadb(text.data, text.size, 0, NULL);
    parcel->rows_id = (uint64_t)number_field(object, "id");
    parcel->tables = json_incref(json_object_get(object, "tables"));
    parcel->snapshot = (struct snapshot){.id = GREATER(parcel->rows_id, 1),
                                         .epoch = UNIT_EPOCH,
                                         .is_one_way = true,
                                         .time_us = number_field(object, "time_us"),
                                         .last_oid = (uint32_t)number_field(object, "last_oid"),
                                         .schema = schema_from_json(json_object_get(object, "schema"), err)};
    if (parcel->snapshot.schema != NULL)
        parcel->snapshot.others =
            names_from_json(&parcel->snapshot.schema->arena, json_object_get(object, "others"));
    json_decref(object);
    buffer_free(&text);
    if (parcel->snapshot.schema != NULL && place_tables(parcel, reader, err))
        return true;
    parcel_free(parcel);
    return false;
}

void parcel_free(struct parcel *parcel)
{
    schema_free(parcel->snapshot.schema);
    json_decref(parcel->tables);
    *parcel = (struct parcel){0};
}

/* Open snapshots */

void parcel_index_open(struct parcel_index *index)
{
    pthread_mutex_init(&index->lock, NULL);
    index->by_id = json_object();
}

void parcel_index_close(struct parcel_index *index)
{
    pthread_mutex_destroy(&index->lock);
    json_decref(index->by_id);
}

static json_t *locate_rows(const struct parcel *parcel, const struct table_definition *table)
{
    json_t *columns = json_array();
    for (size_t i = 0; i < table->column_count; i++)
        if (table->columns[i].is_sent)
            json_array_append_new(columns, json_string_nocheck(table->columns[i].name));
    return json_pack("{sI so sO*}", "id", (json_int_t)parcel->rows_id, "columns", columns, "spans",
                     json_object_get(json_object_get(parcel->tables, table->label), "spans"));
}

/* With the lock. NULL if none is open then. */
static json_t *count_open(struct parcel_index *index, uint64_t snapshot, int change)
{
    json_t *entry = json_object_get(index->by_id, text_number((int64_t)snapshot).text);
    int64_t count = number_field(entry, "count") + change;
    if (count <= 0) {
        json_object_del(index->by_id, text_number((int64_t)snapshot).text);
        return NULL;
    }
    if (entry == NULL)
        json_object_set_new(index->by_id, text_number((int64_t)snapshot).text,
                            entry = json_pack("{s{}}", "tables"));
    json_object_set_new(entry, "count", json_integer(count));
    return json_object_get(entry, "tables");
}

void parcel_index_add(struct parcel_index *index, const struct parcel *parcel)
{
    const struct schema *schema = parcel->snapshot.schema;
    pthread_mutex_lock(&index->lock);
    json_t *tables = count_open(index, parcel->snapshot.id, 1);
    for (const struct table_definition *table = schema->tables; table < schema->tables + schema->table_count;
         table++)
        if (!table->lacks_rows)
            json_object_set_new_nocheck(tables, table->label, locate_rows(parcel, table));
    pthread_mutex_unlock(&index->lock);
}

void parcel_index_remove(struct parcel_index *index, uint64_t snapshot)
{
    pthread_mutex_lock(&index->lock);
    count_open(index, snapshot, -1);
    pthread_mutex_unlock(&index->lock);
}

/* Rows */

struct fetching {
    uint64_t rows_id;
    const struct feed_range *range;
    struct receiver receiver;
    size_t places[MAX_COLUMNS]; /* of each wanted column, among those that were sent */
    size_t sent_count;
    bool takes_all;
    struct assembly assembly;
    struct buffer rows, narrowed;
};

static void find_places(struct fetching *fetching, const json_t *columns)
{
    const struct feed_range *range = fetching->range;
    fetching->sent_count = json_array_size(columns);
    for (size_t i = 0; i < LESSER(fetching->sent_count, MAX_COLUMNS); i++)
        for (size_t n = 0; n < range->column_count; n++)
            if (text_equal(range->columns[n].name, json_string_value(json_array_get(columns, i))))
                fetching->places[n] = i;
    fetching->takes_all = range->column_count == fetching->sent_count;
    for (size_t n = 0; n < range->column_count; n++)
        fetching->takes_all &= fetching->places[n] == n;
}

/* In COPY's text, a tab or a line's end is never part of a value. */
static struct bytes narrow(struct fetching *fetching)
{
    struct bytes fields[MAX_COLUMNS] = {0};
    struct bytes rows = buffer_bytes(&fetching->rows);
    const char *start = rows.data;
    size_t count = 0;
    fetching->narrowed.size = 0;
    for (const char *at = rows.data; at < rows.data + rows.size; at++) {
        if (*at != '\t' && *at != '\n')
            continue;
        if (count < MAX_COLUMNS)
            fields[count++] = (struct bytes){start, (size_t)(at - start)};
        start = at + 1;
        if (*at != '\n')
            continue;
        for (size_t n = 0; n < fetching->range->column_count; n++) {
            buffer_add(&fetching->narrowed, bytes_of(n > 0 ? "\t" : ""));
            buffer_add(&fetching->narrowed, fields[fetching->places[n]]);
        }
        buffer_add_byte(&fetching->narrowed, '\n');
        count = 0;
    }
    return buffer_bytes(&fetching->narrowed);
}

static bool missing(const struct fetching *fetching, struct error *err)
{
    error_set(err, ERROR_OUTDATED, "some rows of %s are no longer in the topic", fetching->range->table);
    return false;
}

static bool read_span(struct fetching *fetching, struct partition_reader *reader, int64_t offset,
                      const struct stop *stop, struct error *err)
{
    const struct unit *unit = &fetching->assembly.unit;
    struct partition_message message;
    partition_seek(reader, offset);
    for (uint64_t number = 0;;) {
        enum partition_result result = partition_next(reader, true, stop, &message, err);
        if (result == PARTITION_FAILED)
            return false;
        if (result == PARTITION_OUT_OF_RANGE || (reader->is_at_end && !partition_is_held_back(reader)))
            return missing(fetching, err);
        enum assembly_result assembled =
            result == PARTITION_MESSAGE ? assembly_add(&fetching->assembly, message.value, message.offset)
                                        : ASSEMBLY_PART;
        if (assembled == ASSEMBLY_TOO_LARGE)
            return unit_too_large(fetching->assembly.size, fetching->assembly.max_size, err);
        if (assembled != ASSEMBLY_UNIT || unit->kind != UNIT_ROWS)
            continue;
        /* Two snapshots may be sent at once. */
        if (number > 0 && unit->previous != fetching->rows_id)
            continue;
        if (unit->previous != fetching->rows_id || unit->number != number ||
            (number++ == 0 && unit->offset != offset))
            return missing(fetching, err);
        if (!unit_unpack(unit->content, fetching->assembly.max_size, &fetching->rows, err) ||
            !fetching->receiver.take(fetching->receiver.context,
                                     fetching->takes_all ? buffer_bytes(&fetching->rows) : narrow(fetching),
                                     err))
            return false;
        if ((unit->flags & UNIT_ENDS_SPAN) != 0)
            return true;
    }
}

bool parcel_index_read(struct parcel_index *index, const struct kafka_settings *settings, size_t max_size,
                       const struct feed_range *range, struct receiver receiver, const struct stop *stop,
                       struct error *err)
{
    pthread_mutex_lock(&index->lock);
    json_t *rows = json_incref(json_object_get(count_open(index, range->snapshot, 0), range->table));
    pthread_mutex_unlock(&index->lock);
    const json_t *spans = json_object_get(rows, "spans");
    struct fetching *fetching = memory_new(sizeof *fetching);
    *fetching = (struct fetching){(uint64_t)number_field(rows, "id"), .range = range, .receiver = receiver,
                                  .assembly.max_size = max_size};
    find_places(fetching, json_object_get(rows, "columns"));
    bool ok = rows != NULL || missing(fetching, err);
    for (uint32_t page = range->first_page; ok && page < range->end_page; page++) {
        struct partition_reader reader;
        struct span span = span_at(spans, page);
        ok = partition_open(&reader, settings, kafka_url_topic(settings->url), span.partition, stop, err) &&
             read_span(fetching, &reader, GREATER(span.offset, 0), stop, err);
        partition_close(&reader);
    }
    buffer_free(&fetching->assembly.content);
    buffer_free(&fetching->rows);
    buffer_free(&fetching->narrowed);
    free(fetching);
    json_decref(rows);
    return ok;
}
