/* When the certificates that a configuration names expire. */
#ifndef RUNNEL_CERTIFICATES_H
#define RUNNEL_CERTIFICATES_H

#include "agent/config/config.h"

/* [{"name": the key that names it, "file", "expires"}] */
json_t *certificates_list(const struct config *config);

#endif
