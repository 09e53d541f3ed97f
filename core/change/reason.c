#include "core/change/reason.h"

#include "core/base/attributes.h"
#include "core/base/text.h"

#include <assert.h>

/* These are part of the stored formats and of the protocol, so not a letter of them may change. */
static const char *const texts[] = {
    [REASON_COLUMNS] = "a column was added, renamed or retyped",
    [REASON_RULES] = "its filter or column list changed",
    [REASON_NEW_TABLE] = "another table has taken its name",
    [REASON_NEW_KEY] = "it has had another key",
    [REASON_DIFFERENCE] = "it differs from the source, where it can change without an event",
    [REASON_RENAMED] = "a table was renamed",
    [REASON_ALTERED_COLUMNS] = "columns",
    [REASON_ALTERED_LABELS] = "labels",
    [REASON_ALTERED_TYPES] = "types",
    [REASON_ALTERED_OBJECTS] = "objects",
    [REASON_ALTERED_PARTITIONS] = "partitions",
    [REASON_ALTERED_SEQUENCES] = "sequences",
    [REASON_UNSENT_INSERTS] = "rows of a chunk may have been inserted with no event",
    [REASON_JOURNAL_IS_NEW] = "the journal is new, and the slot does not go on where the target ends",
    [REASON_DIVERGES] = "the source's history does not pass through the target's last commit",
};

const char *reason_text(enum reason_code code)
{
    assert(code != REASON_OTHER);
    return texts[code];
}

enum reason_code reason_code_of(const char *text)
{
    for (size_t code = REASON_OTHER + 1; code < COUNT_OF(texts); code++)
        if (text_equal(texts[code], text))
            return (enum reason_code)code;
    return REASON_OTHER;
}
