#include "agent/process/requests.h"

#include "agent/config/value.h"
#include "agent/control/folder.h"
#include "agent/cutover/farewell.h"
#include "agent/cutover/promote.h"
#include "agent/process/inquiry.h"
#include "agent/supervisor/catch_up.h"
#include "agent/supervisor/client_work.h"
#include "agent/supervisor/record.h"
#include "agent/supervisor/removal.h"
#include "core/base/file.h"
#include "core/base/log.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

struct request {
    const char *state;
    struct agent *agent;       /* NULL while none runs */
    struct cutovers *cutovers; /* likewise */
    struct channel *client;
    const json_t *fields;
    const char *name;
    uid_t user;
    bool is_reversed; /* the name that was given stands for its way back, which is this */
    struct back_name back;
};

static const char *optional_text(const struct request *request, const char *key)
{
    return json_string_value(json_object_get(request->fields, key));
}

static bool is_set(const struct request *request, const char *key)
{
    return flag_field(request->fields, key);
}

static bool hold_named(const struct request *request, enum reach reach, struct tasks *held, struct error *err)
{
    *held = agent_hold(request->agent, request->name, reach);
    if (held->count == 0 && request->name != NULL)
        record_refuse_name(request->state, request->name, err);
    return held->count > 0 || request->name == NULL;
}

/* What may remove rows, or takes long, is asked of one peer at a time. */
static bool check_not_fleet(const struct request *request, const struct tasks *held, struct error *err)
{
    if (tasks_find(held, TASK_SUBSCRIPTION, request->name) != NULL)
        return true;
    for (size_t i = 0; i < held->count; i++) {
        const char *name = held->items[i]->config.name;
        if (held->items[i]->config.kind == TASK_SUBSCRIPTION && task_name_covers(request->name, name)) {
            error_set(err, ERROR_USAGE, "%s is a fleet, and this command takes one peer of it",
                      request->name);
            error_hint(err, "Name it as in %s.", name);
            return false;
        }
    }
    return true;
}

static json_t *respond_status(const struct request *request, struct error *err)
{
    struct tasks held;
    if (request->agent == NULL)
        return record_status(request->state, request->name, err);
    if (!hold_named(request, REACH_NAMED, &held, err))
        return NULL;
    json_t *status = record_new_status(true);
    json_object_set_new(status, "pid", json_integer(getpid()));
    for (size_t i = 0; i < held.count; i++)
        json_array_append_new(json_object_get(status, task_kind_plural(held.items[i]->config.kind)),
                              task_status(held.items[i]));
    tasks_release(&held);
    json_object_set_new(status, "peers", agent_peers(request->agent));
    json_object_set_new(status, "certificates", agent_certificates(request->agent));
    const char *peer = request->name != NULL ? task_name_split(request->name).peer : NULL;
    json_t *peers = json_object_get(status, "peers");
    for (size_t i = json_array_size(peers); peer != NULL && i-- > 0;)
        if (!text_equal(text_field(json_array_get(peers, i), "name"), peer))
            json_array_remove(peers, i);
    json_object_set_new(status, "reload_error", agent_reload_error(request->agent));
    return status;
}

static json_t *set_paused(const struct request *request, bool paused, struct error *err)
{
    struct tasks held;
    if (request->agent == NULL)
        return record_set_paused(request->state, request->name, paused, err) ? json_false() : NULL;
    bool ok = hold_named(request, REACH_NAMED, &held, err);
    /* A subscription stops before its publication, and starts after it. */
    for (size_t i = 0; i < held.count; i++) {
        if (!paused)
            runner_resume(&held.items[i]->runner);
        ok &= paused ? task_pause(held.items[held.count - 1 - i], err) : task_resume(held.items[i], err);
    }
    if (ok && !text_equal(held.items[held.count - 1]->config.name, request->name))
        ok = record_set_fleet_paused(request->state, request->name, paused, err);
    tasks_release(&held);
    return ok ? json_true() : NULL;
}

static json_t *respond_pause(const struct request *request, struct error *err)
{
    return set_paused(request, true, err);
}

static json_t *respond_resume(const struct request *request, struct error *err)
{
    return set_paused(request, false, err);
}

static void refuse_answer(const struct request *request, const struct tasks *held, enum answer answer,
                          struct error *err)
{
    const char *id = text_field(request->fields, "id");
    if (answer == ANSWER_NEW_SOURCE)
        error_set(err, ERROR_BLOCKING, "%s is not asking about a replaced source", request->name);
    else
        error_set(err, ERROR_BLOCKING, "%s has no error with the id %s that can be %s", request->name,
                  value_quote(id).text, answer == ANSWER_SKIP ? "skipped" : "accepted");
    error_detail(err, "It is not blocked.");
    for (size_t i = 0; i < held->count; i++) {
        struct task_condition condition = task_condition(held->items[i]);
        if (condition.blocked)
            error_detail(err, "The %s is blocked by error %s: %s", held->items[i]->label, condition.error.id,
                         condition.error.message);
        else if (!task_check_tables(held->items[i], &condition.error))
            error_detail(err, "Its error is %s: %s", condition.error.id, condition.error.message);
        else
            continue;
        error_hint(err, "%s", condition.error.hint);
        break;
    }
}

/* The error that takes the answer, or NULL. Nothing changes. */
static json_t *find_question(const struct tasks *held, enum answer answer, const char *id)
{
    json_t *question = NULL;
    for (size_t i = 0; question == NULL && i < held->count; i++) {
        struct task *task = held->items[i];
        if (!runner_answer(&task->runner, answer, id, true))
            continue;
        struct task_condition condition = task_condition(task);
        json_t *errors = task_table_errors(task);
        question = id != NULL ? json_incref(json_object_get(errors, id)) : NULL;
        /* A run that goes on still knows the questions of tables that have since been mended. */
        bool is_outdated = task->config.kind == TASK_SUBSCRIPTION && id != NULL &&
                           task->config.section.subscription.on_error == ON_ERROR_HOLD_TABLE &&
                           !(condition.blocked && text_equal(condition.error.id, id));
        if (question == NULL && !is_outdated)
            question = error_to_json(&condition.error);
        json_decref(errors);
    }
    return question;
}

static bool give_answer(const struct request *request, const struct tasks *held, enum answer answer,
                        const char *id, json_t *question, struct error *err)
{
    const char *command = answer == ANSWER_SKIP     ? "skip"
                          : answer == ANSWER_ACCEPT ? "resume --accept"
                                                    : "resume --new-source";
    if (!folder_audit(request->state, request->user,
                      json_pack("{ss ss ss sO}", "command", command, "name", request->name, "id",
                                text_field(question, "id"), "error", question),
                      err))
        return false;
    log_info("%s: error %s was answered with \"%s\"", request->name, text_field(question, "id"), command);
    for (size_t i = 0; i < held->count; i++)
        runner_answer(&held->items[i]->runner, answer, id, false);
    bool ok = true;
    for (size_t i = 0; i < held->count; i++) {
        if (answer != ANSWER_SKIP && text_equal(held->items[i]->config.name, request->name))
            ok &= task_resume(held->items[i], err);
        else
            task_rerun(held->items[i]);
    }
    return ok;
}

static json_t *respond_answer(const struct request *request, struct error *err)
{
    const char *word = text_field(request->fields, "answer");
    enum answer answer = text_equal(word, "skip")     ? ANSWER_SKIP
                         : text_equal(word, "accept") ? ANSWER_ACCEPT
                                                      : ANSWER_NEW_SOURCE;
    const char *id = answer == ANSWER_NEW_SOURCE ? NULL : text_field(request->fields, "id");
    struct tasks held;
    if (!hold_named(request, REACH_READERS, &held, err))
        return NULL;
    if (tasks_find(&held, TASK_PUBLICATION, request->name) == NULL && !check_not_fleet(request, &held, err)) {
        tasks_release(&held);
        return NULL;
    }
    json_t *question = find_question(&held, answer, id);
    if (question == NULL) {
        refuse_answer(request, &held, answer, err);
    } else if (!is_set(request, "dry_run") && !give_answer(request, &held, answer, id, question, err)) {
        json_decref(question);
        question = NULL;
    }
    tasks_release(&held);
    return question;
}

static json_t *respond_wait(const struct request *request, struct error *err)
{
    struct catch_up wait = {.name = request->name,
                            .through_us = number_field(request->fields, "through_us"),
                            .timeout_ms = number_field(request->fields, "timeout_ms"),
                            .client = request->client};
    enum catch_up_result result = catch_up(request->agent, &wait, err);
    if (result == CATCH_UP_FAILED)
        return NULL;
    return json_pack("{so}", "timed_out", result == CATCH_UP_DONE ? json_null() : channel_pack_error(err));
}

static bool read_patterns(const json_t *texts, struct patterns *patterns, struct error *err)
{
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *text = json_string_value(json_array_get(texts, i));
        if (!patterns_add(patterns, text != NULL ? text : "", err))
            return false;
    }
    return true;
}

/* Before the repair, which may delete rows even if it then fails. */
static bool audit_repair(const struct request *request, struct error *err)
{
    return folder_audit(request->state, request->user,
                        json_pack("{ss ss sO? ss?}", "command", "verify --repair", "name", request->name,
                                  "tables", json_object_get(request->fields, "tables"), "accept",
                                  optional_text(request, "accept")),
                        err);
}

static struct task *hold_subscription(const struct request *request, const char *verb, struct error *err)
{
    struct task *task = agent_hold_task(request->agent, TASK_SUBSCRIPTION, request->name);
    if (task != NULL)
        return task;
    struct tasks held;
    if (hold_named(request, REACH_NAMED, &held, err) && check_not_fleet(request, &held, err)) {
        error_set(err, ERROR_USAGE, "%s is a publication, which has no target to %s", request->name, verb);
        error_hint(err, "Name one of its subscriptions.");
    }
    tasks_release(&held);
    return NULL;
}

static json_t *respond_verify(const struct request *request, struct error *err)
{
    struct verify_request verify = {.repair = is_set(request, "repair"),
                                    .accept = optional_text(request, "accept")};
    json_t *report = NULL;
    struct task *task = hold_subscription(request, "compare", err);
    if (task != NULL && read_patterns(json_object_get(request->fields, "tables"), &verify.tables, err) &&
        (!verify.repair || audit_repair(request, err)))
        report = client_work_verify(task, &verify, request->client, err);
    task_release(task);
    patterns_free(&verify.tables);
    return report;
}

static json_t *respond_backfill(const struct request *request, struct error *err)
{
    struct backfill_request backfill = {.from_us = number_field(request->fields, "from_us"),
                                        .to_us = number_field(request->fields, "to_us")};
    json_t *report = NULL;
    struct task *task = hold_subscription(request, "fill", err);
    if (task != NULL && patterns_add(&backfill.table, text_field(request->fields, "table"), err))
        report = client_work_backfill(task, &backfill, request->client, err);
    task_release(task);
    patterns_free(&backfill.table);
    return report;
}

static bool set_option(const struct option *option, const json_t *value, struct task_config *login,
                       struct error *err)
{
    bool ok = !json_is_string(value) || option_set(option, &login->section, json_string_value(value), err);
    for (size_t i = 0; ok && i < json_array_size(value); i++)
        ok = set_option(option, json_array_get(value, i), login, err);
    return ok;
}

/* See commands/logins.h. Free it whatever this returns. */
static bool read_login(const struct request *request, const char *name, enum task_kind kind,
                       struct task_config *login, struct error *err)
{
    json_t *settings = json_object_get(request->fields, task_kind_name(kind));
    task_config_init(login, kind, name);
    for (const struct option *option = options; option->key != NULL; option++)
        if (option->scope == task_kind_scope(kind) &&
            !set_option(option, json_object_get(settings, option->key), login, err))
            return false;
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(settings, "properties"), key, value)
        if (kind == TASK_SUBSCRIPTION && json_is_string(value))
            properties_add(&login->section.subscription.kafka, key, json_string_value(value));
    return true;
}

static json_t *respond_move(const struct request *request, struct error *err)
{
    bool is_rollback = text_equal(text_field(request->fields, "command"), "rollback");
    struct task_config login;
    struct cutover_request move = {.name = text_field(request->fields, "name"),
                                   .way = is_rollback ? WAY_BACK : WAY_FORWARD,
                                   .keeps_rollback = is_rollback || is_set(request, "keep_rollback"),
                                   .dry_run = is_set(request, "dry_run"),
                                   .timeout_ms = number_field(request->fields, "timeout_ms"),
                                   .client = request->client,
                                   .user = request->user,
                                   .source_login = &login};
    json_t *result = NULL;
    if (read_login(request, request->name, TASK_PUBLICATION, &login, err))
        result = request->agent != NULL ? cutover_run_in(request->cutovers, &move, err)
                                        : cutover_run_alone(request->state, &move, err);
    task_config_free(&login);
    return result;
}

static json_t *respond_promote(const struct request *request, struct error *err)
{
    struct task_config login;
    struct promote_request promote = {.state = request->state,
                                      .subscription = &login,
                                      .dry_run = is_set(request, "dry_run"),
                                      .allows_gaps = is_set(request, "allow_gaps"),
                                      .timeout_ms = number_field(request->fields, "timeout_ms"),
                                      .client = request->client,
                                      .user = request->user};
    json_t *result = NULL;
    if (request->agent == NULL) {
        if (read_login(request, request->name, TASK_SUBSCRIPTION, &login, err) &&
            record_complete_login(request->state, &login, err))
            result = promote_run(&promote, err);
        task_config_free(&login);
    } else if (cutovers_take_turn(request->cutovers, request->client, err)) {
        if ((promote.task = hold_subscription(request, "promote", err)) != NULL) {
            promote.subscription = &promote.task->config;
            result = promote_run(&promote, err);
        }
        task_release(promote.task);
        pthread_mutex_unlock(&request->cutovers->moving);
    }
    return result;
}

static json_t *respond_query(const struct request *request, struct error *err)
{
    return inquiry_run_in(request->agent, request->fields, request->client, err) ? json_true() : NULL;
}

/* Counted here, where the work is, which ends a moment after the browser's connection. */
static json_t *respond_page_query(const struct request *request, struct error *err)
{
    if (!web_begin_query(request->agent->web, err))
        return NULL;
    json_t *result = respond_query(request, err);
    web_end_query(request->agent->web);
    return result;
}

static json_t *respond_page(const struct request *request, struct error *err)
{
    struct tasks held;
    if (!hold_named(request, REACH_NAMED, &held, err))
        return NULL;
    tasks_release(&held);
    char *token = web_token(request->agent->web, err);
    char *address = token != NULL ? agent_locate_page(request->agent, err) : NULL;
    json_t *result = NULL;
    if (address != NULL)
        result =
            json_pack("{so ss}", "url",
                      json_sprintf("%s#token=%s%s%s", address, token, request->name != NULL ? "&find=" : "",
                                   text_field(request->fields, "name")),
                      "token", token);
    free(address);
    free(token);
    return result;
}

static json_t *drop_one(const struct request *request, const char *name, struct error *err)
{
    struct removal removal = {.name = name,
                              .dry_run = is_set(request, "dry_run"),
                              .is_reversed = request->is_reversed,
                              .user = request->user};
    struct task_config logins[2];
    bool ok = true;
    for (enum task_kind kind = TASK_PUBLICATION; kind <= TASK_SUBSCRIPTION; kind++) {
        ok &= read_login(request, name, kind, &logins[kind], err);
        removal.logins[kind] = task_config_url(&logins[kind]) != NULL ? &logins[kind] : NULL;
    }
    json_t *removed = NULL;
    if (ok)
        removed = request->agent != NULL ? removal_run_in(request->agent, &removal, err)
                                         : removal_run_alone(request->state, &removal, err);
    task_config_free(&logins[TASK_PUBLICATION]);
    task_config_free(&logins[TASK_SUBSCRIPTION]);
    return removed;
}

static bool drop_named(const struct request *request, json_t *removed, struct error *err)
{
    json_t *names = removal_names(request->state, request->agent, request->name);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(names); i++) {
        json_t *phrases = drop_one(request, json_string_value(json_array_get(names, i)), err);
        ok = json_array_extend(removed, phrases) == 0;
        json_decref(phrases);
    }
    json_decref(names);
    if (ok && !is_set(request, "dry_run") && task_name_split(request->name).peer == NULL &&
        record_is_fleet_paused(request->state, request->name))
        ok = record_set_fleet_paused(request->state, request->name, false, err);
    return ok;
}

static json_t *respond_drop(const struct request *request, struct error *err)
{
    struct migration migration;
    json_t *removed = json_array();
    bool ok = farewell_begin(&migration, request->state, request->name, err) &&
              (migration.active == WAY_NONE || drop_named(request, removed, err)) &&
              farewell_end(&migration, request->state, is_set(request, "dry_run"), removed, err);
    migration_free(&migration);
    if (ok)
        return removed;
    json_decref(removed);
    return NULL;
}

/* The agent's pid may mean another process where the command runs. */
static json_t *respond_reload(const struct request *request, struct error *err)
{
    (void)request;
    (void)err;
    return json_boolean(kill(getpid(), SIGHUP) == 0);
}

static const struct handler {
    const char *command;
    json_t *(*respond)(const struct request *request, struct error *err);
    enum {
        NEEDS_NOTHING,
        NEEDS_LOCK,
        NEEDS_AGENT,
    } needs;
} handlers[] = {
    {"status", respond_status, NEEDS_NOTHING},       {"pause", respond_pause, NEEDS_LOCK},
    {"resume", respond_resume, NEEDS_LOCK},          {"drop", respond_drop, NEEDS_LOCK},
    {"answer", respond_answer, NEEDS_AGENT},         {"wait", respond_wait, NEEDS_AGENT},
    {"verify", respond_verify, NEEDS_AGENT},         {"backfill", respond_backfill, NEEDS_AGENT},
    {"query", respond_query, NEEDS_AGENT},           {"page", respond_page, NEEDS_AGENT},
    {"page_query", respond_page_query, NEEDS_AGENT}, {"cutover", respond_move, NEEDS_NOTHING},
    {"rollback", respond_move, NEEDS_NOTHING},       {"promote", respond_promote, NEEDS_LOCK},
    {"reload", respond_reload, NEEDS_AGENT},
};

/* Also reads and checks the name, which may become a path. */
static const struct handler *find_handler(struct request *request, struct error *err)
{
    const char *command = text_field(request->fields, "command");
    request->name = optional_text(request, "name");
    for (const struct handler *handler = handlers; handler < handlers + COUNT_OF(handlers); handler++) {
        if (!text_equal(handler->command, command))
            continue;
        bool is_for_all = request->name == NULL &&
                          (handler->respond == respond_status || handler->respond == respond_reload ||
                           handler->respond == respond_query || handler->respond == respond_page ||
                           handler->respond == respond_page_query);
        if (!is_for_all && !value_task_reference(text_field(request->fields, "name"), err))
            return NULL;
        request->is_reversed = !is_for_all && migration_is_reversed(request->state, request->name);
        if (request->is_reversed) {
            request->back = migration_back_name(request->name);
            request->name = request->back.text;
        }
        return handler;
    }
    error_set(err, ERROR_USAGE, "the running agent does not know the request %s", value_quote(command).text);
    error_hint(err, "Use the same release of Runnel for the agent and the command.");
    return NULL;
}

static json_t *respond(void *context, const json_t *fields, struct channel *client, struct error *err)
{
    struct cutovers *cutovers = context;
    struct request request = {.state = cutovers->agent->state,
                              .agent = cutovers->agent,
                              .cutovers = cutovers,
                              .client = client,
                              .fields = fields,
                              .user = channel_peer(client)};
    const struct handler *handler = find_handler(&request, err);
    return handler != NULL ? handler->respond(&request, err) : NULL;
}

struct responder requests_responder(struct cutovers *cutovers)
{
    return (struct responder){respond, cutovers};
}

/* Only a request that names its servers has work to do in a folder that is not there. */
static bool check_folder(const struct request *request, struct error *err)
{
    bool ok = file_exists(request->state) ||
              json_object_size(json_object_get(request->fields, task_kind_name(TASK_PUBLICATION))) > 0 ||
              json_object_size(json_object_get(request->fields, task_kind_name(TASK_SUBSCRIPTION))) > 0;
    if (!ok)
        record_refuse_name(request->state, request->name, err);
    if (!ok && json_object_get(request->fields, task_kind_name(TASK_SUBSCRIPTION)) != NULL)
        error_hint(err, "For another folder, add --state. " RECORD_GIVE_URLS);
    return ok;
}

json_t *requests_respond_alone(const char *state, const json_t *fields, struct error *err)
{
    struct request request = {.state = state, .fields = fields, .user = geteuid()};
    const struct handler *handler = find_handler(&request, err);
    if (handler == NULL || handler->needs == NEEDS_AGENT)
        return NULL;
    if (handler->needs == NEEDS_NOTHING)
        return handler->respond(&request, err);
    int lock = check_folder(&request, err) ? folder_lock(state, err) : -1;
    if (lock < 0)
        return NULL;
    json_t *result = handler->respond(&request, err);
    close(lock);
    return result;
}
