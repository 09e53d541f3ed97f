#include "tests/simulation/world.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct world world;

/* SplitMix64. */
size_t world_pick(size_t bound)
{
    uint64_t mixed = world.random += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return (size_t)((mixed ^ (mixed >> 31)) % bound);
}

bool world_one_in(size_t chances)
{
    return world_pick(chances) == 0;
}

bool world_fails(enum call call, struct error *err)
{
    static const char *const names[CALLS] = {
        "recover",    "reserve",   "apply",      "commit",   "abort",    "follow",  "rest",
        "bridge_gap", "introduce", "inspect",    "prepare",  "open_job", "run_job", "take_results",
        "backfill",   "head",      "next_start", "describe", "seek",     "read",    "open_snapshot"};
    if (world.is_calm || world.fails_in[call] == 0 || --world.fails_in[call] > 0)
        return false;
    world.faults++;
    error_set(err, world_one_in(4) ? ERROR_OUTDATED : ERROR_RETRY, "%s has failed", names[call]);
    TRACE("%s%s", err->message, err->kind == ERROR_OUTDATED ? ", as outdated" : "");
    return true;
}

const char *world_label(size_t table)
{
    static const char *const labels[TABLES] = {"s.a", "s.b", "s.c", "s.d"};
    return labels[table];
}

const char *world_name(size_t table)
{
    return world_label(table) + strlen("s.");
}

size_t world_number(const char *label)
{
    size_t table = (size_t)(label[strlen("s.")] - 'a');
    assert(table < TABLES);
    return table;
}

static PRINTF_LIKE(2, 0) void print_line(const char *prefix, const char *format, va_list values)
{
    (void)fputs(prefix, stderr);
    (void)vfprintf(stderr, format, values);
    (void)fputc('\n', stderr);
}

void world_trace(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    print_line("", format, values);
    va_end(values);
}

void world_violation(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    print_line("Violation: ", format, values);
    va_end(values);
    abort();
}
