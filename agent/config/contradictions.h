/* Keys of a `tables` or `overrides` entry that are each well-formed, but do not go together. These need no
 * server. Each fails with ERROR_USAGE, and sets `key` to the entry's key that is at fault. */
#ifndef RUNNEL_CONTRADICTIONS_H
#define RUNNEL_CONTRADICTIONS_H

#include "publisher/config.h"
#include "subscriber/config.h"

/* `rules` are all of the publication's, since another entry may supply what this one lacks. */
MUST_USE bool contradictions_check_rule(const struct table_rules *rules, const struct table_rule *rule,
                                        const char **key, struct error *err);
/* `override` is one of `overrides`. */
MUST_USE bool contradictions_check_override(const struct overrides *overrides,
                                            const struct override *override, const char **key,
                                            struct error *err);

#endif
