/* runnel drop. */
#include "agent/commands/commands.h"
#include "agent/commands/logins.h"
#include "agent/commands/output.h"
#include "agent/control/client.h"
#include "core/base/text.h"

static bool drop(const struct arguments *arguments, json_t *request, bool dry_run, struct error *err)
{
    json_object_set_new(request, "dry_run", json_boolean(dry_run));
    json_t *removed = command_ask(arguments, json_incref(request), CLIENT_NO_DEADLINE_MS, err);
    if (removed == NULL)
        return false;
    for (size_t i = 0; i < json_array_size(removed); i++) {
        const json_t *item = json_array_get(removed, i);
        if (json_is_string(item))
            output_line("%s %s", dry_run ? "Would remove" : "Removed", json_string_value(item));
        else
            output_line("%s", text_field(item, "note"));
    }
    if (json_array_size(removed) == 0)
        output_line("There is nothing to remove.");
    json_decref(removed);
    return true;
}

static bool confirm(const struct arguments *arguments, json_t *request, struct error *err)
{
    const char *name = arguments->operands[0];
    char text[320];
    text_format(text, sizeof text, "dropping %s cannot be undone", name);
    if (!command_can_ask(text, "to see what would go", err) || !drop(arguments, request, true, err))
        return false;
    text_format(text, sizeof text, "The replicated tables stay. Drop %s?", name);
    if (command_confirm(text))
        return true;
    error_set(err, ERROR_BLOCKING, "nothing was dropped");
    return false;
}

enum exit_status command_drop(const struct arguments *arguments)
{
    bool dry_run = arguments->flags[FLAG_DRY_RUN] != NULL;
    struct error err;
    json_t *request = logins_new_request("drop", arguments, &err);
    bool ok = request != NULL &&
              (dry_run || arguments->flags[FLAG_YES] != NULL || confirm(arguments, request, &err)) &&
              drop(arguments, request, dry_run, &err);
    json_decref(request);
    return ok ? EXIT_DONE : command_fail(&err);
}
