/* The main thread does nothing but hear signals, so that the second one ends the process whatever the
 * others are stuck in. */
#include "agent/process/process.h"

#include "agent/control/folder.h"
#include "agent/cutover/cutover.h"
#include "agent/cutover/ways.h"
#include "agent/monitor/observer.h"
#include "agent/monitor/sample.h"
#include "agent/process/reload.h"
#include "agent/process/requests.h"
#include "agent/progress.h"
#include "agent/supervisor/catch_up.h"
#include "agent/supervisor/indexer.h"
#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/base/thread.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define TEND_INTERVAL_MS 250

struct process {
    const struct launch *launch;
    struct agent agent;
    struct cutovers cutovers;
    struct observer *observer;
    struct bell reload; /* also rung after `once_is_over` is set */
    struct stop *finished;
    struct progress progress;
    atomic_bool once_is_over;
    atomic_bool interrupted;
    atomic_bool failed;
};

static void fail(struct process *process, const struct error *err)
{
    log_failure(LOG_LEVEL_ERROR, err);
    process->failed = true;
}

static void reload(struct process *process)
{
    if (process->launch->file != NULL)
        reload_file(&process->agent, &process->cutovers.shelf, process->observer, process->launch->file);
    else
        log_info("SIGHUP is ignored: \"runnel sync\" has no file to reload");
}

/* `sync` with a URL that the folder is not bound to is a mistake to correct, unless the task asks. */
static bool is_misdirected(struct task *task)
{
    struct task_condition condition = task_condition(task);
    return task->has_moved && condition.blocked && !condition.has_worked &&
           !runner_answer(&task->runner, ANSWER_NEW_SOURCE, NULL, true);
}

/* Several subscriptions that copy at once share one line. */
static json_t *add_progress(json_t *sum, const json_t *report)
{
    static const char *const keys[] = {"bytes_done", "bytes_total", "rows"};
    if (sum == NULL)
        return json_deep_copy(report);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        json_object_set_new(sum, keys[i],
                            json_integer(number_field(sum, keys[i]) + number_field(report, keys[i])));
    return sum;
}

static void tend(struct process *process)
{
    struct tasks held = agent_hold(&process->agent, NULL, REACH_NAMED);
    json_t *samples = json_array();
    json_t *sum = NULL;
    char label[sizeof held.items[0]->label] = "";
    for (size_t i = 0; i < held.count; i++) {
        struct task *task = held.items[i];
        json_t *status = task_tend(task);
        if (json_is_object(json_object_get(status, "progress"))) {
            text_copy(label, sizeof label, sum == NULL ? task->label : "subscriptions");
            sum = add_progress(sum, json_object_get(status, "progress"));
        }
        json_array_append_new(samples, sample_new(task->config.kind, status));
        json_decref(status);
        if (process->launch->file == NULL && is_misdirected(task)) {
            log_write(LOG_LEVEL_ERROR, "stopping: %s cannot go on with the URL given now", task->label);
            process->failed = true;
            stop_request(process->agent.stop);
        }
    }
    tasks_release(&held);
    web_take(process->agent.web, samples);
    observer_take(process->observer, samples,
                  sample_network(agent_peers(&process->agent), agent_certificates(&process->agent)));
    log_set_task(label);
    progress_show(&process->progress, sum);
    log_set_task("");
    json_decref(sum);
}

static void run_once(void *argument)
{
    struct process *process = argument;
    struct catch_up all = {.timeout_ms = INT64_MAX, .is_last = true};
    struct error err;
    if (catch_up(&process->agent, &all, &err) == CATCH_UP_DONE)
        log_info("caught up: all that was committed before the start is on the target");
    else if (err.kind != ERROR_STOPPED || process->interrupted)
        fail(process, &err);
    else
        process->failed = true;
    process->once_is_over = true;
    bell_ring(&process->reload);
}

static void serve(struct process *process, struct server *server)
{
    bool once = process->launch->once;
    pthread_t once_thread = once ? thread_start("once", run_once, process) : pthread_self();
    tend(process);
    observer_set_phase(process->observer, PHASE_RUNNING);
    pthread_t indexer = thread_start("indexer", indexer_run, &process->agent);
    pthread_t tender = thread_start("cutovers", cutover_tend, &process->cutovers);
    server_start(server, requests_responder(&process->cutovers));
    enum wait_result event;
    while ((event = bell_wait(&process->reload, process->agent.stop, TEND_INTERVAL_MS)) != WAIT_STOPPED) {
        bool is_last_round = process->once_is_over; /* alerts must see how the run ended */
        if (event == WAIT_READY && !is_last_round) {
            observer_set_phase(process->observer, PHASE_RELOADING);
            crash_point("reload_begun");
            reload(process);
            observer_set_phase(process->observer, PHASE_RUNNING);
        }
        tend(process);
        if (is_last_round)
            stop_request(process->agent.stop);
    }
    observer_set_phase(process->observer, PHASE_STOPPING);
    progress_show(&process->progress, NULL);
    thread_join(indexer);
    thread_join(tender);
    if (once)
        thread_join(once_thread);
}

static void run_locked(struct process *process)
{
    const struct launch *launch = process->launch;
    struct agent *agent = &process->agent;
    enum refusal_scope refusal = launch->once || launch->file == NULL ? REFUSE_ANY : REFUSE_BLOCKING;
    struct error err;
    bool is_over;
    if (!ways_arrange_all(agent->state, &agent->config, &process->cutovers.shelf, &is_over, &err)) {
        fail(process, &err);
        return;
    }
    if (is_over)
        return;
    struct server *server = server_open(agent->state, agent->stop, &err);
    if (server == NULL) {
        fail(process, &err);
        return;
    }
    if (agent_open(agent, refusal, &err))
        serve(process, server);
    else
        fail(process, &err);
    server_close(server);
    if (!agent_close(agent))
        process->failed = true;
}

static void supervise(void *argument)
{
    struct process *process = argument;
    struct error err;
    process->observer = observer_new();
    observer_configure(process->observer, &process->agent.config.monitoring);
    process->agent.web = web_new(process->agent.state, observer_routes(process->observer, AUDIENCE_LOCAL));
    process->agent.routes[PORT_MAIN] = web_routes_with_others(process->agent.web);
    process->agent.routes[PORT_METRICS] = observer_routes(process->observer, AUDIENCE_ANY);
    int lock = folder_lock(process->agent.state, &err);
    if (lock >= 0) {
        observer_start(process->observer, process->agent.state);
        run_locked(process);
        observer_finish(process->observer);
        close(lock);
    } else {
        fail(process, &err);
    }
    web_free(process->agent.web);
    observer_free(process->observer);
    stop_request(process->finished);
}

static int open_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
}

/* It logs nothing: standard error may be what is stuck. */
static void hear_signals(struct process *process, int signals)
{
    while (stop_poll(process->finished, signals, POLLIN, INT64_MAX) != WAIT_STOPPED) {
        struct signalfd_siginfo heard;
        if (read(signals, &heard, sizeof heard) != sizeof heard)
            continue;
        if (heard.ssi_signo == SIGHUP)
            bell_ring(&process->reload);
        else if (atomic_exchange(&process->interrupted, true))
            _exit(EXIT_FAILURE);
        else
            stop_request(process->agent.stop);
    }
}

static void add_shell_word(struct buffer *out, const char *word)
{
    bool plain =
        word[strspn(word, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./")] == '\0';
    buffer_add_text(out, plain ? "" : "'");
    for (const char *at = word; *at != '\0'; at++)
        buffer_add(out, *at == '\'' ? bytes_of("'\\''") : (struct bytes){at, 1});
    buffer_add_text(out, plain ? "" : "'");
}

static void add_locator(struct buffer *out, const struct launch *launch)
{
    buffer_add_text(out, "--state ");
    add_shell_word(out, launch->state);
    if (launch->file != NULL) {
        buffer_add_text(out, " -c ");
        add_shell_word(out, launch->file);
    }
}

bool process_run(const struct launch *launch, struct config *config)
{
    struct buffer locator = {0};
    add_locator(&locator, launch);
    struct process process = {.launch = launch,
                              .finished = stop_new(NULL),
                              .agent = {.state = launch->state,
                                        .locator = buffer_text(&locator),
                                        .locator_has_urls = launch->file != NULL,
                                        .stop = stop_new(NULL),
                                        .config = *config}};
    log_set_format(config->monitoring.log_format);
    *config = (struct config){0};
    cutovers_open(&process.cutovers, &process.agent);
    bell_open(&process.reload);
    int signals = open_signals();
    if (signals >= 0) {
        pthread_t thread = thread_start("supervisor", supervise, &process);
        hear_signals(&process, signals);
        thread_join(thread);
        close(signals);
    } else {
        struct error err;
        error_set_errno(&err, ERROR_BLOCKING, "cannot listen for signals");
        fail(&process, &err);
    }
    config_free(&process.agent.config);
    cutovers_close(&process.cutovers);
    config_free(&process.agent.remains.config);
    bell_close(&process.reload);
    stop_free(process.agent.stop);
    stop_free(process.finished);
    buffer_free(&locator);
    return !process.failed;
}
