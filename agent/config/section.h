/* Reads a map of the file into the section of a scope. Every failure is an ERROR_USAGE that names the line.
 */
#ifndef RUNNEL_SECTION_H
#define RUNNEL_SECTION_H

#include "agent/config/document.h"
#include "agent/config/options.h"

MUST_USE bool section_read(enum option_scope scope, void *section, const struct node *map, struct error *err);
/* One key of such a map. */
MUST_USE bool section_read_key(enum option_scope scope, void *section, const struct entry *entry,
                               struct error *err);
/* Whether such a map may have that key, as an option or as a group of them. */
bool section_has_key(enum option_scope scope, const char *key);
/* Then reads the files that the map names. `base` is the path of the configuration. */
MUST_USE bool section_load_files(enum option_scope scope, void *section, const struct node *map,
                                 const char *base, struct error *err);

/* A key with nothing under it counts as an empty map. */
MUST_USE bool section_check_map(const struct node *node, const char *what, struct error *err);

/* These add the place to an error, and return false. */
bool section_fail_at(size_t line, struct error *err);
/* Where the map lacks the key, it names `line`. */
bool section_fail_at_key(const struct node *map, const char *key, size_t line, struct error *err);

#endif
