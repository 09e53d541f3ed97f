#include "core/pg/lsn.h"

#include <stdlib.h>

struct short_text lsn_format(uint64_t lsn)
{
    struct short_text out;
    text_format(out.text, sizeof out.text, "%X/%X", (unsigned)(lsn >> 32), (unsigned)lsn);
    return out;
}

uint64_t lsn_parse(const char *text)
{
    char *end;
    uint64_t high = strtoull(text, &end, 16);
    return *end == '/' ? high << 32 | (uint32_t)strtoull(end + 1, NULL, 16) : 0;
}
