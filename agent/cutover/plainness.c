#include "agent/cutover/plainness.h"

#include "publisher/history/tables.h"
#include "subscriber/policy.h"

struct setting_in_use {
    bool is_used;
    const char *what;
};

static void refuse_each(const struct setting_in_use *settings, size_t count, const char *subject,
                        struct findings *findings)
{
    for (size_t i = 0; i < count; i++) {
        if (!settings[i].is_used)
            continue;
        struct error err;
        error_set(&err, ERROR_BLOCKING, "%s is no plain mirror: it has %s", subject, settings[i].what);
        error_hint(&err, "Take that out of the configuration, and let the target catch up.");
        findings_add_problem(findings, "target", &err, NULL);
    }
}

static void check_table(const struct pair *pair, const json_t *history, const struct table_definition *table,
                        struct findings *findings)
{
    struct arena arena = {0};
    json_t *called = history_as_called(history_table(history, table->oid), table->schema, table->name);
    struct table_rule rule = history_rule(&pair->publication.section.publication, called, &arena);
    json_decref(called);
    struct placement placement =
        policy_for(&pair->subscription.section.subscription, table->schema, table->name);
    enum dedup_rule dedup = placement.policy.dedup.rule;
    bool keeps_all =
        dedup == DEDUP_KEEP || dedup == DEDUP_REJECT ||
        (dedup == DEDUP_OVERRIDE && !policy_key(&arena, table, &placement.policy.dedup).may_repeat);
    const struct setting_in_use settings[] = {
        {rule.where != NULL, "a filter, \"where\""},
        {rule.tag_table.count > 0, "a \"tag_table\", which leaves out the series that are not in it"},
        {rule.columns.count + rule.exclude_columns.count > 0, "a list of \"columns\" or \"exclude_columns\""},
        {table->operations != ALL_OPERATIONS, "only some \"operations\""},
        {!text_equal(name_label(placement.schema, placement.name).text, table->label),
         "another name, \"into\""},
        {!keeps_all, "a \"dedup\" rule that collapses rows"},
        {placement.policy.deletes == DELETES_IGNORE &&
             pair->subscription.section.subscription.policy.deletes != DELETES_IGNORE,
         "\"deletes: ignore\""},
        {placement.policy.write != WRITE_MIRROR, "another \"write\" mode"},
        {placement.policy.copy == COPY_NOTHING, "\"copy: false\""},
        {placement.policy.source_retention_ms != 0 && table->time[0] != '\0', "a \"source_retention\""},
    };
    refuse_each(settings, COUNT_OF(settings), table->label, findings);
    arena_free(&arena);
}

static bool has_idle_override(const struct subscription_config *subscription, const struct schema *schema)
{
    for (size_t n = 0; n < subscription->overrides.count; n++) {
        bool is_used = false;
        for (size_t i = 0; i < schema->table_count; i++)
            is_used |= patterns_match(&subscription->overrides.items[n].name, schema->tables[i].schema,
                                      schema->tables[i].name);
        if (!is_used)
            return true;
    }
    return false;
}

void plainness_check(const struct pair *pair, const struct publisher_survey *survey,
                     struct findings *findings)
{
    const struct subscription_config *subscription = &pair->subscription.section.subscription;
    const struct setting_in_use settings[] = {
        {subscription->origin_column != NULL, "an \"origin_column\""},
        {subscription->policy.deletes == DELETES_IGNORE, "\"deletes: ignore\""},
        {has_idle_override(subscription, survey->schema),
         "an override that matches no table, and may follow a renamed one"},
    };
    refuse_each(settings, COUNT_OF(settings), subscription->name, findings);
    for (size_t i = 0; i < survey->schema->table_count; i++)
        check_table(pair, survey->history, &survey->schema->tables[i], findings);
}
