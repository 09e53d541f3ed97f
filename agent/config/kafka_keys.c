#include "agent/config/kafka_keys.h"

#include "core/base/text.h"
#include "feed/kafka/address.h"

#include <string.h>

static bool is_about_tables(const char *key)
{
    static const char *const keys[] = {"schema",           "dedup",     "write",
                                       "source_retention", "deletes",   "own",
                                       "max_connections",  "overrides", "password_command"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (text_equal(key, keys[i]))
            return true;
    return false;
}

static bool refuse(const char *message, const char *hint, struct error *err)
{
    error_set(err, ERROR_USAGE, "%s", message);
    error_hint(err, "%s", hint);
    return false;
}

bool kafka_keys_check(const struct subscription_config *config, const char *key, struct error *err)
{
    bool writes = kafka_is_url(config->target);
    bool reads = kafka_is_url(config->from);
    if (writes && text_equal(key, "from") && reads)
        return refuse("a Kafka target takes publications, and no topic",
                      "Read the topic's publication instead.", err);
    if (writes && text_equal(key, "target") && config->is_of_fleet &&
        strlen(kafka_url_topic(config->target)) > KAFKA_MAX_FLEET_TOPIC)
        return refuse("the topic's name leaves no room for the peers' names", "Use up to 128 characters.",
                      err);
    /* Debezium's events have no reader of Runnel's on which to set these. */
    bool is_for_events =
        text_equal(key, "own") || (text_equal(key, "copy") && config->policy.copy == COPY_NOTHING);
    if (writes && (is_for_events ? config->format == FORMAT_RUNNEL : is_about_tables(key)))
        return refuse("it is about a PostgreSQL target, and this one is Kafka",
                      "Set it where the topic is read, or filter in the publication.", err);
    if (!writes &&
        (text_equal(key, "format") || text_equal(key, "partitions") || text_equal(key, "replication_factor")))
        return refuse("it is for a subscription whose target is Kafka",
                      "Leave it out. A reader of a topic finds it out by itself.", err);
    if (!writes && !reads && text_equal(key, "kafka"))
        return refuse("neither \"from\" nor \"target\" is a Kafka URL", "Leave it out.", err);
    if (text_equal(key, "debezium") && config->format != FORMAT_DEBEZIUM)
        return refuse("it needs \"format: debezium\"", "Add that, or leave this out.", err);
    return true;
}
