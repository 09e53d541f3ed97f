#include "subscriber/sinks/kafka/encoding.h"

#include "subscriber/distrust.h"

struct schema *encoding_describe(const struct encoding_context *context, struct error *err)
{
    struct schema *schema = context->feed->ask->describe(context->feed, context->stop, err);
    if (schema == NULL || distrust_check(context->config, schema, err))
        return schema;
    schema_free(schema);
    return NULL;
}
