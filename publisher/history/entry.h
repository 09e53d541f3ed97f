/* What the files of this folder share about the entries of tables.h. Private to publisher/history. */
#ifndef RUNNEL_HISTORY_ENTRY_H
#define RUNNEL_HISTORY_ENTRY_H

#include "publisher/history/tables.h"
#include "publisher/rules.h"

/* How a table came by the rules of another name. These are stored. */
#define RENAMED "renamed"
#define DETACHED "detached"
#define SWAPPED "swapped"
#define ALIKE "alike"

static inline const char *schema_of(const json_t *named)
{
    return text_field(named, "schema");
}

static inline const char *name_of(const json_t *named)
{
    return text_field(named, "name");
}

static inline struct label label_of(const json_t *named)
{
    return name_label(schema_of(named), name_of(named));
}

static inline bool is_called(const json_t *named, const char *schema, const char *name)
{
    return text_equal(name_of(named), name) && text_equal(schema_of(named), schema);
}

static inline json_t *inherited(const json_t *table)
{
    return json_object_get(table, "inherits");
}

static inline bool is_gone(const json_t *table)
{
    return json_object_get(table, "until") != NULL;
}

static inline struct table_rule own_rule(const struct publication_config *config, const json_t *named)
{
    return rules_for(config, schema_of(named), name_of(named));
}

/* Returns the first of the inherited names that withholds more than the table's own, or NULL. */
const json_t *entry_find_rule(const struct publication_config *config, const json_t *table,
                              struct table_rule *rule, struct arena *arena);
bool entry_has_rules(const struct publication_config *config, const json_t *table);
/* It replaces the list, which other entries may share. A name that is there moves to its end. */
void entry_inherit_name(json_t *table, const json_t *named, const char *how);
/* Its place among the table's own former names, or SIZE_MAX. */
size_t entry_find_former_name(const json_t *table, const char *schema, const char *name);
/* A new entry. `table` may be NULL. */
json_t *entry_rename(json_t *table, const char *schema, const char *name);

#endif
