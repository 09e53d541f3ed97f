/* runnel promote. */
#include "agent/commands/commands.h"
#include "agent/commands/logins.h"
#include "agent/commands/output.h"
#include "agent/control/client.h"
#include "core/base/text.h"

static void print_completeness(const json_t *result)
{
    const char *through = text_field(result, "complete_through");
    const char *last = text_field(result, "last_commit_time");
    if (through[0] == '\0')
        output_line("The target is not complete through any time.");
    else
        output_line("The target is complete through %s, by the source's clock.", through);
    if (strcmp(last, through) > 0)
        output_line("The last commit that it has is of %s.", last);
}

static void print_result(const json_t *result)
{
    const char *name = text_field(result, "name");
    const char *outcome = text_field(result, "outcome");
    long long sequences = output_number(result, "sequences");
    long long problems = (long long)json_array_size(json_object_get(result, "problems"));
    output_findings(result);
    print_completeness(result);
    if (text_equal(outcome, "refused")) {
        output_line("Refused because of %lld problem%s.", problems, text_plural(problems));
    } else if (text_equal(outcome, "ready")) {
        output_line("%lld sequence%s would be set. Nothing was changed.", sequences, text_plural(sequences));
    } else {
        output_line("%s was promoted at %s. %lld sequence%s set now.", name, text_field(result, "time"),
                    sequences, sequences == 1 ? " was" : "s were");
        output_line("Point the applications at the target. It takes nothing more from that source, and "
                    "\"runnel drop %s\" removes the subscription.",
                    name);
    }
}

static json_t *ask(const struct arguments *arguments, json_t *request, bool dry_run, struct error *err)
{
    json_object_set_new(request, "dry_run", json_boolean(dry_run));
    return command_ask(arguments, json_incref(request), CLIENT_NO_DEADLINE_MS, err);
}

/* The person sees a dry run first. One that is refused is the result. */
static json_t *ask_with_consent(const struct arguments *arguments, json_t *request, struct error *err)
{
    if (!command_can_ask("a promotion ends the replication for good", "to see what it would do", err))
        return NULL;
    json_t *preview = ask(arguments, request, true, err);
    if (preview == NULL || text_equal(text_field(preview, "outcome"), "refused"))
        return preview;
    if (arguments->flags[FLAG_JSON] == NULL) {
        output_findings(preview);
        print_completeness(preview);
    }
    json_decref(preview);
    if (command_confirm(
            "The target will take nothing more from this source, even if that comes back. Go on?"))
        return ask(arguments, request, false, err);
    error_set(err, ERROR_BLOCKING, "nothing was changed");
    return NULL;
}

enum exit_status command_promote(const struct arguments *arguments)
{
    bool dry_run = arguments->flags[FLAG_DRY_RUN] != NULL;
    int64_t timeout_ms;
    struct error err;
    json_t *request =
        command_timeout(arguments, &timeout_ms, &err) ? logins_new_request("promote", arguments, &err) : NULL;
    if (request == NULL)
        return command_fail(&err);
    json_object_update_new(request,
                           json_pack("{sb sI}", "allow_gaps", arguments->flags[FLAG_ALLOW_GAPS] != NULL,
                                     "timeout_ms", (json_int_t)timeout_ms));
    json_t *result = dry_run || arguments->flags[FLAG_YES] != NULL
                         ? ask(arguments, request, dry_run, &err)
                         : ask_with_consent(arguments, request, &err);
    json_decref(request);
    if (result == NULL)
        return command_fail(&err);
    if (arguments->flags[FLAG_JSON] != NULL)
        output_json(result, false);
    else
        print_result(result);
    bool is_refused = text_equal(text_field(result, "outcome"), "refused");
    json_decref(result);
    return is_refused ? EXIT_ANSWER_NO : EXIT_DONE;
}
