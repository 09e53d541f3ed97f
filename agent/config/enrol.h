/* Adds a peer to a configuration file, and leaves the rest of its text as it is. */
#ifndef RUNNEL_ENROL_H
#define RUNNEL_ENROL_H

#include "agent/config/config.h"

/* The peer gets a new token, in NAME.token beside the file. It may offer what the file's fleets read, and
 * read the publications that have a `peer_column`. `config` starts empty and becomes the file as it is
 * afterwards, and `peer` points into it. A failure changes nothing. */
MUST_USE bool enrol_peer(const char *path, const char *name, struct config *config,
                         const struct peer_config **peer, struct error *err);

#endif
