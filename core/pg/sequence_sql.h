/* Pieces of catalog queries about sequences. */
#ifndef RUNNEL_SEQUENCE_SQL_H
#define RUNNEL_SEQUENCE_SQL_H

#include "core/pg/stamp.h"

/* clang-format off */
/* A FROM list with its WHERE: the sequences whose values are data, as pg_sequence `s`, pg_class `c` and
 * pg_namespace `n`. An extension says which of its own are. `joins` may add to the list. */
#define SQL_USERS_SEQUENCES(joins) \
    " FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace" joins \
    " WHERE " SQL_IS_USERS_SCHEMA " AND (" SQL_IS_OF_NO_EXTENSION("pg_class", "c.oid") \
    " OR c.oid IN (SELECT unnest(extconfig) FROM pg_extension))"

/* A subquery `fed(relid, attnum)`: the columns that own the sequence `c`, or call it in their defaults. */
#define SQL_FED_COLUMNS \
    "(SELECT refobjid, refobjsubid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid" \
    "  AND refclassid = classid AND deptype IN ('a', 'i')" \
    " UNION SELECT adrelid, adnum FROM pg_depend JOIN pg_attrdef ad ON ad.oid = objid" \
    "  WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = c.oid) fed(relid, attnum)"
/* clang-format on */

#endif
