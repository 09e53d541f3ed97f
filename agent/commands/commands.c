#include "agent/commands/commands.h"

#include "agent/commands/help.h"
#include "agent/config/value.h"
#include "agent/control/client.h"
#include "agent/process/requests.h"
#include "core/base/log.h"
#include "core/base/nearest.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT_MS 60000

const struct command *command_find(const char *name, struct error *err)
{
    struct nearest nearest = {.word = name};
    for (const struct command *command = commands; command->name != NULL; command++) {
        if (text_equal(command->name, name))
            return command;
        nearest_offer(&nearest, command->name);
    }
    error_set(err, ERROR_USAGE, "unknown command %s", value_quote(name).text);
    if (name[0] == '-')
        error_hint(err, "Flags go after the command. \"runnel help\" lists the commands.");
    else
        error_hint(err, "The nearest command is \"%s\". \"runnel help\" lists them all.", nearest.best);
    return NULL;
}

enum exit_status command_fail(const struct error *err)
{
    (void)fflush(stdout);
    log_failure(LOG_LEVEL_ERROR, err);
    return err->kind == ERROR_USAGE ? EXIT_USAGE : EXIT_FAILED;
}

json_t *command_request(const char *command, const struct arguments *arguments)
{
    return json_pack("{ss ss*}", "command", command, "name", arguments->operands[0]);
}

json_t *command_ask(const struct arguments *arguments, json_t *request, int64_t patience_ms,
                    struct error *err)
{
    char *state = arguments_state(arguments, NULL, err);
    json_t *result = state != NULL ? client_ask(state, request, patience_ms, err) : NULL;
    if (state != NULL && result == NULL && err->kind == ERROR_RETRY)
        result = requests_respond_alone(state, request, err);
    json_decref(request);
    free(state);
    return result;
}

/* A bare number is in seconds, as for timeout(1). */
bool command_timeout(const struct arguments *arguments, int64_t *timeout_ms, struct error *err)
{
    const char *text = arguments->flags[FLAG_TIMEOUT];
    *timeout_ms = DEFAULT_TIMEOUT_MS;
    if (text == NULL)
        return true;
    char in_seconds[32];
    text_format(in_seconds, sizeof in_seconds, "%ss", text);
    bool is_bare = text[strspn(text, "0123456789.")] == '\0';
    if (value_duration(is_bare ? in_seconds : text, timeout_ms, err))
        return true;
    error_context(err, "--timeout");
    return false;
}

bool command_can_ask(const char *risk, const char *dry_run_use, struct error *err)
{
    if (isatty(STDIN_FILENO))
        return true;
    error_set(err, ERROR_USAGE, "%s, and there is no terminal to ask on", risk);
    error_hint(err, "Add --yes, or --dry-run %s.", dry_run_use);
    return false;
}

bool command_confirm(const char *question)
{
    (void)fflush(stdout);
    (void)fprintf(stderr, "%s [y/N] ", question);
    char reply[16] = "";
    if (fgets(reply, sizeof reply, stdin) != NULL)
        reply[strcspn(reply, " \r\n")] = '\0';
    return strcasecmp(reply, "y") == 0 || strcasecmp(reply, "yes") == 0;
}

static enum exit_status run_with(const struct command *command, char **words)
{
    struct arguments arguments;
    struct error err;
    enum exit_status status = EXIT_DONE;
    if (!arguments_parse(&arguments, &command->syntax, words, &err)) {
        status = command_fail(&err);
    } else if (arguments.flags[FLAG_HELP] != NULL) {
        help_print_command(command);
    } else {
        if (arguments.flags[FLAG_VERBOSE] != NULL)
            log_set_level(LOG_LEVEL_DEBUG);
        status = command->run(&arguments);
    }
    arguments_free(&arguments);
    return status;
}

static int dispatch(int argc, char **argv)
{
    struct error err;
    for (; argc > 1 && (text_equal(argv[1], "--verbose") || text_equal(argv[1], "-v")); argc--, argv++)
        log_set_level(LOG_LEVEL_DEBUG);
    if (argc < 2) {
        help_print_overview(stderr);
        return EXIT_USAGE;
    }
    if (text_equal(argv[1], "--version") || text_equal(argv[1], "version")) {
        puts("runnel " RUNNEL_VERSION);
        return EXIT_DONE;
    }
    bool wants_help = text_equal(argv[1], "--help") || text_equal(argv[1], "-h");
    const struct command *command = command_find(wants_help ? "help" : argv[1], &err);
    if (command == NULL)
        return (int)command_fail(&err);
    return (int)run_with(command, argv + 2);
}

int commands_main(int argc, char **argv)
{
    int status = dispatch(argc, argv);
    /* A reader that has seen enough, such as head, is no failure. */
    if ((fflush(stdout) == 0 && !ferror(stdout)) || errno == EPIPE)
        return status;
    struct error err;
    error_set_errno(&err, ERROR_BLOCKING, "cannot write the result");
    return (int)command_fail(&err);
}
