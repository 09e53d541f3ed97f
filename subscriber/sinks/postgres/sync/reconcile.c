#include "subscriber/sinks/postgres/sync/reconcile.h"

#include "core/pg/user_path.h"
#include "subscriber/guard.h"
#include "subscriber/sinks/postgres/collapse.h"
#include "subscriber/sinks/postgres/common_type.h"
#include "subscriber/sinks/postgres/corrections.h"
#include "subscriber/sinks/postgres/departures.h"
#include "subscriber/sinks/postgres/guard.h"
#include "subscriber/sinks/postgres/kept.h"
#include "subscriber/sinks/postgres/reuse.h"
#include "subscriber/sinks/postgres/sync/former_rows.h"

#include <stdlib.h>

static bool count_kept(struct reconcile *work, struct error *err)
{
    const struct mapping *mapping = work->mapping;
    PGresult *result =
        pg_command(work->comparison->target->pg, err, "SELECT count(*) FROM %s WHERE %s AND %s",
                   mapping->table->rows, mapping->rows, mapping->retired);
    work->kept = result != NULL ? (uint64_t)pg_integer(result, 0, 0) : 0;
    PQclear(result);
    return result != NULL;
}

/* Then only an update can have made a row that the target lacks. */
static bool has_all_inserts(const struct reconcile *work)
{
    const struct table_record *table = work->table;
    return table->base.state == TABLE_STALE && !flag_field(table->source, FACT_MAY_LACK_ROWS) &&
           !table->lacks_history && work->state->skipped == 0;
}

/* The guard weighs a loss against the whole table. */
static bool count_other_leaves(const struct reconcile *work, uint64_t *count, struct error *err)
{
    const struct mapping *mapping = work->mapping;
    *count = 0;
    if (!mapping->is_of_leaves)
        return true;
    PGresult *result =
        pg_command(work->comparison->target->pg, err,
                   "SELECT count(*) FROM (SELECT FROM %s WHERE %s AND %s IS NOT TRUE LIMIT %llu) t",
                   mapping->table->rows, mapping->table->share.condition, mapping->rows,
                   (unsigned long long)work->extra * GUARD_DIVISOR);
    *count = result != NULL ? (uint64_t)pg_integer(result, 0, 0) : 0;
    PQclear(result);
    return result != NULL;
}

static bool may_delete(struct reconcile *work, const struct diff *diff, uint64_t target_rows,
                       struct error *err)
{
    uint64_t departed, others;
    /* Without a key, each updated row is both missing and extra. */
    uint64_t updated = !work->mapping->has_key && has_all_inserts(work) ? work->missing : 0;
    if (!departures_count(diff, work->table, &departed, err) || !count_other_leaves(work, &others, err) ||
        (departed > 0 && !departures_permit(work->state, work->table, work->answers, err)))
        return false;
    struct loss loss = {work->state,
                        work->table,
                        work->mapping->source,
                        work->comparison->feed,
                        work->comparison->snapshot,
                        diff->pg->stop,
                        work->answers,
                        work->accepted_id,
                        .gone = work->extra,
                        .explained = departed + updated,
                        .missing = work->missing - updated,
                        .target_rows = target_rows + others,
                        .source_rows = work->source_rows + others};
    /* Each of some keys had an event, and the source may rightly have none of them. */
    return work->mapping->is_of_keys || guard_permit(&loss, work->guard_id, err);
}

/* Gives the question its hint. */
static bool is_accepted(const struct reconcile *work, const char *effect, struct error *question)
{
    const char *name = work->state->config->name;
    if (work->answers == NULL) {
        error_hint(question, "Run \"runnel verify %s --repair --accept %s\" to %s.", name, question->id,
                   effect);
        return work->accepted_id != NULL && text_equal(work->accepted_id, question->id);
    }
    error_hint(question, "Run \"runnel resume %s --accept %s\" to %s.", name, question->id, effect);
    return answers_has(work->answers, question->id, ANSWER_ACCEPT);
}

static bool meet_reused_keys(struct reconcile *work, const struct diff *diff, struct error *err)
{
    const char *name = work->state->config->name;
    enum key_reuse reuse = diff->mapping->has_key ? reuse_of(work->table) : REUSE_HARMLESS;
    uint64_t rows = 0;
    if (reuse != REUSE_HARMLESS && !reuse_meet_diff(diff, reuse, name, &rows, err))
        return false;
    if (reuse != REUSE_ASKS || rows == 0)
        return true;
    reuse_ask(work->state, work->table, err);
    return is_accepted(work, REUSE_ANSWER, err) && reuse_accept(diff->pg, work->table, err) &&
           reuse_meet_diff(diff, REUSE_DISPLACES, name, &rows, err);
}

bool reconcile_has_new_extra(const struct reconcile *work)
{
    return work->state->config->own == OWN_IF_EMPTY && !table_record_owns(work->state, work->table) &&
           !work->mapping->has_key &&
           work->extra > (uint64_t)number_field(work->table->source, FACT_OWN_ROWS);
}

/* No delete of such a table has an event, so to keep its extra rows unasked would keep every deleted row. */
static bool may_keep_extra(struct reconcile *work, struct error *err)
{
    struct table_record *table = work->table;
    if (!reconcile_has_new_extra(work) || work->answers == NULL)
        return true;
    if (!table_record_is_filling(table) && work->corrections_id[0] == '\0') {
        error_set(err, ERROR_BLOCKING,
                  "%s has %llu more rows that the source lacks, which may have been deleted there",
                  table->base.label,
                  (unsigned long long)(work->extra - (uint64_t)number_field(table->source, FACT_OWN_ROWS)));
        error_table(err, table->base.label);
        error_identify(err, "extra %s %lld", table->base.label,
                       (long long)number_field(table->source, FACT_OWN_ROWS));
        error_detail(
            err,
            "It has no key, and was not empty at the start, so they cannot be told from the target's own rows.");
        error_hint(
            err,
            "Set \"own: true\" to delete all rows that the source lacks, or \"own: false\" never to. \"runnel resume %s "
            "--accept %s\" keeps these. With a replica identity on the source, deletes need no guess.",
            work->state->config->name, err->id);
        text_copy(work->guard_id, sizeof work->guard_id, err->id);
        if (!answers_has(work->answers, err->id, ANSWER_ACCEPT))
            return false;
    }
    table_record_set_fact(table, FACT_OWN_ROWS, json_integer((json_int_t)work->extra));
    return true;
}

/* Where the key's values have changed, a row that is deleted or updated may be another on the source. So it
 * is kept, and hands no value of the target's own on. */
static bool keep_own_values(const struct reconcile *work, struct repair *repair, struct error *err)
{
    const struct diff *diff = repair->diff;
    const struct mapping *mapping = work->mapping;
    const struct target_table *table = mapping->table;
    if (!flag_field(work->table->source, FACT_RENUMBERED) || work->extra + work->changed == 0)
        return true;
    struct arena arena = {0};
    const char *own = "";
    for (const struct target_column *column = table->columns; column < table->columns + table->column_count;
         column++)
        if (!column->is_generated && column != table->share.column &&
            table_column(mapping->source, column->name) == NULL &&
            !policy_is_own_column(mapping->write, column->name)) {
            own = arena_format(&arena, "%s%s%s", own, own[0] != '\0' ? ", " : "", column->quoted);
            buffer_format(&repair->resets, ", %s = DEFAULT", column->quoted);
        }
    struct target_table placed = *table;
    placed.rows = diff->rows;
    const char *join = arena_format(&arena, "JOIN %s p ON " DIFF_PRESENT_ROW " WHERE " DIFF_IS_CHANGED "%s",
                                    diff->pairs, work->extra > 0 ? " OR " DIFF_IS_EXTRA : "");
    const char *former = own[0] != '\0' ? former_rows_take(diff->pg, &placed, join, &arena, err) : "";
    bool ok = former != NULL && (former[0] == '\0' || former_rows_leave(diff->pg, table, former, own, err));
    arena_free(&arena);
    return ok;
}

static bool mend(struct reconcile *work, struct diff *diff, struct repair *repair, uint64_t target_rows,
                 struct error *err)
{
    bool is_debris = work->table->base.state == TABLE_COPYING;
    if (!meet_reused_keys(work, repair->diff, err) || (!is_debris && !keep_own_values(work, repair, err)))
        return false;
    bool deletes = work->extra > 0 && (is_debris || table_record_owns(work->state, work->table));
    if ((deletes && !is_debris && !may_delete(work, repair->diff, target_rows, err)) ||
        !diff_thaw(diff, deletes, err) || (deletes && !repair_delete_extra(repair, err)))
        return false;
    work->deleted = deletes ? work->extra : 0;
    if ((!is_debris && !may_keep_extra(work, err)) || !repair_write_wanted(repair, err))
        return false;
    work->left_out = repair->left_out;
    work->newly_skipped = repair->newly_skipped;
    return true;
}

/* Which of the rows that differ stay as they are. */
static enum sparing choose_sparing(const struct reconcile *work)
{
    const struct table_record *table = work->table;
    enum dedup_rule rule = table->placement.policy.dedup.rule;
    bool meets_former_rows = table->has_former_rows && (table->base.traits & STALE_UNGUARDED) != 0;
    if (table->base.state == TABLE_COPYING ||
        ((table->base.traits & STALE_REDOES) != 0 && table_record_is_exact(work->state, table)))
        return SPARE_NONE;
    if (work->is_backfill || (table->base.traits & STALE_FILLS) != 0 || meets_former_rows)
        return SPARE_BY_RULE;
    if (table_record_withholds(table, OPERATION_UPDATE))
        return SPARE_ALL;
    if (work->answers == NULL && !work->is_proof)
        return rule == DEDUP_MERGE || rule == DEDUP_DISCARD || rule == DEDUP_NEWEST ? SPARE_ALL
                                                                                    : SPARE_REPEATED;
    /* An update may have been missed. Where no other row can have been in the way, the source's row is right.
     */
    if (rule == DEDUP_NEWEST || (rule != DEDUP_REJECT && !table_record_is_exact(work->state, table)))
        return SPARE_BY_RULE;
    return rule == DEDUP_DISCARD || rule == DEDUP_REJECT ? SPARE_REPEATED : SPARE_NONE;
}

static bool spare_missing(const struct reconcile *work, const struct diff *diff, struct error *err)
{
    const struct table_record *table = work->table;
    if (table_record_withholds(table, OPERATION_INSERT))
        return collapse_spare_missing(diff, 0, err);
    return table->history_from_us == 0 || (table->base.traits & STALE_REACHES_BACK) != 0 ||
           collapse_spare_missing(diff, table->history_from_us, err);
}

/* A row or a series that has left the filter goes as by a delete, whatever becomes of truncates. */
static bool keeps_extra(const struct reconcile *work)
{
    const struct table_record *table = work->table;
    if (work->is_backfill || table->base.state == TABLE_COPYING)
        return work->is_backfill;
    if (table->has_former_rows || reuse_spares_extra(table, work->comparison->snapshot->time_us))
        return true;
    if (work->mapping->scope.parts != NULL && !work->mapping->is_of_leaves)
        return table->placement.policy.deletes == DELETES_IGNORE ||
               table_record_withholds(table, OPERATION_DELETE);
    return table_record_keeps_deleted(table);
}

static bool meet_corrections(struct reconcile *work, struct diff *diff, struct error *err)
{
    const struct table_record *table = work->table;
    bool is_owned = table_record_owns(work->state, table);
    struct correction_evidence evidence = {.has_all_inserts = has_all_inserts(work),
                                           .may_replace =
                                               is_owned && !table_record_withholds(table, OPERATION_UPDATE),
                                           .keeps_extra = !is_owned || keeps_extra(work)};
    enum correction_verdict verdict;
    bool is_mirror = is_owned && !table_record_keeps_past(table) && !kept_has_bounds(table);
    /* A mirror gains only that the target's own columns keep their values, where tags name its rows. */
    if (work->mapping->has_key ||
        (is_mirror && !(evidence.has_all_inserts && flag_field(table->source, "passes_over_tags"))))
        return true;
    if (!corrections_weigh(diff, &evidence, &verdict, err))
        return false;
    if (verdict != CORRECTION_UNCLEAR)
        return true;
    corrections_ask(table->base.label, work->comparison->snapshot->epoch, &evidence, err);
    text_copy(work->corrections_id, sizeof work->corrections_id, err->id);
    return is_accepted(work, "add the source's rows, and keep all that the target has", err);
}

/* With the wanted rows in the COPY. */
static bool look_at_rows(struct reconcile *work, struct diff *diff, const struct bucket_set *buckets,
                         uint64_t target_rows, struct error *err)
{
    const struct dedup dedup = work->table->placement.policy.dedup;
    struct repair repair = {diff, work->state->config->name, work->comparison->target->is_replica,
                            .answers = work->answers};
    bool is_first = work->is_backfill || table_record_is_filling(work->table);
    /* Some pages may hold any of a key's repeats, not the one that wins. */
    bool is_partial_view = buckets == NULL && work->mapping->collapses;
    bool has_repeats = false;
    if (!diff_end_rows(diff, err) ||
        (work->mapping->collapses && work->is_proof && !collapse_favour_present(diff, &dedup, err)) ||
        (work->mapping->collapses && !collapse_wanted(diff, &dedup, &has_repeats, err)) ||
        !diff_pair(diff, work->comparison->method, buckets, err) ||
        (has_repeats && dedup.rule == DEDUP_REJECT && work->answers != NULL &&
         !collapse_reject_repeats(&repair, err)) ||
        !collapse_spare(&repair, &dedup, is_partial_view ? SPARE_ALL : choose_sparing(work), err) ||
        (!is_first && !spare_missing(work, diff, err)) || !diff_count(diff, err) ||
        (work->repairs && !is_first && !meet_corrections(work, diff, err)) ||
        (buckets != NULL && (work->samples = diff_samples(diff, err)) == NULL))
        return false;
    if (has_repeats)
        table_record_note_repeat(work->table);
    work->missing = diff->missing;
    work->changed = diff->changed;
    work->kept -= LESSER(diff->matched_kept, work->kept);
    work->is_kept_unsure = diff->matched_kept > 0 && work->kept > 0;
    if (keeps_extra(work)) {
        work->kept += diff->extra;
        json_object_set_new(work->samples, "extra", json_array());
    } else {
        work->extra = diff->extra;
    }
    bool ok = !work->repairs || mend(work, diff, &repair, target_rows, err);
    buffer_free(&repair.resets);
    return ok && diff_end(diff, err);
}

static bool explain(const struct reconcile *work, bool ok, struct error *err)
{
    if (!ok && err->kind == ERROR_BLOCKING && err->table[0] == '\0') {
        error_context(err, "cannot %s %s", work->repairs ? "reconcile" : "compare", work->table->base.label);
        error_table(err, work->table->base.label);
        if (error_is_sqlstate(err, "22"))
            error_hint(err, "Alter the target's column or its type so that it takes the source's values.");
    }
    const struct mapping *mapping = work->mapping;
    for (size_t i = 0; !ok && i < mapping->source->column_count; i++)
        common_type_advise(mapping->table, mapping->source->columns[i].name,
                           mapping->source->columns[i].type.oid, err);
    return ok;
}

/* Twins that both sides have would hash alike. With all but one gone, their key shows as a difference. */
static bool drop_twins(struct reconcile *work, struct error *err)
{
    const struct table_record *table = work->table;
    bool is_due = table->base.state == TABLE_COPYING ||
                  ((table->base.traits & STALE_REDOES) != 0 && table_record_owns(work->state, table));
    return !work->repairs || !work->mapping->collapses || !is_due ||
           collapse_twins(work->comparison->target->pg, work->mapping, err);
}

static bool prime(const struct reconcile *work, struct error *err)
{
    const struct target_table *table = work->mapping->table;
    return user_path_prime(work->comparison->target->pg, table->quoted, table->path, err);
}

bool reconcile_table(struct reconcile *work, struct error *err)
{
    const struct comparison *comparison = work->comparison;
    struct pg *pg = comparison->target->pg;
    struct suspects suspects = {0};
    struct diff diff = {0};
    bool ok =
        prime(work, err) && drop_twins(work, err) &&
        comparison_narrow(comparison, work->mapping, work->is_proof && keeps_extra(work), &suspects, err) &&
        count_kept(work, err);
    bool differs = ok && suspects.buckets.count > 0;
    if (differs)
        ok = diff_begin(&diff, pg, work->mapping, err) &&
             comparison_fetch(comparison, work->mapping, &suspects, pg_copy_receiver(pg), err);
    diff.hashed_from_us = suspects.hashed_from_us;
    work->source_rows = suspects.source_rows;
    ok = ok && (!differs || look_at_rows(work, &diff, &suspects.buckets, suspects.target_rows, err));
    work->bytes_moved = suspects.bytes_moved;
    free(suspects.ids);
    arena_free(&diff.arena);
    return explain(work, ok, err);
}

bool reconcile_pages(struct reconcile *work, const struct feed_range *range, struct error *err)
{
    struct feed *feed = work->comparison->feed;
    struct pg *pg = work->comparison->target->pg;
    struct diff diff = {0};
    bool ok = prime(work, err) && diff_begin(&diff, pg, work->mapping, err) &&
              feed->ask->read_range(feed, range, pg_copy_receiver(pg), pg->stop, err) &&
              look_at_rows(work, &diff, NULL, 0, err);
    arena_free(&diff.arena);
    return explain(work, ok, err);
}
