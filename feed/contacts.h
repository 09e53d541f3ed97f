/* What the peers have said of themselves since the agent started. It has no lock. Zeroed is empty. */
#ifndef RUNNEL_CONTACTS_H
#define RUNNEL_CONTACTS_H

#include "feed/roster.h"

#include <jansson.h>

struct contacts {
    json_t *by_peer;
};

void contacts_note(struct contacts *contacts, const char *peer, const struct claim *claim);
/* For each of the roster: {"name", "version", "last_contact", "backlog_bytes", "certificate_expires"}. What
 * is not known is null. */
json_t *contacts_list(const struct contacts *contacts, const struct roster *roster);
void contacts_free(struct contacts *contacts);

#endif
