/* A subscriber: copies what a feed offers into a sink, keeps it current, and mends what is stale.
 *
 * One thread at a time calls subscriber_run(). Any thread may call the rest at any time between
 * subscriber_open() and subscriber_close(). The configuration and the feed must outlive the subscriber. */
#ifndef RUNNEL_SUBSCRIBER_H
#define RUNNEL_SUBSCRIBER_H

#include "core/base/standing.h"
#include "core/base/stop.h"
#include "core/change/name.h"
#include "subscriber/config.h"

struct feed;
struct runtime;
struct sink;
struct sink_context;
struct subscriber;

/* It connects to nothing and creates nothing. */
struct subscriber *subscriber_open(const struct subscription_config *config, const char *folder,
                                   struct feed *feed, struct sink *(*open_sink)(const struct sink_context *),
                                   struct runtime *runtime);
/* No other call may be under way. */
void subscriber_close(struct subscriber *subscriber);

/* Copies, applies and reconciles until the stop or a failure, which it leaves in `err`: ERROR_STOPPED,
 * ERROR_RETRY or ERROR_BLOCKING. Call it again to go on. It waits for a publisher that is not ready. */
void subscriber_run(struct subscriber *subscriber, const struct stop *stop, struct error *err);

/* Has the publisher send a heartbeat at once, and returns the source's time in it. Once
 * subscriber_complete_through() reaches that, all that was committed before this call is on the target.
 * It waits for a publisher that is not capturing, and fails with ERROR_STOPPED, with ERROR_RETRY on the
 * timeout, or with ERROR_BLOCKING if a selected table cannot be published. */
MUST_USE bool subscriber_request_heartbeat(struct subscriber *subscriber, const struct stop *stop,
                                           int64_t timeout_ms, int64_t *source_time_us, struct error *err);
/* By the source's clock; zero until the first copy is done. */
int64_t subscriber_complete_through(struct subscriber *subscriber);

/* Whether the error that blocks it takes this answer. `id` is NULL for ANSWER_NEW_SOURCE. Unless `dry_run`,
 * the next subscriber_run() acts on it, or the tables that this error holds. ANSWER_ACCEPT and
 * ANSWER_NEW_SOURCE are also remembered when it returns false, because the publisher asks about a replaced
 * source first, under the same id. */
bool subscriber_answer(struct subscriber *subscriber, enum answer answer, const char *id, bool dry_run);

/* While `forgoes`, it follows a change of columns by the changes alone, and does not wait for the source's
 * definition. */
void subscriber_forgo_source(struct subscriber *subscriber, bool forgoes);

/* The tables that are held try again. */
void subscriber_resume(struct subscriber *subscriber);

/* Fills in `standing`, and returns the rest of the status:
 *
 *   {"target", "waiting_for": text | null, "bytes", "conflicts", "fallbacks", "reconciles", "tables_blocked",
 *    "progress": null | {"activity": "copying" | "indexing" | "reconciling" | "backfilling" | "verifying",
 *                        "bytes_done", "bytes_total", "rows"},
 *    "tables": [{"name", "state": "copying" | "reconciling" | "catching_up" | "streaming" | "blocked",
 *                "error": null | as error_to_json(), "rows_copied", "owned",
 *                "doubt": text | null, "into": text, "newest_event_time": time | null, "late_rows",
 *                "complete_through"}]}
 *
 * A brief one costs the same for any number of tables: in place of "tables" it has their totals, as
 * "rows_copied", "late_rows", "tables_in_doubt" and "tables_catching_up", and what blocks them as
 * "table_errors", by id. */
json_t *subscriber_status(struct subscriber *subscriber, bool is_brief, struct task_standing *standing);

struct verify_request {
    struct patterns tables; /* none: all */
    bool repair;
    const char *accept; /* the id of a guard's question that the caller agrees to, or NULL */
};

/* Compares source and target as of one commit, and waits for the report; subscriber_status() shows the
 * progress. A repair goes a few tables at a time, each as of its own commit. It gets on only while
 * subscriber_run() does.
 *
 * {"equal", "repaired", "seconds", "bytes_moved",
 *  "tables": [{"name", "equal", "rows", "missing", "extra", "changed", "kept", "repaired", "note": text |
 * null, "samples": {"missing": [key], "extra": [key], "changed": [key]}}]} "equal" is what was found.
 * "repaired" is true if a repair was asked for and left no difference. "kept" counts extra rows that are no
 * difference: those of dropped partitions, or all under `deletes: ignore`. */
json_t *subscriber_verify(struct subscriber *subscriber, const struct verify_request *request,
                          const struct stop *stop, struct error *err);

struct backfill_request {
    struct patterns table; /* one, with no wildcard: the source's name */
    int64_t from_us;       /* event times; zero for no bound */
    int64_t to_us;
};

/* Puts the request on record on the target, and waits until it is done; subscriber_status() shows the
 * progress. Once on record it is carried out whether or not anybody waits, also after a restart. The same
 * request again waits for the same work. {"table", "inserted", "updated", "seconds"} */
json_t *subscriber_backfill(struct subscriber *subscriber, const struct backfill_request *request,
                            const struct stop *stop, struct error *err);

#endif
