#include "agent/config/whole.h"

/* Each returns the key that is in the way, or NULL. */

static const char *find_in_policy(const struct table_policy *policy)
{
    if (policy->write != WRITE_UNSET && policy->write != WRITE_MIRROR)
        return "write";
    if (policy->dedup.rule != DEDUP_UNSET && policy->dedup.rule != DEDUP_OVERRIDE &&
        policy->dedup.rule != DEDUP_REJECT)
        return "dedup";
    if (policy->deletes == DELETES_IGNORE)
        return "deletes";
    if (policy->copy == COPY_NOTHING)
        return "copy";
    return policy->source_retention_ms != 0 ? "source_retention" : NULL;
}

static const char *find_in_subscription(const struct subscription_config *config)
{
    if (config->origin_column != NULL)
        return "origin_column";
    if (config->own == OWN_NEVER)
        return "own";
    const char *key = find_in_policy(&config->policy);
    for (size_t i = 0; key == NULL && i < config->overrides.count; i++)
        key = config->overrides.items[i].into.count > 0 ? "into"
                                                        : find_in_policy(&config->overrides.items[i].policy);
    return key;
}

static const char *find_in_publication(const struct publication_config *config)
{
    for (size_t i = 0; i < config->rules.count; i++) {
        const struct table_rule *rule = &config->rules.items[i];
        if (rule->columns.count > 0 || rule->exclude_columns.count > 0)
            return rule->columns.count > 0 ? "columns" : "exclude_columns";
        if (rule->where != NULL || rule->primary_tags.count > 0)
            return rule->where != NULL ? "where" : "primary_tags";
        if (rule->operations != 0 && rule->operations != ALL_OPERATIONS)
            return "operations";
    }
    return config->operations != ALL_OPERATIONS ? "operations" : NULL;
}

bool whole_check(const struct config *config, const struct task_config *task, struct error *err)
{
    if (task->kind != TASK_SUBSCRIPTION || task->section.subscription.schema != SCHEMA_FULL)
        return true;
    const struct task_config *publication = config_find_source(config, task);
    if (publication == NULL) {
        error_set(err, ERROR_USAGE, "\"full\" needs the publication in the same agent");
        error_hint(err,
                   "A peer's SQL is never run. Publish the source in this file, or use \"schema: tables\".");
        return false;
    }
    const char *key = find_in_subscription(&task->section.subscription);
    key = key != NULL ? key : find_in_publication(&publication->section.publication);
    if (key != NULL) {
        error_set(err, ERROR_USAGE, "\"full\" does not go together with \"%s\" as it is set", key);
        error_hint(
            err,
            "The source's constraints and views need all its rows and columns. Leave \"%s\" out, or use \"schema: tables\".",
            key);
    }
    return key == NULL;
}

static bool is_read_by_peers(const struct config *config, const struct task_config *publication)
{
    for (const struct peer_config *peer = config->peers; peer < config->peers + config->peer_count; peer++)
        for (size_t i = 0; i < peer->publications.count; i++)
            if (text_equal(peer->publications.items[i], publication->name))
                return true;
    return publication->section.offer_url != NULL;
}

void whole_note_readers(struct config *config)
{
    for (struct task_config *task = config->tasks; task < config->tasks + config->task_count; task++) {
        if (task->kind != TASK_PUBLICATION)
            continue;
        bool has_whole = false, has_other = is_read_by_peers(config, task);
        task->section.publication.is_read_by_peers = has_other;
        for (size_t i = 0; i < config->task_count; i++)
            if (task_config_reads(&config->tasks[i], task->name))
                *(config->tasks[i].section.subscription.schema == SCHEMA_FULL ? &has_whole : &has_other) =
                    true;
        task->section.publication.whole_readers = !has_whole  ? WHOLE_NONE
                                                  : has_other ? WHOLE_SOME
                                                              : WHOLE_ALL;
    }
}
