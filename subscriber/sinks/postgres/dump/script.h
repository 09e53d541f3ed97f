/* The plain output of pg_dump --verbose, as entries: one for each object, grant or comment. No I/O. */
#ifndef RUNNEL_SCRIPT_H
#define RUNNEL_SCRIPT_H

#include "core/base/arena.h"

#include <jansson.h>
#include <stdint.h>

struct dump_entry {
    const char *key; /* "INDEX public.item_name": the same on both servers, and unique in a script */
    const char *type;
    const char *schema; /* "" if it has none */
    const char *name;
    const char *owner;
    const char *subject; /* the key of what a grant or a comment is on, a detail's relation, or "" */
    uint32_t catalog;    /* with `oid`, its row in that server's catalog; zero if it has none */
    uint32_t oid;
    const char *identity; /* what a rename on that server leaves alone; "" if nothing is known */
    const char *sql;      /* its statements */
    size_t first_size;    /* of the first of them */
    const char *settings; /* statements to run before them, in the same transaction */
    const char *undo;     /* of a detail: see survey.h */
    bool is_late;         /* it comes after the rows */
};

/* Zeroed is empty. */
struct script {
    struct arena arena;
    struct dump_entry *entries; /* each after those that it needs */
    size_t count;
    json_t *places; /* by key */
};

#define SCRIPT_EACH(script, entry)                                                                           \
    for (const struct dump_entry *entry = (script)->entries;                                                 \
         entry != NULL && entry != (script)->entries + (script)->count; entry++)

/* False if the text ends within a statement. */
MUST_USE bool script_parse(struct script *script, const char *text);
/* Gives it its key. Its texts must live in the script's arena. */
void script_add(struct script *script, struct dump_entry entry);
void script_free(struct script *script);
/* NULL if there is none. */
const struct dump_entry *script_find(const struct script *script, const char *key);

/* `types` is a list such as "VIEW,MATERIALIZED VIEW". */
bool entry_is(const struct dump_entry *entry, const char *types);
/* Its statements for a message, unless they may hold a secret. */
const char *entry_shown(const struct dump_entry *entry);
bool entry_is_not_null(const struct dump_entry *entry);
/* Whether it is the schema public, or a grant or comment on that. */
bool entry_is_of_public(const struct dump_entry *entry);
/* Of an entry that defines a view: its name as SQL, and its query. */
bool entry_view(struct arena *arena, const struct dump_entry *entry, const char **name, const char **query);
/* Statements that take back an entry of grants, a comment or row security. NULL for any other. */
const char *entry_inverse(struct arena *arena, const struct dump_entry *entry);

#endif
