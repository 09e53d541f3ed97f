/* Which source a publication's state belongs to, and the names of what it keeps there. */
#ifndef RUNNEL_BINDING_H
#define RUNNEL_BINDING_H

#include "core/pg/identity.h"
#include "publisher/config.h"

#define SLOT_NAME_SIZE 51

/* Each has only lower-case letters, digits and underscores, and starts with a letter unless configured. */
struct source_names {
    char slot[SLOT_NAME_SIZE];
    char inserts[64]; /* the PostgreSQL publication for inserts and truncates */
    char updates[64]; /* and that for updates and deletes */
};

struct binding {
    bool exists;
    uint64_t source_id;
    char *url; /* without its password */
    char slot[SLOT_NAME_SIZE];
};

MUST_USE bool binding_load(const char *folder, struct binding *binding, struct error *err);
void binding_free(struct binding *binding);
MUST_USE bool binding_save(const char *folder, const struct publication_config *config,
                           const struct pg_identity *source, const struct source_names *names,
                           struct error *err);

/* The names that are stored, else configured, else derived from the database and the publication. Fails if
 * the configured slot is not the stored one. */
MUST_USE bool binding_names(const struct binding *binding, const struct publication_config *config,
                            const char *database, struct source_names *names, struct error *err);

/* Fails, with a question for a person, if the state is bound to another source. */
MUST_USE bool binding_check(const struct binding *binding, const struct publication_config *config,
                            const struct pg_identity *source, struct error *err);

#endif
