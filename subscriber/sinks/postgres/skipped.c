#include "subscriber/sinks/postgres/skipped.h"

#include "core/base/log.h"

#define REJECTION "its key is there already, and the dedup rule is \"reject\""

static bool is_rejection(const struct error *err)
{
    return strstr(err->message, REJECTION) != NULL;
}

static const char *remedy(const struct error *err)
{
    if (is_rejection(err))
        return "Choose another rule";
    if (error_is_sqlstate(err, "23505") || error_is_sqlstate(err, "23P01"))
        return "Remove the row that is in its way on the target, or the constraint; or, if the row repeats its tags and time, state a \"dedup\" rule";
    if (error_is_sqlstate(err, "23503"))
        return "Let the role set session_replication_role, or drop the foreign key on the target";
    if (error_is_sqlstate(err, "23"))
        return "Relax the constraint on the target, or add the partition that the row needs";
    if (error_is_sqlstate(err, "22"))
        return "Alter the target's column or its type so that it takes the value";
    if (error_is_sqlstate(err, "42501"))
        return "Grant the role that privilege on the target";
    return "Mend the cause on the target";
}

void skipped_reject(struct error *err)
{
    error_set(err, ERROR_BLOCKING, REJECTION);
    text_copy(err->sqlstate, sizeof err->sqlstate, "23505");
}

void skipped_explain(struct error *err, const char *subscription, const char *table,
                     const struct skipped_row *row, const char *place)
{
    error_context(err, "cannot %s a row of %s", row->operation, table);
    error_table(err, table);
    text_copy(err->key, sizeof err->key, row->key);
    error_identify(err, "refused %s %s", table, place);
    error_hint(err, "%s, then run \"runnel resume %s\". Or set this row aside with \"runnel skip %s %s\".",
               remedy(err), subscription, subscription, err->id);
}

bool skipped_add(struct pg *pg, const char *subscription, const struct skipped_row *row,
                 const struct error *refusal, struct error *err)
{
    log_warning("skipping %s, as asked: %s", refusal->id, refusal->message);
    return pg_run(
        pg,
        "INSERT INTO runnel.skipped (subscription, id, table_name, key, operation, commit_lsn, old_row,"
        " new_row, sqlstate, reason) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, nullif($9, ''), $10)",
        PARAMS(subscription, refusal->id, refusal->table, row->key, row->operation, row->lsn, row->old_row,
               row->new_row, refusal->sqlstate, refusal->message),
        err);
}

bool skipped_has_row(struct pg *pg, const char *subscription, const char *table,
                     const struct skipped_row *row, const struct error *refusal, bool *found,
                     struct error *err)
{
    return pg_query_bool(
        pg,
        "SELECT true FROM runnel.skipped WHERE subscription = $1 AND table_name = $2 AND key = $3"
        " AND (new_row::jsonb <@ $4::jsonb OR strpos(reason, $5) > 0)",
        PARAMS(subscription, table, row->key, row->new_row, is_rejection(refusal) ? REJECTION : NULL), found,
        err);
}
