/* The watch: on every heartbeat it reads the source's clock, then its catalog, brings the publications in
 * line, and commits one logical message with the notices and that time. The message returns through the slot,
 * so whatever committed before that time, and every notice about it, is ahead of it in the journal. A catalog
 * that cannot have changed is not read again (catalog/shortcut.h). */
#ifndef RUNNEL_WATCH_H
#define RUNNEL_WATCH_H

#include "publisher/servers.h"
#include "publisher/shared.h"

/* The message's prefix is this and the slot's name. Its content is a version, flags, and records. */
#define WATCH_PREFIX "runnel:"
#define WATCH_VERSION 1
#define WATCH_URGENT 1          /* someone is waiting: do not hold it back for the batch interval */
#define WATCH_CATALOG_CHANGED 2 /* the remembered catalog was rewritten */

struct watch;

/* Takes over the connections, of which the primary's holds the publication's lock, and the remembered
 * catalog. */
struct watch *watch_new(struct publisher *publisher, struct servers servers, const struct source_names *names,
                        json_t *remembered);
/* One round, on the caller's thread. */
MUST_USE bool watch_look(struct watch *watch, struct error *err);
/* Goes on in a thread of its own, which requests `stop` if it fails. */
void watch_start(struct watch *watch, struct stop *stop);
/* Request the stop first. If the watch had failed, its error replaces `err`. */
void watch_close(struct watch *watch, struct error *err);

#endif
