#include "subscriber/engine/gaps.h"

#include "core/base/text.h"
#include "core/pg/lsn.h"
#include "subscriber/engine/jobs.h"
#include "subscriber/engine/lanes.h"
#include "subscriber/engine/unasked.h"

#include <assert.h>
#include <string.h>

static bool bridge(struct subscriber *engine, const struct gap *gap, struct error *err)
{
    EACH_TABLE (engine->state, table) {
        if (gap->tables != NULL && !labels_have(gap->tables, table->label))
            continue;
        /* A job would go on to make it live as of a snapshot before the gap. */
        assert(!labels_have(engine->claimed, table->label));
        state_clear_position(engine->state, table);
        if (gap->tables != NULL)
            state_want(engine->state, table->label);
        json_object_del(engine->held, table->label);
    }
    if (gap->tables == NULL) {
        engine->state->wants_all = true;
        engine->state->heard_us = 0;
        unasked_forget(engine);
    }
    if (!engine->sink->ask->bridge_gap(engine->sink, gap, err))
        return false;
    engine_note_durable(engine);
    status_show_held(&engine->status, engine->held);
    return true;
}

bool gaps_bridge_for(struct subscriber *engine, json_t *tables, const char *reason, struct error *err)
{
    enum gap_kind kind = reason_code_of(reason) == REASON_DIVERGES ? GAP_DIVERGED : GAP_MISSED;
    return bridge(engine, &(struct gap){kind, reason, engine->state->marker, .tables = tables}, err);
}

static bool change_source(struct subscriber *engine, const struct marker *head, struct error *err)
{
    struct answers *answers = engine->context.answers;
    struct error question;
    feed_ask_about_new_source(&question, engine->context.config->name, head->source_id);
    if (head->source_id == engine->state->marker.source_id) {
        text_copy(
            question.message, sizeof question.message,
            "the peer may have been replaced: its journal is new, and does not go on where the target ends");
        error_detail(&question,
                     "Its database has the same id, as those of boxes made from one disk image do.");
    }
    bool keeps_rows = answers_has(answers, question.id, ANSWER_NEW_SOURCE);
    if (!keeps_rows && !answers_has(answers, question.id, ANSWER_ACCEPT)) {
        *err = question;
        return false;
    }
    struct gap gap = {keeps_rows ? GAP_KEEPS_ROWS : GAP_NEW_SOURCE, "the source was replaced", .head = *head};
    if (!bridge(engine, &gap, err))
        return false;
    answers_use_up(answers, question.id);
    return true;
}

/* Boxes that are made from one disk image all have the same source id. */
static bool may_be_another_box(const struct subscription_config *config, const struct marker *last,
                               const struct marker *head, enum reason_code code)
{
    return config->is_remote && config->origin_column != NULL && head->epoch != last->epoch &&
           (code == REASON_JOURNAL_IS_NEW || code == REASON_DIVERGES);
}

/* Whether the source has lost commits that the target has. After a failover it may have. */
static bool has_diverged(const struct feed *feed, const struct marker *last, const struct marker *head,
                         enum reason_code code)
{
    if (last->epoch == 0)
        return false;
    return code == REASON_DIVERGES ||
           (!feed_is_one_way(feed) &&
            (head->commit.end_lsn < last->commit.end_lsn || head->timeline != last->timeline));
}

/* What the journal has after the gap may be all that is left of rows which the source has expired since. */
static bool bridge_narrowly(struct subscriber *engine, struct gap *gap, struct error *err)
{
    struct feed *feed = engine->context.feed;
    const struct marker *last = &engine->state->marker;
    struct marker next;
    if (!feed->ask->next_start(feed, last, engine->stop, &next, err))
        return false;
    if (next.source_id == last->source_id && next.commit.end_lsn > last->commit.end_lsn &&
        next.commit.end_lsn < gap->head.commit.end_lsn)
        gap->head = next;
    struct schema *schema = feed->ask->describe(feed, engine->stop, err);
    gap->schema = schema;
    bool ok = (schema != NULL || err->kind == ERROR_BLOCKING) && bridge(engine, gap, err);
    schema_free(schema);
    return ok;
}

static bool start_over(struct subscriber *engine, const char *reason, struct error *err)
{
    struct feed *feed = engine->context.feed;
    struct marker head;
    if (!engine_rest(engine, true, err) || !feed->ask->head(feed, engine->stop, &head, err))
        return false;
    const struct marker *last = &engine->state->marker;
    if (head.epoch == last->epoch && commit_equal(&head.commit, &last->commit) &&
        (!feed_is_one_way(feed) || head.block == last->block)) {
        error_set(err, ERROR_RETRY, "cannot read the feed: %s", reason);
        return false;
    }
    enum reason_code code = reason_code_of(reason);
    if (last->epoch != 0 &&
        (head.source_id != last->source_id || may_be_another_box(engine->context.config, last, &head, code)))
        return change_source(engine, &head, err);
    const struct sink *sink = engine->sink;
    struct gap gap = {has_diverged(feed, last, &head, code) ? GAP_DIVERGED : GAP_MISSED, reason,
                      .head = head};
    bool is_narrow = gap.kind == GAP_MISSED && last->epoch != 0 && !feed_is_one_way(feed) &&
                     sink->ask->keeps_past != NULL && sink->ask->keeps_past(sink);
    return is_narrow ? bridge_narrowly(engine, &gap, err) : bridge(engine, &gap, err);
}

bool gaps_start(struct subscriber *engine, struct error *err)
{
    return start_over(engine, "the subscription has started anew", err);
}

bool gaps_meet(struct subscriber *engine, struct error *err)
{
    struct error gap = *err;
    bool has_changed;
    /* A sink that commits several batches at once loses whole transactions to the abort, and must first get
     * those again, and commit them, before the gap comes again. */
    uint64_t end_lsn = engine->state->marker.commit.end_lsn;
    if (!(engine->stream.in_transaction || engine_flush(engine, err)) ||
        !engine_abort(engine, &has_changed, err))
        return false;
    if (engine->state->marker.commit.end_lsn != end_lsn) {
        engine->stream.refusal.lsn = 0;
        engine->commits_each_batch = true;
        return true;
    }
    engine->commits_each_batch = false;
    engine->stream.refusal.lsn = 0;
    engine->gap = gap;
    /* An archive would get the rows of a one-way feed's snapshot from no later one. */
    return engine->state->is_one_way || jobs_cancel(engine, err);
}

bool gaps_tend(struct subscriber *engine, struct error *err)
{
    if (engine->gap.kind != ERROR_GAP || unasked_has_work(engine))
        return true;
    EACH_TABLE (engine->state, table)
        if (lanes_may_catch_up(engine, table))
            return true;
    struct error gap = engine->gap;
    engine->gap = (struct error){0};
    lanes_close(engine);
    return start_over(engine, gap.message, err);
}

/* Consent */

static bool needs_consent(const struct subscriber *engine, const struct table_status *table)
{
    return table_is_stale(table) && (table->traits & STALE_AGREED) == 0 &&
           !labels_have(engine->claimed, table->label);
}

bool gaps_check_consent(struct subscriber *engine, struct error *err)
{
    const struct subscription_config *config = engine->context.config;
    const struct table_status *first = NULL;
    size_t count = 0;
    if (config->on_gap != GAP_STOP)
        return true;
    EACH_TABLE (engine->state, table) {
        count += needs_consent(engine, table);
        if (needs_consent(engine, table) && (first == NULL || strcmp(table->label, first->label) < 0))
            first = table;
    }
    if (first == NULL)
        return true;
    struct error question;
    error_set(&question, ERROR_BLOCKING, "%s may differ from the source: %s", first->label,
              first->stale_reason);
    error_table(&question, first->label);
    error_identify(&question, "doubt at %s", lsn_format(engine->state->marker.commit.end_lsn).text);
    error_detail(&question, "The subscription has \"on_gap: stop\". Tables in doubt: %zu.", count);
    error_hint(&question, "Run \"runnel resume %s --accept %s\" to reconcile them with the source.",
               config->name, question.id);
    if (!answers_has(engine->context.answers, question.id, ANSWER_ACCEPT)) {
        /* The question's id has the marker, which must be the same after a restart. */
        if (engine_flush(engine, err))
            *err = question;
        return false;
    }
    EACH_TABLE (engine->state, table) {
        if (needs_consent(engine, table)) {
            table->traits |= STALE_AGREED;
            table->is_dirty = true;
        }
    }
    if (!engine_commit(engine, err))
        return false;
    answers_use_up(engine->context.answers, question.id);
    return true;
}
