#include "publisher/sieve.h"

#include "core/base/memory.h"
#include "core/change/shape.h"
#include "core/change/tuple.h"
#include "publisher/rules.h"

#include <stdlib.h>

enum owner {
    OWNER_PEER,
    OWNER_OTHER,
    OWNER_UNKNOWN,
};

struct sifted_shape {
    struct shape shape;
    bool is_shared; /* every peer gets every row */
    size_t place;   /* of the peer column, or the number of columns */
};

struct sifting {
    struct sieve *sieve;
    struct arena arena;
    struct sifted_shape *shapes;
    size_t shape_count;
    struct value *values;
    struct buffer out;
    bool is_malformed;
};

struct sieve sieve_for(const struct publication_config *config, const char *peer)
{
    return (struct sieve){
        .config = config, .peer = peer, .has_rules = peer != NULL && rules_part_peers(config)};
}

/* Rows stay their peer's when the rule is gone. */
bool sieve_applies(const struct sieve *sieve, const struct block_header *header)
{
    return sieve->has_rules || (sieve->peer != NULL && header->has_peer_rows);
}

/* A shape marks the column, whatever its name was. One from before the rule was written does not. */
static void add_shape(struct sifting *sifting, struct bytes encoded)
{
    struct sifted_shape *added = ARRAY_PUSH(sifting->shapes, sifting->shape_count);
    const struct shape *shape = &added->shape;
    if ((sifting->is_malformed = !shape_decode(encoded, &sifting->arena, &added->shape)))
        return;
    if ((added->place = shape_peer_column(shape)) < shape->column_count)
        return;
    const char *name = rules_for(sifting->sieve->config, shape->schema, shape->table).peer_column;
    added->is_shared = name == NULL;
    added->place = name != NULL ? shape_find_column(shape, name) : 0;
}

/* Leaves the row in `values`. */
static enum owner owner_of(struct sifting *sifting, const struct sifted_shape *of, struct bytes tuple)
{
    sifting->is_malformed |= !tuple_decode(tuple, sifting->values, of->shape.column_count);
    if (of->place == of->shape.column_count || sifting->values[of->place].state == VALUE_UNCHANGED)
        return OWNER_UNKNOWN;
    return bytes_equal(sifting->values[of->place].text, bytes_of(sifting->sieve->peer)) ? OWNER_PEER
                                                                                        : OWNER_OTHER;
}

/* The source sends only the replica identity of an old row, and for an update only if that has changed. */
static enum owner former_owner(struct sifting *sifting, const struct sifted_shape *of,
                               const struct record *change)
{
    if (of->place == of->shape.column_count ||
        !(of->shape.identity == IDENTITY_FULL || of->shape.columns[of->place].is_key))
        return OWNER_UNKNOWN;
    return owner_of(sifting, of, change->old_tuple.size > 0 ? change->old_tuple : change->new_tuple);
}

static bool is_partial(const struct value *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (values[i].state == VALUE_UNCHANGED)
            return true;
    return false;
}

static void pass(struct sifting *sifting, struct record record)
{
    if (record.kind == RECORD_INSERT || record.kind == RECORD_UPDATE || record.kind == RECORD_DELETE ||
        record.kind == RECORD_TRUNCATE) {
        record.lsn_step += sifting->sieve->skipped_step;
        sifting->sieve->skipped_step = 0;
    }
    record_encode(&sifting->out, &record);
}

static void mark_stale(struct sifting *sifting, const struct shape *shape)
{
    if (shape->oid == 0 || sifting->sieve->stale_oid != shape->oid)
        pass(sifting, (struct record){.kind = RECORD_NOTICE,
                                      .notice = NOTICE_STALE,
                                      .schema = shape->schema,
                                      .table = shape->table,
                                      .oid = shape->oid,
                                      .text = "a row may have changed hands"});
    sifting->sieve->stale_oid = shape->oid;
}

static void sift_change(struct sifting *sifting, const struct sifted_shape *of, struct record change)
{
    bool had_row = change.kind == RECORD_UPDATE || change.kind == RECORD_DELETE;
    enum owner before = had_row ? former_owner(sifting, of, &change) : OWNER_OTHER;
    enum owner after = change.kind != RECORD_DELETE ? owner_of(sifting, of, change.new_tuple) : OWNER_OTHER;
    bool is_doubtful =
        before == OWNER_UNKNOWN || after == OWNER_UNKNOWN ||
        (before == OWNER_OTHER && after == OWNER_PEER && is_partial(sifting->values, of->shape.column_count));
    if (is_doubtful)
        mark_stale(sifting, &of->shape);
    if (is_doubtful || (before == OWNER_OTHER && after == OWNER_OTHER)) {
        sifting->sieve->skipped_step += change.lsn_step;
        return;
    }
    if (change.kind == RECORD_UPDATE && before != after)
        change.kind = after == OWNER_PEER ? RECORD_INSERT : RECORD_DELETE;
    pass(sifting, change);
}

static void sift(struct sifting *sifting, struct record record)
{
    switch (record.kind) {
    case RECORD_INSERT:
    case RECORD_UPDATE:
    case RECORD_DELETE:
    case RECORD_FIRST_ROW:
        if ((sifting->is_malformed = record.shape >= sifting->shape_count))
            return;
        if (sifting->shapes[record.shape].is_shared)
            break;
        sift_change(sifting, &sifting->shapes[record.shape], record);
        return;
    case RECORD_BEGIN:
        sifting->sieve->skipped_step = 0;
        sifting->sieve->stale_oid = 0;
        break;
    case RECORD_SHAPE:
        add_shape(sifting, record.new_tuple);
        break;
    case RECORD_NOTICE:
        if (record.notice == NOTICE_SERIES) /* its tags may be another peer's */
            record.text = "";
        break;
    case RECORD_COMMIT:
    case RECORD_TRUNCATE:
    case RECORD_HEARTBEAT:
        break;
    }
    pass(sifting, record);
}

bool sieve_records(struct sieve *sieve, struct buffer *records)
{
    struct sifting sifting = {.sieve = sieve};
    sifting.values = arena_take(&sifting.arena, MAX_COLUMNS * sizeof *sifting.values);
    for (struct reader in = reader_of(buffer_bytes(records)); in.left > 0 && !sifting.is_malformed;) {
        struct record record;
        if (!(sifting.is_malformed = !record_decode(&in, &record)))
            sift(&sifting, record);
    }
    free(sifting.shapes);
    arena_free(&sifting.arena);
    buffer_free(records);
    *records = sifting.out;
    return !sifting.is_malformed;
}

/* Nothing is kept between blocks, for there may be hundreds of readers. */
bool sieve_block(struct sieve *sieve, struct bytes block, struct buffer *out)
{
    struct block_codec codec = {0};
    struct block_header header;
    struct buffer records = {0};
    bool ok = block_read_header(block, &header) &&
              block_decompress(&codec, block, &header, buffer_room(&records, header.records_size));
    records.size = ok ? header.records_size : 0;
    ok = ok && sieve_records(sieve, &records);
    buffer_free(out);
    if (ok)
        block_seal(&codec, &header, NULL, 0, buffer_bytes(&records), out);
    buffer_free(&records);
    block_codec_free(&codec);
    return ok;
}
