/* A partition's bound: the condition that its rows meet, as pg_get_partition_constraintdef() prints it. */
#ifndef RUNNEL_BOUND_H
#define RUNNEL_BOUND_H

#include <stdbool.h>

/* Whether the text only compares columns with constants of built-in types, so that it is safe to place in
 * a WHERE clause and means the same on any server. The bounds of hash partitions and of partitions by an
 * expression do not. */
bool bound_is_plain(const char *text);

#endif
