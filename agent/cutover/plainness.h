/* Whether a subscription's settings make its target a plain mirror of the source. No I/O. */
#ifndef RUNNEL_PLAINNESS_H
#define RUNNEL_PLAINNESS_H

#include "agent/cutover/ways.h"
#include "publisher/publisher.h"

/* Adds a problem for each setting that does not. The survey must have a schema. */
void plainness_check(const struct pair *pair, const struct publisher_survey *survey,
                     struct findings *findings);

#endif
