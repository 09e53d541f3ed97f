#include "subscriber/sinks/kafka/proof.h"

#include "core/base/crash.h"
#include "core/base/memory.h"
#include "core/change/departure.h"
#include "subscriber/sinks/kafka/scan.h"

#include <stdlib.h>

enum verdict {
    VERDICT_EQUAL = PROOF_EQUAL,
    VERDICT_DIFFERS,
    VERDICT_UNKNOWN,
    VERDICT_EMPTIED, /* all its unproven leaves are empty, as after a TRUNCATE */
};

/* A table's checks are in a row. */
struct check {
    struct digest expected; /* if it is unknown, nothing is read */
    struct scan scan;
    enum verdict otherwise;
};

struct proof {
    struct check *checks;
    size_t count;
};

static bool is_empty_leaf(const struct table_definition *table, const char *text)
{
    for (size_t i = 0; i < table->leaf_count; i++)
        if (table->leaves[i].oid == departure_parse(text).oid)
            return table->leaves[i].pages == 0;
    return false;
}

static bool has_only_lost(const struct topic_table *record, const struct table_definition *table)
{
    const char *text;
    json_t *nothing;
    json_object_foreach (record->recent.leaves, text, nothing)
        if (!is_empty_leaf(table, text))
            return false;
    return json_object_size(record->recent.leaves) > 0 && !digest_is_wanted(table);
}

/* Its new chunks if nothing else is unproven and all of them can be told, and else the whole table. */
static void add_checks(struct proof *proof, const struct topic_table *record, struct scan scan)
{
    struct check check = {.scan = scan, .otherwise = VERDICT_DIFFERS};
    size_t first = proof->count;
    EACH_LABEL (record->recent.leaves, text) {
        check.expected = recent_expect(&record->recent, text, scan.table, &check.scan.only_leaf);
        if (!check.expected.is_known)
            break;
        *ARRAY_PUSH(proof->checks, proof->count) = check;
    }
    if (check.expected.is_known)
        return;
    proof->count = first;
    *ARRAY_PUSH(proof->checks, proof->count) =
        (struct check){record->digest, scan,
                       has_only_lost(record, scan.table) ? VERDICT_EMPTIED
                       : record->digest.is_known         ? VERDICT_DIFFERS
                                                         : VERDICT_UNKNOWN};
}

void proof_open(struct sender *sender, struct job *job)
{
    struct proof *proof = job->own = memory_new(sizeof *proof);
    EACH_LABEL (job->tables, label)
        add_checks(proof, topic_state_find(&sender->state, label),
                   (struct scan){sender->context->feed, job->snapshot.id,
                                 .table = schema_table(job->snapshot.schema, label)});
}

bool proof_run(struct job *job, struct error *err)
{
    const struct proof *proof = job->own;
    enum verdict verdict = VERDICT_EQUAL;
    crash_point("kafka_proof_scanning");
    for (size_t i = 0; i < proof->count; i++) {
        struct check *check = &proof->checks[i];
        const struct table_definition *table = check->scan.table;
        job->current = name_label(table->schema, table->name);
        if (check->expected.is_known && !scan_table(&check->scan, job->stop, err))
            return false;
        if (!digest_equal(&check->expected, &check->scan.digest))
            verdict = check->otherwise;
        if (i + 1 < proof->count && check[1].scan.table == table)
            continue;
        job_finish_table(job, table->label, json_integer(verdict));
        verdict = VERDICT_EQUAL;
    }
    return true;
}

/* Whatever mends a table that differs proves it too. */
void proof_take_results(struct sender *sender, const struct job *job, json_t *results)
{
    EACH_LABEL (results, label) {
        struct topic_table *table = topic_state_find(&sender->state, label);
        json_int_t verdict = json_integer_value(json_object_get(results, label));
        /* Or a sync has come between. */
        if (table == NULL || table_has_position(&table->base) || table->base.unproven_lsn == 0)
            continue;
        if (verdict == VERDICT_EMPTIED)
            topic_table_mark_stale(table, "a partition was emptied", NEEDS_DELETES, true);
        if (verdict == VERDICT_EMPTIED || (verdict == VERDICT_EQUAL && table->base.state == TABLE_LIVE))
            topic_table_prove(table, job->planned_lsn);
        else if (verdict != VERDICT_EQUAL)
            topic_table_mark_digest_stale(table, verdict == VERDICT_DIFFERS);
    }
}

void proof_close(struct job *job)
{
    struct proof *proof = job->own;
    free(proof->checks);
    free(proof);
}
