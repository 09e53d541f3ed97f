/* Checks a table's rule against what the source's catalog says. No I/O.
 *
 * The facts about a table are a JSON object:
 *
 *   oid, filenode, schema, name, sql_name, role
 *   is_plain     it is logged, and neither has nor is a partition or a child
 *   may_read     the role sees all its rows
 *   is_full      its replica identity is FULL; else `identity` has the columns
 *   names        of its columns, by number
 *   keys         the columns of a primary key or a replica identity index, of any leaf
 *   unique       the columns of each unique index that holds at every moment and for every row
 *   columns      by name: type, is_sent, collation (zero for the default), the `inputs` of a generated one,
 *                and a `kind` that types share if their values are equal exactly when their texts are */
#ifndef RUNNEL_VALIDATE_H
#define RUNNEL_VALIDATE_H

#include "publisher/config.h"

struct rule_facts {
    const struct table_rule *rule;
    bool excludes_by_pattern; /* so that `exclude_columns` need not exist */
    struct names filtered;    /* the columns that `where` reads */
    json_t *table;
    json_t *tag_table; /* NULL if the rule has none; JSON's null if the source has none */
};

/* Fails with ERROR_BLOCKING, naming the first cause and its fix. */
MUST_USE bool validate_rule(const struct rule_facts *facts, struct error *err);

/* NULL if the table has no such column. */
const json_t *facts_column(const json_t *table, const char *name);

#endif
