#include "subscriber/engine/unasked.h"

#include "core/base/text.h"
#include "subscriber/engine/jobs.h"
#include "subscriber/engine/lanes.h"
#include "subscriber/engine/table_sync.h"

/* What has been passed. Two snapshots have a transaction between them, so a position names one. */

static bool has_passed(const struct subscriber *engine, const char *label, const struct marker *place)
{
    return (uint64_t)number_field(engine->passed, label) == place->commit.end_lsn;
}

static void note_passed(struct subscriber *engine, const char *label, const struct marker *place)
{
    if (engine->passed == NULL)
        engine->passed = json_object();
    json_object_set_new_nocheck(engine->passed, label, json_integer((json_int_t)place->commit.end_lsn));
}

static struct feed *feed_of(const struct subscriber *engine, const struct lane *lane)
{
    return lane == &engine->stream ? engine->context.feed : engine->second_reader;
}

void unasked_aim(const struct subscriber *engine, const struct lane *lane)
{
    struct feed *feed = feed_of(engine, lane);
    uint64_t passed_lsn = engine->passed_lsn;
    if (!engine->state->is_one_way)
        return;
    if (lane == &engine->catch_up) {
        passed_lsn = engine->caught_up.commit.end_lsn;
        EACH_LABEL (lane->tables, label)
            passed_lsn = has_passed(engine, label, &engine->caught_up) ? passed_lsn : 0;
    }
    feed->ask->pass_snapshot(feed, passed_lsn);
}

void unasked_note_done(const struct job_slot *slot, const char *label)
{
    if (slot->engine->state->is_one_way && !labels_have(slot->engine->claimed, label) &&
        (uint64_t)number_field(slot->engine->passed, label) < slot->marker.commit.end_lsn)
        note_passed(slot->engine, label, &slot->marker);
}

void unasked_note_rejoin(struct subscriber *engine, const char *label)
{
    if (!has_passed(engine, label, &engine->state->marker))
        engine->passed_lsn = 0;
}

void unasked_forget(struct subscriber *engine)
{
    labels_clear(&engine->passed);
    labels_clear(&engine->queued);
    labels_clear(&engine->ahead);
    engine->passed_lsn = 0;
}

/* Partners that stand apart */

/* The least position beyond `lsn`, of those tables or, for NULL, of all. */
static const struct marker *next_position(const struct subscriber *engine, const json_t *tables, uint64_t lsn)
{
    const struct marker *next = NULL;
    EACH_TABLE (engine->state, table)
        if (table_has_position(table) && table->position.commit.end_lsn > lsn &&
            (tables == NULL || labels_have(tables, table->label)) &&
            (next == NULL || table->position.commit.end_lsn < next->commit.end_lsn))
            next = &table->position;
    return next;
}

/* Adds the partners of those tables that stand at `lsn` or beyond. */
static void add_ahead(struct subscriber *engine, json_t *tables, uint64_t lsn)
{
    json_t *partners = jobs_with_partners(engine, tables);
    EACH_LABEL (partners, label)
        if (state_table(engine->state, label)->position.commit.end_lsn >= lsn && !labels_have(tables, label))
            labels_add(&engine->ahead, label);
    json_decref(partners);
}

static void find_ahead_of(struct subscriber *engine, uint64_t lsn)
{
    json_t *moving = NULL;
    json_t *standing = NULL;
    EACH_TABLE (engine->state, table)
        if (table_has_position(table) && table->position.commit.end_lsn == lsn)
            labels_add(lanes_may_catch_up(engine, table) ? &moving : &standing, table->label);
    add_ahead(engine, moving, lsn + 1);
    add_ahead(engine, standing, lsn);
    json_decref(moving);
    json_decref(standing);
}

void unasked_find_ahead(struct subscriber *engine)
{
    labels_clear(&engine->ahead);
    if (!engine->state->is_one_way)
        return;
    for (const struct marker *place = next_position(engine, NULL, 0); place != NULL;
         place = next_position(engine, NULL, place->commit.end_lsn))
        find_ahead_of(engine, place->commit.end_lsn);
}

const struct marker *unasked_find_meeting(const struct subscriber *engine)
{
    if (engine->ahead == NULL)
        return NULL;
    json_t *partners = jobs_with_partners(engine, engine->catch_up.tables);
    const struct marker *meeting = next_position(engine, partners, engine->caught_up.commit.end_lsn);
    json_decref(partners);
    return meeting;
}

/* Takes those out of the stream's job whose partner is outside. They wait here until that has come. */
static void leave_for_partners(struct job_slot *slot)
{
    struct subscriber *engine = slot->engine;
    json_t *waiting = json_copy(slot->job.tables);
    jobs_keep_detachable(slot);
    EACH_LABEL (slot->job.tables, label)
        json_object_del(waiting, label);
    json_t *partners = jobs_with_partners(engine, waiting);
    EACH_LABEL (partners, label) {
        struct table_status *table = state_table(engine->state, label);
        if (!table_has_position(table))
            table->position = engine->state->marker;
    }
    json_decref(partners);
    json_decref(waiting);
}

/* Room */

static bool has_room(const struct subscriber *engine)
{
    return jobs_have_room(engine, JOB_SYNC) && engine_now_ms(engine) >= engine->sync_from_ms;
}

void unasked_tend(struct subscriber *engine)
{
    if (engine->queued != NULL && has_room(engine))
        labels_clear(&engine->queued);
}

bool unasked_has_work(const struct subscriber *engine)
{
    return engine->state->is_one_way && (engine->queued != NULL || jobs_count(engine, JOB_SYNC) > 0);
}

static bool queue(struct job_slot *slot, struct error *err)
{
    struct subscriber *engine = slot->engine;
    json_t *tables = jobs_set_positions(slot);
    EACH_LABEL (tables, label)
        labels_add(&engine->queued, label);
    json_decref(tables);
    return engine_commit(engine, err) && jobs_withdraw(slot, err);
}

/* At a snapshot */

/* Whether the table has another name at the snapshot, or its name another table. */
static bool has_other_name(const struct subscription_state *state, const struct table_status *table,
                           const struct schema *schema)
{
    uint32_t oid = state_oid_of(state, table);
    const struct table_definition *holder = schema_table(schema, table->label);
    bool is_there = false;
    for (size_t i = 0; holder == NULL && i < schema->table_count; i++)
        is_there |= schema->tables[i].oid == oid;
    return oid != 0 && (holder != NULL ? holder->oid != oid : is_there);
}

/* Returns whether the stream must wait. A sink that leaves the rows to another takes all its records from
 * that one's. */
static bool await_outsiders(struct subscriber *engine, const struct schema *schema)
{
    const struct subscription_state *state = engine->state;
    EACH_TABLE (state, table)
        if (table_has_position(table) &&
            (engine->sink->leaves_rows || labels_have(state->replaced, table->label) ||
             has_other_name(state, table, schema)))
            labels_add(&engine->put_off_for, table->label);
    return engine->put_off_for != NULL;
}

/* The lane's tables. For the stream, those are also all that are not listed. */
static json_t *list_own(const struct job_slot *slot)
{
    const struct subscription_state *state = slot->engine->state;
    const struct schema *schema = slot->job.snapshot.schema;
    if (slot->catching_up != NULL)
        return json_copy(slot->catching_up);
    json_t *tables = json_object();
    EACH_TABLE (state, table)
        if (!table_has_position(table))
            labels_add(&tables, table->label);
    for (size_t i = 0; i < schema->table_count; i++)
        if (state_table(state, schema->tables[i].label) == NULL)
            labels_add(&tables, schema->tables[i].label);
    return tables;
}

/* A table's rows may have to wait for a partner's, so those are listed together. */
static struct listing choose_listing(const struct job_slot *slot, json_t *own)
{
    const struct subscriber *engine = slot->engine;
    const struct names *others = &slot->job.snapshot.others;
    struct listing listing = {&slot->job.snapshot, json_object(), .is_behind = slot->catching_up != NULL};
    EACH_LABEL (own, label)
        if (!has_passed(engine, label, &slot->marker))
            labels_add(&listing.tables, label);
    json_t *partners = jobs_with_partners(engine, listing.tables);
    EACH_LABEL (partners, label)
        if (labels_have(own, label))
            labels_add(&listing.tables, label);
    json_decref(partners);
    for (size_t i = 0; i < others->count; i++) {
        json_object_del(listing.tables, others->items[i]);
        if (slot->catching_up == NULL && state_table(engine->state, others->items[i]) == NULL)
            labels_add(&listing.still_wanted, others->items[i]);
    }
    return listing;
}

/* After the listing. Those of the lane's tables have passed the snapshot that need nothing more of it. */
static bool take_rows(struct job_slot *slot, json_t *own, bool may_start, struct error *err)
{
    struct subscriber *engine = slot->engine;
    EACH_LABEL (own, label) {
        if (labels_have(slot->job.tables, label))
            json_object_del(engine->passed, label);
        else
            note_passed(engine, label, &slot->marker);
    }
    if (slot->catching_up == NULL) {
        leave_for_partners(slot);
        engine->passed_lsn = slot->marker.commit.end_lsn;
    }
    if (json_object_size(slot->job.tables) == 0)
        return engine_commit(engine, err) && jobs_end(slot, NULL, err);
    return may_start ? jobs_start(slot, err) : queue(slot, err);
}

static bool take(struct job_slot *slot, bool may_start, struct error *err)
{
    struct subscriber *engine = slot->engine;
    bool is_stream = slot->catching_up == NULL;
    json_t *own = list_own(slot);
    struct listing listing = choose_listing(slot, own);
    bool is_listed = true;
    bool ok = true;
    if (is_stream)
        state_find_renames(engine->state, slot->job.snapshot.schema);
    if (is_stream || json_object_size(listing.tables) > 0) {
        lanes_close(engine);
        ok = table_sync_list(slot, &listing, &is_listed, err);
    }
    ok = ok && (!is_listed || take_rows(slot, own, may_start, err));
    json_decref(listing.tables);
    json_decref(listing.still_wanted);
    json_decref(own);
    return ok;
}

bool unasked_meet(struct subscriber *engine, const struct lane *lane, struct error *err)
{
    struct feed *feed = feed_of(engine, lane);
    bool is_stream = lane == &engine->stream;
    bool may_start = has_room(engine);
    struct job_slot *slot = jobs_arrive_unasked(engine, is_stream ? NULL : lane->tables);
    if (!feed->ask->open_snapshot(feed, NULL, engine->stop, &slot->job.snapshot, err))
        return false;
    (is_stream ? lanes_close : lanes_close_catch_up)(engine);
    bell_ring(&engine->wake);
    if (!jobs_inspect(slot, err) || !engine_flush(engine, err))
        return false;
    if (is_stream && await_outsiders(engine, slot->job.snapshot.schema))
        return jobs_withdraw(slot, err);
    return take(slot, may_start, err);
}
