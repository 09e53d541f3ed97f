#include "subscriber/sinks/postgres/schema/key.h"

#include "core/base/log.h"
#include "subscriber/sinks/postgres/kept.h"

#include <stdlib.h>

static const char key_query[] =
    "SELECT max(format('DROP CONSTRAINT %I, ALTER %I DROP NOT NULL', conname, attname)) FROM pg_constraint"
    " JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)"
    " WHERE conrelid = $1::oid AND contype = 'p' AND attname = $2";

static bool drop_key(struct alteration *of, const char *action, struct error *err)
{
    if (!table_record_is_exact(of->state, of->record) || table_record_keeps_past(of->record) ||
        kept_has_bounds(of->record)) {
        error_set(err, ERROR_BLOCKING, "it may be the only key of rows that the source no longer has");
        return false;
    }
    if (!pg_exec(of->pg, err, "ALTER TABLE %s %s", of->table->quoted, action))
        return false;
    log_info("altered %s: %s", of->table->label, action);
    of->has_altered = of->record->lacks_indexes = true;
    table_record_mark_stale(of->record, "its key changed", STALE_SUSPENDS);
    return true;
}

bool key_release(struct alteration *of, const char *column, const char *name_before, struct error *err)
{
    /* No reconcile would come, until the table is sent again. */
    if (of->whole == NULL && policy_topic(of->state->config)[0] != '\0')
        return true;
    char *action = pg_query_text(of->pg, key_query, PARAMS(pg_number(of->table->oid).text, column), err);
    bool ok = action != NULL && (action[0] == '\0' || drop_key(of, action, err));
    if (!ok && action != NULL && err->kind == ERROR_BLOCKING) {
        error_context(err, "cannot drop the primary key of %s, whose column \"%s\" the source has dropped",
                      of->table->label, name_before);
        error_table(err, of->record->base.label);
        error_hint(
            err,
            "Drop that column on the target too, and give the table the source's new key, with a value in every row. Then run \"runnel resume %s\".",
            of->state->config->name);
    }
    free(action);
    return ok;
}
