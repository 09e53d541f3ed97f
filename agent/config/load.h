/* Reads a configuration file. Every failure is an ERROR_USAGE that names the line and the cause. */
#ifndef RUNNEL_LOAD_H
#define RUNNEL_LOAD_H

#include "agent/config/config.h"

enum config_extent {
    CONFIG_WHOLE,
    CONFIG_STATE_ONLY, /* so that `status -c` needs none of the variables that hold passwords */
};

/* `config` starts empty, and is left empty on failure. */
MUST_USE bool config_parse(struct config *config, struct bytes text, enum config_extent extent,
                           struct error *err);
/* The same for the text of a file. Relative paths in it start at its folder. */
MUST_USE bool config_parse_file(struct config *config, struct bytes text, const char *path,
                                enum config_extent extent, struct error *err);
/* And reads that text. */
MUST_USE bool config_load(struct config *config, const char *path, enum config_extent extent,
                          struct error *err);

#endif
