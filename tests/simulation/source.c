#include "tests/simulation/source.h"

#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/tuple.h"
#include "tests/simulation/memory_journal.h"

#include <stdio.h>
#include <stdlib.h>

#define LSN_STEP 100
#define TIME_STEP_US 1000
#define FIRST_TIME_US 1700000000000000

struct transaction {
    struct source_table tables[TABLES];
};

static struct source {
    struct transaction *history;
    size_t count;
    enum notice_kind owed[TABLES]; /* for a silent change. It comes by the next heartbeat. */
    bool owes_snapshot;            /* to the readers of a one-way feed */
    bool is_unheard;               /* while there is no slot */
} source;

size_t source_last(void)
{
    return source.count - 1;
}

const struct source_table *source_table(size_t transaction, size_t table)
{
    REQUIRE(transaction < source.count, "transaction %zu is yet to come", transaction);
    return &source.history[transaction].tables[table];
}

/* Some begin exactly where the last one ends, so that < and <= differ. */
struct commit source_commit(size_t transaction)
{
    uint64_t start = LSN_STEP * (transaction + 1);
    return (struct commit){start + (transaction % 3 == 0 ? 0 : LSN_STEP / 2), start + LSN_STEP,
                           (uint32_t)transaction + 1, FIRST_TIME_US + (int64_t)transaction * TIME_STEP_US};
}

size_t source_number_of(const struct marker *marker)
{
    return (size_t)(marker->commit.end_lsn / LSN_STEP - 2);
}

size_t source_number_at(int64_t time_us)
{
    return (size_t)((time_us - FIRST_TIME_US) / TIME_STEP_US);
}

/* Transactions */

static struct source_table *present(size_t table)
{
    return &source.history[source_last()].tables[table];
}

static void write_record(size_t table, struct record record)
{
    if (!source.is_unheard)
        memory_journal_write(table, record);
}

static void begin(void)
{
    struct transaction last = source.history[source_last()];
    *ARRAY_PUSH(source.history, source.count) = last;
    write_record(0, (struct record){.kind = RECORD_BEGIN, .commit = source_commit(source_last())});
}

static void commit(void)
{
    write_record(0, (struct record){.kind = RECORD_COMMIT, .commit = source_commit(source_last())});
}

static void add_number(struct buffer *tuple, uint32_t number)
{
    char text[16];
    size_t size = (size_t)snprintf(text, sizeof text, "%u", number);
    tuple_add(tuple, &(struct value){VALUE_TEXT, {text, size}});
}

static void change_row(size_t table)
{
    struct content *content = &present(table)->content;
    uint32_t key = (uint32_t)world_pick(KEYS);
    struct row *row = &content->rows[key];
    enum record_kind kind = row->version == 0 ? RECORD_INSERT
                            : world_one_in(4) ? RECORD_DELETE
                                              : RECORD_UPDATE;
    struct buffer tuple = {0};
    row->version = ++content->version;
    add_number(&tuple, key);
    add_number(&tuple, row->version);
    if (kind == RECORD_UPDATE && world_one_in(2))
        tuple_add(&tuple, &(struct value){VALUE_UNCHANGED, {"", 0}});
    else
        add_number(&tuple, row->large = row->version);
    struct record record = {.kind = kind};
    *(kind == RECORD_DELETE ? &record.old_tuple : &record.new_tuple) = buffer_bytes(&tuple);
    if (kind == RECORD_DELETE)
        *row = (struct row){0};
    TRACE("source %zu: change %u of %s", source_last(), content->version, world_label(table));
    write_record(table, record);
    buffer_free(&tuple);
}

static void notify(size_t table, enum notice_kind kind)
{
    TRACE("source %zu: notice '%c' of %s", source_last(), kind, world_label(table));
    source.owes_snapshot |= kind != NOTICE_GONE;
    write_record(table, (struct record){.kind = RECORD_NOTICE,
                                        .notice = kind,
                                        .schema = "s",
                                        .table = world_name(table),
                                        .text = kind == NOTICE_STALE ? "it was rewritten" : ""});
}

static void pay_notice(size_t table)
{
    if (source.owed[table] != 0)
        notify(table, source.owed[table]);
    source.owed[table] = 0;
    present(table)->noticed = present(table)->content.silent;
}

static void change_silently(size_t table)
{
    bool is_unproven = !world.is_one_way && source.owed[table] != NOTICE_STALE && world_one_in(2);
    source.owed[table] = is_unproven ? NOTICE_UNPROVEN : NOTICE_STALE;
    /* A notice may be a false alarm. */
    present(table)->content.silent += !world_one_in(3);
    TRACE("source %zu: %u silent changes of %s", source_last(), present(table)->content.silent,
          world_label(table));
    if (is_unproven && world_one_in(2))
        notify(table, NOTICE_WRITTEN);
    if (world_one_in(2))
        pay_notice(table);
}

static void create_or_drop(size_t table)
{
    struct source_table *now = present(table);
    now->exists = !now->exists;
    now->drops += !now->exists;
    now->noticed = ++now->content.silent;
    source.owed[table] = 0;
    notify(table, now->exists ? NOTICE_ADDED : NOTICE_GONE);
}

static void define(size_t table)
{
    char text[128];
    text_format(text, sizeof text, "{\"tables\": [{\"schema\": \"s\", \"name\": \"%s\"}]}",
                world_name(table));
    TRACE("source %zu: the definition of %s", source_last(), world_label(table));
    write_record(table, (struct record){.kind = RECORD_NOTICE,
                                        .notice = NOTICE_DEFINED,
                                        .schema = "s",
                                        .table = world_name(table),
                                        .text = text});
    create_or_drop(table);
}

static void transact(void)
{
    size_t first = world_pick(TABLES);
    begin();
    if (world.alters_tables && world.keeps_past && !present(first)->exists)
        define(first);
    for (size_t left = 1 + world_pick(4); left > 0; left--) {
        size_t table = world_pick(TABLES);
        if (world.alters_tables && world_one_in(present(table)->exists ? 16 : 3))
            create_or_drop(table);
        else if (!present(table)->exists)
            continue;
        else if (world.alters_tables && world_one_in(24))
            notify(table, NOTICE_ALTERED);
        else if (world.changes_silently && world_one_in(7))
            change_silently(table);
        else
            change_row(table);
    }
    commit();
}

size_t source_send_heartbeat(void)
{
    begin();
    EACH_NUMBER (table)
        pay_notice(table);
    TRACE("source %zu: heartbeat", source_last());
    write_record(0, (struct record){.kind = RECORD_HEARTBEAT, .commit = source_commit(source_last())});
    commit();
    return source_last();
}

void source_act(void)
{
    /* A sender may also send tables that nobody needs. A transaction follows each snapshot. */
    if (world.is_one_way && world_one_in(source.owes_snapshot ? 3 : 12) &&
        (source.owes_snapshot || !world.is_calm)) {
        source.owes_snapshot = !memory_journal_write_snapshot();
        begin();
        commit();
        memory_journal_seal();
    }
    if (world.loses_slots && !world.is_calm && world_one_in(50))
        source_lose_slot();
    if (world_one_in(4))
        source_send_heartbeat();
    else if (!world.is_calm)
        transact();
    if (world_one_in(2))
        memory_journal_seal();
}

void source_lose_slot(void)
{
    bool is_replaced = world_one_in(8);
    memory_journal_seal();
    source.is_unheard = true;
    for (size_t left = world_pick(3) + (world.is_one_way || is_replaced); left > 0; left--)
        transact();
    source.is_unheard = false;
    source.owes_snapshot = true;
    memory_journal_begin_epoch(is_replaced);
}

void source_open(void)
{
    source = (struct source){.owes_snapshot = true};
    struct transaction *first = ARRAY_PUSH(source.history, source.count);
    EACH_NUMBER (table)
        first->tables[table] = (struct source_table){!world_one_in(5), 0, 1, {.silent = 1}};
    memory_journal_begin_epoch(true);
}

void source_close(void)
{
    free(source.history);
}
