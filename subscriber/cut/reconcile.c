#include "subscriber/cut/reconcile.h"

#include "subscriber/sinks/postgres/repair.h"

#include <stdlib.h>

/* A repair asks before it deletes more than both of these. */
#define GUARD_ROWS 1000
#define GUARD_DIVISOR 10

static bool pass_on(void *pg, struct bytes rows, struct error *err)
{
    return pg_copy_put(pg, rows, err);
}

static bool count_kept(struct reconcile *work, struct error *err)
{
    const struct mapping *mapping = work->mapping;
    PGresult *result = pg_command(work->comparison->target->pg, err, "SELECT count(*) FROM %s WHERE %s",
                                  mapping->table->quoted, mapping->kept);
    work->kept = result != NULL ? (uint64_t)pg_integer(result, 0, 0) : 0;
    PQclear(result);
    return result != NULL;
}

static bool passes_guard(struct reconcile *work, uint64_t target_rows, struct error *err)
{
    const char *name = work->ledger->config->name;
    bool is_many = work->extra > GUARD_ROWS && work->extra > target_rows / GUARD_DIVISOR;
    if ((work->source_rows > 0 && !is_many) || (work->table->traits & DOUBT_UNGUARDED) != 0)
        return true;
    error_set(err, ERROR_BLOCKING, "making %s equal to the source would delete %llu of its %llu rows",
              work->table->label, (unsigned long long)work->extra, (unsigned long long)target_rows);
    error_table(err, work->table->label);
    error_identify(err, "guard %s %llu %d", work->table->label,
                   (unsigned long long)work->comparison->cut->epoch, work->source_rows == 0);
    error_detail(err, "%s Runnel saw no deletes for these rows.",
                 work->source_rows == 0 ? "The table is empty on the source."
                                        : "The source no longer has them.");
    text_copy(work->guard_id, sizeof work->guard_id, err->id);
    if (work->answers == NULL) {
        error_hint(err, "If the source is right, run \"runnel verify %s --repair --accept %s\".", name,
                   err->id);
        return work->accepted_id != NULL && text_equal(work->accepted_id, err->id);
    }
    error_hint(
        err,
        "If the source is right, run \"runnel resume %s --accept %s\". To keep the rows, set \"deletes: "
        "ignore\" or \"own: false\".",
        name, err->id);
    return answers_has(work->answers, err->id, ANSWER_ACCEPT);
}

static bool mend(struct reconcile *work, const struct diff *diff, uint64_t target_rows, struct error *err)
{
    struct repair repair = {diff, work->ledger->config->name, work->comparison->target->is_replica,
                            .answers = work->answers};
    bool is_debris = work->table->is_copying;
    if (work->extra > 0 && (is_debris || ledger_owns(work->ledger, work->table))) {
        if (!(is_debris || passes_guard(work, target_rows, err)) || !repair_delete_extra(&repair, err))
            return false;
        work->deleted = work->extra;
    }
    if (!repair_write_wanted(&repair, err))
        return false;
    work->left_out = repair.left_out;
    work->newly_skipped = repair.newly_skipped;
    return true;
}

static bool look_at_rows(struct reconcile *work, struct suspects *suspects, struct error *err)
{
    const struct comparison *comparison = work->comparison;
    struct pg *pg = comparison->target->pg;
    struct diff diff;
    if (!diff_begin(&diff, pg, work->mapping, err) ||
        !comparison_fetch(comparison, work->mapping, suspects, (struct receiver){pass_on, pg}, err) ||
        !diff_find(&diff, comparison->method, &suspects->buckets, err) ||
        (work->samples = diff_samples(&diff, err)) == NULL)
        return false;
    work->missing = diff.missing;
    work->changed = diff.changed;
    work->kept -= LESSER(diff.matched_kept, work->kept);
    if (work->ledger->config->deletes == DELETES_IGNORE && !work->table->is_copying) {
        work->kept += diff.extra;
        json_object_set_new(work->samples, "extra", json_array());
    } else {
        work->extra = diff.extra;
    }
    return (!work->repairs || mend(work, &diff, suspects->target_rows, err)) && diff_end(&diff, err);
}

bool reconcile_table(struct reconcile *work, struct error *err)
{
    struct suspects suspects;
    bool ok = comparison_narrow(work->comparison, work->mapping, &suspects, err) && count_kept(work, err);
    work->source_rows = suspects.source_rows;
    ok = ok && (suspects.buckets.count == 0 || look_at_rows(work, &suspects, err));
    work->bytes_moved = suspects.bytes_moved;
    free(suspects.ids);
    if (!ok && err->kind == ERROR_BLOCKING && err->table[0] == '\0') {
        error_context(err, "cannot %s %s", work->repairs ? "reconcile" : "compare", work->table->label);
        error_table(err, work->table->label);
        if (error_is_sqlstate(err, "22"))
            error_hint(err, "Alter the target's column or its type so that it takes the source's values.");
    }
    return ok;
}
