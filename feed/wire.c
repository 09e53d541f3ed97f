#include "feed/wire.h"

#include "core/base/text.h"

#define FLAG_MORE 1
#define FLAG_CAPTURING 2
#define FLAG_DRY 4
#define MAX_NAME_BYTES 127
#define MAX_ERROR_BYTES (64 * KIB)

static const char *const kind_names[] = {
    [ERROR_RETRY] = "retry", [ERROR_BLOCKING] = "blocking", [ERROR_GAP] = "gap", [ERROR_OUTDATED] = "stale"};

void wire_encode_request(struct buffer *out, const struct wire_request *request)
{
    buffer_add_integer(out, request->session, 8);
    buffer_add_varint(out, request->sequence);
    buffer_add_string(out, request->subscription);
    marker_encode(out, &request->applied);
    buffer_add_varint(out, request->live_count);
    for (size_t i = 0; i < request->live_count; i++)
        buffer_add_varint(out, request->live[i]);
    buffer_add_varint(out, request->job);
    buffer_add_varint(out, request->part);
    buffer_add_varint(out, request->received);
    buffer_add_integer(out, request->max_size, 4);
    buffer_add_integer(out, request->wait_ms, 4);
    buffer_add(out, request->call);
}

/* It goes into the publisher's state files and its status. */
static bool is_name(const char *text)
{
    size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-");
    return length > 0 && length <= MAX_NAME_BYTES && text[length] == '\0';
}

bool wire_decode_request(struct bytes bytes, struct wire_request *request)
{
    struct reader in = reader_of(bytes);
    request->session = reader_u64(&in);
    request->sequence = reader_varint(&in);
    request->subscription = reader_string(&in);
    request->applied = marker_decode(&in);
    request->live_count = (size_t)reader_varint(&in);
    if (request->live_count > WIRE_MAX_JOBS)
        return false;
    for (size_t i = 0; i < request->live_count; i++)
        request->live[i] = reader_varint(&in);
    request->job = reader_varint(&in);
    request->part = reader_varint(&in);
    request->received = reader_varint(&in);
    request->max_size = reader_u32(&in);
    request->wait_ms = reader_u32(&in);
    request->call = reader_bytes(&in, in.left);
    return !in.failed && is_name(request->subscription) && request->max_size <= WIRE_MAX_PART &&
           request->wait_ms <= WIRE_MAX_WAIT_MS && request->part - request->received < WIRE_MAX_WINDOW &&
           request->part >= request->received && (request->job == 0 || request->max_size > 0);
}

void wire_encode_reply(struct buffer *out, const struct wire_reply *reply)
{
    buffer_add_byte(out, (int)reply->kind);
    buffer_add_byte(out, (reply->has_more ? FLAG_MORE : 0) | (reply->is_capturing ? FLAG_CAPTURING : 0) |
                             (reply->is_dry ? FLAG_DRY : 0));
    buffer_add_integer(out, reply->maker, 4);
    buffer_add_string(out, reply->waiting_for);
    buffer_add(out, reply->content);
}

bool wire_decode_reply(struct bytes bytes, struct wire_reply *reply)
{
    struct reader in = reader_of(bytes);
    reply->kind = (enum reply_kind)reader_u8(&in);
    uint8_t flags = reader_u8(&in);
    reply->has_more = (flags & FLAG_MORE) != 0;
    reply->is_capturing = (flags & FLAG_CAPTURING) != 0;
    reply->is_dry = (flags & FLAG_DRY) != 0;
    reply->maker = reader_u32(&in);
    reply->waiting_for = reader_string(&in);
    reply->content = reader_bytes(&in, in.left);
    return !in.failed && (reply->kind == REPLY_PART || reply->kind == REPLY_LAST_PART ||
                          reply->kind == REPLY_PENDING || reply->kind == REPLY_ERROR);
}

void wire_encode_poll(struct buffer *out, const struct wire_poll *poll)
{
    buffer_add_integer(out, poll->caller, 8);
    buffer_add_varint(out, poll->generation);
    buffer_add_byte(out, poll->is_capturing ? FLAG_CAPTURING : 0);
    buffer_add_integer(out, poll->wait_ms, 4);
    buffer_add_varint(out, poll->answered);
    buffer_add(out, poll->reply);
}

bool wire_decode_poll(struct bytes bytes, struct wire_poll *poll)
{
    struct reader in = reader_of(bytes);
    poll->caller = reader_u64(&in);
    poll->generation = reader_varint(&in);
    poll->is_capturing = (reader_u8(&in) & FLAG_CAPTURING) != 0;
    poll->wait_ms = reader_u32(&in);
    poll->answered = reader_varint(&in);
    poll->reply = reader_bytes(&in, in.left);
    return !in.failed && poll->wait_ms <= WIRE_MAX_WAIT_MS;
}

void wire_encode_order(struct buffer *out, const struct wire_order *order)
{
    buffer_add_varint(out, order->number);
    buffer_add_varint(out, order->queued);
    buffer_add(out, order->request);
}

bool wire_decode_order(struct bytes bytes, struct wire_order *order)
{
    struct reader in = reader_of(bytes);
    order->number = reader_varint(&in);
    order->queued = reader_varint(&in);
    order->request = reader_bytes(&in, in.left);
    return !in.failed;
}

void wire_encode_error(struct buffer *out, const struct error *err)
{
    json_t *object = error_to_json(err);
    const char *kind = err->kind < COUNT_OF(kind_names) && kind_names[err->kind] != NULL
                           ? kind_names[err->kind]
                           : kind_names[ERROR_RETRY];
    json_object_set_new(object, "kind", json_string(kind));
    buffer_add_json(out, object);
    json_decref(object);
}

void wire_decode_error(struct bytes bytes, struct error *err)
{
    json_t *object = bytes.size <= MAX_ERROR_BYTES ? json_loadb(bytes.data, bytes.size, 0, NULL) : NULL;
    enum error_kind kind = ERROR_RETRY;
    for (size_t i = 0; i < COUNT_OF(kind_names); i++)
        if (kind_names[i] != NULL && text_equal(kind_names[i], text_field(object, "kind")))
            kind = (enum error_kind)i;
    if (text_field(object, "message")[0] != '\0')
        error_from_json(object, kind, err);
    else
        wire_malformed("an error", err);
    json_decref(object);
}

bool wire_malformed(const char *what, struct error *err)
{
    error_set(err, ERROR_RETRY, "the other end of the feed sent %s that is malformed", what);
    error_hint(err, "Check that the address is Runnel's, and that no proxy on the way alters messages.");
    return false;
}

uint32_t wire_wait_ms(int64_t stall_timeout_ms)
{
    return (uint32_t)LESSER(stall_timeout_ms / 2, WIRE_MAX_WAIT_MS);
}
