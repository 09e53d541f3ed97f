#include "agent/supervisor/admission.h"

#include "agent/remote.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/random.h"
#include "core/base/thread.h"

#include <stdlib.h>

#define IDLE_ROUND_MS 100

/* One task's part in a round. */
struct verdict {
    bool checked;
    bool slot_exists;
    struct findings findings;
};

struct admission {
    struct task *const *tasks;
    size_t count;
    enum refusal_scope refusal;
    source_check *check_source;
    struct stop *agent_stop;
    struct stop *stop;
    pthread_t thread;
    struct verdict *verdicts; /* one for each task */
    bool refused;
};

static bool needs_check(struct task *task)
{
    struct task_condition condition = task_condition(task);
    return !condition.admitted && !condition.paused && !condition.blocked;
}

/* A blocking problem comes before one that may pass. NULL if there is none. */
static const struct error *worst_problem(const struct verdict *verdict)
{
    const struct error *worst = NULL;
    for (size_t i = 0; i < verdict->findings.count; i++) {
        const struct finding *finding = &verdict->findings.items[i];
        if (!finding->is_warning &&
            (worst == NULL || (worst->kind == ERROR_RETRY && finding->error.kind != ERROR_RETRY)))
            worst = &finding->error;
    }
    return worst;
}

static bool has_passed(const struct verdict *verdict)
{
    return verdict->checked && worst_problem(verdict) == NULL;
}

/* Checks a publication and its subscriptions, as far as they need it. Returns whether any did. */
static bool check_family(struct admission *admission, size_t index)
{
    struct task *publication = admission->tasks[index];
    struct verdict *verdicts = admission->verdicts;
    bool needed = verdicts[index].checked = needs_check(publication);
    if (!needed && !task_condition(publication).admitted)
        return false;
    for (size_t i = 0; i < admission->count; i++)
        if (admission->tasks[i]->upstream == publication)
            needed |= verdicts[i].checked = needs_check(admission->tasks[i]);
    if (!needed)
        return false;

    /* A publication that has run before is asked only for its tables. */
    struct publisher_survey survey = {0};
    publisher_check(&publication->config.section.publication, publication->folder, admission->stop,
                    &verdicts[index].findings, &survey);
    verdicts[index].slot_exists = survey.slot_exists;
    if (!verdicts[index].checked)
        findings_free(&verdicts[index].findings);
    for (size_t i = 0; i < admission->count; i++) {
        const struct task *task = admission->tasks[i];
        if (task->upstream != publication || !verdicts[i].checked)
            continue;
        subscription_check(&task->config.section.subscription, task->folder, survey.schema, admission->stop,
                           &verdicts[i].findings);
        if (survey.schema != NULL)
            admission->check_source(&publication->config.section.publication, admission->stop,
                                    &verdicts[i].findings);
    }
    publisher_survey_free(&survey);
    return true;
}

/* The peers of a fleet have one target, so one of them is checked for all. */
static bool check_remote(struct admission *admission, size_t index)
{
    struct task *task = admission->tasks[index];
    struct verdict *verdict = &admission->verdicts[index];
    if (!(verdict->checked = needs_check(task)))
        return false;
    for (size_t i = 0; i < index; i++) {
        if (admission->verdicts[i].checked &&
            task_config_is_sibling(&admission->tasks[i]->config, &task->config)) {
            const struct error *problem = worst_problem(&admission->verdicts[i]);
            if (problem != NULL)
                findings_add_problem(&verdict->findings, "target", problem, NULL);
            return true;
        }
    }
    /* A silent publisher would hold up every task's verdict, and the first round checks its tables anyway. */
    remote_check_subscription(&task->config, task->folder, admission->refusal == REFUSE_ANY, admission->stop,
                              &verdict->findings);
    return true;
}

static void log_findings(const struct verdict *verdict, const struct error *except)
{
    for (size_t i = 0; i < verdict->findings.count; i++) {
        const struct finding *finding = &verdict->findings.items[i];
        /* What a note says is logged when its table is first listed. */
        if (&finding->error != except && !finding->is_note)
            log_failure(finding->is_warning ? LOG_LEVEL_WARNING : LOG_LEVEL_ERROR, &finding->error);
    }
}

static bool refuse_if_due(struct admission *admission)
{
    for (size_t i = 0; i < admission->count; i++) {
        const struct error *problem = worst_problem(&admission->verdicts[i]);
        if (problem != NULL && admission->refusal != REFUSE_NOTHING)
            admission->refused |= admission->refusal == REFUSE_ANY || problem->kind != ERROR_RETRY;
    }
    if (!admission->refused)
        return false;
    for (size_t i = 0; i < admission->count; i++) {
        log_set_task(admission->tasks[i]->label);
        log_findings(&admission->verdicts[i], NULL);
    }
    log_set_task("");
    log_write(LOG_LEVEL_ERROR, "not starting: mend what is listed above, and run the command again");
    stop_request(admission->agent_stop);
    return true;
}

static bool may_start(const struct admission *admission, size_t index)
{
    struct task *task = admission->tasks[index];
    if (task->upstream != NULL)
        return task_condition(task->upstream).admitted;
    for (size_t i = 0; i < admission->count && !admission->verdicts[index].slot_exists; i++) {
        if (admission->tasks[i]->upstream != task || has_passed(&admission->verdicts[i]))
            continue;
        struct task_condition reader = task_condition(admission->tasks[i]);
        if (!reader.admitted && !reader.paused)
            return false;
    }
    return true;
}

static void pass_verdict(const struct admission *admission, size_t index)
{
    struct task *task = admission->tasks[index];
    const struct verdict *verdict = &admission->verdicts[index];
    const struct error *problem = worst_problem(verdict);
    log_set_task(task->label);
    if (problem != NULL) {
        if (problem->kind != ERROR_RETRY)
            log_findings(verdict, problem);
        task_fail(task, problem);
    } else if (may_start(admission, index)) {
        log_findings(verdict, NULL);
        task_admit(task);
    } else {
        task_clear(task);
    }
    log_set_task("");
}

/* Returns whether it had anything to check. */
static bool run_round(struct admission *admission)
{
    bool checked = false;
    for (size_t i = 0; i < admission->count; i++) {
        if (admission->tasks[i]->config.kind == TASK_PUBLICATION)
            checked |= check_family(admission, i);
        else if (admission->tasks[i]->upstream == NULL)
            checked |= check_remote(admission, i);
    }
    bool stands = !stop_requested(admission->stop) && !refuse_if_due(admission);
    for (size_t i = 0; stands && i < admission->count; i++)
        if (admission->verdicts[i].checked)
            pass_verdict(admission, i);
    for (size_t i = 0; i < admission->count; i++) {
        findings_free(&admission->verdicts[i].findings);
        admission->verdicts[i] = (struct verdict){0};
    }
    admission->refusal = REFUSE_NOTHING;
    return checked;
}

static bool all_admitted(const struct admission *admission)
{
    for (size_t i = 0; i < admission->count; i++)
        if (!task_condition(admission->tasks[i]).admitted)
            return false;
    return true;
}

static void run_rounds(void *argument)
{
    struct admission *admission = argument;
    struct backoff backoff = {0};
    for (int64_t delay_ms = 0; !all_admitted(admission) && stop_sleep(admission->stop, delay_ms);)
        delay_ms = run_round(admission) ? backoff_next_ms(&backoff, random_id()) : IDLE_ROUND_MS;
}

struct admission *admission_open(struct task *const *tasks, size_t count, enum refusal_scope refusal,
                                 source_check *check_source, struct stop *agent_stop)
{
    struct admission *admission = memory_new(sizeof *admission);
    *admission = (struct admission){.tasks = tasks,
                                    .count = count,
                                    .refusal = refusal,
                                    .check_source = check_source,
                                    .agent_stop = agent_stop,
                                    .stop = stop_new(agent_stop),
                                    .verdicts = memory_new(count * sizeof(struct verdict))};
    for (size_t i = 0; i < count; i++)
        if (refusal == REFUSE_BLOCKING && task_condition(tasks[i]).admitted)
            admission->refusal = REFUSE_NOTHING;
    admission->thread = thread_start("admission", run_rounds, admission);
    return admission;
}

bool admission_close(struct admission *admission)
{
    if (admission == NULL)
        return true;
    stop_request(admission->stop);
    thread_join(admission->thread);
    bool refused = admission->refused;
    stop_free(admission->stop);
    free(admission->verdicts);
    free(admission);
    return !refused;
}
