#include "publisher/filter/outcome.h"

static struct outcome plain(enum outcome_kind kind)
{
    return (struct outcome){kind, .presence = PRESENCE_CERTAIN};
}

/* A change of the old row. An update that kept its key says nothing but the new row, which is in. */
static struct outcome of_old_row(enum outcome_kind kind, const struct judgement *judgement,
                                 unsigned operations)
{
    if (judgement->before == VERDICT_OUT)
        return plain(OUTCOME_NOTHING);
    bool is_known = judgement->before == VERDICT_IN;
    if (!is_known && (kind == OUTCOME_DELETE || judgement->names_old_row))
        return plain(OUTCOME_STALE);
    if ((operations & OPERATION_INSERT) == 0)
        return (struct outcome){kind, .presence = PRESENCE_DOUBTFUL};
    return (struct outcome){kind, .presence = is_known && !judgement->may_be_absent ? PRESENCE_CERTAIN
                                                                                    : PRESENCE_AFTERWARDS};
}

static struct outcome of_update(const struct judgement *judgement, unsigned operations)
{
    if (judgement->after == VERDICT_UNKNOWN)
        return plain(OUTCOME_STALE);
    if (judgement->after == VERDICT_OUT)
        return (operations & OPERATION_DELETE) != 0 ? of_old_row(OUTCOME_DELETE, judgement, operations)
                                                    : plain(OUTCOME_NOTHING);
    /* Without deletes, subscribers still have a row that passed once before. */
    if ((operations & (OPERATION_INSERT | OPERATION_DELETE)) == 0 && !judgement->names_old_row)
        return (struct outcome){OUTCOME_UPDATE, .presence = PRESENCE_DOUBTFUL};
    if (judgement->before != VERDICT_OUT || (operations & OPERATION_INSERT) == 0)
        return of_old_row(OUTCOME_UPDATE, judgement, operations);
    return judgement->is_partial
               ? (struct outcome){OUTCOME_UPDATE, PRESENCE_AFTERWARDS, .hides_old_row = true}
               : plain(OUTCOME_INSERT);
}

struct outcome outcome_decide(const struct judgement *judgement, unsigned operations)
{
    if (judgement->operation == OPERATION_UPDATE)
        return of_update(judgement, operations);
    if (judgement->operation == OPERATION_DELETE)
        return of_old_row(OUTCOME_DELETE, judgement, operations);
    if (judgement->after == VERDICT_UNKNOWN)
        return plain(OUTCOME_STALE);
    return plain(judgement->after == VERDICT_IN ? OUTCOME_INSERT : OUTCOME_NOTHING);
}
