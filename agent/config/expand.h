/* Environment variables and files in a configuration's values. */
#ifndef RUNNEL_EXPAND_H
#define RUNNEL_EXPAND_H

#include "core/base/error.h"

/* Replaces ${VAR}, ${VAR:-default} where VAR may be unset or empty, and ${file:PATH}, which is found from the
 * file `base`. $${ stands for a literal ${. What either holds is not expanded again. White space around the
 * result is dropped. The caller frees it. Fails with ERROR_USAGE, and repeats nothing of the text but a
 * variable's name. */
MUST_USE char *expand_variables(const char *text, const char *base, struct error *err);

#endif
