#include "subscriber/engine/definitions.h"

#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/change/schema_json.h"
#include "subscriber/distrust.h"
#include "subscriber/engine/held.h"

/* False for one that is refused. So is the table's next snapshot then, unless the source is put right, which
 * no journal can be. */
static bool parse(struct subscriber *engine, const struct batch_definition *met,
                  struct definition *definition)
{
    struct error err;
    json_t *object = json_loads(met->text, 0, NULL);
    struct schema *schema = definition->snapshot.schema = schema_from_json(object, &err);
    definition->has_all_rows = flag_field(object, "has_all_rows");
    state_take_renames(engine->state, json_object_get(object, "renamed"));
    json_decref(object);
    if (schema != NULL && (schema->table_count != 1 || !text_equal(schema->tables[0].label, met->label)))
        error_set(&err, ERROR_BLOCKING, "it is of another table");
    else if (schema != NULL && distrust_check(engine->context.config, schema, &err))
        return true;
    log_warning("the definition of a new table is passed over: %s", err.message);
    return false;
}

/* Whatever is changed on the source, the journal keeps this definition. So a person may skip it. */
static bool meet_refusal(struct subscriber *engine, const char *label, struct error *err)
{
    struct error cause = *err;
    bool has_changed;
    if (!engine_abort(engine, &has_changed, err))
        return false;
    if (held_is_possible(engine, label, &cause))
        return held_add(engine, label, &cause, false, err);
    if (answers_has(engine->context.answers, cause.id, ANSWER_SKIP)) {
        log_warning("%s is copied as it is now, without its changes in the journal, as asked", label);
        return true;
    }
    error_hint(
        &cause,
        "%s%sThis is the table as it was when it was published. To take it as it is now, and lose the rows "
        "that have left it since, run \"runnel skip %s %s\".",
        cause.hint, cause.hint[0] != '\0' ? " " : "", engine->context.config->name, cause.id);
    *err = cause;
    return false;
}

bool definitions_meet(struct subscriber *engine, const struct batch_definition *met, struct error *err)
{
    struct sink *sink = engine->sink;
    struct situation situation = engine_situation(engine);
    struct definition definition = {
        .snapshot = {.epoch = engine->state->marker.epoch, .lsn = met->lsn, .time_us = met->time_us}};
    const struct table_status *holder = state_table(engine->state, met->label);
    if (engine->state->is_one_way && holder != NULL && table_has_position(holder)) {
        labels_add(&engine->put_off_for, met->label);
        return true;
    }
    bool ok = !planner_is_free(&situation, met->label) || !parse(engine, met, &definition) ||
              (engine_flush(engine, err) &&
               (sink->ask->introduce(sink, &definition, err) ||
                (err->kind == ERROR_BLOCKING && meet_refusal(engine, met->label, err))));
    schema_free(definition.snapshot.schema);
    if (!ok)
        return false;
    crash_point("definition_met");
    engine->passed_definition_lsn = met->lsn;
    return true;
}
