/* The commands. Results go to standard output, logs and progress to standard error. */
#ifndef RUNNEL_COMMANDS_H
#define RUNNEL_COMMANDS_H

#include "agent/commands/arguments.h"
#include "core/base/version.h"

enum exit_status {
    EXIT_DONE = 0,
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
    EXIT_ANSWER_NO = 3,
};

extern const char *const exit_meanings[EXIT_ANSWER_NO + 1];

struct command {
    const char *name;
    const char *usage; /* what follows the name */
    const char *summary;
    const char *description;
    struct syntax syntax;
    enum exit_status (*run)(const struct arguments *arguments);
};

/* Ends with a row whose name is NULL. */
extern const struct command commands[];

/* Fails with ERROR_USAGE. */
const struct command *command_find(const char *name, struct error *err);
/* Runs a whole command line, and returns the exit status. */
int commands_main(int argc, char **argv);

/* Logs the error, and returns the exit status that its kind calls for. */
enum exit_status command_fail(const struct error *err);

/* {"command", "name"}, the name being the first operand. */
json_t *command_request(const char *command, const struct arguments *arguments);
/* Takes over the request and puts it to the agent. If none runs, it does what can be done without one. */
json_t *command_ask(const struct arguments *arguments, json_t *request, int64_t patience_ms,
                    struct error *err);

/* The value of --timeout, or its default. */
MUST_USE bool command_timeout(const struct arguments *arguments, int64_t *timeout_ms, struct error *err);
/* Fails with ERROR_USAGE without a terminal. The error tells the `risk`, and what --dry-run is good for. */
MUST_USE bool command_can_ask(const char *risk, const char *dry_run_use, struct error *err);
/* Whether the person at the terminal says yes. */
bool command_confirm(const char *question);

enum exit_status command_sync(const struct arguments *arguments);
enum exit_status command_run(const struct arguments *arguments);
enum exit_status command_check(const struct arguments *arguments);
enum exit_status command_status(const struct arguments *arguments);
enum exit_status command_pause(const struct arguments *arguments);
enum exit_status command_resume(const struct arguments *arguments);
enum exit_status command_skip(const struct arguments *arguments);
enum exit_status command_wait(const struct arguments *arguments);
enum exit_status command_verify(const struct arguments *arguments);
enum exit_status command_backfill(const struct arguments *arguments);
enum exit_status command_query(const struct arguments *arguments);
enum exit_status command_trace(const struct arguments *arguments);
enum exit_status command_cutover(const struct arguments *arguments);
enum exit_status command_rollback(const struct arguments *arguments);
enum exit_status command_promote(const struct arguments *arguments);
enum exit_status command_drop(const struct arguments *arguments);
enum exit_status command_peer(const struct arguments *arguments);
enum exit_status command_demo(const struct arguments *arguments);
enum exit_status command_help(const struct arguments *arguments);

#endif
