#include "agent/monitor/sample.h"

#include "core/base/clock.h"

static void copy_text(json_t *into, const json_t *from, const char *key)
{
    if (text_field(from, key)[0] != '\0')
        json_object_set_new(into, key, json_string(text_field(from, key)));
}

static void copy_time(json_t *into, const json_t *from, const char *key)
{
    int64_t time_us = clock_from_json(json_object_get(from, key));
    if (time_us != 0)
        json_object_set_new(into, key, json_real((double)time_us / 1e6));
}

static json_t *outline_error(const json_t *error)
{
    json_t *outline = json_object();
    copy_text(outline, error, "id");
    copy_text(outline, error, "sqlstate");
    copy_text(outline, error, "table");
    return outline;
}

json_t *sample_new(enum task_kind kind, json_t *status)
{
    json_t *sample = json_pack("{ss}", "kind", task_kind_name(kind));
    const json_t *offer = json_object_get(status, "offer");
    const char *key;
    json_t *value;
    json_object_foreach (status, key, value)
        if (json_is_number(value) || json_is_boolean(value))
            json_object_set(sample, key, value);
    if (!flag_field(status, "wal_is_measured"))
        json_object_del(sample, "retained_wal_bytes");
    copy_text(sample, status, "name");
    copy_text(sample, status, "peer");
    copy_text(sample, status, "state");
    copy_time(sample, status, "complete_through");
    if (json_is_object(json_object_get(status, "error")))
        json_object_set_new(sample, "error", outline_error(json_object_get(status, "error")));
    /* The latest, so that each new one is told of. */
    json_object_foreach (json_object_get(status, "table_errors"), key, value)
        json_object_set_new(sample, "table_error", outline_error(value));
    if (json_is_object(offer))
        json_object_set_new(sample, "offer_is_connected", json_boolean(flag_field(offer, "connected")));
    if (kind == TASK_PUBLICATION)
        json_object_set_new(sample, "journal_is_full",
                            json_boolean(text_equal(text_field(status, "gear"), "waiting")));
    return sample;
}

static void add_each(json_t *samples, const char *kind, json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        json_t *sample = json_pack("{ss}", "kind", kind);
        copy_text(sample, item, "name");
        copy_text(sample, item, "version");
        copy_time(sample, item, "last_contact");
        copy_time(sample, item, "expires");
        copy_time(sample, item, "certificate_expires");
        json_object_set(sample, "expires", json_object_get(sample, "certificate_expires"));
        if (json_is_integer(json_object_get(item, "backlog_bytes")))
            json_object_set_new(sample, "backlog_bytes", json_integer(number_field(item, "backlog_bytes")));
        json_array_append_new(samples, sample);
    }
    json_decref(list);
}

json_t *sample_network(json_t *peers, json_t *certificates)
{
    json_t *samples = json_array();
    add_each(samples, "peer", peers);
    add_each(samples, "certificate", certificates);
    return samples;
}
