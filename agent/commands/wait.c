/* runnel wait. */
#include "agent/commands/commands.h"
#include "agent/config/value.h"
#include "agent/control/channel.h"
#include "agent/control/client.h"

#include <strings.h>

#define DEFAULT_TIMEOUT_MS 60000
/* How much longer than the timeout the agent may take to say that it has passed. */
#define GRACE_MS 10000

/* A bare number is in seconds, as for timeout(1). */
static bool read_timeout(const char *text, int64_t *timeout_ms, struct error *err)
{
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

static bool read_moment(const char *text, int64_t *through_us, struct error *err)
{
    *through_us = 0;
    if (text == NULL || strcasecmp(text, "now") == 0 || value_time(text, through_us, err))
        return true;
    error_context(err, "--committed-through");
    return false;
}

enum exit_status command_wait(const struct arguments *arguments)
{
    struct error err;
    int64_t timeout_ms, through_us;
    if (!read_timeout(arguments->flags[FLAG_TIMEOUT], &timeout_ms, &err) ||
        !read_moment(arguments->flags[FLAG_THROUGH], &through_us, &err))
        return command_fail(&err);
    json_t *request = command_request("wait", arguments);
    json_object_set_new(request, "through_us", json_integer(through_us));
    json_object_set_new(request, "timeout_ms", json_integer(timeout_ms));
    json_t *result = command_ask(arguments, request, timeout_ms + GRACE_MS, &err);
    if (result == NULL)
        return command_fail(&err);
    bool timed_out = json_is_object(json_object_get(result, "timed_out"));
    if (timed_out) {
        channel_unpack_error(json_object_get(result, "timed_out"), &err);
        command_fail(&err);
    }
    json_decref(result);
    return timed_out ? EXIT_ANSWER_NO : EXIT_DONE;
}
