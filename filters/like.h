/* LIKE on UTF-8, with the backslash as its escape. */
#ifndef RUNNEL_LIKE_H
#define RUNNEL_LIKE_H

#include "core/base/bytes.h"

/* False if it ends in a backslash that escapes nothing. */
bool like_is_valid(struct bytes pattern);
/* The pattern must be valid. At worst it takes the product of the two lengths. */
bool like_matches(struct bytes text, struct bytes pattern);

#endif
