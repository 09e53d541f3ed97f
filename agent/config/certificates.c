#include "agent/config/certificates.h"

#include "core/base/clock.h"
#include "feed/http/tls.h"

static void add(json_t *list, const char *owner, const char *key, const struct named_file *file,
                enum tls_bundle bundle)
{
    if (file->text != NULL)
        json_array_append_new(list,
                              json_pack("{ss+ so so}", "name", owner, key, "file", text_to_json(file->path),
                                        "expires", clock_to_json(tls_expiry_us(file->text, bundle))));
}

json_t *certificates_list(const struct config *config)
{
    json_t *list = json_array();
    add(list, "tls.", "cert", &config->listener.cert, TLS_CHAIN);
    add(list, "tls.", "client_ca", &config->listener.client_ca, TLS_AUTHORITIES);
    for (const struct task_config *task = config->tasks; task < config->tasks + config->task_count; task++) {
        char owner[128];
        text_format(owner, sizeof owner, "%s.%s.%s", task_kind_plural(task->kind), task->name,
                    task->kind == TASK_PUBLICATION ? "offer_to." : "");
        add(list, owner, "cert", &task->section.dial.cert, TLS_CHAIN);
        add(list, owner, "ca", &task->section.dial.ca, TLS_AUTHORITIES);
    }
    return list;
}
