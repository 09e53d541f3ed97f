/* Pieces of catalog queries that both sides use. */
#ifndef RUNNEL_SQL_H
#define RUNNEL_SQL_H

/* The names of the key columns of the pg_index row `index`, in order, as a JSON array. */
#define SQL_INDEX_COLUMNS(index)                                                                             \
    "(SELECT json_agg(ka.attname ORDER BY k.n) FROM unnest(" index                                           \
    ".indkey::int2[]) WITH ORDINALITY k(num, n)"                                                             \
    " JOIN pg_attribute ka ON ka.attrelid = " index ".indrelid AND ka.attnum = k.num"                        \
    " WHERE k.n <= " index ".indnkeyatts)"

/* Whether the pg_attribute row `attribute` is a column that users see. */
#define SQL_IS_COLUMN(attribute) attribute ".attnum > 0 AND NOT " attribute ".attisdropped"

/* The names of the columns of the table with the oid `table`, as a JSON object by number. */
#define SQL_COLUMN_NAMES(table)                                                                              \
    "(SELECT json_object_agg(ca.attnum, ca.attname ORDER BY ca.attnum) FROM pg_attribute ca"                 \
    " WHERE ca.attrelid = " table " AND " SQL_IS_COLUMN("ca") ")"

/* Whether the pg_type row `type` is an array. */
#define SQL_IS_ARRAY(type)                                                                                   \
    "(" type ".typsubscript = 'array_subscript_handler'::regproc AND " type ".typlen = -1 AND " type         \
    ".typstorage <> 'p' AND " type ".typtype = 'b')"

/* A regular expression for the names of chunks, and of their tables of batches. */
#define SQL_CHUNK_START "^_hyper_[0-9]+_[0-9]+_chunk"
/* Whether the pg_class row `relation`, a child of another table, is a chunk of a TimescaleDB hypertable. */
#define SQL_IS_CHUNK(relation) "(" relation ".relname ~ '" SQL_CHUNK_START "$')"

#endif
