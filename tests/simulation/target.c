#include "tests/simulation/target.h"

#include "tests/simulation/checks.h"

struct target target;

static void trace_commit(bool is_lazy)
{
    static const char *const states[] = {"copying", "live", "stale", "suspended"};
    const struct stored *stored = &target.committed;
    struct buffer line = {0};
    buffer_format(&line, "target: %scommit at %zu", is_lazy ? "lazy " : "",
                  source_number_of(&stored->marker));
    if (stored->complete_through_us != 0)
        buffer_format(&line, ", complete through %zu", source_number_at(stored->complete_through_us));
    buffer_add_text(&line, stored->wants_any ? ", wants tables" : "");
    EACH_NUMBER (number) {
        const struct stored_table *table = &stored->tables[number];
        if (!table->is_listed)
            continue;
        buffer_format(&line, "; %s %s%s %u+%u", world_label(number), states[table->state],
                      table->unproven_lsn != 0 ? " unproven" : "", table->content.version,
                      table->content.silent);
        if (table->position.epoch != 0)
            buffer_format(&line, " at %zu", target_position(stored, number));
    }
    world_trace("%s", buffer_text(&line));
    buffer_free(&line);
}

void target_commit(bool is_lazy)
{
    if (world.is_traced)
        trace_commit(is_lazy);
    checks_stored(&target.committed);
    REQUIRE(target.committed.complete_through_us >= target.durable.complete_through_us,
            "complete_through goes back");
    if (!is_lazy)
        target.durable = target.committed;
}

void target_crash(void)
{
    TRACE("target: crashes");
    target.committed = target.durable;
    target.crashes++;
}

void target_back_up(void)
{
    target.backup = target.durable;
}

bool target_refuse(size_t table, struct error *err)
{
    TRACE("target: refuses %s", world_label(table));
    error_set(err, ERROR_BLOCKING, "the target refuses %s", world_label(table));
    error_table(err, world_label(table));
    return false;
}

size_t target_position(const struct stored *stored, size_t table)
{
    const struct marker *own = &stored->tables[table].position;
    return source_number_of(own->epoch != 0 ? own : &stored->marker);
}

bool target_takes_changes(const struct stored_table *table)
{
    return table->is_listed && (table->state == TABLE_LIVE || table->state == TABLE_STALE);
}
