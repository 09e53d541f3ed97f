#include "feed/kafka/client.h"

#include "core/base/clock.h"
#include "core/base/log.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#include <stdlib.h>
#include <string.h>

#define FIRST_QUESTION_MS 250
#define LONGEST_QUESTION_MS 4000
/* A name may have several addresses, and a broker that restarts is soon back. */
#define DOWN_PATIENCE_MS 1500

/* From librdkafka's own threads. */
static void take_log(const rd_kafka_t *handle, int level, const char *facility, const char *line)
{
    (void)level;
    struct kafka *kafka = rd_kafka_opaque(handle);
    const char *text = strstr(line, "]: ") != NULL ? strstr(line, "]: ") + strlen("]: ") : line;
    log_debug("librdkafka: %s: %s", facility, text);
    pthread_mutex_lock(&kafka->lock);
    if (text_equal(facility, "FAIL"))
        text_copy(kafka->reason, sizeof kafka->reason, text);
    pthread_mutex_unlock(&kafka->lock);
}

static bool is_refusal(rd_kafka_resp_err_t code)
{
    return code == RD_KAFKA_RESP_ERR__AUTHENTICATION || code == RD_KAFKA_RESP_ERR__SSL;
}

static void take_error(rd_kafka_t *handle, int code, const char *reason, void *opaque)
{
    (void)handle, (void)reason;
    struct kafka *kafka = opaque;
    if (!is_refusal(kafka->trouble))
        kafka->trouble = (rd_kafka_resp_err_t)code;
}

static bool set_all(rd_kafka_conf_t *conf, const struct kafka *kafka, const struct kafka_role *role,
                    char *reason, size_t size)
{
    static const char *const common[] = {"client.id",
                                         "runnel",
                                         "socket.nagle.disable",
                                         "true",
                                         "socket.keepalive.enable",
                                         "true",
                                         "reconnect.backoff.max.ms",
                                         "1000",
                                         "allow.auto.create.topics",
                                         "false",
                                         NULL};
    const char *const *lists[] = {common, role->defaults};
    const struct properties *own = kafka->settings.properties;
    bool ok = rd_kafka_conf_set(conf, "bootstrap.servers", kafka->address.brokers, reason, size) ==
              RD_KAFKA_CONF_OK;
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const char *const *pair = lists[i]; ok && pair != NULL && *pair != NULL; pair += 2)
            ok = rd_kafka_conf_set(conf, pair[0], pair[1], reason, size) == RD_KAFKA_CONF_OK;
    for (size_t i = 0; ok && i < own->count; i++) {
        /* These say who a client is, so only the one that has a default for them may have them. A producer
         * has made its id from the one that is given. */
        bool is_id = text_equal(own->items[i].key, "transactional.id");
        bool is_taken = !text_starts_with(own->items[i].key, "group.") && !is_id;
        for (const char *const *pair = role->defaults; pair != NULL && *pair != NULL; pair += 2)
            is_taken |= !is_id && text_equal(*pair, own->items[i].key);
        ok = !is_taken || rd_kafka_conf_set(conf, own->items[i].key, own->items[i].value, reason, size) ==
                              RD_KAFKA_CONF_OK;
    }
    return ok;
}

static bool create(struct kafka *kafka, const struct kafka_role *role, struct error *err)
{
    char reason[512] = "";
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    rd_kafka_conf_set_opaque(conf, kafka);
    rd_kafka_conf_set_log_cb(conf, take_log);
    rd_kafka_conf_set_error_cb(conf, take_error);
    if (role->configure != NULL)
        role->configure(conf);
    if (set_all(conf, kafka, role, reason, sizeof reason) &&
        (kafka->handle = rd_kafka_new(role->type, conf, reason, sizeof reason)) != NULL)
        return true;
    rd_kafka_conf_destroy(conf);
    error_set(err, ERROR_BLOCKING, "librdkafka refuses its settings: %s", reason);
    error_hint(err, "Mend the subscription's \"kafka\" properties.");
    return false;
}

struct kafka *kafka_open(const struct kafka_settings *settings, const struct kafka_role *role,
                         const struct stop *stop, struct error *err)
{
    static const struct kafka_role asker = {.type = RD_KAFKA_PRODUCER};
    struct kafka *kafka = memory_new(sizeof *kafka);
    role = role != NULL ? role : &asker;
    *kafka = (struct kafka){.settings = *settings, .stop = stop, .owner = role->owner};
    pthread_mutex_init(&kafka->lock, NULL);
    if (kafka_parse_url(settings->url, &kafka->address, err) && create(kafka, role, err) &&
        kafka_probe(kafka, err))
        return kafka;
    kafka_close(kafka);
    return NULL;
}

void kafka_close(struct kafka *kafka)
{
    if (kafka == NULL)
        return;
    if (kafka->handle != NULL)
        rd_kafka_destroy_flags(kafka->handle, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    pthread_mutex_destroy(&kafka->lock);
    free(kafka);
}

/* Before 2.6.1 the library repeats its nonce in SCRAM's last message, which Kafka 4 does not take. */
static bool has_faulty_scram(const struct kafka *kafka)
{
    char mechanism[32] = "";
    size_t size = sizeof mechanism;
    return rd_kafka_version() < 0x020601ff &&
           rd_kafka_conf_get(rd_kafka_conf(kafka->handle), "sasl.mechanisms", mechanism, &size) ==
               RD_KAFKA_CONF_OK &&
           text_starts_with(mechanism, "SCRAM");
}

static bool unreachable(struct kafka *kafka, struct error *err)
{
    bool is_login = kafka->trouble == RD_KAFKA_RESP_ERR__AUTHENTICATION;
    bool is_tls = kafka->trouble == RD_KAFKA_RESP_ERR__SSL;
    error_set(err, ERROR_RETRY, "%s %s",
              is_login ? "the credentials are refused by Kafka at"
              : is_tls ? "TLS fails with Kafka at"
                       : "cannot reach Kafka at",
              kafka->address.brokers);
    pthread_mutex_lock(&kafka->lock);
    error_detail(err, "%s", kafka->reason);
    pthread_mutex_unlock(&kafka->lock);
    error_hint(
        err, "%s",
        is_login ? "Check sasl.mechanism, sasl.username and sasl.password under \"kafka\"."
        : is_tls
            ? "Check security.protocol and ssl.ca.location under \"kafka\", and that the certificate names the broker."
            : "Check the address, the brokers' advertised.listeners, and security.protocol under \"kafka\".");
    if (is_login && has_faulty_scram(kafka))
        error_hint(err,
                   "Kafka 4 refuses even the right SCRAM password from librdkafka %s. Use 2.6.1 or later, or "
                   "PLAIN over TLS. With an older broker, check sasl.username and sasl.password.",
                   rd_kafka_version_str());
    return false;
}

/* The library's question cannot be interrupted, so it gets little time at first. */
static const rd_kafka_metadata_t *ask(struct kafka *kafka, rd_kafka_topic_t *topic, struct error *err)
{
    int64_t started_ms = clock_steady_ms();
    kafka->trouble = RD_KAFKA_RESP_ERR_NO_ERROR;
    for (int timeout_ms = FIRST_QUESTION_MS; stop_check(kafka->stop, err);) {
        const rd_kafka_metadata_t *metadata = NULL;
        rd_kafka_resp_err_t code = rd_kafka_metadata(kafka->handle, 0, topic, &metadata, timeout_ms);
        if (code == RD_KAFKA_RESP_ERR_NO_ERROR)
            return metadata;
        rd_kafka_poll(kafka->handle, KAFKA_STEP_MS / 10);
        bool is_down = kafka->trouble != RD_KAFKA_RESP_ERR_NO_ERROR;
        if (is_refusal(kafka->trouble) ||
            clock_steady_ms() - started_ms >=
                (is_down ? DOWN_PATIENCE_MS : kafka->settings.stall_timeout_ms)) {
            unreachable(kafka, err);
            break;
        }
        if (code == RD_KAFKA_RESP_ERR__TIMED_OUT)
            timeout_ms = LESSER(2 * timeout_ms, LONGEST_QUESTION_MS);
    }
    return NULL;
}

bool kafka_count_brokers(struct kafka *kafka, int *count, struct error *err)
{
    const rd_kafka_metadata_t *metadata = ask(kafka, NULL, err);
    if (metadata == NULL)
        return false;
    *count = metadata->broker_cnt;
    rd_kafka_metadata_destroy(metadata);
    return true;
}

bool kafka_probe(struct kafka *kafka, struct error *err)
{
    int count;
    return kafka_count_brokers(kafka, &count, err);
}

bool kafka_count_partitions(struct kafka *kafka, const char *topic, int *count, struct error *err)
{
    rd_kafka_topic_t *handle = rd_kafka_topic_new(kafka->handle, topic, NULL);
    if (handle == NULL)
        return kafka_error(kafka, rd_kafka_last_error(), "use", topic, err);
    const rd_kafka_metadata_t *metadata = ask(kafka, handle, err);
    rd_kafka_topic_destroy(handle);
    if (metadata == NULL)
        return false;
    rd_kafka_resp_err_t code =
        metadata->topic_cnt == 1 ? metadata->topics[0].err : RD_KAFKA_RESP_ERR__BAD_MSG;
    *count = code == RD_KAFKA_RESP_ERR_NO_ERROR ? metadata->topics[0].partition_cnt : 0;
    rd_kafka_metadata_destroy(metadata);
    return code == RD_KAFKA_RESP_ERR_NO_ERROR || code == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART ||
           kafka_error(kafka, code, "look up", topic, err);
}

/* NULL for what a retry may cure. */
static const char *fix_for(rd_kafka_resp_err_t code)
{
    switch (code) {
    case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
        return "Grant the user the rights that docs/kafka.md lists, then resume.";
    case RD_KAFKA_RESP_ERR_INVALID_TRANSACTION_TIMEOUT:
        return "Set transaction.timeout.ms under \"kafka\" to at most the brokers' transaction.max.timeout.ms.";
    case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
    case RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE:
        return "Set batch.size and message.max.bytes under \"kafka\" to at most the topic's max.message.bytes.";
    case RD_KAFKA_RESP_ERR_INVALID_RECORD:
        return "A compacted topic takes no message without a key. Set its cleanup.policy to delete, then resume.";
    case RD_KAFKA_RESP_ERR_POLICY_VIOLATION:
    case RD_KAFKA_RESP_ERR_INVALID_REPLICATION_FACTOR:
    case RD_KAFKA_RESP_ERR_INVALID_CONFIG:
    case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION:
        return "Create the topic yourself, then resume.";
    default:
        return NULL;
    }
}

bool kafka_error(struct kafka *kafka, rd_kafka_resp_err_t code, const char *what, const char *topic,
                 struct error *err)
{
    const char *fix = fix_for(code);
    error_set(err, fix != NULL ? ERROR_BLOCKING : ERROR_RETRY, "cannot %s the topic %s: %s", what, topic,
              rd_kafka_err2str(code));
    pthread_mutex_lock(&kafka->lock);
    error_detail(err, "%s", fix == NULL ? kafka->reason : "");
    pthread_mutex_unlock(&kafka->lock);
    if (code == RD_KAFKA_RESP_ERR__FENCED || code == RD_KAFKA_RESP_ERR_PRODUCER_FENCED ||
        code == RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH)
        fix =
            "Another agent writes to the same topic, or one transaction took longer than transaction.timeout.ms.";
    if (fix != NULL)
        error_hint(err, "%s", fix);
    return false;
}
