/* Environment variables in a configuration's values. */
#ifndef RUNNEL_EXPAND_H
#define RUNNEL_EXPAND_H

#include "core/base/error.h"

/* Replaces ${VAR}, and ${VAR:-default} where VAR may be unset or empty; $${ stands for a literal ${. What a
 * variable holds is not expanded again. White space around the result is dropped. The caller frees it.
 * Fails with ERROR_USAGE, and repeats nothing of the text but a variable's name. */
MUST_USE char *expand_variables(const char *text, struct error *err);

#endif
