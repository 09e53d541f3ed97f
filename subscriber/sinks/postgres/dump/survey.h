/* One database's schema: pg_dump's entries, and what the catalog adds to them.
 *
 * pg_dump prints a table as one statement, which says nothing of how to alter one. So a table's defaults, NOT
 * NULLs, checks and the like are entries of their own, of the type DETAIL. One with the type LAYOUT has no
 * statement but a description, and is only compared. */
#ifndef RUNNEL_SURVEY_H
#define RUNNEL_SURVEY_H

#include "core/pg/query.h"
#include "subscriber/config.h"
#include "subscriber/sinks/postgres/dump/script.h"

#define RELATION_TYPES "TABLE,FOREIGN TABLE"

/* Zeroed is empty. */
struct survey {
    struct script script;
    uint64_t database_id;
    bool is_fenced;
    bool has_dump;     /* false after a failure, when the rest may be of use */
    json_t *relations; /* see survey_relations() */
    json_t *indexes;   /* by the oid of an index or its constraint: "relation", "is_key" */
    json_t *holders; /* the roles that have every right on the database: by name, whether each is its owner */
    json_t *left_out; /* by name, the oid of each table that the script lacks on purpose */
};

/* For a subscription whose publication is in this process. */
struct pg_address survey_source_address(const struct subscription_config *config);
struct pg *survey_open_source(const struct subscription_config *config, const struct stop *stop,
                              struct error *err);

/* Tables and materialised views by name, as SQL; parents first. Each has "name", "oid", "kind", "bytes",
 * "is_logged", "is_populated", "has_heirs", "is_heir", "key" if it is partitioned, and the "root" and
 * "root_label" of its tree. A partition has "parent", "bound" and "condition". `root`, a name or an oid,
 * narrows them to one tree, unless it is NULL. */
json_t *survey_relations(struct pg *pg, const char *root, struct error *err);

/* The database's name as SQL, which the caller frees. NULL on failure. */
char *survey_name_database(struct pg *pg, struct error *err);

/* Replaces the contents. The keys of `published` are labels, and other tables are left out. */
MUST_USE bool survey_begin_source(struct survey *survey, struct pg *pg, const char *snapshot,
                                  const json_t *published, struct error *err);
/* The slow rest of that, given the target's name. It may run beside survey_target(). */
MUST_USE bool survey_finish(struct survey *survey, struct pg *pg, const char *snapshot,
                            const char *target_name, struct error *err);
/* Replaces the contents. It leaves out the same, and the keys of `let_go`: the former names of those. */
MUST_USE bool survey_target(struct survey *survey, struct pg *pg, const struct survey *source,
                            const json_t *let_go, const char *name_here, struct error *err);
void survey_free(struct survey *survey);

/* The relation that the entry is, or that it indexes or details; or NULL. */
const json_t *survey_relation(const struct survey *survey, const struct dump_entry *entry);
/* Whether changes find their rows by that index or constraint. */
bool survey_is_key(const struct survey *survey, const struct dump_entry *entry);

#endif
