/* runnel status. */
#include "agent/commands/commands.h"
#include "agent/commands/output.h"
#include "agent/control/client.h"
#include "agent/progress.h"
#include "core/base/stop.h"
#include "core/base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CLEAR_SCREEN "\033[H\033[2J"
#define WATCH_INTERVAL_MS 1000
#define LISTED_TABLES 20

static void print_field(const char *label, const char *text)
{
    if (text[0] != '\0')
        output_line("  %-17s %s", label, text);
}

static void print_bytes(const char *label, const json_t *task, const char *key)
{
    if (json_is_integer(json_object_get(task, key)))
        print_field(label, text_bytes((uint64_t)output_number(task, key)).text);
}

static void print_count(const char *label, const json_t *task, const char *key)
{
    if (output_number(task, key) > 0)
        output_line("  %-17s %lld", label, output_number(task, key));
}

static void print_history(const json_t *task)
{
    const json_t *failure = json_object_get(task, "last_failure");
    if (text_field(task, "created_at")[0] != '\0')
        output_line("  %-17s %.19sZ by %s", "created", text_field(task, "created_at"),
                    text_field(task, "created_by"));
    if (text_field(task, "last_start")[0] != '\0')
        output_line("  %-17s %.19sZ", "last start", text_field(task, "last_start"));
    if (text_field(task, "last_stop")[0] != '\0')
        output_line("  %-17s %.19sZ", "last stop", text_field(task, "last_stop"));
    if (json_is_object(failure))
        output_line("  %-17s %.19sZ %s", "last failure", text_field(failure, "time"),
                    text_field(failure, "reason"));
}

static void print_readers(const json_t *readers)
{
    struct buffer names = {0};
    for (size_t i = 0; i < json_array_size(readers); i++) {
        buffer_separate(&names, ", ");
        buffer_add_text(&names, text_field(json_array_get(readers, i), "name"));
    }
    print_field("readers", buffer_text(&names));
    buffer_free(&names);
}

static void print_offer(const json_t *offer)
{
    if (json_is_object(offer))
        output_line("  %-17s %s, %s", "offered to", text_field(offer, "url"),
                    flag_field(offer, "connected") ? "connected" : "not connected");
    if (json_is_object(json_object_get(offer, "error")))
        output_error("  ", "warning", json_object_get(offer, "error"));
}

static void print_insert_only(const json_t *tables)
{
    struct buffer names = {0};
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(tables); i++) {
        if (!flag_field(json_array_get(tables, i), "insert_only") || ++count > LISTED_TABLES)
            continue;
        buffer_separate(&names, ", ");
        buffer_add_text(&names, text_field(json_array_get(tables, i), "name"));
    }
    if (count > LISTED_TABLES)
        buffer_format(&names, " and %zu more", count - LISTED_TABLES);
    print_field("paying in scans", buffer_text(&names));
    buffer_free(&names);
}

static void print_publication(const json_t *task)
{
    print_field("source", text_field(task, "source"));
    print_field("slot", text_field(task, "slot"));
    print_field("gear", text_field(task, "gear"));
    output_line("  %-17s %zu", "tables", json_array_size(json_object_get(task, "tables")));
    print_insert_only(json_object_get(task, "tables"));
    print_count("changes", task, "changes");
    print_bytes("journal", task, "journal_bytes");
    if (flag_field(task, "wal_is_measured"))
        print_bytes("WAL on the source", task, "retained_wal_bytes");
    else
        print_field("WAL on the source", "unknown while not connected");
    print_readers(json_object_get(task, "readers"));
    print_history(task);
    print_offer(json_object_get(task, "offer"));
    const json_t *warnings = json_object_get(task, "warnings");
    for (size_t i = 0; i < json_array_size(warnings); i++)
        output_error("  ", "warning", json_array_get(warnings, i));
}

static void print_table(const json_t *table, int width)
{
    struct buffer facts = {0};
    const char *name = text_field(table, "name");
    const char *into = text_field(table, "into");
    const char *newest = text_field(table, "newest_event_time");
    long long rows = output_number(table, "rows_copied");
    long long late = output_number(table, "late_rows");
    buffer_format(&facts, "%lld row%s copied", rows, text_plural(rows));
    if (into[0] != '\0' && !text_equal(into, name))
        buffer_format(&facts, "; into %s", into);
    if (newest[0] != '\0')
        buffer_format(&facts, "; newest event %s, %lld late row%s", newest, late, text_plural(late));
    if (text_field(table, "doubt")[0] != '\0')
        buffer_format(&facts, "; in doubt: %s", text_field(table, "doubt"));
    if (json_is_object(json_object_get(table, "error")))
        buffer_format(&facts, "; has the error %s", text_field(json_object_get(table, "error"), "id"));
    output_line("    %-*s  %-11s  %s", width, name, text_field(table, "state"), buffer_text(&facts));
    buffer_free(&facts);
}

/* Of many tables, only those that have something of their own to tell are worth a line. */
static bool is_remarkable(const json_t *table)
{
    return text_field(table, "doubt")[0] != '\0' || json_is_object(json_object_get(table, "error")) ||
           text_equal(text_field(table, "state"), "copying") ||
           text_equal(text_field(table, "state"), "catching_up");
}

static void print_tables(const json_t *tables)
{
    size_t count = json_array_size(tables);
    size_t listed = 0;
    int width = output_name_width(tables);
    output_line("  %-17s %zu", "tables", count);
    for (size_t i = 0; i < count && listed < LISTED_TABLES; i++) {
        const json_t *table = json_array_get(tables, i);
        if (count > LISTED_TABLES && !is_remarkable(table))
            continue;
        print_table(table, width);
        listed++;
    }
    if (listed < count)
        output_line("    (%zu not listed; --json has them all)", count - listed);
}

static void print_subscription(const json_t *task)
{
    print_field("from", text_field(task, "from"));
    print_field("target", text_field(task, "target"));
    if (json_is_array(json_object_get(task, "partitions"))) {
        char *list = json_dumps(json_object_get(task, "partitions"), 0);
        print_field("partitions", list);
        free(list);
    }
    print_field("waiting for", text_field(task, "waiting_for"));
    if (json_is_object(json_object_get(task, "progress"))) {
        struct buffer line = {0};
        progress_format(&(struct progress){0}, json_object_get(task, "progress"), 0, 0, &line);
        print_field("progress", buffer_text(&line));
        buffer_free(&line);
    }
    if (json_is_number(json_object_get(task, "lag_seconds")))
        output_line("  %-17s %.3f s", "lag", json_number_value(json_object_get(task, "lag_seconds")));
    double allowance_s = json_number_value(json_object_get(task, "lag_allowance_seconds"));
    if (allowance_s > 0)
        output_line("  %-17s %.0f s, for comparing tables with no replica identity", "lag allowance",
                    allowance_s);
    print_field("complete through", text_field(task, "complete_through"));
    print_count("changes", task, "changes");
    print_count("skipped", task, "skipped");
    print_count("reconciles", task, "reconciles");
    print_history(task);
    print_tables(json_object_get(task, "tables"));
}

static void print_error(const json_t *error)
{
    char heading[32];
    text_format(heading, sizeof heading, "error %s", text_field(error, "id"));
    output_error("  ", heading, error);
}

/* Each once, for tables that are held together have the same. */
static void print_table_errors(const json_t *task)
{
    const json_t *tables = json_object_get(task, "tables");
    json_t *printed = json_pack("{sb}", text_field(json_object_get(task, "error"), "id"), true);
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *error = json_object_get(json_array_get(tables, i), "error");
        if (!json_is_object(error) || flag_field(printed, text_field(error, "id")))
            continue;
        json_object_set_new(printed, text_field(error, "id"), json_true());
        print_error(error);
    }
    json_decref(printed);
}

static void print_task(enum task_kind kind, const json_t *task)
{
    const json_t *error = json_object_get(task, "error");
    long long blocked = output_number(task, "tables_blocked");
    char remark[48] = "";
    if (blocked > 0)
        text_format(remark, sizeof remark, ", with %lld blocked table%s", blocked, text_plural(blocked));
    output_blank_line();
    output_line("%s %s: %s%s", task_kind_name(kind), text_field(task, "name"), text_field(task, "state"),
                remark);
    if (json_is_object(error))
        print_error(error);
    if (blocked > 0)
        print_table_errors(task);
    if (kind == TASK_PUBLICATION)
        print_publication(task);
    else
        print_subscription(task);
}

static void print_peer(const json_t *peer)
{
    output_blank_line();
    output_line("peer %s%s", text_field(peer, "name"),
                text_field(peer, "last_contact")[0] == '\0' ? ": has not called since the agent started"
                                                            : "");
    print_field("version", text_field(peer, "version"));
    print_field("last contact", text_field(peer, "last_contact"));
    print_bytes("backlog", peer, "backlog_bytes");
    print_field("certificate until", text_field(peer, "certificate_expires"));
}

static void print_network(const json_t *status)
{
    size_t i;
    json_t *item;
    json_array_foreach (json_object_get(status, "peers"), i, item)
        print_peer(item);
    json_array_foreach (json_object_get(status, "certificates"), i, item) {
        if (i == 0)
            output_blank_line();
        output_line("certificate %s: expires %.19sZ", text_field(item, "name"), text_field(item, "expires"));
    }
}

static void print_status(const json_t *status)
{
    bool is_empty = json_array_size(json_object_get(status, task_kind_plural(TASK_PUBLICATION))) == 0 &&
                    json_array_size(json_object_get(status, task_kind_plural(TASK_SUBSCRIPTION))) == 0;
    if (flag_field(status, "running"))
        output_line("The agent is running, with pid %lld.", output_number(status, "pid"));
    else if (is_empty)
        output_line("No agent is running, and the state folder has no tasks. For another, add --state.");
    else
        output_line("No agent is running. This is what it saved last.");
    if (json_is_object(json_object_get(status, "reload_error")))
        output_error("", "warning", json_object_get(status, "reload_error"));
    for (enum task_kind kind = TASK_PUBLICATION; kind <= TASK_SUBSCRIPTION; kind++) {
        const json_t *tasks = json_object_get(status, task_kind_plural(kind));
        for (size_t i = 0; i < json_array_size(tasks); i++)
            print_task(kind, json_array_get(tasks, i));
    }
    print_network(status);
}

static enum exit_status print_page_address(const struct arguments *arguments)
{
    struct error err;
    if (arguments->flags[FLAG_WATCH] != NULL) {
        error_set(&err, ERROR_USAGE, "--web and --watch do not go together");
        return command_fail(&err);
    }
    json_t *page = command_ask(arguments, command_request("page", arguments), CLIENT_PATIENCE_MS, &err);
    if (page == NULL)
        return command_fail(&err);
    if (arguments->flags[FLAG_JSON] != NULL)
        output_json(page, false);
    else
        output_line("%s", text_field(page, "url"));
    json_decref(page);
    return EXIT_DONE;
}

enum exit_status command_status(const struct arguments *arguments)
{
    if (arguments->flags[FLAG_WEB] != NULL)
        return print_page_address(arguments);
    bool watch = arguments->flags[FLAG_WATCH] != NULL;
    do {
        struct error err;
        json_t *status =
            command_ask(arguments, command_request("status", arguments), CLIENT_PATIENCE_MS, &err);
        if (status == NULL)
            return command_fail(&err);
        if (arguments->flags[FLAG_JSON] != NULL) {
            output_json(status, watch);
        } else {
            if (watch)
                (void)fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n", stdout);
            print_status(status);
        }
        json_decref(status);
    } while (watch && fflush(stdout) == 0 && stop_sleep(NULL, WATCH_INTERVAL_MS));
    return EXIT_DONE;
}
