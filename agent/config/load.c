#include "agent/config/load.h"

#include "agent/config/kafka_keys.h"
#include "agent/config/network.h"
#include "agent/config/section.h"
#include "agent/config/whole.h"
#include "core/base/memory.h"
#include "feed/http/tls.h"

#include <stdlib.h>

#define PEERS "peers"

struct loading {
    struct config *config;
    const char *path;
    const struct node *root;
};

static bool check_slot(const struct config *config, const struct task_config *task, struct error *err)
{
    const struct publication_config *mine = &task->section.publication;
    for (const struct task_config *earlier = config->tasks; earlier < task; earlier++) {
        const struct publication_config *other = &earlier->section.publication;
        if (other->slot != NULL && text_equal(other->slot, mine->slot) &&
            text_equal(other->source, mine->source)) {
            error_set(err, ERROR_USAGE, "slot: publication \"%s\" already uses \"%s\" on the same source",
                      other->name, mine->slot);
            error_hint(err, "Give each publication a slot of its own.");
            return false;
        }
    }
    return true;
}

static bool check_task(const struct config *config, const struct task_config *task, const struct entry *named,
                       struct error *err)
{
    const struct option *missing = options_missing(task_kind_scope(task->kind), &task->section);
    if (missing != NULL) {
        error_set(err, ERROR_USAGE, "%s \"%s\" lacks the key \"%s\"", task_kind_name(task->kind), task->name,
                  missing->key);
        error_hint(err, "Add it, indented under \"%s:\". %s", task->name, missing->help);
        return section_fail_at(named->line, err);
    }
    for (const struct entry *entry = named->value->entries; task->kind == TASK_SUBSCRIPTION && entry != NULL;
         entry = entry->next)
        if (!kafka_keys_check(&task->section.subscription, entry->key, err))
            return section_fail_at_key(named->value, entry->key, entry->line, err);
    const char *key = NULL;
    if (!network_check_task(config, task, document_find(named->value, "deletes") != NULL, &key, err))
        return section_fail_at_key(named->value, key, named->line, err);
    if (!whole_check(config, task, err))
        return section_fail_at_key(named->value, "schema", named->line, err);
    const struct entry *slot = document_find(named->value, "slot");
    return slot == NULL || check_slot(config, task, err) || section_fail_at(slot->line, err);
}

static bool check_named(const struct entry *named, const char *noun, enum option_scope scope,
                        struct error *err)
{
    if (!value_task_name(named->key, err))
        return section_fail_at(named->line, err);
    char what[96];
    text_format(what, sizeof what, "%s \"%s\"", noun, named->key);
    if (section_check_map(named->value, what, err))
        return true;
    if (option_find(scope, named->key) != NULL)
        error_hint(err, "Put a name of your choice under \"%ss:\", and indent \"%s\" under that name.", noun,
                   named->key);
    return false;
}

static bool read_task(const struct loading *loading, enum task_kind kind, const struct entry *named,
                      struct error *err)
{
    enum option_scope scope = task_kind_scope(kind);
    if (!check_named(named, task_kind_name(kind), scope, err))
        return false;
    struct task_config *task = config_add(loading->config, kind, named->key);
    if (!section_read(scope, &task->section, named->value, err) ||
        !section_load_files(scope, &task->section, named->value, loading->path, err))
        return false;
    task_config_complete(task);
    config_note_source(loading->config, task);
    return check_task(loading->config, task, named, err);
}

static bool read_publication(const struct loading *loading, const struct entry *named, struct error *err)
{
    return read_task(loading, TASK_PUBLICATION, named, err);
}

static bool read_subscription(const struct loading *loading, const struct entry *named, struct error *err)
{
    struct config *config = loading->config;
    if (!read_task(loading, TASK_SUBSCRIPTION, named, err))
        return false;
    if (config->tasks[config->task_count - 1].section.subscription.is_of_fleet)
        config_expand_fleet(config);
    return true;
}

static bool read_peer(const struct loading *loading, const struct entry *named, struct error *err)
{
    struct config *config = loading->config;
    const char *key = NULL;
    if (!check_named(named, "peer", SCOPE_PEER, err))
        return false;
    struct peer_config *peer = ARRAY_PUSH(config->peers, config->peer_count);
    peer->name = memory_string(named->key);
    if (!section_read(SCOPE_PEER, peer, named->value, err) ||
        !section_load_files(SCOPE_PEER, peer, named->value, loading->path, err))
        return false;
    peer_config_complete(peer);
    return network_check_peer(config, peer, &key, err) ||
           section_fail_at_key(named->value, key, named->line, err);
}

static bool read_each(const struct loading *loading, const char *key,
                      bool (*read)(const struct loading *, const struct entry *, struct error *),
                      struct error *err)
{
    const struct entry *all = document_find(loading->root, key);
    if (all == NULL)
        return true;
    bool ok = section_check_map(all->value, key, err);
    for (const struct entry *named = all->value->entries; ok && named != NULL; named = named->next)
        ok = read(loading, named, err);
    return ok;
}

static bool is_read_first(const char *key, enum config_extent extent)
{
    /* Their variables may be set only where the agent runs. */
    static const char *const agents_own[] = {
        "listen", "tls", "metrics_listen", "metrics_token", "metrics_token_file", "alerts", "log_format"};
    for (size_t i = 0; extent == CONFIG_STATE_ONLY && i < COUNT_OF(agents_own); i++)
        if (text_equal(key, agents_own[i]))
            return false;
    return !text_equal(key, task_kind_plural(TASK_PUBLICATION)) &&
           !text_equal(key, task_kind_plural(TASK_SUBSCRIPTION)) && !text_equal(key, PEERS);
}

/* A fleet may have no peers yet, and so no tasks. */
static bool check_not_empty(const struct loading *loading, struct error *err)
{
    const struct entry *subscriptions = document_find(loading->root, task_kind_plural(TASK_SUBSCRIPTION));
    if (loading->config->task_count > 0 || (subscriptions != NULL && subscriptions->value->entries != NULL))
        return true;
    error_set(err, ERROR_USAGE, "it has no publications and no subscriptions");
    error_hint(err, "\"runnel help reference\" shows an example.");
    return false;
}

static bool read_root(const struct loading *loading, enum config_extent extent, struct error *err)
{
    const struct node *root = loading->root;
    const char *key = NULL;
    options_preset(SCOPE_FILE, loading->config);
    bool ok = section_check_map(root, "the file", err);
    for (const struct entry *entry = root->entries; ok && entry != NULL; entry = entry->next)
        ok = !is_read_first(entry->key, extent) || section_read_key(SCOPE_FILE, loading->config, entry, err);
    if (!ok || extent == CONFIG_STATE_ONLY)
        return ok;
    if (!section_load_files(SCOPE_FILE, loading->config, root, loading->path, err))
        return false;
    if (loading->config->listener.cert.text != NULL &&
        !tls_check_current(loading->config->listener.cert.text, err))
        findings_add_warning(&loading->config->warnings, "source", err, NULL);
    return ((network_check_listener(loading->config, &key, err) &&
             network_check_monitoring(loading->config, document_find(root, "alerts") != NULL, &key, err)) ||
            section_fail_at_key(root, key, root->line, err)) &&
           read_each(loading, task_kind_plural(TASK_PUBLICATION), read_publication, err) &&
           read_each(loading, PEERS, read_peer, err) &&
           read_each(loading, task_kind_plural(TASK_SUBSCRIPTION), read_subscription, err) &&
           check_not_empty(loading, err);
}

bool config_parse_file(struct config *config, struct bytes text, const char *path, enum config_extent extent,
                       struct error *err)
{
    struct arena arena = {0};
    struct loading loading = {config, path, document_parse(text, path, &arena, err)};
    bool ok = loading.root != NULL && read_root(&loading, extent, err);
    arena_free(&arena);
    if (ok)
        whole_note_readers(config);
    else
        config_free(config);
    return ok;
}

bool config_parse(struct config *config, struct bytes text, enum config_extent extent, struct error *err)
{
    return config_parse_file(config, text, "", extent, err);
}

bool config_load(struct config *config, const char *path, enum config_extent extent, struct error *err)
{
    struct buffer text = {0};
    bool ok = files_read(path, DOCUMENT_MAX_BYTES, &text, err);
    if (ok && !(ok = config_parse_file(config, buffer_bytes(&text), path, extent, err)))
        error_context(err, "%s", path);
    buffer_free(&text);
    char *written = config->state;
    if (written != NULL)
        config->state = files_resolve(written, path);
    free(written);
    return ok;
}
