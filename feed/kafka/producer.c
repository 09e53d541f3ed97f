#include "feed/kafka/producer.h"

#include "core/base/clock.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#include <stdlib.h>

#define UNDER_WAY_BYTES (12 * MIB)
/* What the library keeps for a message besides its key and value. */
#define MESSAGE_MEMORY 384
#define BATCH_OVERHEAD 61
#define RECORD_OVERHEAD 28
#define HEADER_OVERHEAD 10
#define ABORT_PATIENCE_MS 1000
/* Readers see nothing before the commit, which sends all at once. With a short linger, the library spins
 * while an overdue batch waits for the one before it. */
#define LINGER_MS "1000"
/* Batches that are not full go after this long without room; or at once, with too many partitions to fill one
 * each. */
#define NUDGE_MS 10
#define FEW_PARTITIONS 8
/* The most that brokers allow by default. */
#define TRANSACTION_LIMIT_MS "900000"

struct producer {
    struct kafka *kafka;
    struct outlet *outlets;
    int partitions; /* of them all */
    size_t *batch_bytes;
    size_t under_way;
    uint64_t delivered;
    rd_kafka_resp_err_t failure; /* of the first message that failed */
    char failed_topic[KAFKA_TOPIC_SIZE];
    int64_t began_ms; /* zero outside a transaction */
    int64_t limit_ms;
};

static void take_report(rd_kafka_t *handle, const rd_kafka_message_t *message, void *opaque)
{
    (void)handle;
    struct producer *producer = ((struct kafka *)opaque)->owner;
    producer->under_way -= message->len + message->key_len + MESSAGE_MEMORY;
    producer->delivered++;
    if (message->_private != NULL)
        *(int64_t *)message->_private = message->offset;
    /* The others are purged in its wake. */
    bool is_cause =
        message->err != RD_KAFKA_RESP_ERR__PURGE_QUEUE || producer->failure == RD_KAFKA_RESP_ERR_NO_ERROR;
    if (message->err != RD_KAFKA_RESP_ERR_NO_ERROR && is_cause) {
        producer->failure = message->err;
        text_copy(producer->failed_topic, sizeof producer->failed_topic, rd_kafka_topic_name(message->rkt));
    }
}

static void configure(rd_kafka_conf_t *conf)
{
    rd_kafka_conf_set_dr_msg_cb(conf, take_report);
}

static bool fail(struct producer *producer, rd_kafka_resp_err_t code, struct error *err)
{
    char reason[512];
    rd_kafka_resp_err_t fatal = rd_kafka_fatal_error(producer->kafka->handle, reason, sizeof reason);
    rd_kafka_poll(producer->kafka->handle, 0);
    if (producer->began_ms != 0 && producer_transaction_ms(producer) >= producer->limit_ms) {
        error_set(err, ERROR_BLOCKING,
                  "a source transaction takes longer to send than a Kafka transaction may last");
        error_hint(
            err,
            "Raise transaction.timeout.ms under \"kafka\", and the brokers' transaction.max.timeout.ms.");
        return false;
    }
    if (fatal == RD_KAFKA_RESP_ERR_NO_ERROR && producer->failure != RD_KAFKA_RESP_ERR_NO_ERROR)
        return kafka_error(producer->kafka, producer->failure, "write to", producer->failed_topic, err);
    return kafka_error(producer->kafka, fatal != RD_KAFKA_RESP_ERR_NO_ERROR ? fatal : code, "write to",
                       producer->kafka->address.topic, err);
}

/* Says why, if no broker answers at all. */
static bool stalled(struct producer *producer, struct error *err)
{
    if (!kafka_probe(producer->kafka, err))
        return false;
    fail(producer, RD_KAFKA_RESP_ERR__TIMED_OUT, err);
    if (err->hint[0] == '\0')
        error_hint(err, "Check that the partitions have leaders. With fewer than three brokers, lower their "
                        "transaction.state.log.replication.factor and transaction.state.log.min.isr.");
    return false;
}

/* These calls go on where a timeout left them. */
static bool persist(struct producer *producer, rd_kafka_error_t *(*call)(rd_kafka_t *, int),
                    struct error *err)
{
    int64_t deadline_ms = clock_steady_ms() + producer->kafka->settings.stall_timeout_ms;
    for (;;) {
        rd_kafka_error_t *error = call(producer->kafka->handle, 5 * KAFKA_STEP_MS);
        if (error == NULL)
            return true;
        rd_kafka_resp_err_t code = rd_kafka_error_code(error);
        bool may_pass = rd_kafka_error_is_retriable(error);
        rd_kafka_error_destroy(error);
        if (!may_pass)
            return fail(producer, code, err);
        if (!stop_check(producer->kafka->stop, err))
            return false;
        if (clock_steady_ms() >= deadline_ms)
            return stalled(producer, err);
    }
}

/* No topic's name has a colon, so no other sender has the same. */
static char *make_id(const struct kafka_settings *settings, int number)
{
    const char *given = properties_get(settings->properties, "transactional.id");
    struct short_text suffix = {""};
    if (number != 0)
        text_format(suffix.text, sizeof suffix.text, ":%d", number);
    return given != NULL ? memory_format("%s%s", given, suffix.text)
                         : memory_format("runnel.%s%s", kafka_url_topic(settings->url), suffix.text);
}

struct producer *producer_open(const struct kafka_settings *settings, int number, size_t *batch_bytes,
                               const struct stop *stop, struct error *err)
{
    struct producer *producer = memory_new(sizeof *producer);
    char *id = make_id(settings, number);
    char *batch = memory_format("%zu", *batch_bytes);
    producer->batch_bytes = batch_bytes;
    const char *limit = properties_get(settings->properties, "transaction.timeout.ms");
    /* Room is kept by bytes here, because the library would refuse a message larger than its queue. */
    const char *defaults[] = {"transactional.id",
                              id,
                              "transaction.timeout.ms",
                              TRANSACTION_LIMIT_MS,
                              "batch.size",
                              batch,
                              "linger.ms",
                              LINGER_MS,
                              "message.copy.max.bytes",
                              "1024",
                              "retry.backoff.ms",
                              "20",
                              "isolation.level", /* for the ends of topics: a commit shows a moment late */
                              "read_uncommitted",
                              "partitioner",
                              "murmur2_random",
                              "message.max.bytes",
                              "1000000000",
                              "queue.buffering.max.kbytes",
                              "2000000",
                              "queue.buffering.max.messages",
                              "1000000",
                              NULL};
    producer->limit_ms = strtoll(limit != NULL ? limit : TRANSACTION_LIMIT_MS, NULL, 10);
    producer->kafka = kafka_open(
        settings, &(struct kafka_role){RD_KAFKA_PRODUCER, defaults, configure, producer}, stop, err);
    free(batch);
    free(id);
    if (producer->kafka != NULL && persist(producer, rd_kafka_init_transactions, err))
        return producer;
    producer_close(producer);
    return NULL;
}

void producer_close(struct producer *producer)
{
    if (producer == NULL)
        return;
    /* Or readers of its partitions would wait for the next producer. */
    if (producer->kafka != NULL && producer->began_ms != 0)
        rd_kafka_error_destroy(rd_kafka_abort_transaction(producer->kafka->handle, ABORT_PATIENCE_MS));
    if (producer->kafka != NULL) {
        rd_kafka_purge(producer->kafka->handle, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
        rd_kafka_poll(producer->kafka->handle, 0);
    }
    struct outlet *outlet = producer->outlets;
    HASH_CLEAR(hh, producer->outlets);
    for (struct outlet *next; outlet != NULL; outlet = next) {
        next = outlet->hh.next;
        rd_kafka_topic_destroy(outlet->topic);
        free(outlet);
    }
    kafka_close(producer->kafka);
    free(producer);
}

struct outlet *producer_outlet(struct producer *producer, const char *topic, const struct topic_plan *plan,
                               struct error *err)
{
    struct outlet *outlet;
    struct topic_facts facts;
    HASH_FIND_STR(producer->outlets, topic, outlet);
    if (outlet != NULL || !topic_ensure(producer->kafka, topic, plan, &facts, err))
        return outlet;
    if (facts.max_message_bytes < *producer->batch_bytes) {
        *producer->batch_bytes = GREATER(facts.max_message_bytes, 1);
        error_set(err, ERROR_OUTDATED, "the topic %s takes only smaller batches", topic);
        return NULL;
    }
    outlet = memory_new(sizeof *outlet);
    text_copy(outlet->name, sizeof outlet->name, topic);
    outlet->facts = facts;
    producer->partitions += facts.partitions;
    if ((outlet->topic = rd_kafka_topic_new(producer->kafka->handle, topic, NULL)) == NULL)
        abort();
    HASH_ADD_STR(producer->outlets, name, outlet);
    /* A new handle learns its partitions at once only if it is asked about. */
    return kafka_count_partitions(producer->kafka, topic, &outlet->facts.partitions, err) ? outlet : NULL;
}

bool producer_renew_limit(struct producer *producer, const char *topic, struct error *err)
{
    struct outlet *outlet;
    struct topic_facts facts;
    HASH_FIND_STR(producer->outlets, topic, outlet);
    if (!topic_describe(producer->kafka, topic, &facts, err))
        return false;
    if (outlet != NULL && facts.partitions > 0)
        outlet->facts.max_message_bytes = GREATER(outlet->facts.max_message_bytes, facts.max_message_bytes);
    return true;
}

bool producer_measure(struct producer *producer, const char *topic, struct topic_offsets *offsets,
                      struct error *err)
{
    return topic_measure(producer->kafka, topic, offsets, err);
}

size_t message_size(const struct message *message)
{
    size_t size = BATCH_OVERHEAD + RECORD_OVERHEAD + message->key.size + message->value.size;
    for (size_t i = 0; i < message->header_count; i++)
        size += HEADER_OVERHEAD + strlen(message->headers[i].name) + message->headers[i].value.size;
    return size;
}

static bool drain_to(struct producer *producer, size_t bytes, struct error *err)
{
    int64_t heard_ms = clock_steady_ms();
    while (producer->under_way > bytes && producer->failure == RD_KAFKA_RESP_ERR_NO_ERROR) {
        uint64_t delivered = producer->delivered;
        if (bytes == 0)
            rd_kafka_flush(producer->kafka->handle, KAFKA_STEP_MS);
        else if (producer->partitions > FEW_PARTITIONS ||
                 rd_kafka_poll(producer->kafka->handle, NUDGE_MS) == 0)
            rd_kafka_flush(producer->kafka->handle, NUDGE_MS / 2);
        if (!stop_check(producer->kafka->stop, err))
            return false;
        if (producer->delivered != delivered)
            heard_ms = clock_steady_ms();
        else if (clock_steady_ms() - heard_ms >= producer->kafka->settings.stall_timeout_ms)
            return stalled(producer, err);
    }
    return producer->failure == RD_KAFKA_RESP_ERR_NO_ERROR || fail(producer, producer->failure, err);
}

static bool begin(struct producer *producer, struct error *err)
{
    rd_kafka_error_t *error = rd_kafka_begin_transaction(producer->kafka->handle);
    rd_kafka_resp_err_t code = rd_kafka_error_code(error);
    rd_kafka_error_destroy(error);
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
        return fail(producer, code, err);
    producer->began_ms = clock_steady_ms();
    return true;
}

static rd_kafka_resp_err_t hand_over(const struct producer *producer, const struct outlet *outlet,
                                     const struct message *message)
{
    const struct kafka_settings *settings = &producer->kafka->settings;
    size_t count = message->header_count + (settings->origin_header != NULL);
    rd_kafka_headers_t *headers = count > 0 ? rd_kafka_headers_new(count) : NULL;
    if (settings->origin_header != NULL)
        rd_kafka_header_add(headers, settings->origin_header, -1, settings->origin, -1);
    for (size_t i = 0; i < message->header_count; i++)
        rd_kafka_header_add(headers, message->headers[i].name, -1, message->headers[i].value.data,
                            (ssize_t)message->headers[i].value.size);
    rd_kafka_resp_err_t code = rd_kafka_producev(
        producer->kafka->handle, RD_KAFKA_V_RKT(outlet->topic), RD_KAFKA_V_PARTITION(message->partition),
        RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY), RD_KAFKA_V_KEY(message->key.data, message->key.size),
        RD_KAFKA_V_VALUE((void *)message->value.data, message->value.size),
        RD_KAFKA_V_OPAQUE(message->offset), RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_END);
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR && headers != NULL)
        rd_kafka_headers_destroy(headers);
    return code;
}

bool producer_send(struct producer *producer, const struct outlet *outlet, const struct message *message,
                   struct error *err)
{
    if ((producer->began_ms == 0 && !begin(producer, err)) ||
        (producer->under_way > UNDER_WAY_BYTES && !drain_to(producer, UNDER_WAY_BYTES, err)))
        return false;
    rd_kafka_resp_err_t code = hand_over(producer, outlet, message);
    if (code == RD_KAFKA_RESP_ERR__QUEUE_FULL) {
        if (!drain_to(producer, 0, err))
            return false;
        code = hand_over(producer, outlet, message);
    }
    if (code != RD_KAFKA_RESP_ERR_NO_ERROR)
        return fail(producer, code, err);
    producer->under_way += message->value.size + message->key.size + MESSAGE_MEMORY;
    return true;
}

bool producer_flush(struct producer *producer, struct error *err)
{
    return drain_to(producer, 0, err);
}

bool producer_commit(struct producer *producer, struct error *err)
{
    if (producer->began_ms != 0 &&
        !(drain_to(producer, 0, err) && persist(producer, rd_kafka_commit_transaction, err)))
        return false;
    producer->began_ms = 0;
    return true;
}

int64_t producer_transaction_ms(const struct producer *producer)
{
    return producer->began_ms != 0 ? GREATER(clock_steady_ms() - producer->began_ms, 1) : 0;
}

int64_t producer_transaction_limit_ms(const struct producer *producer)
{
    return producer->limit_ms;
}
