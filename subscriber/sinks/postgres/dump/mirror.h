/* The source's schema, the target's, and between them the records of runnel.objects: what Runnel has brought.
 *
 * Two versions of PostgreSQL print one view differently, so unequal texts prove nothing. An entry counts as
 * brought if the texts are equal, or if neither has changed since Runnel ran the source's. Each entry runs in
 * one transaction with its record. */
#ifndef RUNNEL_DUMP_MIRROR_H
#define RUNNEL_DUMP_MIRROR_H

#include "feed/feed.h"
#include "subscriber/sinks/postgres/dump/survey.h"
#include "subscriber/sinks/postgres/target.h"
#include "subscriber/sinks/postgres/target_state.h"

/* The target's own readers queue behind a statement that waits for its lock. */
#define MIRROR_SETTINGS                                                                                      \
    "SET LOCAL lock_timeout = 2000; SET LOCAL check_function_bodies = off; SET LOCAL client_min_messages = error"

/* In place of the target's digest, in a record that lasts though the target's survey lacks its key. For an
 * entry of the source, that it is to be left out. */
#define STAYS_AWAY "none"

struct mirror {
    const struct target *target;
    struct target_state *state;
    struct pg *source_pg;
    char *database; /* the target's name, as SQL */
    struct survey source;
    struct survey there;
    json_t *records; /* by key: "origin" (source/oid there/identity here), "source_digest", "target_digest" */
    json_t *done;    /* the keys that were brought since the target's survey */
    json_t *given_up;     /* those that the target has refused, and that are reported */
    bool is_cutover;      /* and no rehearsal of one */
    bool is_first;        /* nothing was brought before, so all comes in the dump's order */
    bool is_outdated;     /* that survey */
    uint64_t definitions; /* the connection's count at that survey */
    struct arena arena;
};

enum standing {
    STANDING_BROUGHT,
    STANDING_MISSING,
    STANDING_CHANGED,
    STANDING_FOREIGN, /* the target has something else under that name, and not from Runnel */
};

/* Connects to the server of the snapshot or, without one, to the source's primary. It waits until no other
 * mirror of the subscription is open. Close it also after a failure. */
MUST_USE bool mirror_open(struct mirror *mirror, const struct target *target, struct target_state *state,
                          const struct snapshot *snapshot, struct error *err);
void mirror_close(struct mirror *mirror);

/* The labels of the schema's tables or, without one, of the target state's. */
json_t *mirror_published(const struct target_state *state, const struct schema *schema);
/* Takes over the labels. */
MUST_USE bool mirror_survey(const struct target *target, const char *database, struct survey *survey,
                            struct pg *source, const char *export_name, json_t *labels, struct error *err);
/* At the source as of the snapshot or, without one, as it is now. Meanwhile it tries mirror_look(), for which
 * the role may still lack a right. */
MUST_USE bool mirror_look_at_both(struct mirror *mirror, const struct snapshot *snapshot, struct error *err);

/* Surveys the target and loads the records, unless nothing was altered since. Whoever alters it on another
 * connection sets `is_outdated`. */
MUST_USE bool mirror_look(struct mirror *mirror, struct error *err);
/* Looks, records the entries that are brought, and forgets those that neither side has. */
MUST_USE bool mirror_take_stock(struct mirror *mirror, struct error *err);

/* Of an entry of the source. */
enum standing mirror_standing(const struct mirror *mirror, const struct dump_entry *entry);
/* Of an entry of the target: whether the source had it, and has it no more. */
bool mirror_is_obsolete(const struct mirror *mirror, const struct dump_entry *entry);
/* The oid that the target's entry had on this source; zero if that is not known. */
uint32_t mirror_origin(const struct mirror *mirror, const struct dump_entry *entry);

/* The records for a subscription the other way, from when both sides are as surveyed. What only the target
 * has now, that one leaves out. */
json_t *mirror_reverse(const struct mirror *mirror);
bool mirror_leaves_out(const struct mirror *mirror, const struct dump_entry *entry);
MUST_USE bool mirror_adopt(struct pg *pg, const char *subscription, json_t *records, struct error *err);

/* Runs statements for the entry, which may be NULL, in the caller's transaction. */
MUST_USE bool mirror_define(struct pg *pg, const struct dump_entry *entry, const char *sql,
                            struct error *err);
/* Runs the statements in a transaction, which records the source's entry unless that is NULL. After a
 * blocking error the connection is of further use. Any thread may call, with a connection of its own. */
MUST_USE bool mirror_run_on(const struct mirror *mirror, struct pg *pg, const struct dump_entry *entry,
                            const char *sql, struct error *err);
/* The same on the mirror's own connection, and notes that it was done. */
MUST_USE bool mirror_run(struct mirror *mirror, const struct dump_entry *entry, const char *sql,
                         struct error *err);
void mirror_note_done(struct mirror *mirror, const struct dump_entry *entry);
/* Adds what could not be brought, and the fix, to a blocking error. Returns false. */
bool mirror_explain(const struct mirror *mirror, const struct dump_entry *entry, struct error *err);

#endif
