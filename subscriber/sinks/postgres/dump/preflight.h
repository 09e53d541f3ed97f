/* What stands in the way of `schema: full`, and what it cannot carry. It changes nothing. */
#ifndef RUNNEL_PREFLIGHT_H
#define RUNNEL_PREFLIGHT_H

#include "core/base/findings.h"
#include "subscriber/sinks/postgres/dump/survey.h"
#include "subscriber/sinks/postgres/target.h"

/* Adds what it finds. False means that it could not look. */
MUST_USE bool preflight_check(struct pg *source, const struct survey *survey, const struct target *target,
                              struct findings *findings, struct error *err);

#endif
