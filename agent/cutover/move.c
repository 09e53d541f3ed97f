#include "agent/cutover/move.h"

#include "agent/control/folder.h"
#include "agent/cutover/fence.h"
#include "agent/supervisor/catch_up.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/pg/connection.h"

#include <stdlib.h>

bool move_open(struct move *move, const char *name, bool *is_configured, struct error *err)
{
    struct agent *agent = move->agent;
    bool ok = migration_load(&move->migration, agent->state, name, err);
    pthread_mutex_lock(&agent->changing);
    *is_configured = ok && ways_find(move->ways, &move->migration, &agent->config, move->shelf);
    pthread_mutex_unlock(&agent->changing);
    return ok;
}

void move_close(struct move *move)
{
    pg_close(move->source);
    pg_close(move->target);
    json_decref(move->sequences);
    ways_free(move->ways);
    migration_free(&move->migration);
}

const struct pair *move_ending(const struct move *move)
{
    return &move->ways[move->migration.active];
}

const struct pair *move_starting(const struct move *move)
{
    return &move->ways[way_opposite(move->migration.active)];
}

struct pg_address move_source_of(const struct pair *pair)
{
    return fence_address(&pair->publication.section.publication);
}

bool move_connect(struct move *move, struct error *err)
{
    struct pg_address source = move_source_of(move_ending(move));
    struct pg_address target = move_source_of(move_starting(move));
    target.side = "target";
    move->source = pg_open(&source, PG_SQL, move->agent->stop, err);
    move->target = move->source != NULL ? pg_open(&target, PG_SQL, move->agent->stop, err) : NULL;
    return move->target != NULL;
}

bool move_record(struct move *move, enum move_step step, struct error *err)
{
    enum move_step former = move->migration.step;
    move->migration.step = step;
    if (migration_save(&move->migration, move->agent->state, err))
        return true;
    move->migration.step = former;
    return false;
}

bool move_audit(const struct move *move, const char *event, json_t *entry, struct error *err)
{
    json_t *record = json_pack("{ss ss ss}", "command", way_command(move->migration.active), "name",
                               move->migration.name, "event", event);
    json_object_update_missing_new(record, entry);
    return folder_audit(move->agent->state, move->user, record, err);
}

void move_say(const struct move *move, const char *format, ...)
{
    struct buffer text = {0};
    va_list values;
    va_start(values, format);
    buffer_vformat(&text, format, values);
    va_end(values);
    log_info("%s: %s", move->migration.name, buffer_text(&text));
    if (move->client != NULL &&
        !channel_send(move->client,
                      json_pack("{sn so}", "progress", "notice", text_to_json(buffer_text(&text))),
                      move->agent->stop))
        log_debug("the command no longer listens");
    buffer_free(&text);
}

bool move_carry_contents(const struct move *move, enum contents_work work, int64_t deadline_ms,
                         struct findings *findings, struct error *err)
{
    const struct task_config *task = &move_ending(move)->subscription;
    char *folder = folder_of_task(move->agent->state, TASK_SUBSCRIPTION, task->name);
    struct contents_request request = {&task->section.subscription,
                                       folder,
                                       move->migration.unlogged,
                                       &move_ending(move)->publication.section.publication.exclude_tables,
                                       json_is_object(move->migration.report),
                                       work,
                                       deadline_ms,
                                       move->agent->stop};
    bool ok = request.config->schema != SCHEMA_FULL || contents_carry(&request, findings, err);
    free(folder);
    return ok;
}

struct task_standing move_standing(const struct move *move)
{
    struct task *task = agent_hold_task(move->agent, TASK_SUBSCRIPTION, move_ending(move)->subscription.name);
    struct task_standing standing =
        task != NULL ? task_standing(task) : (struct task_standing){.state = TASK_STOPPED};
    task_release(task);
    return standing;
}

bool move_drain(const struct move *move, int64_t deadline_ms, struct error *err)
{
    struct catch_up wait = {.name = move_ending(move)->subscription.name,
                            .timeout_ms = deadline_ms - clock_steady_ms(),
                            .client = move->client};
    return catch_up(move->agent, &wait, err) == CATCH_UP_DONE;
}
