/* Looking into jsonb without parsing it. PostgreSQL prints jsonb in one way only, and a part of that text is
 * what it would print for that part. So numbers keep their digits, which a JSON library would not. */
#ifndef RUNNEL_JSONB_H
#define RUNNEL_JSONB_H

#include "core/base/buffer.h"

enum lookup {
    LOOKUP_FOUND,
    LOOKUP_NULL,
    LOOKUP_MALFORMED,
};

/* Whether strings and brackets close, and do so at the end. */
bool jsonb_is_value(struct bytes json);

/* These two are ->: they narrow `json` to a part of it. The key is as jsonb prints it, in its quotes. */
enum lookup jsonb_field(struct bytes *json, struct bytes key);
enum lookup jsonb_element(struct bytes *json, long index);
/* What ->> adds to ->. The result may be in `scratch`. */
enum lookup jsonb_to_text(struct bytes *json, struct buffer *scratch);

/* Zero where PostgreSQL finds them equal, as 1.0 and 1 are. The order is a total one, but not PostgreSQL's.
 */
int jsonb_compare(struct bytes a, struct bytes b);

#endif
