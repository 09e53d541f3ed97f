/* runnel pause, resume and skip. */
#include "agent/commands/commands.h"
#include "agent/commands/output.h"
#include "agent/control/client.h"
#include "core/base/text.h"

static enum exit_status set_paused(const struct arguments *arguments, const char *command,
                                   const char *outcome)
{
    struct error err;
    json_t *running =
        command_ask(arguments, command_request(command, arguments), CLIENT_NO_DEADLINE_MS, &err);
    if (running == NULL)
        return command_fail(&err);
    output_line("%s %s.%s", outcome, arguments->operands[0],
                json_is_true(running) ? "" : " No agent is running: this holds when it next starts.");
    json_decref(running);
    return EXIT_DONE;
}

static enum exit_status answer(const struct arguments *arguments, const char *word, const char *id)
{
    bool dry_run = arguments->flags[FLAG_DRY_RUN] != NULL;
    bool is_skip = text_equal(word, "skip");
    json_t *request = command_request("answer", arguments);
    json_object_update_new(
        request, json_pack("{ss so sb}", "answer", word, "id", text_to_json(id), "dry_run", dry_run));
    struct error err;
    json_t *question = command_ask(arguments, request, CLIENT_PATIENCE_MS, &err);
    if (question == NULL)
        return command_fail(&err);
    json_object_del(question, "fix");
    if (dry_run)
        output_error("", is_skip ? "Would skip" : "Would accept", question);
    else
        output_error("", is_skip ? "Skipped" : "Accepted", question);
    json_decref(question);
    return EXIT_DONE;
}

enum exit_status command_pause(const struct arguments *arguments)
{
    return set_paused(arguments, "pause", "Paused");
}

enum exit_status command_resume(const struct arguments *arguments)
{
    const char *id = arguments->flags[FLAG_ACCEPT];
    bool new_source = arguments->flags[FLAG_NEW_SOURCE] != NULL;
    struct error err;
    if (id != NULL && new_source) {
        error_set(&err, ERROR_USAGE, "--accept and --new-source do not go together");
        error_hint(&err, "Give the one that the error's fix names.");
        return command_fail(&err);
    }
    if (id != NULL || new_source)
        return answer(arguments, new_source ? "new-source" : "accept", new_source ? "" : id);
    if (arguments->flags[FLAG_DRY_RUN] == NULL)
        return set_paused(arguments, "resume", "Resumed");
    error_set(&err, ERROR_USAGE, "--dry-run needs --accept or --new-source");
    return command_fail(&err);
}

enum exit_status command_skip(const struct arguments *arguments)
{
    return answer(arguments, "skip", arguments->operands[1]);
}
