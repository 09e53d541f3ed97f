/* Runs the source's schema on a target that has none of its tables yet, to learn what that would refuse. */
#ifndef RUNNEL_REHEARSAL_H
#define RUNNEL_REHEARSAL_H

#include "core/base/findings.h"
#include "core/change/schema.h"
#include "subscriber/sinks/postgres/dump/survey.h"

/* In the caller's transaction, which it must roll back. False means that it could not look. */
MUST_USE bool rehearsal_run(struct pg *source_pg, struct pg *target, const struct schema *schema,
                            const struct survey *source, const struct survey *there,
                            struct findings *findings, struct error *err);

#endif
