/* Creates on the target what a source table needs. All of it runs in the caller's transaction. */
#ifndef RUNNEL_CREATE_H
#define RUNNEL_CREATE_H

#include "core/change/schema.h"
#include "core/pg/query.h"
#include "subscriber/policy.h"

#define FIRST_WITH_SET_EXPRESSION 170000

/* Ends a DROP, and fails if that has taken a column along. A savepoint's id is later than its transaction's.
 */
#define CASCADE_SPARING_COLUMNS                                                                                          \
    " CASCADE; DO $$BEGIN IF EXISTS (SELECT FROM pg_attribute a JOIN pg_locks ON relation = attrelid WHERE attisdropped" \
    " AND age(a.xmin) BETWEEN -1000000 AND 0 AND pid = pg_backend_pid() AND mode = 'AccessExclusiveLock')"               \
    " THEN RAISE dependent_objects_still_exist USING MESSAGE = 'a column has its row type'; END IF; END$$"

/* For a transaction that alters a table: the target's own readers queue behind it while it waits for its
 * lock. */
#define SET_BRIEF_LOCK_TIMEOUT "SET LOCAL lock_timeout = 1000"

/* Of a table and the columns of its key: a small sample, enough to plan look-ups by. It leaves autovacuum's
 * own analysis due. */
#define CREATE_ANALYSIS "SET LOCAL default_statistics_target = 10; ANALYZE %s (%s)"

/* Until the commit, no origin creates or lists a table beside the caller. Others do not wait for each other.
 */
MUST_USE bool create_take_turn(struct pg *pg, const struct subscription_config *config, struct error *err);
/* The table, and the schemas and types that it needs. What exists is left as it is. A shared table gets its
 * indexes at once, because building one later would keep the other origins out; any other gets none. */
MUST_USE bool create_table(struct pg *pg, const struct subscription_config *config,
                           const struct schema *schema, const struct table_definition *table,
                           const struct placement *placement, struct error *err);
/* Its primary key, and indexes on the columns by which changes name their rows and on the dedup key. None is
 * unique where the table keeps several rows for a key. */
MUST_USE bool create_indexes(struct pg *pg, const struct subscription_config *config,
                             const struct table_definition *table, const struct placement *placement,
                             struct error *err);

/* Adds to `out` all that follows the column's name in its definition, and creates the types that it needs. */
MUST_USE bool create_column_type(struct pg *pg, const struct subscription_config *config,
                                 const struct schema *schema, const struct column_definition *column,
                                 struct buffer *out, struct error *err);
/* Frees a name that the source has given to a table or a type, if what has it is left over from the source:
 * an index that Runnel named, a type, or a table that was dropped there. That gets another name. */
MUST_USE bool create_make_way(struct pg *pg, const struct subscription_config *config, const char *schema,
                              const char *name, bool is_for_type, struct error *err);
/* Unless it exists. */
MUST_USE bool create_schema(struct pg *pg, const char *name, struct error *err);

/* For a type, or NULL, that lies within `depth` others. Its members are not looked at. */
bool create_can_make_type(const struct type_definition *type, int depth);

/* A remote publisher's expressions are not run. So its domains get no checks, a generated column whose values
 * it sends is a plain one, and this is true of any other. */
bool create_leaves_out(const struct subscription_config *config, const struct column_definition *column);

/* The type as SQL spells it on the target; "" if it is not there. NULL on failure. */
const char *create_spell_type(struct pg *pg, const struct type_name *type, struct arena *arena,
                              struct error *err);

/* Statements that give the target an extension's type, which the caller frees; NULL on failure. Where the
 * extension `is_elsewhere`, they move it, which is for a person to decide. */
char *create_installation(struct pg *pg, const struct type_definition *type, bool *is_elsewhere,
                          struct error *err);
/* NAME_former, with a number if that is taken in the schema. NULL on failure, and else it leaves `err` alone.
 */
const char *create_former_name(struct pg *pg, const char *schema, const char *name, struct arena *arena,
                               struct error *err);

#endif
