#include "core/base/attributes.h"
#include "core/change/record.h"
#include "tests/unit/unit.h"

/* As the journals, targets and peers of earlier versions have them. */
static const struct {
    enum reason_code code;
    const char *text;
} released[] = {
    {REASON_COLUMNS, "a column was added, renamed or retyped"},
    {REASON_NEW_TABLE, "another table has taken its name"},
    {REASON_DIFFERENCE, "it differs from the source, where it can change without an event"},
    {REASON_ALTERED_COLUMNS, "columns"},
    {REASON_ALTERED_LABELS, "labels"},
    {REASON_ALTERED_PARTITIONS, "partitions"},
    {REASON_ALTERED_SEQUENCES, "sequences"},
    {REASON_JOURNAL_IS_NEW, "the journal is new, and the slot does not go on where the target ends"},
    {REASON_DIVERGES, "the source's history does not pass through the target's last commit"},
};

static enum reason_code code_in_journal(const char *text)
{
    struct buffer bytes = {0};
    struct record record = {
        .kind = RECORD_NOTICE, .notice = NOTICE_STALE, .schema = "s", .table = "t", .text = text};
    record_encode(&bytes, &record);
    struct reader in = reader_of(buffer_bytes(&bytes));
    ck_assert(record_decode(&in, &record));
    buffer_free(&bytes);
    return record.reason_code;
}

START_TEST(test_stored_reasons_keep_their_meaning)
{
    for (size_t i = 0; i < COUNT_OF(released); i++) {
        ck_assert_str_eq(reason_text(released[i].code), released[i].text);
        ck_assert_int_eq(code_in_journal(released[i].text), released[i].code);
    }
}
END_TEST

START_TEST(test_any_other_text_has_no_code)
{
    ck_assert_int_eq(code_in_journal(""), REASON_OTHER);
    ck_assert_int_eq(code_in_journal("a column was added"), REASON_OTHER);
    ck_assert_int_eq(code_in_journal("columns were rewritten"), REASON_OTHER);
}
END_TEST

int main(void)
{
    return UNIT_RUN("reason", test_stored_reasons_keep_their_meaning, test_any_other_text_has_no_code);
}
