#include "subscriber/sinks/kafka/debezium/questions.h"

#include "subscriber/guard.h"

static const char *const blind_spots[] = {
    [BLIND_EXPIRED] = "Some of its topic's messages have expired or were deleted",
    [BLIND_NEVER_COPIED] = "Its topic has no copy of the table, because of \"copy: false\"",
    [BLIND_LEFT_OUT_LOST] = "The list of its rows that were never sent is lost, or is of other columns",
    [BLIND_COMPACTED] = "Its topic is compacted by a key that is not unique",
    [BLIND_OLD_ROWS] = "Its topic has updates without their old rows, from when it had a key",
};

void questions_end_round(struct questions *questions)
{
    const char *id;
    json_t *nothing;
    json_object_foreach (questions->answered, id, nothing)
        answers_use_up(questions->context->answers, id);
    json_object_clear(questions->answered);
}

void questions_free(struct questions *questions)
{
    json_decref(questions->answered);
}

static bool is_answered(struct questions *questions, const struct mending *mending, enum answer answer,
                        struct error *err)
{
    error_table(err, mending->table.table->label);
    if (!answers_has(questions->context->answers, err->id, answer))
        return false;
    if (questions->answered == NULL)
        questions->answered = json_object();
    json_object_set_new(questions->answered, err->id, json_null());
    return true;
}

bool questions_may_miss_deletes(struct questions *questions, const struct mending *mending,
                                enum blind_spot spot, struct error *err)
{
    error_set(err, ERROR_BLOCKING, "consumers may hold rows of %s that the source has lost: %s",
              mending->table.table->label, mending->reason);
    error_identify(err, "unknown keys");
    error_detail(err, "%s, so Runnel cannot name all the keys that need a delete.", blind_spots[spot]);
    error_hint(
        err,
        "Run \"runnel resume %s --accept %s\" to send the deletes that it can name, for all tables in doubt. "
        "Consumers must find the others themselves. It need not ask if the topic is compacted and has a "
        "copy of the table, or with \"own: false\", which sends no such deletes.",
        questions->context->config->name, err->id);
    return is_answered(questions, mending, ANSWER_ACCEPT, err);
}

bool questions_choose_for_rows(struct questions *questions, const struct mending *mending,
                               enum blind_spot spot, bool *sends_whole, struct error *err)
{
    const char *name = questions->context->config->name;
    error_set(err, ERROR_BLOCKING, "Runnel cannot tell which rows of %s its consumers have: %s",
              mending->table.table->label, mending->reason);
    error_identify(err, "unknown rows");
    error_detail(err, "The table has no key. %s.", blind_spots[spot]);
    error_hint(
        err,
        "Run \"runnel resume %s --accept %s\" to send such tables whole again, or \"runnel skip %s %s\" to "
        "leave out the rows that their topics lack. For the future, give the table a replica identity, or "
        "publish it with \"operations: [insert]\".",
        name, err->id, name, err->id);
    *sends_whole = is_answered(questions, mending, ANSWER_ACCEPT, err);
    return *sends_whole || is_answered(questions, mending, ANSWER_SKIP, err);
}

bool questions_may_delete(struct questions *questions, const struct mending *mending,
                          const struct difference *difference, struct error *err)
{
    uint64_t gone = difference->gone_count;
    uint64_t updated = mending->table.has_all_inserts ? difference->unsent_count : 0;
    if (!guard_asks(gone, updated, difference->held_count, difference->source_count))
        return true;
    const char *label = mending->table.table->label;
    error_set(err, ERROR_BLOCKING, "%llu of the %llu rows in the topic of %s would get a delete: %s",
              (unsigned long long)gone, (unsigned long long)difference->held_count, label, mending->reason);
    /* So that an answer holds for no more than twice the rows that were named. */
    error_identify(err, "guard %s %d", label, __builtin_clzll(gone));
    error_detail(err, "The source has %llu rows, and Runnel saw no deletes for the others.",
                 (unsigned long long)difference->source_count);
    error_hint(err, "If the source is right, run \"runnel resume %s --accept %s\".",
               questions->context->config->name, err->id);
    return is_answered(questions, mending, ANSWER_ACCEPT, err);
}

bool questions_may_delete_kept(struct questions *questions, const struct mending *mending, struct error *err)
{
    error_set(err, ERROR_BLOCKING, "the rows of the partitions that have left %s would get a delete",
              mending->table.table->label);
    error_identify(err, "kept partitions");
    error_detail(err, "This subscription was begun by a release that sent none for such rows.");
    error_hint(
        err,
        "Run \"runnel resume %s --accept %s\" to send them, now and whenever a partition leaves a table. To "
        "let consumers keep such rows, set \"own: false\".",
        questions->context->config->name, err->id);
    return is_answered(questions, mending, ANSWER_ACCEPT, err);
}
