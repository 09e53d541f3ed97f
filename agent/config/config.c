#include "agent/config/config.h"

#include "core/base/memory.h"
#include "core/base/nearest.h"
#include "core/base/text.h"
#include "feed/kafka/address.h"
#include "subscriber/subscription.h"

#include <stdlib.h>

const char *task_kind_name(enum task_kind kind)
{
    return kind == TASK_PUBLICATION ? "publication" : "subscription";
}

const char *task_kind_plural(enum task_kind kind)
{
    return kind == TASK_PUBLICATION ? "publications" : "subscriptions";
}

enum task_kind task_kind_opposite(enum task_kind kind)
{
    return kind == TASK_PUBLICATION ? TASK_SUBSCRIPTION : TASK_PUBLICATION;
}

enum option_scope task_kind_scope(enum task_kind kind)
{
    return kind == TASK_PUBLICATION ? SCOPE_PUBLICATION : SCOPE_SUBSCRIPTION;
}

const char *task_kind_url_key(enum task_kind kind)
{
    return kind == TASK_PUBLICATION ? "source" : "target";
}

const char *token_text(const struct token *token)
{
    return token->text != NULL ? token->text : token->file.text;
}

struct task_name task_name_split(const char *name)
{
    const char *slash = strchr(name, '/');
    struct task_name split = {.peer = slash != NULL ? slash + 1 : NULL};
    text_format(split.own, sizeof split.own, "%.*s", (int)strcspn(name, "/"), name);
    return split;
}

bool task_name_covers(const char *reference, const char *name)
{
    return text_equal(reference, name) || text_equal(reference, task_name_split(name).own);
}

static void start_empty(struct task_config *task, enum task_kind kind, const char *name)
{
    memset(task, 0, sizeof *task);
    task->kind = kind;
    task->name = memory_string(name);
    if (kind == TASK_PUBLICATION)
        task->section.publication.name = task->name;
    else
        task->section.subscription.name = task->name;
}

void task_config_init(struct task_config *task, enum task_kind kind, const char *name)
{
    start_empty(task, kind, name);
    options_preset(task_kind_scope(kind), &task->section);
    task_config_complete(task);
}

void task_config_complete(struct task_config *task)
{
    struct subscription_config *subscription = &task->section.subscription;
    const char *peer = task_name_split(task->name).peer;
    struct error err;
    if (task->kind == TASK_PUBLICATION) {
        task->section.publication.offer_url = task->section.offer_url;
        return;
    }
    subscription->from = task->section.from.count > 0 ? task->section.from.items[0] : NULL;
    if (subscription->from != NULL && !address_parse(subscription->from, &task->feed, &err))
        abort();
    subscription->is_remote = task->feed.kind != FEED_LOCAL;
    subscription->is_pulled = task->feed.kind == FEED_PULL;
    subscription->is_of_fleet = text_equal(task->feed.peer, EVERY_PEER);
    if (peer != NULL)
        text_copy(task->feed.peer, sizeof task->feed.peer, peer);
    free(task->origin);
    subscription->origin = task->origin =
        memory_string(task->feed.peer[0] != '\0' ? task->feed.peer : task->name);
}

void task_config_set_source(struct task_config *task, const char *url,
                            const struct name_list *password_command)
{
    if (url == NULL)
        return;
    task->section.subscription.source = task->source = memory_string(url);
    name_list_add_all(&task->section.subscription.source_password_command, password_command);
}

static void copy_as(struct task_config *into, const struct task_config *task, const char *name)
{
    start_empty(into, task->kind, name);
    options_copy(task_kind_scope(task->kind), &into->section, &task->section);
    task_config_complete(into);
    task_config_set_source(into, task->source, &task->section.subscription.source_password_command);
    if (task->kind != TASK_PUBLICATION)
        return;
    into->section.publication.whole_readers = task->section.publication.whole_readers;
    into->section.publication.is_read_by_peers = task->section.publication.is_read_by_peers;
    into->section.publication.is_quiet = task->section.publication.is_quiet;
}

void task_config_copy(struct task_config *into, const struct task_config *task)
{
    copy_as(into, task, task->name);
}

void task_config_free(struct task_config *task)
{
    options_free(task_kind_scope(task->kind), &task->section);
    if (task->source != NULL)
        name_list_free(&task->section.subscription.source_password_command);
    free(task->source);
    free(task->origin);
    free(task->name);
    memset(task, 0, sizeof *task);
}

bool task_config_equal(const struct task_config *a, const struct task_config *b)
{
    return a->kind == b->kind && text_equal(a->name, b->name) && text_same(a->source, b->source) &&
           (a->source == NULL || name_list_equal(&a->section.subscription.source_password_command,
                                                 &b->section.subscription.source_password_command)) &&
           (a->kind != TASK_PUBLICATION ||
            a->section.publication.whole_readers == b->section.publication.whole_readers) &&
           options_equal(task_kind_scope(a->kind), &a->section, &b->section);
}

const char *task_config_url(const struct task_config *task)
{
    return task->kind == TASK_PUBLICATION ? task->section.publication.source
                                          : task->section.subscription.target;
}

bool task_config_has_database(const struct task_config *task)
{
    return task->kind == TASK_PUBLICATION || subscription_has_database(&task->section.subscription);
}

bool task_config_set_url(struct task_config *task, const char *url, struct error *err)
{
    const struct option *option = option_find(task_kind_scope(task->kind), task_kind_url_key(task->kind));
    return option_set(option, &task->section, url, err);
}

bool task_config_reads(const struct task_config *task, const char *publication)
{
    return task->kind == TASK_SUBSCRIPTION && task->feed.kind == FEED_LOCAL &&
           text_equal(task->feed.publication, publication);
}

bool task_config_is_sibling(const struct task_config *a, const struct task_config *b)
{
    return task_name_split(a->name).peer != NULL &&
           text_equal(task_name_split(a->name).own, task_name_split(b->name).own) && a->kind == b->kind;
}

void peer_config_complete(struct peer_config *peer)
{
    if (peer->token != NULL)
        *ARRAY_PUSH(peer->tokens.items, peer->tokens.count) = memory_string(peer->token);
    for (size_t i = 0; i < peer->token_files.count; i++)
        *ARRAY_PUSH(peer->tokens.items, peer->tokens.count) = memory_string(peer->token_files.items[i].text);
}

void peer_config_free(struct peer_config *peer)
{
    options_free(SCOPE_PEER, peer);
    name_list_free(&peer->tokens);
    free(peer->name);
}

const struct peer_config *config_find_peer(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->peer_count; i++)
        if (text_equal(config->peers[i].name, name))
            return &config->peers[i];
    return NULL;
}

void config_free(struct config *config)
{
    for (size_t i = 0; i < config->task_count; i++)
        task_config_free(&config->tasks[i]);
    free(config->tasks);
    for (size_t i = 0; i < config->peer_count; i++)
        peer_config_free(&config->peers[i]);
    free(config->peers);
    findings_free(&config->warnings);
    options_free(SCOPE_FILE, config);
    *config = (struct config){0};
}

struct task_config *config_add(struct config *config, enum task_kind kind, const char *name)
{
    struct task_config *task = ARRAY_PUSH(config->tasks, config->task_count);
    task_config_init(task, kind, name);
    return task;
}

struct task_config *config_find(const struct config *config, enum task_kind kind, const char *name)
{
    for (size_t i = 0; i < config->task_count; i++)
        if (config->tasks[i].kind == kind && text_equal(config->tasks[i].name, name))
            return &config->tasks[i];
    return NULL;
}

const struct task_config *config_find_source(const struct config *config, const struct task_config *task)
{
    return task_config_reads(task, task->feed.publication)
               ? config_find(config, TASK_PUBLICATION, task->feed.publication)
               : NULL;
}

void config_note_source(const struct config *config, struct task_config *task)
{
    const struct task_config *publication = config_find_source(config, task);
    if (publication != NULL)
        task_config_set_source(task, task_config_url(publication),
                               &publication->section.publication.password_command);
}

void config_remove(struct config *config, enum task_kind kind, const char *name)
{
    struct task_config *task = config_find(config, kind, name);
    if (task == NULL)
        return;
    task_config_free(task);
    config->task_count--;
    memmove(task, task + 1, (size_t)(config->tasks + config->task_count - task) * sizeof *task);
}

bool config_check_publication(const struct config *config, const char *name, struct error *err)
{
    if (config_find(config, TASK_PUBLICATION, name) != NULL)
        return true;
    struct nearest nearest = {.word = name};
    for (size_t i = 0; i < config->task_count; i++)
        if (config->tasks[i].kind == TASK_PUBLICATION)
            nearest_offer(&nearest, config->tasks[i].name);
    error_set(err, ERROR_USAGE, "this file has no publication named \"%s\"", name);
    if (nearest.best != NULL)
        error_hint(err, "The nearest name is \"%s\".", nearest.best);
    else
        error_hint(err, "Add it under \"publications:\".");
    return false;
}

void config_expand_fleet(struct config *config)
{
    struct task_config fleet;
    task_config_copy(&fleet, &config->tasks[config->task_count - 1]);
    config_remove(config, TASK_SUBSCRIPTION, fleet.name);
    size_t others = config->task_count;
    for (size_t i = 0; i < config->peer_count; i++) {
        if (!name_list_has(&config->peers[i].offers, fleet.feed.publication))
            continue;
        char *name = memory_format("%s/%s", fleet.name, config->peers[i].name);
        struct task_config *task = ARRAY_PUSH(config->tasks, config->task_count);
        copy_as(task, &fleet, name);
        /* A topic has one writer and one marker, and its keys are those of one source. */
        if (kafka_is_url(fleet.section.subscription.target)) {
            free(task->section.subscription.target);
            task->section.subscription.target =
                memory_format("%s.%s", fleet.section.subscription.target, config->peers[i].name);
        }
        free(name);
    }
    if (config->task_count == others) {
        struct error err;
        error_set(&err, ERROR_USAGE, "subscription %s has nothing to do, because no peer offers \"%s\"",
                  fleet.name, fleet.feed.publication);
        error_hint(&err, "Check that name, or add peers with \"offers: [%s]\".", fleet.feed.publication);
        findings_add_warning(&config->warnings, "source", &err, NULL);
    }
    task_config_free(&fleet);
}
