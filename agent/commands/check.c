/* runnel check. */
#include "agent/commands/commands.h"
#include "agent/commands/output.h"
#include "agent/control/client.h"
#include "agent/control/folder.h"
#include "agent/cutover/fence.h"
#include "agent/cutover/readiness.h"
#include "agent/cutover/ways.h"
#include "agent/remote.h"
#include "agent/supervisor/record.h"
#include "core/base/text.h"
#include "feed/http/port.h"
#include "publisher/publisher.h"
#include "subscriber/subscription.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct review {
    const char *state;
    bool as_sql;
    const char *side;  /* if given, only its statements are in the script */
    json_t *new_slots; /* by server, how many the publications so far would make */
    long long problems;
    long long warnings;
};

/* A script must have a name's very bytes. Only a terminal needs them escaped. */
static void print_statements(const char *sql)
{
    const char *ending = sql[0] != '\0' && strchr(";\n", sql[strlen(sql) - 1]) != NULL ? "" : ";";
    if (!isatty(STDOUT_FILENO)) {
        printf("%s%s\n", sql, ending);
        return;
    }
    for (size_t length; *sql != '\0'; sql += length + (sql[length] == '\n')) {
        length = strcspn(sql, "\n");
        output_line("%.*s%s", (int)length, sql, sql[length] == '\0' ? ending : "");
    }
}

static void print_finding(const struct review *review, const struct task_config *task,
                          const struct finding *finding)
{
    char heading[192];
    const char *weight = finding->is_note ? "note" : finding->is_warning ? "warning" : "problem";
    if (task != NULL)
        text_format(heading, sizeof heading, "%s: %s %s", weight, task_kind_name(task->kind), task->name);
    else
        text_copy(heading, sizeof heading, weight);
    json_t *error = error_to_json(&finding->error);
    bool has_script = review->as_sql && finding->sql != NULL &&
                      (review->side == NULL || text_equal(review->side, finding->side));
    if (has_script)
        json_object_del(error, "fix");
    output_error(review->as_sql ? "-- " : "", heading, error);
    if (has_script) {
        output_line("-- Run on the %s:", finding->side);
        print_statements(finding->sql);
    }
    output_blank_line();
    json_decref(error);
}

/* Also empties the findings. */
static void report(struct review *review, const struct task_config *task, struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        print_finding(review, task, &findings->items[i]);
        review->warnings += findings->items[i].is_warning && !findings->items[i].is_note;
        review->problems += !findings->items[i].is_warning;
    }
    findings_free(findings);
}

static void check_offer(const struct task_config *publication, struct findings *findings)
{
    struct offer_options offer = remote_offer_options(publication);
    struct error err;
    if (offer.url != NULL && !offer_check(&offer, &err))
        findings_add_problem(findings, "source", &err, NULL);
}

static void check_remote(struct review *review, const struct config *config, const struct task_config *task)
{
    struct findings findings = {0};
    char *folder = folder_of_task(review->state, TASK_SUBSCRIPTION, task->name);
    bool is_offered = task->feed.kind != FEED_DIAL_IN;
    for (size_t i = 0; i < config->peer_count; i++)
        is_offered |= text_equal(config->peers[i].name, task->feed.peer) &&
                      name_list_has(&config->peers[i].offers, task->feed.publication);
    if (!is_offered) {
        struct error err;
        error_set(&err, ERROR_BLOCKING, "no peer named %s offers \"%s\"", task->feed.peer,
                  task->feed.publication);
        error_hint(&err, "Add it under \"peers\", with \"offers: [%s]\".", task->feed.publication);
        findings_add_problem(&findings, "source", &err, NULL);
    }
    remote_check_subscription(task, folder, true, NULL, &findings);
    report(review, task, &findings);
    free(folder);
}

static bool has_run(const char *folder)
{
    struct record_binding binding;
    struct error ignored; /* the subscription's own check reports it */
    bool has = !record_load_binding(folder, TASK_SUBSCRIPTION, &binding, &ignored) || binding.url != NULL;
    record_free_binding(&binding);
    return has;
}

static bool has_been_cut_over(const struct review *review, const struct task_config *task)
{
    struct migration migration;
    struct error ignored; /* heed_cutovers() reports it */
    bool has =
        migration_load(&migration, review->state, migration_of(review->state, task->name).text, &ignored) &&
        migration.exists;
    migration_free(&migration);
    return has;
}

/* Each publication's own check sees only whether one is free. */
static void count_slot(struct review *review, const struct publisher_survey *survey,
                       struct findings *findings)
{
    if (survey->schema == NULL || survey->slot_exists || survey->free_slots <= 0)
        return;
    char server[64];
    text_format(server, sizeof server, "%llu %lld", (unsigned long long)survey->schema->source.system_id,
                (long long)survey->schema->source.started_us);
    int64_t count = number_field(review->new_slots, server) + 1;
    json_object_set_new(review->new_slots, server, json_integer(count));
    if (count <= survey->free_slots)
        return;
    struct error err;
    error_set(&err, ERROR_BLOCKING, "the source's max_replication_slots is too low for all publications");
    error_detail(&err, "It has %lld free, and the publications before this one take those.",
                 (long long)survey->free_slots);
    error_hint(
        &err,
        "Raise it and max_wal_senders, and restart the source. Or serve all peers from one publication, with \"peer_column\".");
    findings_add_problem(findings, "source", &err, NULL);
}

static void check_family(struct review *review, const struct config *config,
                         const struct task_config *publication)
{
    struct findings findings = {0};
    struct publisher_survey survey = {0};
    char *folder = folder_of_task(review->state, TASK_PUBLICATION, publication->name);
    publisher_check(&publication->section.publication, folder, NULL, &findings, &survey);
    count_slot(review, &survey, &findings);
    check_offer(publication, &findings);
    report(review, publication, &findings);
    free(folder);
    for (const struct task_config *task = config->tasks; task < config->tasks + config->task_count; task++) {
        if (!task_config_reads(task, publication->name))
            continue;
        folder = folder_of_task(review->state, TASK_SUBSCRIPTION, task->name);
        subscription_check(&task->section.subscription, folder, survey.schema, NULL, &findings);
        if (survey.schema != NULL && !has_run(folder))
            fence_check_first_start(&publication->section.publication, NULL, &findings);
        if (task->section.subscription.schema == SCHEMA_FULL && !has_been_cut_over(review, task))
            readiness_check(publication, task, folder, survey.unlogged, &findings);
        report(review, task, &findings);
        free(folder);
    }
    publisher_survey_free(&survey);
}

static void heed_cutovers(struct review *review, struct config *config)
{
    struct findings findings = {0};
    struct error err;
    if (!ways_heed(review->state, config, &err))
        findings_add_problem(&findings, "agent", &err, NULL);
    report(review, NULL, &findings);
}

/* A running agent has the port itself. */
static void check_port(struct review *review, const char *address)
{
    struct findings findings = {0};
    struct error err;
    json_t *request = json_pack("{ss}", "command", "status");
    json_t *status = client_ask(review->state, request, CLIENT_PATIENCE_MS, &err);
    if (status == NULL && err.kind == ERROR_RETRY) {
        int port = port_open(address, &err);
        if (port >= 0)
            close(port);
        else
            findings_add_problem(&findings, "agent", &err, NULL);
    }
    json_decref(status);
    json_decref(request);
    report(review, NULL, &findings);
}

enum exit_status command_check(const struct arguments *arguments)
{
    struct config config = {0};
    struct error err;
    const char *side = arguments->flags[FLAG_SIDE];
    if (side != NULL &&
        (arguments->flags[FLAG_SQL] == NULL || !(text_equal(side, "source") || text_equal(side, "target")))) {
        error_set(&err, ERROR_USAGE, "--side names the server that the script of --sql is for");
        error_hint(&err, "Write --sql --side source, or --sql --side target.");
        return command_fail(&err);
    }
    char *state =
        arguments_config(arguments, &config, &err) ? arguments_state(arguments, &config, &err) : NULL;
    if (state == NULL) {
        config_free(&config);
        return command_fail(&err);
    }
    struct review review = {.state = state,
                            .as_sql = arguments->flags[FLAG_SQL] != NULL,
                            .side = side,
                            .new_slots = json_object()};
    report(&review, NULL, &config.warnings);
    heed_cutovers(&review, &config);
    if (config.monitoring.metrics_address != NULL)
        check_port(&review, config.monitoring.metrics_address);
    if (config.listener.address != NULL)
        check_port(&review, config.listener.address);
    for (const struct task_config *task = config.tasks; task < config.tasks + config.task_count; task++) {
        if (task->kind == TASK_PUBLICATION)
            check_family(&review, &config, task);
        else if (task->feed.kind != FEED_LOCAL &&
                 (task == config.tasks || !task_config_is_sibling(task, task - 1)))
            check_remote(&review, &config, task);
    }
    output_line("%s%s: %lld problem%s, %lld warning%s.", review.as_sql ? "-- " : "",
                review.problems == 0 ? "Ready" : "Not ready", review.problems, text_plural(review.problems),
                review.warnings, text_plural(review.warnings));
    json_decref(review.new_slots);
    free(state);
    config_free(&config);
    return review.problems == 0 ? EXIT_DONE : EXIT_ANSWER_NO;
}
