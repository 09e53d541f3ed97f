#include "subscriber/sinks/kafka/recent.h"

#include "core/base/datetime.h"
#include "core/base/memory.h"
#include "core/base/text.h"
#include "core/change/departure.h"

#include <stdlib.h>
#include <uthash.h>

#define MINUTE_US 60000000
/* A chunk that is made just after one look is announced by the next, before that one's heartbeat. */
#define KEPT_LOOKS 3
#define MAX_PERIODS 100000
#define MAX_STORED_PERIODS 256
#define INTEGER_SIZE 21
#define NO_LEAF UINT32_MAX

/* A minute; or one value, of a time that is an integer. */
struct period {
    int64_t number;
    struct digest digest;
    int idle_looks;
    UT_hash_handle hh;
};

static void drop_periods(struct recent *recent, int least_idle_looks)
{
    struct period *period = recent->periods;
    HASH_CLEAR(hh, recent->periods);
    for (struct period *next; period != NULL; period = next) {
        next = period->hh.next;
        if (period->idle_looks >= least_idle_looks)
            free(period);
        else
            HASH_ADD(hh, recent->periods, number, sizeof period->number, period);
    }
}

void recent_free(struct recent *recent)
{
    drop_periods(recent, 0);
    free(recent->column);
    json_decref(recent->leaves);
    *recent = (struct recent){0};
}

static struct period *find_period(struct recent *recent, int64_t number)
{
    struct period *period;
    HASH_FIND(hh, recent->periods, &number, sizeof number, period);
    if (period == NULL) {
        period = memory_new(sizeof *period);
        *period = (struct period){.number = number, .digest = DIGEST_OF_NO_ROWS};
        HASH_ADD(hh, recent->periods, number, sizeof period->number, period);
    }
    period->idle_looks = 0;
    return period;
}

/* Storing */

json_t *recent_to_json(const struct recent *recent)
{
    if (recent->column == NULL)
        return NULL;
    bool fits = HASH_COUNT(recent->periods) <= MAX_STORED_PERIODS;
    json_t *periods = json_array();
    for (const struct period *period = recent->periods; fits && period != NULL; period = period->hh.next)
        json_array_append_new(periods,
                              json_pack("[IbII]", (json_int_t)period->number, period->digest.is_known,
                                        (json_int_t)period->digest.rows, (json_int_t)period->digest.sum));
    return json_pack("{so sI si so sO*}", "column", text_to_json(recent->column), "after_oid",
                     (json_int_t)recent->after_oid, "blind_looks", fits ? recent->blind_looks : KEPT_LOOKS,
                     "periods", periods, "leaves", recent->leaves);
}

static int64_t number_at(const json_t *array, size_t index)
{
    return json_integer_value(json_array_get(array, index));
}

void recent_from_json(struct recent *recent, const json_t *object)
{
    size_t index;
    json_t *period;
    recent_free(recent);
    recent->column = memory_string(text_field(object, "column"));
    recent->after_oid = (uint32_t)number_field(object, "after_oid");
    recent->blind_looks = (int)number_field(object, "blind_looks");
    recent->leaves = json_incref(json_object_get(object, "leaves"));
    json_array_foreach (json_object_get(object, "periods"), index, period)
        find_period(recent, number_at(period, 0))->digest =
            (struct digest){json_is_true(json_array_get(period, 1)), (uint64_t)number_at(period, 2),
                            (uint64_t)number_at(period, 3)};
}

/* Following the stream */

static void use_column(struct recent *recent, char *column)
{
    drop_periods(recent, 0);
    free(recent->column);
    recent->column = column;
    recent_take_gap(recent);
}

/* A hypertable's key has its time. */
static bool may_have_time(const struct table_definition *table, const struct column_definition *column)
{
    return column != NULL && column->is_sent &&
           (table->identity.count > 0 ? names_contain(&table->identity, column->name)
                                      : table->has_full_identity);
}

static bool is_time(const struct type_name *type)
{
    return !type->is_array && (text_starts_with(type->name, "timestamp") || text_equal(type->name, "date"));
}

void recent_list(struct recent *recent, const struct table_definition *table, uint32_t last_oid)
{
    bool is_plain = table->leaf_count == 1 && table->leaves[0].oid == table->oid;
    bool guesses =
        !is_plain && (recent->column == NULL || !may_have_time(table, table_column(table, recent->column)));
    for (size_t i = 0; guesses && i < table->column_count; i++) {
        guesses = !may_have_time(table, &table->columns[i]) || !is_time(&table->columns[i].type);
        if (!guesses)
            use_column(recent, memory_string(table->columns[i].name));
    }
    if (recent->after_oid == NO_LEAF) {
        recent->after_oid = last_oid;
        recent->is_dirty = true;
    }
}

void recent_take_gap(struct recent *recent)
{
    recent->after_oid = NO_LEAF;
    recent->is_dirty |= recent->column != NULL;
}

static bool parse_period(struct bytes text, int64_t *number, bool *is_at_start)
{
    char digits[INTEGER_SIZE] = "", *end;
    if (datetime_parse_utc(text, number)) {
        *is_at_start = *number % MINUTE_US == 0;
        *number = *number / MINUTE_US - (*number % MINUTE_US < 0);
        return true;
    }
    if (text.size == 0 || text.size >= sizeof digits)
        return false;
    memcpy(digits, text.data, text.size);
    *number = strtoll(digits, &end, 10);
    *is_at_start = true;
    return *end == '\0';
}

static void take_row(struct recent *recent, const struct shape *shape, struct bytes tuple, bool is_insert)
{
    struct value row[MAX_COLUMNS];
    size_t column = shape_find_column(shape, recent->column);
    int64_t number;
    bool is_at_start;
    if (column == shape->column_count || !tuple_decode(tuple, row, shape->column_count) ||
        !parse_period(row[column].text, &number, &is_at_start) ||
        HASH_COUNT(recent->periods) == MAX_PERIODS) {
        drop_periods(recent, 0);
        recent->blind_looks = KEPT_LOOKS;
        return;
    }
    struct digest *digest = &find_period(recent, number)->digest;
    if (is_insert)
        digest_add_row(digest, shape, row);
    else
        digest->is_known = false;
}

void recent_take_change(struct recent *recent, const struct shape *shape, const struct record *change)
{
    if (recent->column == NULL)
        return;
    recent->is_dirty = true;
    if (change->old_tuple.size > 0)
        take_row(recent, shape, change->old_tuple, false);
    if (change->kind != RECORD_DELETE)
        take_row(recent, shape, change->new_tuple, change->kind == RECORD_INSERT);
}

void recent_take_heartbeat(struct recent *recent)
{
    if (json_object_size(recent->leaves) > 0 || (recent->periods == NULL && recent->blind_looks == 0))
        return;
    for (struct period *period = recent->periods; period != NULL; period = period->hh.next)
        period->idle_looks++;
    drop_periods(recent, KEPT_LOOKS);
    recent->blind_looks -= recent->blind_looks > 0;
    recent->is_dirty = true;
}

/* Proving */

struct span {
    struct bytes column;
    int64_t first, end;
};

static bool take_limit(const char **at, const char *sign, int64_t *number)
{
    const char *start = strstr(*at, sign);
    bool is_at_start = false;
    if (start == NULL || (*at = strchr(start += strlen(sign), '\'')) == NULL)
        return false;
    return parse_period((struct bytes){start, (size_t)(*at - start)}, number, &is_at_start) && is_at_start;
}

/* Only that of a chunk: (COLUMN >= 'FIRST'::TYPE AND COLUMN < 'END'::TYPE) */
static bool parse_span(const char *bound, struct span *span)
{
    const char *at = strstr(bound, " >= '");
    if (bound[0] != '(' || bound[1] == '(' || at == NULL)
        return false;
    size_t quotes = bound[1] == '"' && at - bound > 2;
    span->column = (struct bytes){bound + 1 + quotes, (size_t)(at - bound) - 1 - 2 * quotes};
    return take_limit(&at, " >= '", &span->first) && take_limit(&at, " < '", &span->end);
}

void recent_take_notice(struct recent *recent, const char *text)
{
    struct span span;
    if (parse_span(departure_parse(text).bound, &span) &&
        (recent->column == NULL || !bytes_equal(span.column, bytes_of(recent->column))))
        use_column(recent, memory_format("%.*s", (int)span.column.size, span.column.data));
    if (recent->leaves == NULL)
        recent->leaves = json_object();
    json_object_set_new(recent->leaves, text, json_null());
    recent->is_dirty |= recent->column != NULL;
}

void recent_take_proof(struct recent *recent)
{
    recent->is_dirty |= recent->column != NULL && json_object_size(recent->leaves) > 0;
    json_object_clear(recent->leaves);
}

struct digest recent_expect(const struct recent *recent, const char *text,
                            const struct table_definition *table, uint32_t *leaf_oid)
{
    struct departure leaf = departure_parse(text);
    struct digest sum = {0};
    struct span span;
    *leaf_oid = leaf.oid;
    if (recent->column == NULL || recent->blind_looks > 0 || leaf.oid <= recent->after_oid ||
        !parse_span(leaf.bound, &span) || !bytes_equal(span.column, bytes_of(recent->column)))
        return sum;
    /* One with a later file is unproven for another reason, and its rows need not be recent. */
    for (size_t i = 0; i < table->leaf_count; i++)
        sum.is_known |= table->leaves[i].oid == leaf.oid && table->leaves[i].filenode == leaf.oid;
    for (const struct period *period = recent->periods; period != NULL; period = period->hh.next) {
        if (period->number < span.first || period->number >= span.end)
            continue;
        sum.is_known &= period->digest.is_known;
        sum.rows += period->digest.rows;
        sum.sum += period->digest.sum;
    }
    return sum;
}
