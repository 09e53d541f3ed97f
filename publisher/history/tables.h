/* The history of the source's tables: what each was called and made of, so that a rule belongs to the table
 * and not to its name. It holds names only. What they mean is read from the configuration each time, so a
 * rule that is taken out of the file is gone for every table that had it. No I/O.
 *
 *   source    the source's id. In another source the oids mean nothing, and tables are known by name
 *   parts     by oid: the root of each partition or child table
 *   tables    by oid, for every other table, published or not:
 *     schema, name
 *     inherits    [{schema, name, how}]: the other names whose rules hold for it, oldest first
 *     until       it is gone, or has become a part, and had no change of its own after this LSN
 *     conflict    why it cannot be published until a person has decided. Such a history is never saved
 *     fix         what to do about that, if not to give it the same rules
 *
 * columns.h adds the names of its columns. */
#ifndef RUNNEL_HISTORY_TABLES_H
#define RUNNEL_HISTORY_TABLES_H

#include "core/base/findings.h"
#include "publisher/config.h"

/* The tables that the source has now. */
struct live_tables {
    const char *source;
    uint64_t lsn;           /* the end of its WAL, after the tables were read */
    uint64_t confirmed_lsn; /* no earlier change will be decoded again */
    json_t *parts;          /* as in a history */
    json_t *tables;         /* by oid: schema, name */
    /* By oid, for each table that history_needs_columns(): `names` by number, and whether it `was_part` of
     * another table, for all that the catalog shows. */
    json_t *columns;
};

/* Whether history_advance() needs to be given this live table's columns. */
bool history_needs_columns(const struct publication_config *config, const json_t *known, const char *source,
                           const char *oid, const json_t *table);
/* It needs those of all tables if there is one that it has not seen before. */
bool history_is_new(const json_t *known, const char *source, const char *oid);

/* The history after `known`, which may be NULL. The two share their unchanged entries, so change neither. */
json_t *history_advance(const struct publication_config *config, json_t *known,
                        const struct live_tables *live);

/* NULL for a part, and for a table that it does not know. */
json_t *history_table(const json_t *history, uint32_t oid);
/* Whether it knows this table as another root's part, or as a root of its own. */
bool history_has_elsewhere(const json_t *history, const char *oid, uint32_t root);
/* The entry as of when the table had this name, which may be a later one than the history has seen. The
 * caller releases it. `table` may be NULL, for a table with no history. */
json_t *history_as_called(json_t *table, const char *schema, const char *name);

/* The rule for an entry, with columns named as in the configuration. `operations` is never zero. It borrows
 * from the configuration and the arena. */
struct table_rule history_rule(const struct publication_config *config, const json_t *table,
                               struct arena *arena);
/* Whether the table is selected under its name, and excluded under none. */
bool history_publishes(const struct publication_config *config, const json_t *table);
/* Whether its rule keeps back a table, columns or rows that the other's would not. */
bool history_withholds_more(const struct publication_config *config, const json_t *table, const json_t *than);
/* Whether a pattern matches a present or former name of any table. */
bool history_knows_name(const json_t *history, const struct pattern *pattern);
/* Whether a pattern matches a former name of a table that still follows its rules. */
bool history_follows(const struct publication_config *config, const json_t *history,
                     const struct pattern *pattern);

/* Fails with ERROR_BLOCKING if the table has a conflict. */
MUST_USE bool history_check(const json_t *table, struct error *err);
MUST_USE bool history_check_all(const json_t *history, struct error *err);
/* Adds a warning for each table that withholds more than its present name would. */
void history_report(const struct publication_config *config, const json_t *history,
                    struct findings *findings);

#endif
