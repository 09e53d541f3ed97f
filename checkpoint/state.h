/* The state folder's small files: JSON objects that carry the folder's format version.
 *
 *   publications/NAME/source.json    what the publication is bound to
 *   publications/NAME/readers.json   how far each subscriber has read
 *   publications/NAME/journal/       see journal.h
 *   subscriptions/NAME/target.json   what the subscription is bound to
 */
#ifndef RUNNEL_STATE_H
#define RUNNEL_STATE_H

#include "core/base/error.h"

#define STATE_VERSION 1

/* Sets `object` to NULL if there is no such file. Refuses a file that is damaged or of a later version. */
MUST_USE bool state_load(const char *folder, const char *name, json_t **object, struct error *err);
/* Adds "version" to the object and replaces the file atomically, creating the folder if need be. */
MUST_USE bool state_save(const char *folder, const char *name, json_t *object, struct error *err);

#endif
