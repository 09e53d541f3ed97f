/* A publication: captures a source's changes into a journal, and answers feeds.
 *
 * One thread at a time calls publisher_run(). Any thread may call the rest at any time between
 * publisher_open() and publisher_close(). The configuration must outlive the publisher. */
#ifndef RUNNEL_PUBLISHER_H
#define RUNNEL_PUBLISHER_H

#include "core/base/findings.h"
#include "core/base/stop.h"
#include "core/pg/connection.h"
#include "publisher/config.h"

struct feed;
struct journal;
struct marker;
struct publisher;
struct schema;

struct pg_address publisher_address(const struct publication_config *config);

/* Opens and recovers the journal in `folder`, if there is one. It connects to nothing and creates nothing. */
struct publisher *publisher_open(const struct publication_config *config, const char *folder,
                                 struct error *err);
/* Close its feeds first. */
void publisher_close(struct publisher *publisher);

/* Creates what is missing on the source, then captures until the stop or a failure, which it leaves in
 * `err`: ERROR_STOPPED, ERROR_RETRY or ERROR_BLOCKING. Call it again to go on. Feeds are answered from the
 * journal whether or not it is running. */
void publisher_run(struct publisher *publisher, const struct stop *stop, struct error *err);

/* Between runs, on their thread: measures the WAL that the slot holds, drops a slot that stands still with
 * more than max_source_wal, and stops publishing the updates of a table that has lost its key. Returns in how
 * many milliseconds it is due again, and does nothing before that. */
int64_t publisher_tend_source(struct publisher *publisher, const struct stop *stop);

/* Of the peer's subscription that is furthest behind, as readers_status() has it. */
uint64_t publisher_backlog(struct publisher *publisher, const char *peer);

/* The feed for `reader`, which is SUBSCRIPTION or PEER/SUBSCRIPTION. `peer` is as in sieve.h. Close it with
 * feed_close(). */
struct feed *publisher_feed(struct publisher *publisher, const char *reader, const char *peer);
/* To read, without holding anything back. */
struct journal *publisher_journal(const struct publisher *publisher);
bool publisher_is_capturing(const struct publisher *publisher);
/* The name of its slot; "" until that is known. */
void publisher_slot(struct publisher *publisher, char *name, size_t size);

/* The journal keeps what a reader lacks, across restarts, from publisher_expect() or its feed's first `head`
 * or `seek` until publisher_forget(). */
void publisher_expect(struct publisher *publisher, const char *reader);
/* Those that may read it. Without a lasting disk it cannot know which did so far, and keeps WAL for all. */
void publisher_await_peers(struct publisher *publisher, const struct name_list *peers);
/* The names that start with `prefix`, as a JSON array. */
json_t *publisher_readers(struct publisher *publisher, const char *prefix);
MUST_USE bool publisher_forget(struct publisher *publisher, const char *reader, struct error *err);

/* Whether the error that blocks it takes this answer. `id` is NULL for ANSWER_NEW_SOURCE. Unless `dry_run`,
 * the next publisher_run() acts on it. */
bool publisher_answer(struct publisher *publisher, enum answer answer, const char *id, bool dry_run);

/* {"source", "slot", "gear": "stream" | "gulp" | "waiting" | null,
 *  "journal_bytes", "retained_wal_bytes", "gulps", "changes", "bytes", "slots_lost", "lacks_slot",
 *  "journal_unread_bytes", "wal_is_measured",
 *  "journal_max_bytes", "max_source_wal_bytes", "disk_bytes", "disk_free_bytes",
 *  "warnings": [as error_to_json()], "readers": as readers_status(),
 *  "tables": [{"name", "insert_only"}]}
 * "slot" is null until it is known. A brief one has
 * no "tables" and no warnings about them. */
json_t *publisher_status(struct publisher *publisher, bool is_brief);

/* What publisher_check() saw besides problems. Release it with publisher_survey_free(). */
struct publisher_survey {
    struct schema *schema; /* the selected tables, for postgres_check(); NULL if they could not be read */
    json_t *history;       /* of the tables, for history/tables.h; NULL without a schema */
    json_t *unlogged;      /* as keys, the labels of the tables that are selected but write no WAL */
    bool slot_exists;
    int64_t free_slots; /* on the server that is read */
};

/* Adds every problem and warning that it finds, and changes nothing. `folder` need not exist; if it is
 * bound to another source, that is a problem. */
void publisher_check(const struct publication_config *config, const char *folder, const struct stop *stop,
                     struct findings *findings, struct publisher_survey *survey);
void publisher_survey_free(struct publisher_survey *survey);

/* Sets `url` to the source that `folder` is bound to, without its password, or to NULL. The caller frees it.
 */
MUST_USE bool publisher_stored_source(const char *folder, char **url, struct error *err);

/* Where the journal in `folder` ends. No publisher may have that open. */
MUST_USE bool publisher_stored_end(const char *folder, struct marker *end, struct error *err);
/* From now on, publisher_drop() does without a source that is out of reach. */
MUST_USE bool publisher_give_up_source(const char *folder, struct error *err);

/* Removes the slot, the PostgreSQL publications and `folder`, and appends a phrase for each to the array
 * `removed`. With `dry_run` it only lists them. No publisher may have the folder open. Of `config` it reads
 * the name, source, slot and stall timeout. */
MUST_USE bool publisher_drop(const struct publication_config *config, const char *folder, bool dry_run,
                             const struct stop *stop, json_t *removed, struct error *err);

#endif
