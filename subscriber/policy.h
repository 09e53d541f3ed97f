/* What the configuration says about one table. Where several overrides match it, each key comes from the last
 * that names it exactly and sets that key, or else from the last pattern that does. */
#ifndef RUNNEL_POLICY_H
#define RUNNEL_POLICY_H

#include "core/change/schema.h"
#include "feed/kafka/address.h"
#include "subscriber/config.h"

#define DELETED_AT "_deleted_at"
#define VALID_FROM "_valid_from"
#define VALID_TO "_valid_to"

/* The names borrow from the arguments. */
struct placement {
    struct table_policy policy; /* nothing is unset */
    const char *schema;         /* on the target */
    const char *name;
    const char *pulled_from; /* the URL of another agent, or NULL */
};

/* By that name alone. The target state knows better: see target_state_placement(). */
struct placement policy_for(const struct subscription_config *config, const char *schema, const char *table);

/* For a table that had other names, the oldest first. It has the rules of the first. Those of each later name
 * hold where they keep more rows, and the last `into` does. A former name whose overrides a person has taken
 * away counts no more, nor does the `into` of one with "has_left". */
struct placement policy_follow(const struct subscription_config *config, const json_t *former_names,
                               const char *schema, const char *table);
/* An item of that list. */
json_t *policy_former_name(const struct subscription_config *config, const char *schema, const char *table);
/* Whether the same overrides match both names. */
bool policy_treats_alike(const struct subscription_config *config, const char *schema, const char *table,
                         const char *other_schema, const char *other_table);
/* Whether its `into` names a table, rather than only a schema. */
bool policy_names_table(const struct subscription_config *config, const char *schema, const char *table);
bool policy_is_used(const struct override *override, const json_t *former_names, const char *schema,
                    const char *table);

/* The warning for an override that matches no table. */
void policy_describe_idle(const struct override *override, struct error *warning);

/* The configuration's `is_of_fleet`. In a test build, RUNNEL_AS_FLEET makes a fleet of local subscriptions.
 */
bool policy_is_of_fleet(const struct subscription_config *config);

/* As the target state stores them: both are "" where tables are not shared. */
const char *policy_origin_column(const struct subscription_config *config);
const char *policy_origin(const struct subscription_config *config);
/* That it reads, or "". */
const char *policy_topic(const struct subscription_config *config);

/* For the topic that it reads or writes, whose URL is its `from` or its `target`. */
struct kafka_settings policy_kafka(const struct subscription_config *config, const char *url);

/* The column that is set once a row is no longer current, or NULL where such a row is deleted. */
const char *policy_end_column(enum write_mode write);
bool policy_is_own_column(enum write_mode write, const char *name);

struct dedup_key {
    struct names columns;
    bool may_repeat;       /* on the source */
    bool passes_over_tags; /* which a stated rule would go by */
};
/* The primary tags and the time where both are set, else the table's key. Rows are looked up by it. */
struct dedup_key policy_series_key(struct arena *arena, const struct table_definition *table);
/* What `dedup` goes by: that too, but without a stated rule never a key that the source may repeat. */
struct dedup_key policy_key(struct arena *arena, const struct table_definition *table,
                            const struct dedup *dedup);

#endif
