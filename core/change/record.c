#include "core/change/record.h"

/* A truncate or a notice may follow this letter and its table's oid. */
#define OID_PREFIX 'O'

static void encode_table(struct buffer *out, const struct record *record)
{
    buffer_add_string(out, record->schema);
    buffer_add_string(out, record->table);
    buffer_add_string(out, record->text);
}

/* The sign goes in the lowest bit. */
static void encode_step(struct buffer *out, int64_t step)
{
    buffer_add_varint(out, step < 0 ? ~((uint64_t)step << 1) : (uint64_t)step << 1);
}

void record_encode(struct buffer *out, const struct record *record)
{
    if (record->oid != 0) {
        buffer_add_byte(out, OID_PREFIX);
        buffer_add_integer(out, record->oid, 4);
    }
    buffer_add_byte(out, (int)record->kind);
    switch (record->kind) {
    case RECORD_BEGIN:
        buffer_add_integer(out, record->commit.lsn, 8);
        buffer_add_integer(out, record->commit.xid, 4);
        buffer_add_integer(out, (uint64_t)record->commit.time_us, 8);
        break;
    case RECORD_COMMIT:
        buffer_add_integer(out, record->commit.end_lsn, 8);
        break;
    case RECORD_SHAPE:
        buffer_add_counted(out, record->new_tuple);
        break;
    case RECORD_INSERT:
    case RECORD_UPDATE:
    case RECORD_DELETE:
        buffer_add_varint(out, record->shape);
        encode_step(out, record->lsn_step);
        if (record->kind != RECORD_INSERT)
            buffer_add_counted(out, record->old_tuple);
        if (record->kind != RECORD_DELETE)
            buffer_add_counted(out, record->new_tuple);
        break;
    case RECORD_FIRST_ROW:
        buffer_add_varint(out, record->shape);
        buffer_add_counted(out, record->new_tuple);
        break;
    case RECORD_NOTICE:
        buffer_add_byte(out, (int)record->notice);
        encode_table(out, record);
        break;
    case RECORD_TRUNCATE:
        encode_step(out, record->lsn_step);
        encode_table(out, record);
        break;
    case RECORD_HEARTBEAT:
        buffer_add_integer(out, (uint64_t)record->commit.time_us, 8);
        break;
    }
}

static void decode_table(struct reader *in, struct record *record)
{
    record->schema = reader_string(in);
    record->table = reader_string(in);
    record->text = reader_string(in);
}

static uint32_t decode_shape_number(struct reader *in)
{
    uint64_t number = reader_varint(in);
    in->failed |= number > UINT32_MAX;
    return (uint32_t)number;
}

static int64_t decode_step(struct reader *in)
{
    uint64_t number = reader_varint(in);
    return (int64_t)((number & 1) != 0 ? ~(number >> 1) : number >> 1);
}

static bool is_notice_kind(enum notice_kind kind)
{
    switch (kind) {
    case NOTICE_ADDED:
    case NOTICE_GONE:
    case NOTICE_STALE:
    case NOTICE_SERIES:
    case NOTICE_LINEAGE:
    case NOTICE_ALTERED:
    case NOTICE_RETIRED:
    case NOTICE_TRUNCATED:
    case NOTICE_UNPROVEN:
    case NOTICE_DEFINED:
    case NOTICE_BEHIND:
    case NOTICE_SEQUENCES:
    case NOTICE_WRITTEN:
        return true;
    }
    return false;
}

static bool decode_after_oid(struct reader *in, struct record *record)
{
    uint32_t oid = reader_u32(in);
    bool ok = in->left > 0 && (in->at[0] == RECORD_NOTICE || in->at[0] == RECORD_TRUNCATE) &&
              record_decode(in, record);
    record->oid = oid;
    return ok;
}

bool record_decode(struct reader *in, struct record *record)
{
    *record = (struct record){.kind = (enum record_kind)reader_u8(in)};
    switch (record->kind) {
    case RECORD_BEGIN:
        record->commit.lsn = reader_u64(in);
        record->commit.xid = reader_u32(in);
        record->commit.time_us = (int64_t)reader_u64(in);
        break;
    case RECORD_COMMIT:
        record->commit.end_lsn = reader_u64(in);
        break;
    case RECORD_SHAPE:
        record->new_tuple = reader_counted(in);
        break;
    case RECORD_INSERT:
    case RECORD_UPDATE:
    case RECORD_DELETE:
        record->shape = decode_shape_number(in);
        record->lsn_step = decode_step(in);
        if (record->kind != RECORD_INSERT)
            record->old_tuple = reader_counted(in);
        if (record->kind != RECORD_DELETE)
            record->new_tuple = reader_counted(in);
        break;
    case RECORD_FIRST_ROW:
        record->shape = decode_shape_number(in);
        record->new_tuple = reader_counted(in);
        break;
    case RECORD_NOTICE:
        record->notice = (enum notice_kind)reader_u8(in);
        in->failed |= !is_notice_kind(record->notice);
        decode_table(in, record);
        record->reason_code = reason_code_of(record->text);
        break;
    case RECORD_TRUNCATE:
        record->lsn_step = decode_step(in);
        decode_table(in, record);
        break;
    case RECORD_HEARTBEAT:
        record->commit.time_us = (int64_t)reader_u64(in);
        break;
    default:
        return (int)record->kind == OID_PREFIX && decode_after_oid(in, record);
    }
    return !in->failed;
}

bool commit_equal(const struct commit *a, const struct commit *b)
{
    return a->lsn == b->lsn && a->end_lsn == b->end_lsn && a->xid == b->xid && a->time_us == b->time_us;
}

void commit_encode(struct buffer *out, const struct commit *commit)
{
    buffer_add_integer(out, commit->lsn, 8);
    buffer_add_integer(out, commit->end_lsn, 8);
    buffer_add_integer(out, commit->xid, 4);
    buffer_add_integer(out, (uint64_t)commit->time_us, 8);
}

struct commit commit_decode(struct reader *in)
{
    struct commit commit;
    commit.lsn = reader_u64(in);
    commit.end_lsn = reader_u64(in);
    commit.xid = reader_u32(in);
    commit.time_us = (int64_t)reader_u64(in);
    return commit;
}
