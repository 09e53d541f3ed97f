#include "publisher/continuity.h"

#include "core/base/memory.h"
#include "core/pg/lsn.h"
#include "core/pg/query.h"

#include <stdlib.h>

/* Each line is a timeline, a tab, and the LSN at which the source's history leaves it. */
static uint64_t fork_lsn(const char *forks, uint32_t timeline)
{
    for (const char *line = forks; *line != '\0'; line += strspn(line, "\n")) {
        char *after;
        if (strtoul(line, &after, 10) == timeline && *after == '\t')
            return lsn_parse(after + 1);
        line += strcspn(line, "\n");
    }
    return 0;
}

const char *continuity_break(const struct marker *head, const struct source_history *history,
                             const struct slot *slot)
{
    uint64_t end_lsn = head->commit.end_lsn;
    if (head->source_id != history->source_id)
        return "the source is another database";
    if (head->timeline != history->timeline && fork_lsn(history->forks, head->timeline) < end_lsn)
        return "the source failed over to a server that lacks commits which the journal has";
    if (slot->flushed_lsn < end_lsn)
        return "the source was restored to an earlier state";
    if (slot->confirmed_lsn > end_lsn)
        return "the slot is ahead of the journal";
    return NULL;
}

bool continuity_read_timeline(struct pg *replication, uint32_t *timeline, char **forks, struct error *err)
{
    PGresult *result = pg_command(replication, err, "IDENTIFY_SYSTEM");
    if (result == NULL && error_is_sqlstate(err, "42601")) {
        error_set(err, ERROR_BLOCKING, "the source does not take replication commands");
        error_detail(
            err,
            "A pooler or proxy in between has opened an ordinary connection in place of a replication one.");
        error_hint(err, "Give the URL of a direct connection to the PostgreSQL server.");
    }
    if (result == NULL)
        return false;
    *timeline = (uint32_t)pg_integer(result, 0, 1);
    PQclear(result);
    result = *timeline > 1 ? pg_command(replication, err, "TIMELINE_HISTORY %u", *timeline) : NULL;
    /* A server that was set to its timeline by hand has no history file. */
    if (*timeline > 1 && result == NULL && !error_is_sqlstate(err, "58P01"))
        return false;
    *forks = memory_string(result != NULL ? PQgetvalue(result, 0, 1) : "");
    PQclear(result);
    return true;
}
