#include "publisher/capture/pgoutput.h"

#define TRUNCATE_RESTARTS_IDENTITY 2

static int64_t parse_time(struct reader *in)
{
    return (int64_t)(reader_u64(in) + PG_EPOCH_US);
}

static void parse_row(struct reader *in, struct row_image *row)
{
    row->is_present = true;
    row->count = reader_u16(in);
    in->failed |= row->count > MAX_COLUMNS;
    for (size_t i = 0; i < row->count && !in->failed; i++) {
        uint8_t form = reader_u8(in);
        if (form == 't')
            row->values[i] = (struct value){VALUE_TEXT, reader_bytes(in, reader_u32(in))};
        else if (form == 'n' || form == 'u')
            row->values[i] = (struct value){form == 'n' ? VALUE_NULL : VALUE_UNCHANGED, {"", 0}};
        else
            in->failed = true;
    }
}

static void parse_change(struct reader *in, struct message *message)
{
    message->oid = reader_u32(in);
    message->old_row.is_present = message->new_row.is_present = false;
    uint8_t image = reader_u8(in);
    if (message->kind != MESSAGE_INSERT && (image == 'K' || image == 'O')) {
        parse_row(in, &message->old_row);
        if (message->kind == MESSAGE_DELETE)
            return;
        image = reader_u8(in);
    }
    in->failed |= image != 'N' || message->kind == MESSAGE_DELETE;
    parse_row(in, &message->new_row);
}

bool pgoutput_parse(struct bytes bytes, struct message *message)
{
    struct reader in = reader_of(bytes);
    message->kind = (enum message_kind)reader_u8(&in);
    switch (message->kind) {
    case MESSAGE_BEGIN:
        message->commit = (struct commit){.lsn = reader_u64(&in)};
        message->commit.time_us = parse_time(&in);
        message->commit.xid = reader_u32(&in);
        break;
    case MESSAGE_COMMIT:
        reader_u8(&in);
        message->commit = (struct commit){.lsn = reader_u64(&in)};
        message->commit.end_lsn = reader_u64(&in);
        message->commit.time_us = parse_time(&in);
        break;
    case MESSAGE_RELATION:
        message->oid = reader_u32(&in);
        message->content = reader_bytes(&in, in.left);
        break;
    case MESSAGE_INSERT:
    case MESSAGE_UPDATE:
    case MESSAGE_DELETE:
        parse_change(&in, message);
        break;
    case MESSAGE_TRUNCATE: {
        size_t count = reader_u32(&in);
        message->restarts_identity = (reader_u8(&in) & TRUNCATE_RESTARTS_IDENTITY) != 0;
        message->content = reader_bytes(&in, count * 4);
        break;
    }
    case MESSAGE_LOGICAL:
        message->is_transactional = (reader_u8(&in) & 1) != 0;
        reader_u64(&in);
        message->prefix = reader_string(&in);
        message->content = reader_bytes(&in, reader_u32(&in));
        break;
    case MESSAGE_ORIGIN:
    case MESSAGE_TYPE:
        return true;
    default:
        return false;
    }
    return !in.failed && in.left == 0;
}

bool pgoutput_parse_relation(struct bytes content, struct arena *arena, struct shape *shape)
{
    struct reader in = reader_of(content);
    *shape = (struct shape){.schema = reader_string(&in), .bound = "", .identity = IDENTITY_NONE};
    shape->table = reader_string(&in);
    bool is_full = reader_u8(&in) == 'f';
    shape->column_count = reader_u16(&in);
    if (shape->column_count > MAX_COLUMNS)
        return false;
    shape->columns = arena_zeroed(arena, shape->column_count * sizeof *shape->columns);
    for (size_t i = 0; i < shape->column_count; i++) {
        shape->columns[i].is_key = (reader_u8(&in) & 1) != 0 && !is_full;
        shape->columns[i].name = reader_string(&in);
        shape->columns[i].type_oid = reader_u32(&in);
        shape->columns[i].type_modifier = (int32_t)reader_u32(&in);
        if (shape->columns[i].is_key)
            shape->identity = IDENTITY_KEY;
    }
    if (is_full)
        shape->identity = IDENTITY_FULL;
    return !in.failed && in.left == 0;
}
