/* What a comparison of a topic with the source may have to ask of a person. Each function is true if the
 * question has been answered, and otherwise fills in the error that asks it. */
#ifndef RUNNEL_DEBEZIUM_QUESTIONS_H
#define RUNNEL_DEBEZIUM_QUESTIONS_H

#include "subscriber/sinks/kafka/debezium/difference.h"
#include "subscriber/sinks/kafka/encoding.h"

/* Why a topic does not show all that its consumers may hold. */
enum blind_spot {
    BLIND_NOWHERE,
    BLIND_EXPIRED,
    BLIND_NEVER_COPIED,
    BLIND_LEFT_OUT_LOST,
    BLIND_COMPACTED,
    BLIND_OLD_ROWS,
};

/* Zeroed but for the first. An answer holds for all tables until questions_end_round(). */
struct questions {
    const struct encoding_context *context;
    json_t *answered; /* by id */
};

void questions_end_round(struct questions *questions);
void questions_free(struct questions *questions);

MUST_USE bool questions_may_miss_deletes(struct questions *questions, const struct mending *mending,
                                         enum blind_spot spot, struct error *err);
/* For a table without a key. The answer is either to send it whole, or to leave out what the topic lacks. */
MUST_USE bool questions_choose_for_rows(struct questions *questions, const struct mending *mending,
                                        enum blind_spot spot, bool *sends_whole, struct error *err);
/* It asks only if they are suspiciously many. */
MUST_USE bool questions_may_delete(struct questions *questions, const struct mending *mending,
                                   const struct difference *difference, struct error *err);
MUST_USE bool questions_may_delete_kept(struct questions *questions, const struct mending *mending,
                                        struct error *err);

#endif
