/* runnel sync and runnel run. */
#include "agent/commands/commands.h"
#include "agent/control/folder.h"
#include "agent/process/process.h"

#include <stdlib.h>

static bool check_once(const struct arguments *arguments, const struct config *config, struct error *err)
{
    if (arguments->flags[FLAG_ONCE] == NULL ||
        (config->task_count > 0 && config->tasks[config->task_count - 1].kind == TASK_SUBSCRIPTION))
        return true;
    error_set(err, ERROR_USAGE, "--once waits for subscriptions, and the file has none");
    error_hint(err, "Add one under \"subscriptions:\", or leave out --once.");
    return false;
}

enum exit_status command_sync(const struct arguments *arguments)
{
    struct config config = {0};
    struct error err;
    char *state = NULL;
    char *file = NULL;
    if (arguments_config(arguments, &config, &err) && check_once(arguments, &config, &err))
        state = arguments_state(arguments, &config, &err);
    if (state == NULL) {
        config_free(&config);
        return command_fail(&err);
    }
    if (arguments->flags[FLAG_CONFIG] != NULL)
        file = folder_resolve(arguments->flags[FLAG_CONFIG], &err);
    struct launch launch = {state, file, arguments->flags[FLAG_ONCE] != NULL};
    bool ok = process_run(&launch, &config);
    free(file);
    free(state);
    return ok ? EXIT_DONE : EXIT_FAILED;
}

enum exit_status command_run(const struct arguments *arguments)
{
    if (arguments->flags[FLAG_CONFIG] != NULL)
        return command_sync(arguments);
    struct error err;
    error_set(&err, ERROR_USAGE, "-c FILE is missing");
    error_hint(&err, "Name a configuration file, or use \"runnel sync --source URL --target URL\".");
    return command_fail(&err);
}
