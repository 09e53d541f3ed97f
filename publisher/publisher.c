#include "publisher/publisher.h"

#include "core/base/memory.h"
#include "core/pg/url.h"
#include "publisher/capture/retention.h"
#include "publisher/new_tables.h"
#include "publisher/snapshot/recent_commits.h"
#include "publisher/snapshot/snapshots.h"

#include <stdlib.h>
#include <sys/statvfs.h>

struct pg_address publisher_address(const struct publication_config *config)
{
    struct pg_address address =
        pg_source_address(config->source, config->password_command, config->stall_timeout_ms);
    address.is_quiet = config->is_quiet;
    address.takes_lone_standby = !config->is_read_by_peers;
    return address;
}

struct publisher *publisher_open(const struct publication_config *config, const char *folder,
                                 struct error *err)
{
    struct publisher *publisher = memory_new(sizeof *publisher);
    publisher->config = config;
    publisher->folder = memory_string(folder);
    publisher->address = publisher_address(config);
    publisher->snapshots = snapshots_new();
    publisher->new_tables = new_tables_new(publisher);
    publisher->recent_commits = recent_commits_new();
    publisher->tables = json_array();
    bell_open(&publisher->heartbeat_wanted);
    pthread_mutex_init(&publisher->lock, NULL);

    struct binding binding = {0};
    char *journal_folder = memory_format("%s/journal", folder);
    if (binding_load(folder, &binding, err) && (publisher->readers = readers_open(folder, err)) != NULL)
        publisher->journal = journal_open(journal_folder, retention_segment_bytes(config), err);
    text_copy(publisher->names.slot, sizeof publisher->names.slot, binding.slot);
    binding_free(&binding);
    free(journal_folder);
    if (publisher->journal != NULL)
        return publisher;
    publisher_close(publisher);
    return NULL;
}

void publisher_close(struct publisher *publisher)
{
    if (publisher == NULL)
        return;
    snapshots_free(publisher->snapshots);
    new_tables_free(publisher->new_tables);
    recent_commits_free(publisher->recent_commits);
    journal_close(publisher->journal);
    readers_close(publisher->readers);
    findings_free(&publisher->warnings);
    json_decref(publisher->tables);
    bell_close(&publisher->heartbeat_wanted);
    pthread_mutex_destroy(&publisher->lock);
    free(publisher->folder);
    free(publisher);
}

bool publisher_stored_end(const char *folder, struct marker *end, struct error *err)
{
    char *journal_folder = memory_format("%s/journal", folder);
    struct journal *journal = journal_open(journal_folder, UINT64_MAX, err);
    if (journal != NULL)
        *end = journal_head(journal);
    journal_close(journal);
    free(journal_folder);
    return journal != NULL;
}

struct journal *publisher_journal(const struct publisher *publisher)
{
    return publisher->journal;
}

void publisher_slot(struct publisher *publisher, char *name, size_t size)
{
    pthread_mutex_lock(&publisher->lock);
    text_copy(name, size, publisher->names.slot);
    pthread_mutex_unlock(&publisher->lock);
}

bool publisher_is_capturing(const struct publisher *publisher)
{
    return publisher->gear != NULL;
}

uint64_t publisher_request_heartbeat(struct publisher *publisher)
{
    pthread_mutex_lock(&publisher->lock);
    uint64_t request = ++publisher->heartbeats.requested;
    pthread_mutex_unlock(&publisher->lock);
    bell_ring(&publisher->heartbeat_wanted);
    return request;
}

void publisher_expect(struct publisher *publisher, const char *reader)
{
    readers_add(publisher->readers, reader);
}

void publisher_await_peers(struct publisher *publisher, const struct name_list *peers)
{
    readers_await_peers(publisher->readers, peers);
}

json_t *publisher_readers(struct publisher *publisher, const char *prefix)
{
    return readers_list(publisher->readers, prefix);
}

bool publisher_forget(struct publisher *publisher, const char *reader, struct error *err)
{
    readers_remove(publisher->readers, reader);
    return readers_save(publisher->readers, err);
}

bool publisher_answer(struct publisher *publisher, enum answer answer, const char *id, bool dry_run)
{
    pthread_mutex_lock(&publisher->lock);
    bool takes =
        publisher->question[0] != '\0' &&
        (answer == ANSWER_NEW_SOURCE || (answer == ANSWER_ACCEPT && text_equal(id, publisher->question)));
    if (takes && !dry_run)
        text_copy(publisher->agreed, sizeof publisher->agreed, publisher->question);
    pthread_mutex_unlock(&publisher->lock);
    return takes;
}

static json_t *limits_to_json(const struct publisher *publisher)
{
    uint64_t max_wal = publisher->config->max_source_wal;
    struct statvfs disk;
    bool has_disk = statvfs(publisher->folder, &disk) == 0 && disk.f_blocks > 0;
    return json_pack(
        "{sI so so so}", "journal_max_bytes", (json_int_t)publisher->config->max_size, "max_source_wal_bytes",
        max_wal != SIZE_UNLIMITED ? json_integer((json_int_t)max_wal) : json_null(), "disk_bytes",
        has_disk ? json_integer((json_int_t)disk.f_blocks * (json_int_t)disk.f_frsize) : json_null(),
        "disk_free_bytes",
        has_disk ? json_integer((json_int_t)disk.f_bavail * (json_int_t)disk.f_frsize) : json_null());
}

uint64_t publisher_backlog(struct publisher *publisher, const char *peer)
{
    return readers_backlog(publisher->readers, publisher->journal, peer);
}

json_t *publisher_status(struct publisher *publisher, bool is_brief)
{
    const char *gear = publisher->gear;
    bool wal_is_measured = publisher->wal_is_measured; /* before the figure that it vouches for */
    uint64_t unread = journal_bytes_from(publisher->journal, readers_held_segment(publisher->readers));
    char *source = url_label(publisher->config->source);
    json_t *warnings = json_array();
    struct error full;
    if (retention_is_held_up(publisher, &full))
        json_array_append_new(warnings, error_to_json(&full));
    pthread_mutex_lock(&publisher->lock);
    for (size_t i = 0; !is_brief && i < publisher->warnings.count; i++)
        json_array_append_new(warnings, error_to_json(&publisher->warnings.items[i].error));
    json_t *status =
        json_pack("{so ss? ss? sI sI sI sI so so*}", "source", text_to_json(source), "slot",
                  publisher->names.slot[0] != '\0' ? publisher->names.slot : NULL, "gear", gear,
                  "journal_bytes", (json_int_t)journal_bytes(publisher->journal), "retained_wal_bytes",
                  (json_int_t)publisher->retained_wal_bytes, "gulps", (json_int_t)publisher->bulk_decodes,
                  "changes", (json_int_t)publisher->changes, "warnings", warnings, "tables",
                  is_brief ? NULL : json_deep_copy(publisher->tables));
    pthread_mutex_unlock(&publisher->lock);
    json_object_update_new(status, json_pack("{sI sI sb}", "bytes", (json_int_t)publisher->bytes,
                                             "slots_lost", (json_int_t)publisher->slots_lost, "lacks_slot",
                                             (int)publisher->lacks_slot));
    json_object_set_new(status, "wal_is_measured", json_boolean(wal_is_measured));
    json_object_set_new(status, "journal_unread_bytes", json_integer((json_int_t)unread));
    json_object_update_new(status, limits_to_json(publisher));
    json_object_set_new(status, "readers", readers_status(publisher->readers, publisher->journal));
    free(source);
    return status;
}
