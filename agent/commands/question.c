#include "agent/commands/question.h"

#include "agent/config/load.h"
#include "agent/control/channel.h"
#include "agent/control/client.h"
#include "agent/process/inquiry.h"
#include "core/base/clock.h"
#include "core/base/log.h"

#include <stdio.h>
#include <stdlib.h>

static bool listen_to_agent(struct channel *channel, json_t *request, struct console_listener listener,
                            struct error *err)
{
    if (!channel_send(channel, json_incref(request), NULL))
        log_debug("the agent did not take the whole request");
    bool has_stalled = false;
    for (json_t *message;
         (message = channel_receive(channel, CHANNEL_MAX_REPLY, CLIENT_NO_DEADLINE_MS, NULL, err)) != NULL;) {
        json_t *part = json_incref(json_object_get(message, "part"));
        bool has_failed = json_object_get(message, "error") != NULL;
        if (has_failed)
            channel_unpack_error(json_object_get(message, "error"), err);
        json_decref(message);
        int64_t began_ms = clock_steady_ms();
        if (part == NULL || !listener.take(listener.context, part, NULL))
            return !has_failed;
        /* The agent's wait may have begun a part earlier. */
        has_stalled |= clock_steady_ms() - began_ms >= channel_patience_ms() / 2;
    }
    if (has_stalled) {
        error_set(err, ERROR_BLOCKING, "the answer broke off before its end");
        error_detail(err, "Its output was not read for a while, and the agent waits only %g s for that.",
                     (double)channel_patience_ms() / 1000);
        error_hint(err, "Write it to a file in place of a pager, or add a LIMIT.");
    }
    return false;
}

static bool ask(const struct arguments *arguments, const char *state, json_t *request,
                struct console_listener listener, struct error *err)
{
    const char *file = arguments->flags[FLAG_CONFIG];
    struct channel channel;
    struct config config = {0};
    if (channel_connect(&channel, state, err)) {
        bool ok = listen_to_agent(&channel, request, listener, err);
        channel_close(&channel);
        return ok;
    }
    bool ok = err->kind == ERROR_RETRY && (file == NULL || config_load(&config, file, CONFIG_WHOLE, err)) &&
              (inquiry_run_alone(state, &config, request, listener, err) || ferror(stdout));
    config_free(&config);
    return ok;
}

bool question_ask(const struct arguments *arguments, json_t *request, struct console_listener listener,
                  struct error *err)
{
    char *state = arguments_state(arguments, NULL, err);
    bool ok = state != NULL && ask(arguments, state, request, listener, err);
    free(state);
    return ok;
}
