/* The pieces are the keys and the values, in turn, of a sender's records. They are loaded, and each table's
 * definition is used as Debezium's events would use it. */
#include "core/base/log.h"
#include "feed/kafka/reader.h"
#include "subscriber/sinks/kafka/copied_rows.h"
#include "subscriber/sinks/kafka/debezium/blueprint.h"
#include "subscriber/sinks/kafka/topic_state.h"
#include "tests/fuzz/fuzz.h"

static struct pieces pieces;

/* The linker puts these in place of feed/kafka's, so that there is no broker. */

__typeof__(kafka_open) __wrap_kafka_open;
__typeof__(kafka_close) __wrap_kafka_close;
__typeof__(kafka_count_partitions) __wrap_kafka_count_partitions;
__typeof__(partition_open) __wrap_partition_open;
__typeof__(partition_close) __wrap_partition_close;
__typeof__(partition_seek) __wrap_partition_seek;
__typeof__(partition_next) __wrap_partition_next;
__typeof__(partition_is_held_back) __wrap_partition_is_held_back;

static size_t next_piece;

struct kafka *__wrap_kafka_open(const struct kafka_settings *settings, const struct kafka_role *role,
                                const struct stop *stop, struct error *err)
{
    (void)settings, (void)role, (void)stop, (void)err;
    return (struct kafka *)&pieces;
}

void __wrap_kafka_close(struct kafka *kafka)
{
    (void)kafka;
}

bool __wrap_kafka_count_partitions(struct kafka *kafka, const char *topic, int *count, struct error *err)
{
    (void)kafka, (void)topic, (void)err;
    *count = 1;
    return true;
}

bool __wrap_partition_open(struct partition_reader *reader, const struct kafka_settings *settings,
                           const char *topic, int partition, const struct stop *stop, struct error *err)
{
    (void)settings, (void)topic, (void)stop, (void)err;
    *reader = (struct partition_reader){.partition = partition};
    return true;
}

void __wrap_partition_close(struct partition_reader *reader)
{
    (void)reader;
}

void __wrap_partition_seek(struct partition_reader *reader, int64_t offset)
{
    (void)reader, (void)offset;
    next_piece = 0;
}

enum partition_result __wrap_partition_next(struct partition_reader *reader, bool waits,
                                            const struct stop *stop, struct partition_message *message,
                                            struct error *err)
{
    (void)waits, (void)stop, (void)err;
    reader->is_at_end = next_piece + 2 > pieces.count;
    if (reader->is_at_end)
        return PARTITION_NOTHING_YET;
    *message = (struct partition_message){.offset = (int64_t)next_piece / 2,
                                          .key = pieces.items[next_piece],
                                          .value = pieces.items[next_piece + 1]};
    next_piece += 2;
    return PARTITION_MESSAGE;
}

bool __wrap_partition_is_held_back(const struct partition_reader *reader)
{
    (void)reader;
    return false;
}

static bool draw(const json_t *definition)
{
    struct debezium_settings settings = debezium_settings("shop", &(struct properties){0});
    struct schema *schema = schema_new();
    struct findings findings = {0};
    struct error err;
    schema_add_table(schema, definition);
    struct blueprint_input input = {.settings = &settings,
                                    .schema = schema,
                                    .shape = copied_rows_shape(&schema->arena, schema->tables),
                                    .former = schema->tables};
    blueprint_new(&schema->arena, &input, &findings);
    bool ok = findings_pass(&findings, &err);
    findings_free(&findings);
    schema_free(schema);
    return ok;
}

bool fuzz_take(struct bytes input)
{
    static char name[] = "main", target[] = "kafka:///shop";
    static const struct subscription_config config = {
        .name = name, .target = target, .format = FORMAT_DEBEZIUM};
    struct topic_state state = {.config = &config};
    struct error err;
    log_set_level(LOG_LEVEL_ERROR);
    pieces = pieces_split(input);
    bool ok = topic_state_load(&state, NULL, &err);
    EACH_TOPIC_TABLE (&state, table) {
        if (ok && table->definition != NULL)
            ok = draw(table->definition);
    }
    topic_state_free(&state);
    pieces_free(&pieces);
    return ok;
}
