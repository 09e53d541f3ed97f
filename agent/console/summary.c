#include "agent/console/summary.h"

#include "core/base/memory.h"
#include "publisher/rules.h"

#include <stdlib.h>
#include <uthash.h>

/* The index is not compressed, so large values would make it larger than the journal. */
#define LONGEST_END 256

enum zone_flag {
    ZONE_KNOWN = 1,
    ZONE_HAS_NULL = 2,
    ZONE_HAS_VALUES = 4,
    ZONE_WIDENED = 8,
};

struct end {
    struct buffer text;
    struct datum datum;
};

struct column_draft {
    struct end least, most;
    uint64_t *hashes;
    size_t hash_count;
};

struct shape_draft {
    struct shape_summary summary;
    struct column_draft columns[MAX_ZONES];
    struct value *values;
    size_t width;
    UT_hash_handle hh;
};

enum change_kind change_kind_of(const struct record *record)
{
    return record->kind == RECORD_INSERT   ? CHANGE_INSERT
           : record->kind == RECORD_UPDATE ? CHANGE_UPDATE
           : record->kind == RECORD_DELETE ? CHANGE_DELETE
                                           : CHANGE_TRUNCATE;
}

/* Equal values of the other forms may be spelled in too many ways. */
static void choose_column(struct shape_summary *summary, const struct shape *shape, size_t place)
{
    enum form form;
    if (place == shape->column_count || summary->column_count == MAX_ZONES ||
        !zone_form_of(shape->columns[place].type_oid, &form) ||
        (form != FORM_DECIMAL && form != FORM_TIME && form != FORM_UUID && form != FORM_STRING))
        return;
    for (size_t i = 0; i < summary->column_count; i++)
        if (summary->columns[i].place == place)
            return;
    summary->columns[summary->column_count++] = (struct column_summary){place, .zone = {true, .form = form}};
}

static void *meet_shape(void *context, struct bytes encoded)
{
    struct summary_draft *draft = context;
    struct shape_draft *own;
    struct shape shape;
    HASH_FIND(hh, draft->shapes, encoded.data, encoded.size, own);
    if (own != NULL)
        return own;
    encoded = arena_copy(&draft->arena, encoded);
    if (!shape_decode(encoded, &draft->arena, &shape))
        return NULL;
    own = arena_zeroed(&draft->arena, sizeof *own);
    own->summary = (struct shape_summary){encoded, .first_us = INT64_MAX, .first_lsn = UINT64_MAX};
    own->width = shape.column_count;
    own->values = arena_take(&draft->arena, own->width * sizeof *own->values);
    struct table_rule rule = rules_for(draft->config, shape.schema, shape.table);
    if (rule.time != NULL)
        choose_column(&own->summary, &shape, shape_find_column(&shape, rule.time));
    for (size_t i = 0; i < rule.primary_tags.count; i++)
        choose_column(&own->summary, &shape, shape_find_column(&shape, rule.primary_tags.items[i]));
    /* Where the shape names no key, the first column is the likeliest to be asked about. */
    for (size_t i = 0; i < shape.column_count; i++)
        if (shape.columns[i].is_key ||
            (i == 0 && (shape.identity == IDENTITY_FULL || shape.identity == IDENTITY_NONE)))
            choose_column(&own->summary, &shape, i);
    HASH_ADD_KEYPTR(hh, draft->shapes, encoded.data, encoded.size, own);
    return own;
}

static void move_end(struct end *end, enum form form, struct bytes text)
{
    end->text.size = 0;
    buffer_add(&end->text, text);
    if (!datum_read(form, buffer_bytes(&end->text), &end->datum))
        abort(); /* it was read before */
}

static bool widen(struct zone *zone, struct column_draft *column, struct bytes text, struct datum *datum)
{
    if (!(zone->is_known = zone->is_known && text.size <= LONGEST_END && datum_read(zone->form, text, datum)))
        return false;
    if (!zone->has_values || datum_compare(zone->form, datum, &column->most.datum) > 0)
        move_end(&column->most, zone->form, text);
    if (!zone->has_values || datum_compare(zone->form, datum, &column->least.datum) < 0)
        move_end(&column->least, zone->form, text);
    return zone->has_values = true;
}

static bool add_tuple(struct shape_draft *own, struct bytes tuple, bool is_former, struct error *err)
{
    if (!tuple_decode(tuple, own->values, own->width)) {
        error_set(err, ERROR_GAP, "a block of the journal holds a malformed row");
        return false;
    }
    for (size_t i = 0; i < own->summary.column_count; i++) {
        struct column_summary *summary = &own->summary.columns[i];
        struct column_draft *column = &own->columns[i];
        const struct value *value = &own->values[summary->place];
        struct datum datum;
        summary->is_widened |= is_former;
        summary->zone.has_null |= value->state == VALUE_NULL;
        summary->zone.is_known &= value->state != VALUE_UNCHANGED;
        if (value->state != VALUE_TEXT || !widen(&summary->zone, column, value->text, &datum))
            continue;
        uint64_t hash = zone_hash(summary->zone.form, &datum);
        if (column->hash_count == 0 || column->hashes[column->hash_count - 1] != hash)
            *ARRAY_PUSH(column->hashes, column->hash_count) = hash;
    }
    return true;
}

static void add_commit(struct shape_summary *summary, int64_t time_us, uint64_t lsn)
{
    summary->first_us = LESSER(summary->first_us, time_us);
    summary->last_us = GREATER(summary->last_us, time_us);
    summary->first_lsn = LESSER(summary->first_lsn, lsn);
    summary->last_lsn = GREATER(summary->last_lsn, lsn);
}

static bool take(void *context, void *shape, const struct record *change, const struct commit *transaction,
                 struct error *err)
{
    (void)context;
    struct shape_draft *own = shape;
    enum change_kind kind = change_kind_of(change);
    add_commit(&own->summary, transaction->time_us, transaction->lsn);
    if (change->kind == RECORD_NOTICE)
        return true;
    own->summary.counts[kind]++;
    if (kind == CHANGE_TRUNCATE)
        return true;
    return add_tuple(own, kind == CHANGE_DELETE ? change->old_tuple : change->new_tuple, false, err) &&
           (kind != CHANGE_UPDATE || change->old_tuple.size == 0 ||
            add_tuple(own, change->old_tuple, true, err));
}

struct visitor summary_visitor(struct summary_draft *draft)
{
    return (struct visitor){meet_shape, take, draft};
}

/* A part may have been summed up under another configuration, and lack the column. */
static void merge_column(struct column_summary *own, struct column_draft *column,
                         const struct shape_summary *part)
{
    const struct column_summary *other = part->columns;
    struct datum datum;
    while (other < part->columns + part->column_count && other->place != own->place)
        other++;
    if (!(own->zone.is_known &= other < part->columns + part->column_count && other->zone.is_known))
        return;
    own->is_widened |= other->is_widened;
    own->zone.has_null |= other->zone.has_null;
    if (other->zone.has_values && widen(&own->zone, column, other->zone.least, &datum))
        widen(&own->zone, column, other->zone.most, &datum);
}

void summary_merge(struct summary_draft *draft, struct bytes summary)
{
    struct shape_summary part;
    for (struct reader in = reader_of(summary); summary_next(&in, &part);) {
        struct shape_draft *own = meet_shape(draft, part.shape);
        if (own == NULL)
            continue;
        for (size_t kind = 0; kind < CHANGE_KINDS; kind++)
            own->summary.counts[kind] += part.counts[kind];
        add_commit(&own->summary, part.first_us, part.first_lsn);
        add_commit(&own->summary, part.last_us, part.last_lsn);
        for (size_t i = 0; i < own->summary.column_count; i++)
            merge_column(&own->summary.columns[i], &own->columns[i], &part);
    }
}

/* Returns how many remain. Zero marks a free place, so that hash may remain twice. */
static size_t keep_distinct(uint64_t *hashes, size_t count)
{
    size_t size = 2 * count + 1;
    size_t kept = 0;
    uint64_t *seen = memory_new(size * sizeof *seen);
    for (size_t i = 0; i < count; i++) {
        size_t at = (size_t)((hashes[i] & UINT32_MAX) * size >> 32);
        while (seen[at] != 0 && seen[at] != hashes[i])
            at = at + 1 < size ? at + 1 : 0;
        if (seen[at] == 0)
            hashes[kept++] = seen[at] = hashes[i];
    }
    free(seen);
    return kept;
}

static void write_column(struct buffer *out, const struct column_summary *summary,
                         struct column_draft *column)
{
    const struct zone *zone = &summary->zone;
    struct buffer hashes = {0};
    zone_add_hashes(&hashes, column->hashes, keep_distinct(column->hashes, column->hash_count));
    buffer_add_varint(out, summary->place);
    buffer_add_byte(out, (int)zone->form);
    buffer_add_byte(out, (zone->is_known ? ZONE_KNOWN : 0) | (zone->has_null ? ZONE_HAS_NULL : 0) |
                             (zone->has_values ? ZONE_HAS_VALUES : 0) |
                             (summary->is_widened ? ZONE_WIDENED : 0));
    buffer_add_counted(out, buffer_bytes(&column->least.text));
    buffer_add_counted(out, buffer_bytes(&column->most.text));
    buffer_add_counted(out, buffer_bytes(&hashes));
    buffer_free(&hashes);
}

static void write_shape(struct buffer *out, struct shape_draft *own)
{
    const struct shape_summary *summary = &own->summary;
    buffer_add_counted(out, summary->shape);
    for (size_t kind = 0; kind < CHANGE_KINDS; kind++)
        buffer_add_varint(out, summary->counts[kind]);
    buffer_add_varint(out, (uint64_t)summary->first_us);
    buffer_add_varint(out, (uint64_t)summary->last_us);
    buffer_add_varint(out, summary->first_lsn);
    buffer_add_varint(out, summary->last_lsn);
    buffer_add_byte(out, (int)summary->column_count);
    for (size_t i = 0; i < summary->column_count; i++)
        write_column(out, &summary->columns[i], &own->columns[i]);
}

void summary_finish(struct summary_draft *draft, struct buffer *out)
{
    for (struct shape_draft *own = draft->shapes; own != NULL; own = own->hh.next) {
        if (out != NULL && own->summary.first_lsn != UINT64_MAX)
            write_shape(out, own);
        for (size_t i = 0; i < own->summary.column_count; i++) {
            buffer_free(&own->columns[i].least.text);
            buffer_free(&own->columns[i].most.text);
            free(own->columns[i].hashes);
        }
    }
    HASH_CLEAR(hh, draft->shapes);
    arena_free(&draft->arena);
}

bool summary_next(struct reader *in, struct shape_summary *summary)
{
    summary->shape = reader_counted(in);
    for (size_t kind = 0; kind < CHANGE_KINDS; kind++)
        summary->counts[kind] = reader_varint(in);
    summary->first_us = (int64_t)reader_varint(in);
    summary->last_us = (int64_t)reader_varint(in);
    summary->first_lsn = reader_varint(in);
    summary->last_lsn = reader_varint(in);
    summary->column_count = reader_u8(in) % (MAX_ZONES + 1);
    for (struct column_summary *column = summary->columns; column < summary->columns + summary->column_count;
         column++) {
        column->place = (size_t)reader_varint(in);
        column->zone.form = (enum form)reader_u8(in);
        uint8_t flags = reader_u8(in);
        column->is_widened = (flags & ZONE_WIDENED) != 0;
        column->zone.is_known = (flags & ZONE_KNOWN) != 0;
        column->zone.has_null = (flags & ZONE_HAS_NULL) != 0;
        column->zone.has_values = (flags & ZONE_HAS_VALUES) != 0;
        column->zone.least = reader_counted(in);
        column->zone.most = reader_counted(in);
        column->zone.hashes = reader_counted(in);
    }
    return !in->failed;
}
