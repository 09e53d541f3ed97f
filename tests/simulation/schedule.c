#include "tests/simulation/schedule.h"

#include "core/base/text.h"
#include "subscriber/engine/requests.h"
#include "tests/simulation/checks.h"
#include "tests/simulation/memory_journal.h"
#include "tests/simulation/memory_sink.h"
#include "tests/simulation/scripted_feed.h"
#include "tests/simulation/turns.h"

#define MAX_STORMY_STEPS 120
#define MAX_CALM_STEPS 2000
#define ASKERS 2

/* Somebody who waits for a verification or a backfill. */
struct asker {
    bool is_waiting;
    struct request request;
    struct verify_request verify;
    struct backfill_request backfill;
    struct pattern pattern;
    size_t table; /* TABLES for all */
    size_t asked_after;
};

static struct agent {
    struct runtime *runtime;
    struct feed *feed;
    struct subscriber *engine;
    struct stop *stop; /* of the run; NULL between runs */
    size_t faults;     /* before the run */
    struct asker askers[ASKERS];
    size_t equal_reports;
    bool is_misled; /* the target was restored, and no run has begun since */
} agent;

/* Requests */

static void ask(struct asker *asker, size_t table, bool is_backfill, bool repairs)
{
    struct patterns patterns = {&asker->pattern, table != TABLES};
    TRACE("person: asks for a %s of %s",
          is_backfill ? "backfill"
          : repairs   ? "repair"
                      : "verification",
          table != TABLES ? world_label(table) : "all");
    *asker = (struct asker){.is_waiting = true,
                            .verify = {patterns, .repair = repairs},
                            .backfill = {.table = patterns},
                            .pattern.schema = "s",
                            .table = table,
                            .asked_after = source_last()};
    if (table != TABLES) {
        text_copy(asker->pattern.text, sizeof asker->pattern.text, world_label(table));
        text_copy(asker->pattern.table, sizeof asker->pattern.table, world_name(table));
    }
    asker->request.verify = is_backfill ? NULL : &asker->verify;
    asker->request.backfill = is_backfill ? &asker->backfill : NULL;
    requests_add(agent.engine, &asker->request);
}

static void leave(struct asker *asker)
{
    if (!asker->is_waiting)
        return;
    requests_remove(agent.engine, &asker->request);
    json_decref(asker->request.report);
    asker->is_waiting = false;
}

static void take_answer(struct asker *asker)
{
    const struct request *request = &asker->request;
    if (!asker->is_waiting || !request->is_done)
        return;
    TRACE("person: is answered: %s", request->report != NULL ? "a report" : request->failure.message);
    if (request->report != NULL && request->verify != NULL) {
        checks_report(request->report, asker->asked_after, asker->table);
        agent.equal_reports += flag_field(request->report, "equal");
    }
    leave(asker);
}

/* The agent */

static void open_agent(void)
{
    agent.feed = scripted_feed_open();
    agent.engine = subscriber_open(&world.config, "", agent.feed, memory_sink_open, agent.runtime);
}

static void end_run(bool goes_on)
{
    if (agent.stop == NULL)
        return;
    engine_end(agent.engine, goes_on);
    REQUIRE(goes_on || scripted_feed_count_snapshots() == 0, "a snapshot stays open while nothing goes on");
    stop_free(agent.stop);
    agent.stop = NULL;
}

static void close_agent(void)
{
    end_run(false);
    for (size_t i = 0; i < ASKERS; i++)
        leave(&agent.askers[i]);
    subscriber_close(agent.engine);
    feed_close(agent.feed);
}

/* Under `hold_table` a refusal blocks all only where no table can be left behind. */
static bool may_block(const struct error *failure)
{
    if (text_starts_with(failure->message, "all tables wait for"))
        return world.is_one_way;
    if (!text_starts_with(failure->message, "the target refuses"))
        return false;
    return world.config.on_error == ON_ERROR_STOP ||
           ((world.lists_all_at_once || world.is_one_way) &&
            target.obstacles[world_number(failure->table)] == OBSTACLE_TO_LISTING);
}

static void meet_failure(const struct error *failure)
{
    TRACE("agent: the run ends: %s", failure->message);
    bool may_pass = failure->kind == ERROR_RETRY || failure->kind == ERROR_OUTDATED;
    if (failure->kind == ERROR_BLOCKING && may_block(failure)) {
        if (world.is_calm || world_one_in(3))
            target.obstacles[world_number(failure->table)] = OBSTACLE_NONE;
    } else if (failure->kind == ERROR_BLOCKING) {
        REQUIRE((world.config.on_gap == GAP_STOP ||
                 target.committed.marker.source_id != journal.head.source_id) &&
                    subscriber_answer(agent.engine, ANSWER_ACCEPT, failure->id, false),
                "the subscription is blocked: %s", failure->message);
    } else {
        REQUIRE(may_pass ? world.faults > agent.faults : stop_requested(agent.stop),
                "the run ends for no reason: %s", failure->message);
    }
    end_run(may_pass);
}

static void step(void)
{
    struct error failure;
    bool begins = agent.stop == NULL;
    if (begins) {
        agent.stop = stop_new(NULL);
        agent.faults = world.faults;
    }
    if (!(begins ? engine_begin(agent.engine, agent.stop, &failure) : engine_step(agent.engine, &failure)))
        meet_failure(&failure);
    agent.is_misled &= agent.stop == NULL;
    if (!agent.is_misled)
        checks_status(agent.engine, world_one_in(4));
    for (size_t i = 0; i < ASKERS; i++)
        take_answer(&agent.askers[i]);
}

/* Events */

static void fail_a_call(void)
{
    enum call call = (enum call)world_pick(CALLS);
    world.fails_in[call] = 1 + world_pick(3);
}

static void fail_a_job(void)
{
    world.fails_in[CALL_RUN_JOB] = 1 + world_pick(4);
}

static void restart(void)
{
    TRACE("agent: restarts");
    close_agent();
    open_agent();
}

static void pause_run(void)
{
    if (agent.stop != NULL)
        stop_request(agent.stop);
}

static void lose_journal(void)
{
    source_lose_slot();
    journal.lost = journal.count;
    TRACE("source: the journal is lost");
}

/* What was acknowledged since the backup may be gone, by no fault of the engine. */
static void restore_target(void)
{
    if (world.is_one_way)
        return;
    end_run(true);
    TRACE("target: is restored");
    for (size_t i = 0; i < ASKERS; i++)
        leave(&agent.askers[i]);
    target.durable = target.backup;
    target_crash();
    journal.lost = GREATER(journal.lost, journal.trimmed);
    journal.trimmed = 0;
    agent.is_misled = true;
}

static void raise_obstacle(void)
{
    size_t table = world_pick(TABLES);
    target.obstacles[table] = (enum obstacle)(world_one_in(2) ? OBSTACLE_TO_CHANGES : world_pick(OBSTACLES));
    target.refused_from[table] = target.committed.tables[table].content.version + 1 + (uint32_t)world_pick(3);
}

static void resume(void)
{
    TRACE("person: resumes");
    EACH_NUMBER (table)
        if (world.is_calm || world_one_in(2))
            target.obstacles[table] = OBSTACLE_NONE;
    subscriber_resume(agent.engine);
}

static void await_heartbeat(void)
{
    struct error err;
    int64_t time_us;
    if (!world.is_one_way)
        REQUIRE(subscriber_request_heartbeat(agent.engine, NULL, 0, &time_us, &err), "%s", err.message);
}

static void ask_or_give_up(void)
{
    struct asker *asker = &agent.askers[world_pick(ASKERS)];
    bool is_backfill = world_one_in(3);
    size_t table = is_backfill || world_one_in(2) ? world_pick(TABLES) : TABLES;
    if (asker->is_waiting && world_one_in(3))
        leave(asker);
    else if (!asker->is_waiting && !world.is_one_way)
        ask(asker, table, is_backfill, world_one_in(2));
}

static const struct event {
    void (*happen)(void);
    size_t rarity; /* it comes once in so many steps */
} events[] = {
    {fail_a_call, 8},     {fail_a_job, 20},   {restart, 50},
    {pause_run, 60},      {target_crash, 40}, {target_back_up, 10},
    {restore_target, 80}, {lose_journal, 60}, {scripted_feed_lose_snapshots, 25},
    {raise_obstacle, 15}, {resume, 20},       {await_heartbeat, 15},
    {ask_or_give_up, 10},
};

/* Each schedule leaves out some kinds, since one kind often hides what another would show. */
static void run_storm(void)
{
    size_t kinds = world_pick(1 << COUNT_OF(events));
    for (size_t left = world_pick(MAX_STORMY_STEPS); left > 0; left--) {
        for (size_t i = 0; i < COUNT_OF(events); i++)
            if ((kinds >> i & 1) != 0 && world_one_in(events[i].rarity))
                events[i].happen();
        step();
    }
}

/* The calm */

static void run_until(const char *(*lacks)(const struct subscriber *engine, size_t heartbeat),
                      size_t heartbeat)
{
    for (size_t steps = 0;; steps++) {
        step();
        /* A refusal may have been on its way when the person resumed. */
        if (!world.are_jobs_frozen && json_object_size(agent.engine->held) > 0)
            resume();
        const char *lack = agent.stop != NULL ? lacks(agent.engine, heartbeat) : "no run lasts";
        if (lack == NULL)
            return;
        REQUIRE(steps < MAX_CALM_STEPS, "%s, though the faults ended before %zu", lack, heartbeat);
    }
}

static const char *lacks_answers(const struct subscriber *engine, size_t heartbeat)
{
    for (size_t i = 0; i < ASKERS; i++)
        if (agent.askers[i].is_waiting)
            return "a request gets no answer";
    return checks_converged(engine, heartbeat);
}

static void run_calm(void)
{
    TRACE("the faults end");
    world.is_calm = true;
    size_t heartbeat = source_send_heartbeat();
    world.are_jobs_frozen = true;
    run_until(checks_others_go_on, heartbeat);
    world.are_jobs_frozen = false;
    resume();
    if (world_one_in(2))
        await_heartbeat();
    run_until(lacks_answers, heartbeat);
    if (!world.is_one_way && world_one_in(4)) {
        agent.equal_reports = 0;
        ask(&agent.askers[0], TABLES, false, false);
        run_until(lacks_answers, heartbeat);
        REQUIRE(agent.equal_reports == 1, "a verification does not find the tables equal in the end");
    }
    checks_status(agent.engine, true);
}

static void choose_settings(void)
{
    static char name[] = "simulated";
    world.config.name = name;
    world.config.on_error = world_one_in(3) ? ON_ERROR_STOP : ON_ERROR_HOLD_TABLE;
    world.config.on_gap = world_one_in(8) ? GAP_STOP : GAP_RECONCILE;
    world.commit_style = (enum commit_style)world_pick(COMMIT_STYLES);
    world.is_one_way = world_one_in(4);
    world.has_partners = world_one_in(3);
    world.lists_all_at_once = !world.is_one_way && world_one_in(8);
    world.keeps_past = !world.lists_all_at_once && world_one_in(3);
    world.alters_tables = !world_one_in(3);
    world.changes_silently = !world_one_in(4);
    world.loses_slots = world_one_in(3);
    world.job_slowness = (size_t)2 << world_pick(5);
    world.snapshot_slowness = (size_t)2 << world_pick(3);
    TRACE("settings: on_error %d, on_gap %d, commit style %d, one way %d, partners %d, all at once %d",
          world.config.on_error, world.config.on_gap, world.commit_style, world.is_one_way,
          world.has_partners, world.lists_all_at_once);
}

void schedule_run(uint64_t seed, bool is_traced)
{
    world = (struct world){seed, seed * 0xd1342543de82ef95, .is_traced = is_traced};
    choose_settings();
    target = (struct target){0};
    agent = (struct agent){.runtime = turns_open()};
    source_open();
    open_agent();
    run_storm();
    run_calm();
    close_agent();
    source_close();
    memory_journal_clear();
}
