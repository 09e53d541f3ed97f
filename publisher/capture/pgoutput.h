/* Parses the messages of pgoutput's protocol version 1, with text values. No I/O. */
#ifndef RUNNEL_PGOUTPUT_H
#define RUNNEL_PGOUTPUT_H

#include "core/change/record.h"
#include "core/change/shape.h"
#include "core/change/tuple.h"

/* PostgreSQL counts from 2000. */
#define PG_EPOCH_US 946684800000000LL

enum message_kind {
    MESSAGE_BEGIN = 'B',
    MESSAGE_COMMIT = 'C',
    MESSAGE_ORIGIN = 'O',
    MESSAGE_RELATION = 'R',
    MESSAGE_TYPE = 'Y',
    MESSAGE_INSERT = 'I',
    MESSAGE_UPDATE = 'U',
    MESSAGE_DELETE = 'D',
    MESSAGE_TRUNCATE = 'T',
    MESSAGE_LOGICAL = 'M',
};

struct row_image {
    bool is_present;
    size_t count;
    struct value values[MAX_COLUMNS];
};

/* Large: keep one and parse into it. It borrows the bytes. */
struct message {
    enum message_kind kind;
    struct commit commit; /* BEGIN: all but end_lsn. COMMIT: all but xid. */
    uint32_t oid;         /* RELATION, INSERT, UPDATE, DELETE */
    struct row_image old_row;
    struct row_image new_row;
    bool is_transactional; /* LOGICAL */
    const char *prefix;
    struct bytes content; /* LOGICAL. RELATION: what follows the oid. TRUNCATE: the oids, four bytes each. */
    bool restarts_identity; /* TRUNCATE */
};

/* False if the bytes are not a message. */
MUST_USE bool pgoutput_parse(struct bytes bytes, struct message *message);

/* Reads a RELATION's content as the shape of that leaf, taking any key for unique. */
MUST_USE bool pgoutput_parse_relation(struct bytes content, struct arena *arena, struct shape *shape);

#endif
