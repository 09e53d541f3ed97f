/* What the configuration says about one table. Where several entries match it, each key comes from the last
 * that names it exactly and sets that key, or else from the last pattern that does. */
#ifndef RUNNEL_RULES_H
#define RUNNEL_RULES_H

#include "core/base/text.h"
#include "publisher/config.h"

/* It borrows from the configuration. `operations` is never zero, and `name` is empty. */
struct table_rule rules_for(const struct publication_config *config, const char *schema, const char *table);
/* Whether any entry names it as its tag table. */
bool rules_need_tags_of(const struct publication_config *config, const char *schema, const char *table);
/* Whether its `columns` or `exclude_columns` come from an entry that names it exactly. */
bool rules_list_columns_of(const struct publication_config *config, const char *schema, const char *table);
/* Whether it has `where` or a tag table. */
bool rules_filter_rows(const struct table_rule *rule);
/* The same names, borrowed. */
struct names rules_names(const struct name_list *list);
/* Whether `columns` and `exclude_columns` let this column through. */
bool rules_publish_column(const struct table_rule *rule, const char *column);
/* The same for equal rules; "" for one that says nothing. */
struct short_text rules_digest(const struct table_rule *rule);

#endif
