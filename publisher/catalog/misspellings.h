/* Finds an exclusion that matches nothing while a published table or column has nearly its name. To go on
 * would publish what was meant to stay back. No I/O.
 *
 * Only one that is new in the configuration counts, so that no later DROP or CREATE stops a publication. */
#ifndef RUNNEL_MISSPELLINGS_H
#define RUNNEL_MISSPELLINGS_H

#include "publisher/config.h"

/* Sets the catalog's "exclusions", and its "misspelling" if it finds one that `known` does not have. */
void misspellings_find(const struct publication_config *config, json_t *catalog, const json_t *known);
/* Fails with ERROR_BLOCKING if the catalog has one. */
MUST_USE bool misspellings_check(const json_t *catalog, struct error *err);

#endif
