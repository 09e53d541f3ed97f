/* The catalog: what the publisher knows of the selected tables, as a JSON object.
 *
 *   publications  the oids of the two PostgreSQL publications, or "" if either is missing
 *   slot          its name
 *   sends_oids    changes since have named their tables by oid too, which the first release did not
 *   has_upstream  the source is a target too
 *   has_children_apart  a table that inherits from another is published as one of its own
 *   options       changes when either is altered
 *   types         enum labels and composites' fields, by id
 *   type_forms    by oid, a hash of each of the users' types: its name, its fields' names and its constraints
 *   objects       for readers with `schema: full`: changes when any object does
 *   activity      per leaf: its file, its TOAST table, the oids of its keys, and a hash of its columns'
 * versions writes        by label, for each table that needs updates and has a leaf that does not publish
 * them: how many updates and deletes the statistics count there. This is not remembered history       what
 * the source's tables were called and made of; see history/tables.h early_writers  transactions whose changes
 * the publications missed; see snapshot/writers.h exclusions    those of the configuration; see
 * misspellings.h tables        by label: oid, schema, name, version, columns, has_own_types, and rules the
 * digest of what the configuration says about it is_filtered only some of its rows are published filter_reads
 * the numbers of its columns that its filter reads tag_table   the label of the table whose tags its filter
 * reads, if any upstream    changes when the lineage of the rows that it is given does is_hidden   it is not
 * selected, and is here only as a tag table only_grows  nobody needs its updates and deletes wants_identity
 * its leaves are to get one if they have none; see identities.h members     by oid: the root and all that
 * descends from it retired     by oid: leaves that were dropped or detached, and the LSN `until` which they
 * were members. One that `was_truncated` went with its rows, so the target has none to keep
 *
 * timescale.h and batches.h add fields for hypertables, and refusals.h for tables that cannot be read whole.
 *
 * A caller may set and delete the keys of a catalog and of its "tables". What is below is shared with the
 * other catalogs in the process (core/base/json_pool.h), but for the partitions of a live one.
 *
 * The last one that the watch saw is remembered in the comment on the PostgreSQL publication. There it
 * commits together with the notices that it gave rise to, follows a failover, and outlives the state folder.
 */
#ifndef RUNNEL_CATALOG_H
#define RUNNEL_CATALOG_H

#include "core/base/findings.h"
#include "core/pg/query.h"
#include "publisher/binding.h"

/* The `object` of the warning about a table that is selected, but writes no WAL. */
#define CATALOG_UNLOGGED "unlogged"

#define CATALOG_VERSION 1

/* The value of "publications", given their names as $1 and $2. */
#define SQL_PUBLICATION_OIDS                                                                                 \
    "(SELECT string_agg(oid::text, ' ' ORDER BY pubname) FROM pg_publication WHERE pubname IN ($1, $2) HAVING count(*) = 2)"

/* The oid of the entry for the pg_class row `c` in the publication with that name, or zero. */
#define SQL_PUBLISHED_BY(name)                                                                               \
    "coalesce((SELECT oid::int8 FROM pg_publication_rel WHERE prrelid = c.oid"                               \
    " AND prpubid = (SELECT oid FROM pg_publication WHERE pubname = " name ")), 0)"

/* Whether the pg_inherits row `i` makes a table a part of another. `apart` is from catalog_keeps_apart(). */
#define SQL_MAKES_PART(apart)                                                                                \
    "(NOT " apart "::bool OR EXISTS (SELECT FROM pg_class k WHERE k.oid = i.inhrelid"                        \
    " AND (k.relispartition OR " SQL_IS_CHUNK("k") ")))"

/* Whether the pg_class row `c` is a user's table, and no part of another. */
#define SQL_IS_ROOT(apart)                                                                                   \
    "c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384 AND c.relnamespace NOT IN"       \
    " (SELECT oid FROM pg_namespace WHERE nspname IN ('runnel', 'information_schema', 'pg_catalog'))"        \
    " AND NOT EXISTS (SELECT FROM pg_inherits i WHERE inhrelid = c.oid AND " SQL_MAKES_PART(apart) ")"

/* The updates and deletes that the statistics count for a leaf. */
#define SQL_WRITES(oid) "pg_stat_get_tuples_updated(" oid ") + pg_stat_get_tuples_deleted(" oid ")"

/* As a parameter: whether a table that inherits from another is published as one of its own. */
const char *catalog_keeps_apart(const struct publication_config *config);

/* For an entry of the history. False for a hidden table. */
bool catalog_selects(const struct publication_config *config, const json_t *history);
/* The history's entry for an object with an oid, a schema and a name, as of that name. The caller releases
 * it. */
json_t *catalog_history_of(const json_t *catalog, const json_t *table);

/* The live catalog, without bounds or retired leaves. Its history goes on from that of `known`, an earlier
 * one, which may be JSON's null. `findings`, if given, learns of selected tables that cannot be published and
 * of patterns that match nothing. It reads again if a table is moved or dropped under it. */
json_t *catalog_read(struct pg *pg, const struct publication_config *config, const struct source_names *names,
                     const json_t *known, struct findings *findings, struct error *err);
/* The same, going on from the one that is remembered. */
json_t *catalog_read_after_recall(struct pg *pg, const struct publication_config *config,
                                  const struct source_names *names, struct findings *findings,
                                  struct error *err);

/* Sets "bound" and "is_empty" of a partition that has no "bound" yet, and leaves a root alone. It needs a
 * brief lock on it. One that has gone meanwhile gets the bound "", which is for one that is not known. */
MUST_USE bool catalog_inspect_member(struct pg *pg, const char *oid, json_t *member, struct error *err);

/* Empties the bounds, of members and retired leaves, that read a withheld column. */
void catalog_withhold_bounds(json_t *catalog, const struct publication_config *config);

/* Differs between any two writings of the remembered catalog. */
struct catalog_stamp {
    char text[32];
};

MUST_USE bool catalog_read_stamp(struct pg *pg, const struct source_names *names, struct catalog_stamp *stamp,
                                 struct error *err);
/* JSON's null if nothing is remembered. */
json_t *catalog_recall(struct pg *pg, const struct source_names *names, struct error *err);
MUST_USE bool catalog_remember(struct pg *pg, const struct source_names *names, const json_t *catalog,
                               struct error *err);

/* The table's entry as one whose fields and members may be changed, or NULL. The former entry may be freed.
 */
json_t *catalog_edit_table(json_t *catalog, const char *label);
/* The oids of its tables, as an array's text. The caller frees it. */
NEVER_NULL char *catalog_root_oids(const json_t *catalog);
/* The `attgenerated` of the generated columns that this server sends with changes, or "" if it sends none. */
const char *catalog_sent_generated(const struct pg *pg);

/* Whether the array under `key` has this name. */
bool field_lists(const json_t *object, const char *key, const char *name);
json_t *table_root(const json_t *table);
/* Only such a table has bounds, in its members or its retired leaves. */
bool table_has_had_parts(const json_t *table);
/* Whether it holds rows that reach the WAL. */
bool member_is_leaf(const json_t *member);
/* Whether it is a leaf that counts in the catalog's "writes". */
bool member_has_unsent_writes(const json_t *table, const json_t *member);
void catalog_add_writes(json_t *catalog, const char *label, int64_t count);
struct label member_label(const json_t *member);

#endif
