/* What the configuration says about one name of a table. Where several entries match it, each key comes from
 * the last that names it exactly and sets that key, or else from the last pattern that does.
 *
 * A table also keeps the rules of other names. To decide what is published, ask history/tables.h. */
#ifndef RUNNEL_RULES_H
#define RUNNEL_RULES_H

#include "core/base/text.h"
#include "publisher/config.h"

/* It borrows from the configuration. `name` is empty, and a key that no entry sets is zero. */
struct table_rule rules_for(const struct publication_config *config, const char *schema, const char *table);
/* Whether `tables` selects it, whatever `exclude_tables` says. */
bool rules_select(const struct publication_config *config, const char *schema, const char *table);
/* Whether `tables` has it without a wildcard. */
bool rules_name_exactly(const struct publication_config *config, const char *schema, const char *table);
/* Whether it is excluded, or has an entry with more than a name. */
bool rules_cover(const struct publication_config *config, const char *schema, const char *table);
/* Whether any entry names it as its tag table. */
bool rules_need_tags_of(const struct publication_config *config, const char *schema, const char *table);
/* Whether its `columns` or `exclude_columns` come from an entry that names it exactly. */
bool rules_list_columns_of(const struct publication_config *config, const char *schema, const char *table);

/* Makes `rule` withhold what `other` does too, and takes the keys that describe a table from `other` where
 * `rule` lacks them. Returns whether `rule` now withholds more tables, columns or rows. */
bool rules_tighten(struct table_rule *rule, const struct table_rule *other, struct arena *arena);

/* Whether it has `where` or a tag table. */
bool rules_filter_rows(const struct table_rule *rule);
/* Whether some table has a `peer_column`. */
bool rules_part_peers(const struct publication_config *config);
/* The same names, borrowed. */
struct names rules_names(const struct name_list *list);
/* Adds a borrowed name to a borrowed list, unless it is there. */
void rules_add_name(struct name_list *list, const char *name, struct arena *arena);
/* Whether `columns` and `exclude_columns` let a column of this name through. */
bool rules_publish_column(const struct table_rule *rule, const char *column);
/* The columns that `where` reads, as configured. */
struct names rules_filtered_columns(const struct table_rule *rule, struct arena *arena);
/* Whether any key but `exclude_columns` has this column. */
bool rules_use_column(const struct table_rule *rule, const char *column);
/* The same for equal rules; "" for one that says nothing. */
struct short_text rules_digest(const struct table_rule *rule);

#endif
