/* The input is a letter that says what follows, and a message between two agents. What is decoded must encode
 * to bytes that read back the same. */
#include "feed/call.h"
#include "feed/wire.h"
#include "subscriber/distrust.h"
#include "tests/fuzz/fuzz.h"

#include <assert.h>

static bool recode_call(struct bytes bytes, struct buffer *out)
{
    struct arena arena = {0};
    struct call call;
    bool ok = call_decode(bytes, &arena, &call);
    if (ok)
        call_encode(out, &call);
    arena_free(&arena);
    return ok;
}

static bool recode_buckets(struct bytes bytes, struct buffer *out)
{
    struct bucket buckets[16] = {0};
    struct error err;
    bool ok = call_add_buckets(bytes, buckets, COUNT_OF(buckets), &err);
    call_encode_buckets(out, buckets, COUNT_OF(buckets));
    return ok;
}

static bool recode_snapshot(struct bytes bytes, struct buffer *out)
{
    static const struct subscription_config remote = {.is_remote = true};
    struct snapshot snapshot = {0};
    struct error err;
    bool ok = call_decode_snapshot(bytes, &snapshot, &err) && distrust_check(&remote, snapshot.schema, &err);
    if (ok)
        call_encode_snapshot(out, &snapshot);
    schema_free(snapshot.schema);
    return ok;
}

static bool recode_error(struct bytes bytes, struct buffer *out)
{
    struct error err;
    wire_decode_error(bytes, &err);
    assert(err.kind == ERROR_RETRY || err.kind == ERROR_BLOCKING || err.kind == ERROR_GAP ||
           err.kind == ERROR_OUTDATED);
    wire_encode_error(out, &err);
    return true;
}

#define RECODE(kind, bytes, out)                                                                             \
    do {                                                                                                     \
        struct wire_##kind message;                                                                          \
        if (!wire_decode_##kind(bytes, &message))                                                            \
            return false;                                                                                    \
        wire_encode_##kind(out, &message);                                                                   \
        return true;                                                                                         \
    } while (false)

static bool recode(int letter, struct bytes bytes, struct buffer *out)
{
    switch (letter) {
    case 'q':
        RECODE(request, bytes, out);
    case 'r':
        RECODE(reply, bytes, out);
    case 'p':
        RECODE(poll, bytes, out);
    case 'o':
        RECODE(order, bytes, out);
    case 'c':
        return recode_call(bytes, out);
    case 'b':
        return recode_buckets(bytes, out);
    case 's':
        return recode_snapshot(bytes, out);
    case 'e':
        return recode_error(bytes, out);
    default:
        return false;
    }
}

bool fuzz_take(struct bytes input)
{
    struct reader in = reader_of(input);
    struct buffer once = {0}, twice = {0};
    int letter = reader_u8(&in);
    bool ok = recode(letter, reader_bytes(&in, in.left), &once);
    if (ok) {
        assert(recode(letter, buffer_bytes(&once), &twice));
        assert(bytes_equal(buffer_bytes(&once), buffer_bytes(&twice)));
    }
    buffer_free(&once);
    buffer_free(&twice);
    return ok;
}
