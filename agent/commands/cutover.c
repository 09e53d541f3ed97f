/* runnel cutover and runnel rollback. */
#include "agent/commands/commands.h"
#include "agent/commands/logins.h"
#include "agent/commands/output.h"
#include "agent/control/client.h"
#include "core/base/text.h"

static void print_switch(const json_t *result, bool is_rollback)
{
    const char *name = text_field(result, "name");
    long long sequences = output_number(result, "sequences");
    output_line("%s %s from %s to %s at %s.", name, is_rollback ? "was rolled back" : "was cut over",
                text_field(result, "from"), text_field(result, "to"), text_field(result, "time"));
    output_line("Writes were stopped for %.2f s, and %lld sequence%s set.",
                json_number_value(json_object_get(result, "writes_stopped_seconds")), sequences,
                sequences == 1 ? " was" : "s were");
    output_line("Point the applications at %s. The other database stays fenced.", text_field(result, "to"));
    if (is_rollback)
        output_line("Changes are replicated to it again, ready for another \"runnel cutover %s\".", name);
    else if (text_field(result, "replicates_as")[0] != '\0')
        output_line(
            "Changes are replicated back to it: \"runnel rollback %s\" returns there, and \"runnel drop %s\" "
            "ends that.",
            name, name);
}

static void print_result(const json_t *result, bool is_rollback)
{
    const char *outcome = text_field(result, "outcome");
    long long problems = (long long)json_array_size(json_object_get(result, "problems"));
    output_findings(result);
    if (text_equal(outcome, "refused"))
        output_line("Refused because of %lld problem%s. Writes were not stopped.", problems,
                    text_plural(problems));
    else if (text_equal(outcome, "ready"))
        output_line("The checks pass. Nothing was changed.");
    else if (text_equal(outcome, "interrupted"))
        output_line("A cutover or rollback was interrupted. The same command goes on with it, and the other "
                    "undoes it.");
    else if (text_equal(outcome, "undone"))
        output_line("No %s is in effect, and any fence of an interrupted one is lifted.",
                    is_rollback ? "cutover" : "rollback");
    else
        print_switch(result, is_rollback);
}

static bool confirm(const char *command, const char *name, struct error *err)
{
    char action[128];
    text_format(action, sizeof action, "a %s of %s stops the applications' writes", command, name);
    if (!command_can_ask(action, "to run only the checks", err))
        return false;
    if (command_confirm(
            "If the checks pass, the database in use is fenced and its sessions are ended. Go on?"))
        return true;
    error_set(err, ERROR_BLOCKING, "nothing was changed");
    return false;
}

static enum exit_status move(const struct arguments *arguments, bool is_rollback)
{
    const char *command = is_rollback ? "rollback" : "cutover";
    bool dry_run = arguments->flags[FLAG_DRY_RUN] != NULL;
    int64_t timeout_ms;
    struct error err;
    if (!command_timeout(arguments, &timeout_ms, &err) ||
        !(dry_run || arguments->flags[FLAG_YES] != NULL || confirm(command, arguments->operands[0], &err)))
        return command_fail(&err);
    json_t *request = logins_new_request(command, arguments, &err);
    if (request == NULL)
        return command_fail(&err);
    json_object_update_new(request, json_pack("{sb sb sI}", "dry_run", dry_run, "keep_rollback",
                                              arguments->flags[FLAG_KEEP_ROLLBACK] != NULL, "timeout_ms",
                                              (json_int_t)timeout_ms));
    json_t *result = command_ask(arguments, request, CLIENT_NO_DEADLINE_MS, &err);
    if (result == NULL)
        return command_fail(&err);
    if (arguments->flags[FLAG_JSON] != NULL)
        output_json(result, false);
    else
        print_result(result, is_rollback);
    bool is_no = text_equal(text_field(result, "outcome"), "refused") ||
                 text_equal(text_field(result, "outcome"), "interrupted");
    json_decref(result);
    return is_no ? EXIT_ANSWER_NO : EXIT_DONE;
}

enum exit_status command_cutover(const struct arguments *arguments)
{
    return move(arguments, false);
}

enum exit_status command_rollback(const struct arguments *arguments)
{
    return move(arguments, true);
}
