#include "agent/config/remains.h"

#include "agent/config/section.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#define PEERS "peers"

static const struct entry *entries_under(const struct node *root, const char *key)
{
    const struct entry *all = document_find(root, key);
    return all != NULL && all->value->kind == NODE_MAP ? all->value->entries : NULL;
}

static void load_file(struct named_file *file, const char *path)
{
    struct error ignored; /* its text stays NULL */
    if (file->path != NULL)
        (void)!files_load(file, path, &ignored);
}

/* Returns whether each key is known: one that is misspelt may have the tasks under it. */
static bool read_top(struct config *config, const struct node *root, const char *path)
{
    struct error ignored;
    bool is_sound = true;
    for (const struct entry *entry = root->entries; entry != NULL; entry = entry->next) {
        if (section_has_key(SCOPE_FILE, entry->key))
            (void)!section_read_key(SCOPE_FILE, config, entry, &ignored);
        else if (text_equal(entry->key, task_kind_plural(TASK_PUBLICATION)) ||
                 text_equal(entry->key, task_kind_plural(TASK_SUBSCRIPTION)))
            is_sound &= section_check_map(entry->value, entry->key, &ignored);
        else
            is_sound &= text_equal(entry->key, PEERS);
    }
    load_file(&config->listener.client_ca, path);
    load_file(&config->monitoring.metrics_token.file, path);
    return is_sound;
}

static bool read_tasks(struct config *config, enum task_kind kind, const struct node *root, const char *path)
{
    struct error ignored;
    bool is_sound = true;
    for (const struct entry *named = entries_under(root, task_kind_plural(kind)); named != NULL;
         named = named->next) {
        /* A key that has slipped out of its task, as after the line with the name was lost. */
        is_sound &= named->value->kind == NODE_MAP;
        struct task_section *section = &config_add(config, kind, named->key)->section;
        const struct entry *offer = kind == TASK_PUBLICATION ? document_find(named->value, "offer_to") : NULL;
        if (offer != NULL && section_read_key(SCOPE_PUBLICATION, section, offer, &ignored))
            load_file(&section->dial.ca, path);
    }
    return is_sound;
}

static void add_common(struct name_list *common, const struct name_list *a, const struct name_list *b)
{
    for (size_t i = 0; i < a->count; i++)
        if (name_list_has(b, a->items[i]))
            *ARRAY_PUSH(common->items, common->count) = memory_string(a->items[i]);
}

static void keep_peer(struct config *config, const struct peer_config *running, const struct node *map,
                      const char *path)
{
    struct peer_config read = {0};
    struct error ignored;
    struct name_list tokens = {0};
    bool is_read = map->kind == NODE_MAP && section_read(SCOPE_PEER, &read, map, &ignored) &&
                   section_load_files(SCOPE_PEER, &read, map, path, &ignored);
    if (is_read)
        peer_config_complete(&read);
    add_common(&tokens, &running->tokens, &read.tokens);
    if (is_read && (tokens.count > 0 || running->tokens.count + read.tokens.count == 0)) {
        struct peer_config *peer = ARRAY_PUSH(config->peers, config->peer_count);
        peer->name = memory_string(running->name);
        peer->tokens = tokens;
        add_common(&peer->publications, &running->publications, &read.publications);
        add_common(&peer->offers, &running->offers, &read.offers);
    }
    peer_config_free(&read);
}

static void read_root(struct remains *remains, const struct node *root, const char *path,
                      const struct config *running)
{
    struct config *config = &remains->config;
    bool is_sound = read_top(config, root, path);
    is_sound &= read_tasks(config, TASK_PUBLICATION, root, path);
    is_sound &= read_tasks(config, TASK_SUBSCRIPTION, root, path);
    /* A file with no task at all is more likely half written than meant. */
    remains->lists_all_tasks = is_sound && config->task_count > 0;
    const struct entry *peers = document_find(root, "listen") != NULL ? document_find(root, PEERS) : NULL;
    for (size_t i = 0; peers != NULL && i < running->peer_count; i++) {
        const struct entry *named = document_find(peers->value, running->peers[i].name);
        if (named != NULL)
            keep_peer(config, &running->peers[i], named->value, path);
    }
}

struct remains remains_load(const char *path, const struct config *running)
{
    struct remains remains = {0};
    struct buffer text = {0};
    struct arena arena = {0};
    struct error ignored; /* the failed load has told of it */
    const struct node *root = files_read(path, DOCUMENT_MAX_BYTES, &text, &ignored)
                                  ? document_parse(buffer_bytes(&text), path, &arena, &ignored)
                                  : NULL;
    if (root != NULL && root->kind == NODE_MAP)
        read_root(&remains, root, path, running);
    arena_free(&arena);
    buffer_free(&text);
    return remains;
}

bool remains_lack_task(const struct remains *remains, enum task_kind kind, const char *name)
{
    return remains->lists_all_tasks && config_find(&remains->config, kind, task_name_split(name).own) == NULL;
}
