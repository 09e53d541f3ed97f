#include "checkpoint/builder.h"

#include "core/base/arena.h"
#include "core/base/memory.h"
#include "core/change/name.h"
#include "core/change/shape.h"

#include <assert.h>
#include <stdlib.h>
#include <uthash.h>

/* A block is sealed at the first commit past the first size, and in mid-transaction past the second. */
#define BLOCK_FULL (256 * KIB)
#define BLOCK_OVERFULL (1 * MIB)

struct place {
    size_t index;
    UT_hash_handle hh;
};

struct builder {
    struct journal *journal;
    struct block_header header;
    uint64_t block; /* counts blocks, so that a note about an earlier one is seen to be stale */
    struct buffer records;
    struct arena arena;
    struct place *shape_places; /* by the encoded shape */
    struct place *table_places; /* by label */
    size_t *table_of_shape;     /* in `counts` */
    size_t shape_count;
    struct table_counts *counts;
    size_t table_count;

    struct commit transaction;
    bool begin_is_written;
    bool was_continued; /* the open transaction began in an earlier block */
};

struct builder *builder_new(struct journal *journal, uint32_t timeline)
{
    struct builder *builder = memory_new(sizeof *builder);
    builder->journal = journal;
    builder->header.end = journal_head(journal);
    builder->header.end.timeline = timeline;
    builder->block = 1;
    return builder;
}

static void forget_places(struct builder *builder)
{
    HASH_CLEAR(hh, builder->shape_places);
    HASH_CLEAR(hh, builder->table_places);
    arena_free(&builder->arena);
}

void builder_free(struct builder *builder)
{
    if (builder == NULL)
        return;
    buffer_free(&builder->records);
    forget_places(builder);
    free(builder->table_of_shape);
    free(builder->counts);
    free(builder);
}

static bool append_block(struct builder *builder, bool is_continued, struct error *err)
{
    /* Readers trust the flag to say whether the block ends within a transaction. */
    assert(builder->records.size > 0 && is_continued == builder->begin_is_written);
    builder->header.is_continued = is_continued;
    if (!journal_append(builder->journal, &builder->header, builder->counts, builder->table_count,
                        buffer_bytes(&builder->records), err))
        return false;
    builder->header.first_time_us = 0;
    builder->header.has_peer_rows = false;
    builder->was_continued = is_continued;
    builder->block++;
    builder->shape_count = builder->table_count = 0;
    buffer_reset(&builder->records);
    forget_places(builder);
    return true;
}

static const struct place *find_place(const struct place *places, struct bytes key)
{
    const struct place *place;
    HASH_FIND(hh, places, key.data, key.size, place);
    return place;
}

static void add_place(struct builder *builder, struct place **places, struct bytes key, size_t index)
{
    struct place *place = arena_take(&builder->arena, sizeof *place);
    place->index = index;
    key = arena_copy(&builder->arena, key);
    HASH_ADD_KEYPTR(hh, *places, key.data, key.size, place);
}

static size_t table_index(struct builder *builder, const char *schema, const char *table)
{
    struct label label = name_label(schema, table);
    const struct place *known = find_place(builder->table_places, bytes_of(label.text));
    if (known != NULL)
        return known->index;
    add_place(builder, &builder->table_places, bytes_of(label.text), builder->table_count);
    struct table_counts *added = ARRAY_PUSH(builder->counts, builder->table_count);
    added->schema = arena_string(&builder->arena, schema);
    added->table = arena_string(&builder->arena, table);
    return builder->table_count - 1;
}

/* Leaves with equal shapes share one record. */
static void number_shape(struct builder *builder, struct block_shape *shape)
{
    const struct place *known = find_place(builder->shape_places, shape->encoded);
    shape->block = builder->block;
    shape->number = (uint32_t)(known != NULL ? known->index : builder->shape_count);
    if (known != NULL)
        return;
    struct reader names = reader_of(shape->encoded);
    const char *schema = reader_string(&names);
    size_t table = table_index(builder, schema, reader_string(&names));
    struct shape decoded;
    builder->header.has_peer_rows |= shape_decode(shape->encoded, &builder->arena, &decoded) &&
                                     shape_peer_column(&decoded) < decoded.column_count;
    add_place(builder, &builder->shape_places, shape->encoded, builder->shape_count);
    *ARRAY_PUSH(builder->table_of_shape, builder->shape_count) = table;
    record_encode(&builder->records, &(struct record){.kind = RECORD_SHAPE, .new_tuple = shape->encoded});
}

void builder_begin(struct builder *builder, const struct commit *commit)
{
    builder->transaction = *commit;
    builder->begin_is_written = false;
}

bool builder_add(struct builder *builder, struct block_shape *shape, const struct record *record,
                 struct error *err)
{
    if (!builder->begin_is_written)
        record_encode(&builder->records,
                      &(struct record){.kind = RECORD_BEGIN, .commit = builder->transaction});
    builder->begin_is_written = true;
    if (builder->header.first_time_us == 0)
        builder->header.first_time_us = builder->transaction.time_us;

    struct record numbered = *record;
    if (shape != NULL) {
        if (shape->block != builder->block)
            number_shape(builder, shape);
        assert(shape->number < builder->shape_count); /* a note must not outlive the builder that made it */
        numbered.shape = shape->number;
        struct table_counts *counts = &builder->counts[builder->table_of_shape[shape->number]];
        counts->inserts += record->kind == RECORD_INSERT;
        counts->updates += record->kind == RECORD_UPDATE;
        counts->deletes += record->kind == RECORD_DELETE;
    } else if (record->kind == RECORD_TRUNCATE) {
        size_t table = table_index(builder, record->schema, record->table);
        builder->counts[table].truncates++;
    }
    record_encode(&builder->records, &numbered);
    return builder->records.size < BLOCK_OVERFULL || append_block(builder, true, err);
}

bool builder_commit(struct builder *builder, uint64_t end_lsn, struct error *err)
{
    if (!builder->begin_is_written)
        return true;
    builder->begin_is_written = false;
    if (builder->header.first_time_us == 0)
        builder->header.first_time_us = builder->transaction.time_us;
    builder->transaction.end_lsn = end_lsn;
    builder->header.end.commit = builder->transaction;
    record_encode(&builder->records, &(struct record){.kind = RECORD_COMMIT, .commit = builder->transaction});
    /* Readers wait for the end of a continued transaction, so that ends its block at once. */
    return (builder->records.size < BLOCK_FULL && !builder->was_continued) ||
           append_block(builder, false, err);
}

bool builder_seal(struct builder *builder, struct error *err)
{
    bool has_commits = builder->records.size > 0 && !builder->begin_is_written;
    return !has_commits || append_block(builder, false, err);
}
