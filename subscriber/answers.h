/* The questions that block a subscription or its tables, and what people have answered. Any thread may call.
 */
#ifndef RUNNEL_ANSWERS_H
#define RUNNEL_ANSWERS_H

#include "core/base/error.h"

struct answers *answers_new(void);
void answers_free(struct answers *answers);

/* Whether `answer` was given to the error with this id. If not, that error is a question from now on. */
bool answers_has(struct answers *answers, const char *id, enum answer answer);
/* A new run has no question until it comes to one. */
void answers_withdraw_questions(struct answers *answers);
/* Consent counts once: call this when what it allowed is committed. */
void answers_use_up(struct answers *answers, const char *id);

/* See subscriber_answer(). */
bool answers_give(struct answers *answers, enum answer answer, const char *id, bool dry_run);
/* Commands know the subscriber of a topic's partition, NAME#N, only as NAME. This puts that into a fix. */
void answers_address_fix(char *fix, const char *name);

#endif
