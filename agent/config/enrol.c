#include "agent/config/enrol.h"

#include "agent/config/document.h"
#include "agent/config/expand.h"
#include "agent/config/load.h"
#include "core/base/file.h"
#include "core/base/memory.h"
#include "publisher/rules.h"

#include <fcntl.h>
#include <gnutls/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define TOKEN_BYTES 32

struct enrolment {
    const char *path;
    const char *name;
    struct arena arena;
    struct stat owner; /* of the file */
    struct buffer text;
    const struct node *root;
};

static void list_name(json_t *names, const char *name)
{
    for (size_t i = 0; i < json_array_size(names); i++)
        if (text_equal(json_string_value(json_array_get(names, i)), name))
            return;
    json_array_append_new(names, json_string(name));
}

/* From the document, for a fleet with no peer yet has no task. */
static json_t *list_offers(const struct node *root)
{
    json_t *names = json_array();
    const struct entry *all = document_find(root, task_kind_plural(TASK_SUBSCRIPTION));
    for (const struct entry *named = all != NULL ? all->value->entries : NULL; named != NULL;
         named = named->next) {
        const struct node *from = document_find(named->value, "from")->value;
        from = from->kind == NODE_LIST ? from->entries->value : from;
        struct feed_address address;
        struct error ignored; /* the file has loaded */
        char *text = expand_variables(from->text, from->file, &ignored);
        if (text != NULL && address_parse(text, &address, &ignored) && text_equal(address.peer, EVERY_PEER))
            list_name(names, address.publication);
        free(text);
    }
    return names;
}

/* JSON is YAML too, and keeps a file that is JSON so. NULL if the peer could do nothing. */
static const char *describe_peer(struct enrolment *work, const struct config *config, struct error *err)
{
    json_t *offers = list_offers(work->root);
    json_t *publications = json_array();
    for (const struct task_config *task = config->tasks; task < config->tasks + config->task_count; task++)
        if (task->kind == TASK_PUBLICATION && rules_part_peers(&task->section.publication))
            list_name(publications, task->name);
    bool has_use = json_array_size(offers) + json_array_size(publications) > 0;
    json_t *keys = json_pack("{ss+ so so}", "token_file", work->name, ".token", "offers", offers,
                             "publications", publications);
    char *text = json_dumps(keys, 0);
    const char *entry = has_use ? arena_format(&work->arena, "\"%s\": %s", work->name, text) : NULL;
    free(text);
    json_decref(keys);
    error_set(err, ERROR_USAGE, "%s has no fleet for a peer to join", work->path);
    error_hint(err,
               "Add a subscription with \"from: peer://*/PUBLICATION\", or a table with a \"peer_column\".");
    return entry;
}

static const char *find_line(const char *text, size_t line)
{
    for (; line > 1 && *text != '\0'; line--)
        text += strcspn(text, "\n") + (strchr(text, '\n') != NULL);
    return text;
}

/* libyaml counts characters, and no byte order mark. */
static const char *find_column(const char *line, size_t column)
{
    line += text_starts_with(line, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    for (; *line != '\0' && (column > 0 || (*line & 0xC0) == 0x80); line++)
        column -= (*line & 0xC0) != 0x80;
    return line;
}

static size_t indent_of(const char *line)
{
    return strspn(line, " ");
}

/* The result is checked by loading it. */
static const char *insert_peer(struct enrolment *work, const char *entry)
{
    const char *text = buffer_text(&work->text);
    const char *newline = strstr(text, "\r\n") != NULL ? "\r\n" : "\n";
    const struct entry *peers = document_find(work->root, "peers");
    const struct node *map = peers != NULL ? peers->value : work->root;
    const char *at = find_line(text, peers != NULL ? peers->line : 1);
    const char *added;
    if (map->flow_column > 0) {
        at = find_column(find_line(text, map->line), map->flow_column);
        added = arena_format(&work->arena, peers != NULL ? "%s%s" : "\"peers\": {%s}%s", entry,
                             map->entries != NULL ? ", " : "");
    } else if (peers == NULL) {
        int indent = (int)indent_of(find_line(text, map->line));
        at = text + strlen(text);
        added = arena_format(&work->arena, "%s%*speers:%s%*s%s%s", at[-1] == '\n' ? "" : newline, indent, "",
                             newline, indent + 2, "", entry, newline);
    } else {
        size_t indent = map->kind == NODE_MAP ? indent_of(find_line(text, map->line)) : indent_of(at) + 2;
        at += strcspn(at, "\r\n");
        added = arena_format(&work->arena, "%s%*s%s", newline, (int)indent, "", entry);
    }
    return arena_format(&work->arena, "%.*s%s%s", (int)(at - text), text, added, at);
}

/* For the agent's user, who may not be the one who runs this. */
static bool create_file(const struct enrolment *work, const char *path, mode_t mode, const char *text,
                        struct error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool ok = fd >= 0 && fchown(fd, work->owner.st_uid, work->owner.st_gid) == 0 && fchmod(fd, mode) == 0 &&
              file_write_at(fd, bytes_of(text), 0) && fsync(fd) == 0;
    if (!ok)
        file_error(err, "create", path);
    if (fd >= 0)
        close(fd);
    if (fd >= 0 && !ok)
        unlink(path);
    return ok;
}

static const char *make_token(struct arena *arena)
{
    unsigned char bytes[TOKEN_BYTES];
    struct buffer text = {0};
    if (gnutls_rnd(GNUTLS_RND_KEY, bytes, sizeof bytes) != 0)
        abort();
    for (size_t i = 0; i < sizeof bytes; i++)
        buffer_format(&text, "%02x", bytes[i]);
    buffer_add_byte(&text, '\n');
    return arena_move_text(arena, &text);
}

static bool check_result(struct enrolment *work, const char *entry, const char *text, struct config *config,
                         struct error *err)
{
    const struct node *root = document_parse(bytes_of(text), work->path, &work->arena, err);
    const struct entry *peers = root != NULL ? document_find(root, "peers") : NULL;
    if (peers == NULL || document_find(peers->value, work->name) == NULL) {
        error_set(err, ERROR_USAGE, "Runnel cannot edit \"peers\" as it is written there");
        error_hint(err, "Write it as a plain map. Or make a token with \"openssl rand -hex 32\", and add: %s",
                   entry);
    } else if (config_parse_file(config, bytes_of(text), work->path, CONFIG_WHOLE, err)) {
        return true;
    }
    error_context(err, "cannot add %s to %s", work->name, work->path);
    return false;
}

static bool replace_file(struct enrolment *work, const char *text, struct error *err)
{
    char *real = realpath(work->path, NULL);
    const char *path = real != NULL ? real : work->path;
    const char *draft = arena_format(&work->arena, "%s.%d", path, (int)getpid());
    bool ok = create_file(work, draft, work->owner.st_mode & 0777, text, err);
    if (ok && !(ok = rename(draft, path) == 0)) {
        file_error(err, "replace", path);
        unlink(draft);
    }
    free(real);
    return ok;
}

static bool write_both(struct enrolment *work, const char *entry, struct config *config, struct error *err)
{
    const char *text = insert_peer(work, entry);
    char *token_path = files_resolve(arena_format(&work->arena, "%s.token", work->name), work->path);
    bool has_token = create_file(work, token_path, work->owner.st_mode & 0640, make_token(&work->arena), err);
    bool ok = has_token && check_result(work, entry, text, config, err) && replace_file(work, text, err);
    if (!has_token && file_exists(token_path))
        error_hint(err, "Remove it if it is of a former peer, or choose another name.");
    if (has_token && !ok)
        unlink(token_path);
    free(token_path);
    return ok;
}

static bool check_is_new(const struct enrolment *work, const struct config *config, struct error *err)
{
    error_set(err, ERROR_USAGE, "%s already has the peer %s", work->path, work->name);
    error_hint(err, "Choose another name. To rotate its token, list a second file under its \"token_file\".");
    return config_find_peer(config, work->name) == NULL;
}

static bool enrol(struct enrolment *work, struct config *config, struct error *err)
{
    struct config before = {0};
    const char *entry = NULL;
    if (config_load(&before, work->path, CONFIG_WHOLE, err) && check_is_new(work, &before, err) &&
        files_read(work->path, DOCUMENT_MAX_BYTES, &work->text, err) &&
        (work->root = document_parse(buffer_bytes(&work->text), work->path, &work->arena, err)) != NULL)
        entry = describe_peer(work, &before, err);
    config_free(&before);
    if (entry != NULL && stat(work->path, &work->owner) != 0) {
        file_error(err, "read", work->path);
        return false;
    }
    return entry != NULL && write_both(work, entry, config, err);
}

bool enrol_peer(const char *path, const char *name, struct config *config, const struct peer_config **peer,
                struct error *err)
{
    struct enrolment work = {.path = path, .name = name};
    /* On the folder, for the file is replaced. Two that enrol at once would lose one peer. */
    char *folder = files_resolve(".", path);
    int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok = lock >= 0 && flock(lock, LOCK_EX) == 0;
    if (!ok)
        file_error(err, "lock", folder);
    ok = ok && value_task_name(name, err) && enrol(&work, config, err);
    *peer = ok ? config_find_peer(config, name) : NULL;
    if (lock >= 0)
        close(lock);
    free(folder);
    buffer_free(&work.text);
    arena_free(&work.arena);
    return ok;
}
