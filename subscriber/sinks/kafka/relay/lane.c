#include "subscriber/sinks/kafka/relay/lane.h"

#define FULL_AT_COMMIT (256 * KIB)
#define FULL_IN_TRANSACTION MIB
#define LARGEST_MESSAGE MIB

const struct outlet *road_outlet(const struct encoding_context *context, struct error *err)
{
    struct topic_plan plan = {(int)GREATER(context->config->partitions, 1), false};
    if (context->shared->generation == context->generation)
        return producer_outlet(context->shared->producer, context->topic, &plan, err);
    error_set(err, ERROR_RETRY, "the rows that were under way to the topic %s were taken back",
              context->topic);
    return NULL;
}

static bool send_messages(struct road *road, int partition, const struct unit *unit, int64_t *offset,
                          struct error *err)
{
    const struct outlet *outlet = road_outlet(road->context, err);
    if (outlet == NULL)
        return false;
    size_t room = LESSER(outlet->facts.max_message_bytes, LARGEST_MESSAGE) -
                  message_size(&(struct message){0}) - UNIT_HEADER_SIZE;
    bool ok = true;
    for (size_t start = 0; ok && (start == 0 || start < unit->content.size); start += room) {
        unit_encode(&road->message, unit, start, room);
        ok = producer_send(road->context->shared->producer, outlet,
                           &(struct message){partition, .value = buffer_bytes(&road->message),
                                             .offset = start == 0 ? offset : NULL},
                           err);
    }
    return ok;
}

bool road_send(struct road *road, int partition, const struct unit *unit, int64_t *offset, struct error *err)
{
    struct shared_producer *shared = road->context->shared;
    pthread_mutex_lock(&shared->lock);
    bool ok = send_messages(road, partition, unit, offset != NULL ? &shared->offset : NULL, err) &&
              (offset == NULL || producer_flush(shared->producer, err));
    if (offset != NULL)
        *offset = shared->offset;
    pthread_mutex_unlock(&shared->lock);
    return ok;
}

void road_free(struct road *road)
{
    block_codec_free(&road->codec);
    buffer_free(&road->block);
    buffer_free(&road->message);
}

static bool send_unit(struct lane *lane, enum unit_kind kind, unsigned flags, uint64_t end,
                      struct bytes content, struct error *err)
{
    struct unit unit = {kind,           flags | (lane->starts_in_transaction ? UNIT_IN_TRANSACTION : 0),
                        lane->number++, lane->source_id,
                        lane->position, end,
                        content,        0};
    lane->position = end;
    return road_send(lane->road, lane->partition, &unit, NULL, err);
}

bool lane_seal(struct lane *lane, struct error *err)
{
    struct road *road = lane->road;
    if (lane->records.size == 0)
        return true;
    if (lane->last.lsn == 0)
        lane->last = (struct commit){.end_lsn = lane->position};
    struct block_header header = {
        .is_continued = lane->open.lsn != 0,
        .start_lsn = lane->position,
        .first_time_us = lane->first_time_us,
        .end = {.source_id = lane->source_id, .epoch = UNIT_EPOCH, .commit = lane->last}};
    block_seal(&road->codec, &header, NULL, 0, buffer_bytes(&lane->records), &road->block);
    bool ok = send_unit(lane, UNIT_BLOCK, lane->has_later_notice ? UNIT_HAS_LATER_NOTICE : 0,
                        lane->last.end_lsn, buffer_bytes(&road->block), err);
    buffer_reset(&lane->records);
    buffer_reset(&road->block);
    lane->shape_count = 0;
    lane->has_later_notice = false;
    lane->last = (struct commit){0};
    lane->first_time_us = lane->open.time_us;
    lane->starts_in_transaction = header.is_continued;
    return ok;
}

bool lane_add(struct lane *lane, const struct commit *transaction, struct block_shape *shape,
              const struct record *record, struct error *err)
{
    if (lane->records.size >= FULL_IN_TRANSACTION && !lane_seal(lane, err))
        return false;
    if (lane->open.lsn == 0) {
        lane->open = *transaction;
        lane->first_time_us = lane->records.size == 0 ? transaction->time_us : lane->first_time_us;
        record_encode(&lane->records, &(struct record){RECORD_BEGIN, .commit = *transaction});
    }
    if (record == NULL)
        return true;
    lane->has_later_notice |= record->kind == RECORD_NOTICE &&
                              (record->notice == NOTICE_DEFINED || record->notice == NOTICE_BEHIND ||
                               record->notice == NOTICE_SEQUENCES);
    struct record own = *record;
    own.lsn_step = 0; /* a lane has only some of the steps, and its readers need none */
    own.oid = 0;      /* as in its shapes */
    /* Plus one, because a fresh note is zero. */
    if (shape != NULL && shape->block != lane->number + 1) {
        *shape = (struct block_shape){shape->encoded, lane->number + 1, lane->shape_count++};
        record_encode(&lane->records, &(struct record){RECORD_SHAPE, .new_tuple = shape->encoded});
    }
    own.shape = shape != NULL ? shape->number : 0;
    record_encode(&lane->records, &own);
    return true;
}

bool lane_commit(struct lane *lane, struct error *err)
{
    if (lane->open.lsn == 0)
        return true;
    record_encode(&lane->records, &(struct record){RECORD_COMMIT, .commit = lane->open});
    lane->last = lane->open;
    lane->open = (struct commit){0};
    return (lane->records.size < FULL_AT_COMMIT && !lane->starts_in_transaction) || lane_seal(lane, err);
}

bool lane_signal(struct lane *lane, enum unit_kind kind, unsigned flags, struct bytes content,
                 struct error *err)
{
    return lane_seal(lane, err) && send_unit(lane, kind, flags, lane->position, content, err);
}
