#include "subscriber/sinks/postgres/notes.h"

#include "subscriber/sinks/postgres/route.h"

#include <stdlib.h>

void notes_take_doubts(struct ledger *ledger, const struct batch *batch)
{
    for (size_t i = 0; i < batch->notice_count; i++) {
        const struct notice *notice = &batch->notices[i];
        struct ledger_table *record = ledger_table(ledger, notice->label);
        /* A cut leaves out a table that has just been replaced, and only the doubt about that follows. */
        ledger->needs_tables |=
            notice->kind == NOTICE_ADDED || (record == NULL && notice->kind != NOTICE_GONE);
        if (record == NULL || notice->kind == NOTICE_GONE ||
            (notice->kind == NOTICE_TRUNCATED && ledger_keeps_deleted(ledger, record)))
            continue;
        char *bound;
        if (notice->kind == NOTICE_RETIRED) {
            uint32_t oid = (uint32_t)strtoul(notice->reason, &bound, 10);
            ledger_note_retired(record, &(struct retired_leaf){oid, bound + (*bound == ' ')});
        } else if (notice->kind == NOTICE_SERIES)
            ledger_doubt_series(record, notice->reason);
        else
            ledger_doubt(record, notice->reason, notice->kind == NOTICE_TRUNCATED ? DOUBT_UNGUARDED : 0);
    }
}

void notes_take_event_times(const struct batch *batch)
{
    struct value values[MAX_COLUMNS];
    for (size_t i = 0; i < batch->change_count; i++) {
        const struct change *change = &batch->changes[i];
        const struct route *route = change->shape->route;
        int64_t time_us;
        if (change->kind != RECORD_INSERT || route == NULL || route->time_column == NO_COLUMN)
            continue;
        (void)!tuple_decode(change->new_tuple, values, route->time_column + 1);
        if (!binary_parse_time(values[route->time_column].text, &time_us))
            continue;
        struct ledger_table *record = route->record;
        record->late_rows += record->newest_time_us != 0 && time_us < record->newest_time_us;
        record->newest_time_us = GREATER(record->newest_time_us, time_us);
        record->has_new_times = true;
    }
}

void notes_take_repeats(const struct batch *batch)
{
    for (const struct batch_shape *shape = batch->shapes; shape != NULL; shape = shape->hh.next) {
        const struct route *route = shape->route;
        if (route != NULL && route->record->has_repeats && ledger_collapses(route->record) &&
            (shape->table->operations & (OPERATION_UPDATE | OPERATION_DELETE)) != 0)
            ledger_doubt(route->record, "it has repeated keys, and was updated or deleted from",
                         DOUBT_AGREED | DOUBT_ROUTINE);
    }
}

bool notes_let_go(struct pg *pg, struct ledger *ledger, const struct batch *batch, struct error *err)
{
    for (size_t i = 0; i < batch->notice_count; i++) {
        struct ledger_table *record = ledger_table(ledger, batch->notices[i].label);
        if (batch->notices[i].kind == NOTICE_GONE && record != NULL &&
            !ledger_let_go(pg, ledger, record, err))
            return false;
    }
    return true;
}
