#include "publisher/capture/compression.h"

#include <fnmatch.h>

uint32_t compression_take_message(struct compression *compression, const char *prefix)
{
    if (fnmatch("::timescaledb-*compression-start", prefix, 0) == 0 && compression->depth++ == 0)
        compression->is_decompressing = strstr(prefix, "-decompression-") != NULL;
    if (fnmatch("::timescaledb-*compression-end", prefix, 0) != 0 || compression->depth == 0 ||
        --compression->depth > 0)
        return 0;
    uint32_t emptied = compression->emptied;
    *compression = (struct compression){0};
    return emptied;
}

bool compression_takes_change(struct compression *compression, const struct relation *relation,
                              const struct message *message)
{
    if (compression->depth == 0 || !relation->is_chunk || relation->is_lost)
        return false;
    if (compression->is_decompressing)
        compression->emptied =
            relation->batches_of != 0 && message->kind == MESSAGE_DELETE ? message->oid : 0;
    return true;
}
