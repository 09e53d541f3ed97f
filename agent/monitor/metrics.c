#include "agent/monitor/metrics.h"

#include "core/base/clock.h"
#include "core/base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const struct family {
    const char *name;
    const char *key; /* of a sample */
    const char *help;
} families[] = {
    {"runnel_lag_seconds", "lag_seconds",
     "Delay of the changes, or the age of completeness while that stands still."},
    {"runnel_lag_allowance_seconds", "lag_allowance_seconds",
     "Lag that the pace of comparisons of tables with no replica identity accounts for."},
    {"runnel_complete_through_timestamp_seconds", "complete_through",
     "All that the source committed before this time is on the target."},
    {"runnel_changes_total", "changes", "Row changes and truncates captured or applied."},
    {"runnel_change_bytes_total", "bytes", "Bytes of changes captured or applied, before compression."},
    {"runnel_copied_rows", "rows_copied", "Rows of the tables' first copies."},
    {"runnel_late_rows", "late_rows", "Rows that came after one with a newer event time."},
    {"runnel_skipped_changes", "skipped", "Changes that were set aside."},
    {"runnel_conflicts_total", "conflicts", "Updates and deletes that did not find exactly their row."},
    {"runnel_fallbacks_total", "fallbacks", "Batches that met a conflict and went again change by change."},
    {"runnel_tables_in_doubt", "tables_in_doubt", "Tables that need a reconcile."},
    {"runnel_tables_blocked", "tables_blocked", "Tables that wait for a person while the others go on."},
    {"runnel_reconciles_total", "reconciles", "Reconciles of a table."},
    {"runnel_reconnects_total", "reconnects", "Failures after which the task connected again by itself."},
    {"runnel_journal_bytes", "journal_bytes", "Size of the journal."},
    {"runnel_journal_unread_bytes", "journal_unread_bytes",
     "Part of the journal that a subscriber still needs."},
    {"runnel_journal_limit_bytes", "journal_max_bytes", "The setting journal.max_size."},
    {"runnel_journal_full", "journal_is_full", "Whether capture waits for room in the journal."},
    {"runnel_disk_free_bytes", "disk_free_bytes", "Free space on the journal's disk."},
    {"runnel_source_wal_bytes", "retained_wal_bytes", "WAL that the slot holds on the source."},
    {"runnel_source_wal_limit_bytes", "max_source_wal_bytes", "The setting max_source_wal."},
    {"runnel_slots_lost_total", "slots_lost", "Times that the slot was found dropped, invalidated or moved."},
    {"runnel_offer_connected", "offer_is_connected", "Whether the agent of offer_to is reached."},
};

static const struct family network_families[] = {
    {"runnel_peer_last_contact_timestamp_seconds", "last_contact", "When the peer last called."},
    {"runnel_peer_backlog_bytes", "backlog_bytes",
     "Part of the peer's journals that was yet to be applied then."},
    {"runnel_certificate_expiry_timestamp_seconds", "expires",
     "When a certificate of this agent or of a peer expires."},
};

static const char *const states[] = {"starting", "copying", "reconciling", "streaming", "waiting",
                                     "offline",  "paused",  "retrying",    "blocked"};

static void add_heading(struct buffer *out, const char *name, const char *help)
{
    bool is_counter = text_equal(strrchr(name, '_'), "_total");
    buffer_format(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, is_counter ? "counter" : "gauge");
}

static void add_label(struct buffer *out, const char *before, const char *name, const char *value)
{
    buffer_format(out, "%s%s=\"", before, name);
    for (const char *at = value; *at != '\0'; at++) {
        if (*at == '\\' || *at == '"' || *at == '\n')
            buffer_add_byte(out, '\\');
        buffer_add_byte(out, *at == '\n' ? 'n' : *at);
    }
    buffer_add_byte(out, '"');
}

/* With a further label, unless that is NULL. */
static void add_series(struct buffer *out, const char *name, const json_t *sample, const char *label,
                       const char *text, double value)
{
    buffer_add_text(out, name);
    add_label(out, "{", "kind", text_field(sample, "kind"));
    add_label(out, ",", "name", text_field(sample, "name"));
    if (text_field(sample, "peer")[0] != '\0')
        add_label(out, ",", "peer", text_field(sample, "peer"));
    if (label != NULL)
        add_label(out, ",", label, text);
    buffer_format(out, "} %.16g\n", value);
}

static void add_states(struct buffer *out, const json_t *samples)
{
    add_heading(out, "runnel_task_state", "1 for the state that the task is in, and 0 for the others.");
    for (size_t i = 0; i < json_array_size(samples); i++) {
        const json_t *sample = json_array_get(samples, i);
        for (size_t n = 0; n < COUNT_OF(states); n++)
            add_series(out, "runnel_task_state", sample, "state", states[n],
                       text_equal(states[n], text_field(sample, "state")));
    }
}

static void add_family(struct buffer *out, const struct family *family, const json_t *samples)
{
    add_heading(out, family->name, family->help);
    for (size_t i = 0; i < json_array_size(samples); i++) {
        const json_t *sample = json_array_get(samples, i);
        const json_t *value = json_object_get(sample, family->key);
        if (value != NULL)
            add_series(out, family->name, sample, NULL, NULL,
                       json_is_true(value) ? 1 : json_number_value(value));
    }
}

void metrics_add_tasks(struct buffer *out, const json_t *samples)
{
    add_states(out, samples);
    for (size_t i = 0; i < COUNT_OF(families); i++)
        add_family(out, &families[i], samples);
}

void metrics_add_network(struct buffer *out, const json_t *samples)
{
    add_heading(out, "runnel_peer_info", "1, with the release that the peer runs.");
    for (size_t i = 0; i < json_array_size(samples); i++) {
        const json_t *sample = json_array_get(samples, i);
        if (json_object_get(sample, "version") != NULL)
            add_series(out, "runnel_peer_info", sample, "version", text_field(sample, "version"), 1);
    }
    for (size_t i = 0; i < COUNT_OF(network_families); i++)
        add_family(out, &network_families[i], samples);
}

void metrics_add(struct buffer *out, const char *name, const char *help, double value)
{
    add_heading(out, name, help);
    buffer_format(out, "%s %.16g\n", name, value);
}

static void add_memory(struct buffer *out)
{
    char line[128];
    FILE *file = fopen("/proc/self/statm", "re");
    if (file == NULL)
        return;
    /* The second number is that of the resident pages. */
    const char *resident = fgets(line, sizeof line, file) != NULL ? strchr(line, ' ') : NULL;
    if (resident != NULL)
        metrics_add(out, "process_resident_memory_bytes", "Resident memory.",
                    strtod(resident, NULL) * (double)sysconf(_SC_PAGESIZE));
    (void)fclose(file);
}

void metrics_add_process(struct buffer *out, int64_t started_us)
{
    metrics_add(out, "process_cpu_seconds_total", "User and system CPU time.", (double)clock_cpu_us() / 1e6);
    add_memory(out);
    metrics_add(out, "process_start_time_seconds", "When the agent started.", (double)started_us / 1e6);
}
