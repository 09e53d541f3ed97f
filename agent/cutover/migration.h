/* A migration: what cutovers and rollbacks have made of one subscription. Its record, cutovers/NAME.json, is
 * saved before each step that it announces, and overrules the configuration: see docs/formats.md.
 *
 * Changes flow one way at a time. A move, which is a cutover or a rollback, ends the active way:
 *
 *   step        what runs                            after a crash
 *   PREPARING   that way, the other's publication    undone
 *   FENCING     the same                             undone at the time limit, unless it is taken up again
 *   SWITCHED    the other's publication              finished
 *   SETTLED     the other way, if it is kept
 */
#ifndef RUNNEL_MIGRATION_H
#define RUNNEL_MIGRATION_H

#include "agent/config/config.h"
#include "agent/config/value.h"
#include "checkpoint/marker.h"

#define BACK_SUFFIX "-back"

enum way {
    WAY_FORWARD,
    WAY_BACK,
    WAY_NONE,
};

enum move_step {
    STEP_SETTLED,
    STEP_PREPARING,
    STEP_FENCING,
    STEP_SWITCHED,
};

struct migration {
    char name[TASK_NAME_LIMIT + 1]; /* of the configured subscription */
    bool exists;
    enum way active;
    enum move_step step;
    bool keeps;           /* the move starts the other way */
    int64_t fenced_us;    /* when it raised the fence */
    int64_t deadline_us;  /* when that is lifted, unless it has switched */
    struct marker marker; /* where the other way starts */

    json_t *urls;       /* by way, that of its source, without the password */
    json_t *fences;     /* by way, the one on its source, or null */
    json_t *stamps;     /* by way, that of its source's catalog at the checks */
    json_t *foreign;    /* the labels of tables and sequences that only the new database had */
    json_t *objects;    /* under `schema: full`, the records that the other way starts with; else NULL */
    json_t *after_lift; /* likewise, statements for the target once its fence is lifted */
    json_t *unlogged;   /* likewise, as in the publisher's survey */
    json_t *roles;      /* by way, the records of the roles that it has created on its target */
    json_t *report;     /* of the last move that switched, or null */
};

enum way way_opposite(enum way way);
/* The command that ends it. */
const char *way_command(enum way way);

/* Without a record, the forward way is active. Call migration_free() whatever it returns. */
MUST_USE bool migration_load(struct migration *migration, const char *state, const char *name,
                             struct error *err);
void migration_free(struct migration *migration);
/* Both only with the folder's lock. One with nothing to remember leaves no record. */
MUST_USE bool migration_save(const struct migration *migration, const char *state, struct error *err);
MUST_USE bool migration_forget(const struct migration *migration, const char *state, struct error *err);

/* NULL if there is none. */
json_t *migration_fence(const struct migration *migration, enum way way);
const char *migration_url(const struct migration *migration, enum way way);

/* The names that have a record, as a JSON array. */
json_t *migration_list(const char *state);

struct back_name {
    char text[TASK_NAME_LIMIT + sizeof BACK_SUFFIX];
};

/* The name of both tasks of the way back. */
struct back_name migration_back_name(const char *name);
/* Whether `name` stands for its way back now. */
bool migration_is_reversed(const char *state, const char *name);
/* The migration that `name` is the way back of, or else `name`. */
struct back_name migration_of(const char *state, const char *name);

#endif
