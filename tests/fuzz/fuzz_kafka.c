/* The pieces are the messages of a partition. They are assembled into units, and each snapshot's rows are
 * read. Each gets the right checksum. One that has 'z' where that starts has its content compressed first. */
#include "core/base/log.h"
#include "feed/kafka/parcel.h"
#include "feed/kafka/unit.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>
#include <xxhash.h>

#define CHECKSUM_AT 5
#define CHECKED_FROM 13
#define SIZE_AT 47
#define MAX_SIZE MIB

static struct pieces messages;

static struct bytes sealed(size_t offset, struct buffer *message)
{
    struct bytes piece = messages.items[offset];
    if (piece.size < UNIT_HEADER_SIZE)
        return piece;
    message->size = 0;
    buffer_add(message, piece);
    if (piece.data[CHECKSUM_AT] == 'z') {
        struct buffer packed = {0};
        unit_pack(&packed, (struct bytes){piece.data + UNIT_HEADER_SIZE, piece.size - UNIT_HEADER_SIZE});
        message->size = UNIT_HEADER_SIZE;
        buffer_add(message, buffer_bytes(&packed));
        buffer_set_integer(message, SIZE_AT, packed.size, 4);
        buffer_free(&packed);
    }
    buffer_set_integer(message, CHECKSUM_AT,
                       XXH3_64bits(message->data + CHECKED_FROM, message->size - CHECKED_FROM), 8);
    return buffer_bytes(message);
}

/* The linker puts these in place of feed/kafka/reader.c's, so that there is no broker. */

__typeof__(partition_open) __wrap_partition_open;
__typeof__(partition_seek) __wrap_partition_seek;
__typeof__(partition_next) __wrap_partition_next;
__typeof__(partition_first_offset) __wrap_partition_first_offset;

static size_t next_offset;

bool __wrap_partition_open(struct partition_reader *reader, const struct kafka_settings *settings,
                           const char *topic, int partition, const struct stop *stop, struct error *err)
{
    (void)settings, (void)topic, (void)stop, (void)err;
    *reader = (struct partition_reader){.partition = partition};
    return true;
}

void __wrap_partition_seek(struct partition_reader *reader, int64_t offset)
{
    (void)reader;
    next_offset = (size_t)offset;
}

enum partition_result __wrap_partition_next(struct partition_reader *reader, bool waits,
                                            const struct stop *stop, struct partition_message *message,
                                            struct error *err)
{
    static struct buffer value;
    (void)reader, (void)waits, (void)stop, (void)err;
    if (next_offset >= messages.count)
        return PARTITION_OUT_OF_RANGE;
    *message =
        (struct partition_message){.offset = (int64_t)next_offset, .value = sealed(next_offset, &value)};
    next_offset++;
    return PARTITION_MESSAGE;
}

bool __wrap_partition_first_offset(struct partition_reader *reader, int partition, int64_t *offset,
                                   struct error *err)
{
    (void)reader, (void)err;
    *offset = partition;
    return true;
}

static bool take_rows(void *context, struct bytes rows, struct error *err)
{
    (void)err;
    buffer_reset(context);
    buffer_add(context, rows);
    return true;
}

/* It asks for the last column alone, so that rows of several are narrowed. */
static bool read_table(struct parcel_index *index, uint64_t snapshot, const struct table_definition *table)
{
    static const struct kafka_settings settings = {.url = "kafka:///topic"};
    if (table->lacks_rows || table->column_count == 0)
        return true;
    struct feed_column column = {.name = table->columns[table->column_count - 1].name};
    struct feed_range range = {snapshot, table->label, .end_page = table->leaves[0].pages, .columns = &column,
                               .column_count = 1};
    struct buffer rows = {0};
    struct error err;
    bool ok = parcel_index_read(index, &settings, MAX_SIZE, &range,
                                (struct receiver){.take = take_rows, .context = &rows}, NULL, &err);
    buffer_free(&rows);
    return ok;
}

static bool read_snapshot(struct bytes content)
{
    struct parcel parcel = {0};
    struct error err;
    bool ok = parcel_decode(content, MAX_SIZE, NULL, &parcel, &err);
    struct parcel_index index;
    parcel_index_open(&index);
    if (ok)
        parcel_index_add(&index, &parcel);
    for (size_t i = 0; ok && i < parcel.snapshot.schema->table_count; i++)
        ok = read_table(&index, parcel.snapshot.id, &parcel.snapshot.schema->tables[i]);
    parcel_index_close(&index);
    parcel_free(&parcel);
    return ok;
}

bool fuzz_take(struct bytes input)
{
    struct assembly assembly = {.max_size = MAX_SIZE};
    struct buffer message = {0};
    bool ok = true;
    log_set_level(LOG_LEVEL_ERROR);
    messages = pieces_split(input);
    for (size_t offset = 0; offset < messages.count; offset++) {
        enum assembly_result result = assembly_add(&assembly, sealed(offset, &message), (int64_t)offset);
        if (result == ASSEMBLY_UNIT) {
            assert(assembly.unit.content.size == assembly.size && assembly.size <= MAX_SIZE);
            ok &= assembly.unit.kind != UNIT_SNAPSHOT || read_snapshot(assembly.unit.content);
        } else {
            ok &= result == ASSEMBLY_PART;
        }
    }
    buffer_free(&assembly.content);
    buffer_free(&message);
    pieces_free(&messages);
    return ok;
}
