#include "subscriber/doubts.h"

#include "core/pg/lsn.h"
#include "subscriber/sinks/postgres/reuse.h"

static bool save(struct subscriber *subscriber, struct pg *pg, struct target_state *state,
                 const struct marker *marker, struct error *err)
{
    if (!target_state_save_alone(pg, state, marker, err))
        return false;
    status_show_target_state(&subscriber->status, state);
    return true;
}

static bool change_source(struct subscriber *subscriber, struct pg *pg, struct target_state *state,
                          const struct marker *head, struct error *err)
{
    struct error question;
    feed_ask_about_new_source(&question, subscriber->config->name, head->source_id);
    if (head->source_id == state->marker.source_id) {
        text_copy(
            question.message, sizeof question.message,
            "the peer may have been replaced: its journal is new, and does not go on where the target ends");
        error_detail(&question,
                     "Its database has the same id, as those of boxes made from one disk image do.");
    }
    bool keeps_rows = answers_has(subscriber->answers, question.id, ANSWER_NEW_SOURCE);
    if (!keeps_rows && !answers_has(subscriber->answers, question.id, ANSWER_ACCEPT)) {
        *err = question;
        return false;
    }
    EACH_RECORD(state, table)
    {
        /* A copy in progress cannot tell its debris from the former source's rows. */
        table->is_copying = false;
        table_record_mark_stale(table, "the source was replaced", STALE_AGREED);
        table->traits = STALE_SUSPENDS | STALE_AGREED | STALE_UNGUARDED | (table->traits & STALE_REDOES);
        table->has_former_rows |= keeps_rows;
    }
    if (!pg_run(pg, "DELETE FROM runnel.ranges WHERE subscription = $1", PARAMS(subscriber->config->name),
                err) ||
        (keeps_rows &&
         !pg_run(pg, "UPDATE runnel.tables SET has_former_rows = true WHERE subscription = $1 AND is_gone",
                 PARAMS(subscriber->config->name), err)) ||
        !save(subscriber, pg, state, head, err))
        return false;
    answers_use_up(subscriber->answers, question.id);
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
static bool has_broken(const struct feed *feed, const struct marker *last, const struct marker *head,
                       enum reason_code code)
{
    return code == REASON_DIVERGES ||
           (!feed_is_one_way(feed) &&
            (head->commit.end_lsn < last->commit.end_lsn || head->timeline != last->timeline));
}

bool doubts_start_over(struct subscriber *subscriber, struct lease *lease, struct target_state *state,
                       const char *reason, struct error *err)
{
    struct feed *feed = subscriber->feed;
    struct marker head;
    if (!lease_suspend(lease, err) || !feed->ask->head(feed, lease->stop, &head, err) ||
        !lease_take(lease, LEASE_BRIEF, err))
        return false;
    struct pg *pg = lease->target.pg;
    if (head.epoch == state->marker.epoch && commit_equal(&head.commit, &state->marker.commit) &&
        (!feed_is_one_way(feed) || head.block == state->marker.block)) {
        error_set(err, ERROR_RETRY, "cannot read the feed: %s", reason);
        return false;
    }
    state->needs_tables = true;
    enum reason_code code = reason_code_of(reason);
    if (state->marker.epoch != 0 && (head.source_id != state->marker.source_id ||
                                     may_be_another_box(subscriber->config, &state->marker, &head, code)))
        return change_source(subscriber, pg, state, &head, err);
    bool is_break = has_broken(feed, &state->marker, &head, code);
    EACH_RECORD(state, table)
    {
        table_record_mark_stale(table, reason, STALE_SUSPENDS);
        (is_break ? reuse_note_break : reuse_note_gap)(state, table);
    }
    return save(subscriber, pg, state, &head, err);
}

static bool needs_consent(const struct table_record *table)
{
    return table->stale_reason != NULL && (table->traits & STALE_AGREED) == 0;
}

bool doubts_check_policy(struct subscriber *subscriber, struct lease *lease, struct target_state *state,
                         struct error *err)
{
    const struct subscription_config *config = subscriber->config;
    const struct table_record *first = NULL;
    size_t count = 0;
    if (config->on_gap != GAP_STOP)
        return true;
    EACH_RECORD(state, table)
    {
        count += needs_consent(table);
        if (needs_consent(table) && (first == NULL || strcmp(table->label, first->label) < 0))
            first = table;
    }
    if (first == NULL)
        return true;
    struct error question;
    error_set(&question, ERROR_BLOCKING, "%s may differ from the source: %s", first->label,
              first->stale_reason);
    error_table(&question, first->label);
    error_identify(&question, "doubt at %s", lsn_format(state->marker.commit.end_lsn).text);
    error_detail(&question, "The subscription has \"on_gap: stop\". Tables in doubt: %zu.", count);
    error_hint(&question, "Run \"runnel resume %s --accept %s\" to reconcile them with the source.",
               config->name, question.id);
    if (!answers_has(subscriber->answers, question.id, ANSWER_ACCEPT)) {
        *err = question;
        return false;
    }
    EACH_RECORD(state, table)
    {
        table->is_dirty |= needs_consent(table);
        table->traits |= needs_consent(table) ? STALE_AGREED : 0;
    }
    if (!lease_take(lease, LEASE_BRIEF, err) ||
        !save(subscriber, lease->target.pg, state, &state->marker, err))
        return false;
    answers_use_up(subscriber->answers, question.id);
    return true;
}
