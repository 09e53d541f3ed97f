/* The history of a table's columns, so that a rule belongs to the column and not to its name. No I/O.
 *
 * The entry of a table that has rules, or is a tag table, holds:
 *
 *   column_names   by number: the name of each column that it has
 *   former_names   by number, for a column that was renamed or dropped: each name that it had, with flags
 * that say what the rule made of that name. A column that takes the name of a withheld one is given that
 *                  one's too, as changes under the name may be either's */
#ifndef RUNNEL_HISTORY_COLUMNS_H
#define RUNNEL_HISTORY_COLUMNS_H

#include "core/change/shape.h"
#include "publisher/config.h"

/* Brings an entry's columns up to `names`, which has the table's present ones by number. It replaces the
 * entry's two fields, and changes neither in place. */
void columns_advance(json_t *table, const struct table_rule *rule, json_t *names);
/* Gives the columns of a new table the former names of their namesakes in the table that it was made of. */
void columns_inherit(json_t *table, const json_t *origin);
/* Whether any has or had this name. */
bool columns_know_name(const json_t *table, const char *name);
/* Whether any was renamed or dropped. */
bool columns_have_changed(const json_t *table);
/* Whether the entry has columns of exactly these names, in any order. */
bool columns_are_alike(const json_t *table, json_t *names);

/* Whether the column with this number is published. */
bool columns_publish(const json_t *table, const struct table_rule *rule, const char *number);
/* The present name of the column that the configuration calls so. */
NEVER_NULL const char *columns_present_name(const json_t *table, const char *configured);
/* An array with the numbers of the table's own columns that its filter reads. The caller releases it. */
json_t *columns_filtered(const json_t *table, const struct table_rule *rule);
/* Rewrites all keys of the rule but `where` to the columns' present names. The other functions here take the
 * rule as it was configured. */
void columns_rename_in_rule(const json_t *table, struct table_rule *rule, struct arena *arena);
/* A column that is withheld only for a `former` name, or NULL. */
const char *columns_find_inherited(const json_t *table, const struct table_rule *rule, const char **former);

/* These fail with ERROR_BLOCKING where only a person can say which column is meant: a withheld column has
 * taken the name of a published one, or another has taken the name of one that `where` reads. */
MUST_USE bool columns_check_displaced(const json_t *table, const struct table_rule *rule, struct error *err);
MUST_USE bool columns_check_filtered(const json_t *table, const char *configured, struct error *err);

/* Likewise where a name that the rule read in its tag table stands for another column than at the last look.
 * Each pair has an entry as it was then, or NULL, and as it is. */
struct entry_pair {
    const json_t *before;
    const json_t *now;
};
MUST_USE bool columns_check_tags(struct entry_pair table, struct entry_pair tags,
                                 const struct table_rule *rule, struct error *err);

/* Whether a partition's bound reads only published columns. Another would tell of a withheld one's name and
 * values, and mean nothing to a subscriber. */
bool columns_publish_bound(const json_t *table, const struct table_rule *rule, const char *bound);

/* What a change's columns are, given that it carries their names of the time and no numbers. */
struct column_match {
    const char **numbers; /* for each: its number, or NULL if that is not known */
    bool is_in_order;     /* those that the leaf still has are in its order, and none is missing in between */
    bool may_hide_one;    /* a name that nobody has seen may stand for a column that the leaf has */
};

/* `leaf` is an array with the present names of the columns that the leaf sends. Without history, `table` is
 * NULL. */
struct column_match columns_match(const json_t *table, const json_t *leaf, const struct shape *sent,
                                  struct arena *arena);
/* Whether the rule has a list of `columns`, or the table has ever had a column that it withholds. */
bool columns_are_guarded(const json_t *table, const struct table_rule *rule);

#endif
