#include "publisher/capture/row_filter.h"

#include "core/change/departure.h"

bool row_filter_judge(struct row_filter filter, const struct relation *relation,
                      const struct message *message, const struct commit *transaction, bool is_repeat,
                      struct judgement *judgement, struct error *err)
{
    if (!relations_ready_filter(filter.relations, relation, err))
        return false;
    table_filter_judge(relation->filter.table_filter, &relation->filter.layout, message, judgement);
    struct keyed_change change = {&relation->key, relation->filter.table_filter->plan, message, transaction,
                                  is_repeat};
    bool must_ask;
    return passed_keys_judge(filter.keys, &change, judgement, &must_ask, err) &&
           (!must_ask || (relations_await_visible(filter.relations, transaction->xid, err) &&
                          passed_keys_ask_source(filter.keys, &change, err)));
}

static bool find_upset(const struct record *notice, enum key_upset *upset)
{
    switch (notice->notice) {
    case NOTICE_ADDED:
    case NOTICE_STALE:
        *upset = UPSET_TABLE;
        /* A filter that reads other columns makes the table stale itself, and a set notices another key. */
        return notice->reason_code != REASON_COLUMNS && notice->reason_code != REASON_RENAMED;
    case NOTICE_RETIRED:
    case NOTICE_UNPROVEN:
        *upset = UPSET_LEAF;
        return notice->text[0] != '\0';
    default:
        return false;
    }
}

bool row_filter_take_notice(struct row_filter filter, const struct record *notice,
                            const struct commit *transaction, struct error *err)
{
    enum key_upset upset;
    struct table_filter_list list;
    if (!passed_keys_exist(filter.keys) || !find_upset(notice, &upset))
        return true;
    bool ok = relations_list_filtered(filter.relations, transaction, &list, err);
    struct label label = name_label(notice->schema, notice->table);
    for (size_t i = 0; ok && i < list.count; i++)
        if (text_equal(list.items[i]->plan->label.text, label.text) ||
            number_field(list.items[i]->plan->table, "oid") == notice->oid)
            ok = passed_keys_upset(filter.keys, upset,
                                   (uint32_t)number_field(list.items[i]->plan->table, "oid"),
                                   upset == UPSET_LEAF ? departure_parse(notice->text).oid : 0, err);
    return ok;
}

bool row_filter_work(struct row_filter filter, const struct commit *last, struct error *err)
{
    struct table_filter_list list;
    return !passed_keys_have_work(filter.keys) ||
           (relations_list_filtered(filter.relations, last, &list, err) &&
            passed_keys_work(filter.keys, list, err));
}
