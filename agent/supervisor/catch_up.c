#include "agent/supervisor/catch_up.h"

#include "agent/supervisor/record.h"
#include "core/base/clock.h"
#include "core/base/crash.h"
#include "core/base/memory.h"
#include "core/base/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

#define HEARTBEAT_PATIENCE_MS 3600000
/* Most waits are short, and then the delay in noticing their end counts. */
#define EAGER_FOR_MS 2000
#define EAGER_POLL_MS 2
#define PATIENT_POLL_MS 10
#define REMOTE_RETRY_MS 250
/* With a blocked table the wait will fail anyway, so it bears with a feed that brings nothing only this long.
 */
#define DRY_PATIENCE_MS 5000

/* One subscription's goal. Asking for the heartbeat can take long, so a thread does it. */
struct goal {
    struct task *task;
    struct moment_request moment;
    struct stop *stop;
    pthread_t thread;
    _Atomic int64_t through_us; /* zero until it is known */
    int64_t flowed_ms;          /* when it last had a flowing feed, or no blocked table */
};

struct goals {
    const struct catch_up *request;
    struct tasks held;
    struct goal *items;
    size_t count;
};

static int64_t complete_through(const struct goal *goal)
{
    struct subscription *subscription = goal->task->runner.subscription;
    return subscription->ask->complete_through(subscription);
}

static bool is_reached(const struct goal *goal)
{
    int64_t through_us = goal->through_us;
    return through_us != 0 && complete_through(goal) >= through_us;
}

/* Asking also ends the pause between comparisons. So it does not ask for a moment that has been reached, and
 * asks again when one that lay ahead has come. */
static void ask_for_heartbeat(void *argument)
{
    struct goal *goal = argument;
    struct subscription *subscription = goal->task->runner.subscription;
    for (int64_t pause_ms = 0; stop_sleep(goal->stop, pause_ms) && !is_reached(goal);) {
        struct error err;
        int64_t source_time_us;
        pause_ms = goal->task->upstream != NULL ? PATIENT_POLL_MS : REMOTE_RETRY_MS;
        if (!subscription->ask->find_moment(subscription, &goal->moment, goal->stop, &source_time_us, &err))
            continue;
        if (goal->through_us == 0)
            goal->through_us = source_time_us;
        if (source_time_us >= goal->through_us)
            return;
        pause_ms = LESSER((goal->through_us - source_time_us) / 1000 + 1, HEARTBEAT_PATIENCE_MS);
    }
}

static void goals_open(struct goals *goals, struct agent *agent, const struct catch_up *request)
{
    *goals = (struct goals){.request = request, .held = agent_hold(agent, request->name, REACH_READERS)};
    goals->items = memory_new(goals->held.count * sizeof *goals->items);
    const struct task *named =
        request->name != NULL ? tasks_find(&goals->held, TASK_SUBSCRIPTION, request->name) : NULL;
    for (size_t i = 0; i < goals->held.count; i++) {
        struct task *task = goals->held.items[i];
        if (task->config.kind == TASK_PUBLICATION || (named != NULL && task != named))
            continue;
        struct goal *goal = &goals->items[goals->count++];
        goal->task = task;
        goal->moment = (struct moment_request){HEARTBEAT_PATIENCE_MS, request->is_last};
        goal->stop = stop_new(task->life);
        goal->through_us = request->through_us;
        goal->flowed_ms = clock_steady_ms();
        goal->thread = thread_start("heartbeat", ask_for_heartbeat, goal);
    }
}

static void goals_close(struct goals *goals)
{
    for (size_t i = 0; i < goals->count; i++) {
        stop_request(goals->items[i].stop);
        thread_join(goals->items[i].thread);
        stop_free(goals->items[i].stop);
    }
    free(goals->items);
    tasks_release(&goals->held);
}

static bool is_stuck(const struct catch_up *request, struct task *task, struct error *err)
{
    if (task == NULL)
        return false;
    struct task_condition condition = task_condition(task);
    return (condition.paused ? request->is_last : condition.blocked) && !task_check_active(task, err);
}

static bool may_hold_tables(const struct task *task)
{
    return task->config.section.subscription.on_error == ON_ERROR_HOLD_TABLE;
}

/* Whether only blocked tables are left. The others get there first, which is what --once is run for. But the
 * journal may be full of what the blocked ones need, and then no heartbeat comes. */
static bool is_held(struct goal *goal, struct error *err)
{
    if (!may_hold_tables(goal->task))
        return false;
    struct task_standing standing = task_standing(goal->task);
    int64_t through_us = goal->through_us;
    int64_t now_ms = clock_steady_ms();
    if (standing.blocked_tables == 0 || standing.state != TASK_WAITING)
        goal->flowed_ms = now_ms;
    return ((through_us != 0 && standing.others_through_us >= through_us) ||
            now_ms - goal->flowed_ms >= (int64_t)test_size("RUNNEL_DRY_PATIENCE_MS", DRY_PATIENCE_MS)) &&
           !task_check_tables(goal->task, err);
}

/* A table that is catching up may be complete through the goal, and yet at another commit than the others.
 * The end of a run would leave it there. */
static bool is_met(const struct catch_up *request, const struct goal *goal)
{
    return is_reached(goal) && !(request->is_last && task_standing(goal->task).is_catching_up);
}

/* Returns a goal that may still be reached, or NULL. Sets `stuck`, and `err`, if one cannot. */
static const struct goal *survey(const struct goals *goals, bool *stuck, struct error *err)
{
    const struct goal *pending = NULL;
    *stuck = false;
    for (struct goal *goal = goals->items; goal < goals->items + goals->count; goal++) {
        if (is_met(goals->request, goal))
            continue;
        if (is_stuck(goals->request, goal->task->upstream, err) ||
            is_stuck(goals->request, goal->task, err) || is_held(goal, err))
            *stuck = true;
        else
            pending = goal;
    }
    for (size_t i = 0; goals->request->name == NULL && !*stuck && i < goals->held.count; i++)
        *stuck = is_stuck(goals->request, goals->held.items[i], err);
    return pending;
}

static void add_standing(struct buffer *out, struct task *task)
{
    json_t *status = task_status(task);
    const char *waiting_for = text_field(status, "waiting_for");
    const char *failure = text_field(json_object_get(status, "error"), "message");
    buffer_separate(out, " ");
    buffer_format(out, "The %s is %s", task->label, text_field(status, "state"));
    if (failure[0] != '\0')
        buffer_format(out, ": %s", failure);
    else if (waiting_for[0] != '\0')
        buffer_format(out, ", and waits for %s", waiting_for);
    buffer_add_byte(out, '.');
    json_decref(status);
}

static void describe_wait(const struct goal *goal, struct error *err)
{
    int64_t wanted_us = goal->through_us;
    int64_t complete_us = complete_through(goal);
    struct buffer detail = {0};
    if (wanted_us == 0)
        error_set(err, ERROR_BLOCKING, "timed out waiting for a heartbeat from the source of %s",
                  (goal->task->upstream != NULL ? goal->task->upstream : goal->task)->label);
    else
        error_set(err, ERROR_BLOCKING, "timed out waiting for %s to be complete through %s",
                  goal->task->label, clock_format(wanted_us).text);
    if (goal->task->upstream != NULL)
        add_standing(&detail, goal->task->upstream);
    add_standing(&detail, goal->task);
    if (complete_us != 0)
        buffer_format(&detail, " It is complete through %s.", clock_format(complete_us).text);
    error_detail(err, "%s", buffer_text(&detail));
    buffer_free(&detail);
}

static bool any_closing(const struct tasks *tasks)
{
    for (size_t i = 0; i < tasks->count; i++)
        if (stop_requested(tasks->items[i]->life))
            return true;
    return false;
}

/* Fails with ERROR_STOPPED when a task is closing. */
static enum catch_up_result watch(const struct goals *goals, int64_t start_ms, struct error *err)
{
    for (;;) {
        bool stuck;
        const struct goal *pending = survey(goals, &stuck, err);
        int64_t waited_ms = clock_steady_ms() - start_ms;
        if (pending == NULL || (stuck && waited_ms >= goals->request->timeout_ms))
            return stuck ? CATCH_UP_FAILED : CATCH_UP_DONE;
        if (waited_ms >= goals->request->timeout_ms) {
            if (!task_check_tables(pending->task, err))
                return CATCH_UP_FAILED;
            describe_wait(pending, err);
            return CATCH_UP_TIMED_OUT;
        }
        if (any_closing(&goals->held)) {
            error_set(err, ERROR_STOPPED, "stopped before the target had caught up");
            return CATCH_UP_FAILED;
        }
        if (!channel_linger(goals->request->client,
                            waited_ms < EAGER_FOR_MS ? EAGER_POLL_MS : PATIENT_POLL_MS)) {
            error_set(err, ERROR_BLOCKING, "the wait was called off");
            return CATCH_UP_FAILED;
        }
    }
}

enum catch_up_result catch_up(struct agent *agent, const struct catch_up *request, struct error *err)
{
    int64_t start_ms = clock_steady_ms();
    enum catch_up_result result;
    do {
        struct goals goals;
        goals_open(&goals, agent, request);
        result = CATCH_UP_FAILED;
        if (goals.count > 0)
            result = watch(&goals, start_ms, err);
        else if (goals.held.count == 0 && request->name != NULL)
            record_refuse_name(agent->state, request->name, err);
        else {
            error_set(err, ERROR_BLOCKING, "there is no subscription to wait for");
            error_hint(
                err,
                "Only a subscriber knows that its target is complete. If it is in another agent, wait there.");
        }
        goals_close(&goals);
    } while (result == CATCH_UP_FAILED && err->kind == ERROR_STOPPED && !stop_requested(agent->stop));
    return result;
}
