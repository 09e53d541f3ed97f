/* What a command that works without an agent needs to reach a task's servers. */
#ifndef RUNNEL_LOGINS_H
#define RUNNEL_LOGINS_H

#include "agent/commands/arguments.h"

/* As command_request(), with the settings of the flags and the file under "publication" and "subscription".
 * A list of words is an array there, and Kafka's "properties" an object. */
json_t *logins_new_request(const char *command, const struct arguments *arguments, struct error *err);

#endif
