#include "agent/supervisor/indexer.h"

#include "agent/console/index.h"
#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/text.h"

#include <sys/resource.h>
#include <unistd.h>

#define INTERVAL_MS 2000
#define LOWEST_PRIORITY 19
/* It waits while the agent takes more than this of each interval, as in a catch-up; but for a minute at most.
 */
#define BUSY_MS 200
#define MOST_TURNS_LEFT_OUT 30
/* A query indexes this much by itself in a few milliseconds. */
#define WORTH_INDEXING (256 * KIB)

/* `seen` has the size of each journal when it was last indexed. */
static void update(struct task *task, json_t *seen)
{
    struct journal *journal = publisher_journal(task->runner.publisher);
    int64_t bytes = (int64_t)journal_bytes(journal);
    int64_t growth = bytes - number_field(seen, task->config.name);
    if (growth >= 0 && growth < (int64_t)WORTH_INDEXING)
        return;
    struct shelf shelf;
    struct error err;
    json_object_set_new(seen, task->config.name, json_integer(bytes));
    if (!shelf_open(&shelf, task->folder, journal, &err) ||
        !index_update(&shelf, &task->config.section.publication, task->life, &err))
        log_debug("%s: cannot index the journal: %s", task->label, err.message);
    shelf_close(&shelf);
}

/* One at a time: whoever closes a task waits for its holders. */
static struct task *hold_publication(struct agent *agent, size_t number)
{
    struct tasks held = agent_hold(agent, NULL, REACH_NAMED);
    struct task *task = number < held.count && held.items[number]->config.kind == TASK_PUBLICATION
                            ? held.items[number]
                            : NULL;
    if (task != NULL)
        task_hold(task);
    tasks_release(&held);
    return task;
}

/* A low priority counts for little against the servers' processes, which the kernel may schedule as other
 * groups. */
static bool was_busy_since(int64_t cpu_us)
{
    return (clock_cpu_us() - cpu_us) / 1000 > BUSY_MS;
}

void indexer_run(void *agent)
{
    json_t *seen = json_object();
    int64_t cpu_us = clock_cpu_us();
    unsigned turns_left_out = 0;
    setpriority(PRIO_PROCESS, (id_t)gettid(), LOWEST_PRIORITY);
    while (stop_sleep(((struct agent *)agent)->stop, INTERVAL_MS)) {
        struct task *task;
        turns_left_out = was_busy_since(cpu_us) ? (turns_left_out + 1) % MOST_TURNS_LEFT_OUT : 0;
        for (size_t number = 0; turns_left_out == 0 && (task = hold_publication(agent, number)) != NULL;
             number++) {
            update(task, seen);
            task_release(task);
        }
        cpu_us = clock_cpu_us();
    }
    json_decref(seen);
}
