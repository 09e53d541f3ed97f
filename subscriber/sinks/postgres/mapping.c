#include "subscriber/sinks/postgres/mapping.h"

#include "core/pg/bound.h"

#define PAGE_BYTES 8192

static bool same_type(const struct type_name *a, const struct type_name *b)
{
    return text_equal(a->name, b->name) && text_equal(a->schema, b->schema) && a->modifier == b->modifier &&
           a->is_array == b->is_array;
}

static void match_columns(struct mapping *mapping)
{
    const struct table_definition *source = mapping->source;
    struct names key = table_key(source);
    size_t key_count = 0;
    for (const struct column_definition *column = source->columns;
         column < source->columns + source->column_count; column++) {
        const struct target_column *there = tables_column(mapping->table, column->name);
        if (!column->is_sent || there == NULL || there->is_generated)
            continue;
        bool converts = there->builtin[0] != '\0' && !same_type(&column->type, &there->declared);
        mapping->targets[mapping->column_count] = there;
        mapping->columns[mapping->column_count++] =
            (struct feed_column){column->name, converts ? there->builtin : NULL, there->exact_modifier,
                                 names_contain(&key, column->name)};
        key_count += names_contain(&key, column->name);
    }
    for (size_t i = 0; key_count < key.count && i < mapping->column_count; i++)
        mapping->columns[i].is_key = false;
}

static const char *join_columns(struct arena *arena, const struct mapping *mapping, bool only_key,
                                bool as_sql)
{
    struct buffer list = {0};
    for (size_t i = 0; i < mapping->column_count; i++) {
        if (only_key && !mapping->columns[i].is_key)
            continue;
        buffer_separate(&list, ",");
        buffer_add_text(&list, as_sql ? mapping->targets[i]->quoted : mapping->targets[i]->name);
    }
    const char *text = only_key && list.size == 0 ? join_columns(arena, mapping, false, as_sql)
                                                  : arena_string(arena, buffer_text(&list));
    buffer_free(&list);
    return text;
}

static const char *join_bounds(struct arena *arena, json_t *kept)
{
    struct buffer bounds = {0};
    const char *oid;
    json_t *bound;
    json_object_foreach (kept, oid, bound)
        if (json_is_string(bound) && bound_is_plain(json_string_value(bound)))
            buffer_format(&bounds, "%s(%s)", bounds.size > 0 ? " OR " : "", json_string_value(bound));
    const char *text =
        bounds.size > 0 ? arena_format(arena, "((%s) IS TRUE)", buffer_text(&bounds)) : "false";
    buffer_free(&bounds);
    return text;
}

struct mapping mapping_make(struct arena *arena, const struct table_definition *source,
                            const struct target_table *table, json_t *kept)
{
    struct mapping mapping = {
        .source = source,
        .table = table,
        .columns = arena_take(arena, source->column_count * sizeof(struct feed_column)),
        .targets = (const struct target_column **)arena_take(arena, source->column_count * sizeof(void *)),
        .kept = join_bounds(arena, kept)};
    match_columns(&mapping);
    mapping.list = join_columns(arena, &mapping, false, true);
    mapping.key_list = join_columns(arena, &mapping, true, true);
    mapping.key_names = join_columns(arena, &mapping, true, false);
    return mapping;
}

struct feed_range mapping_range(const struct mapping *mapping, uint64_t cut)
{
    static const uint64_t only_bucket = 0;
    return (struct feed_range){.cut = cut,
                               .table = mapping->source->label,
                               .columns = mapping->columns,
                               .column_count = mapping->column_count,
                               .buckets = {0, &only_bucket, 1}};
}

uint32_t mapping_pages_per_range(const struct leaf_definition *leaf, uint64_t pages)
{
    uint64_t page_bytes = GREATER(leaf->bytes / GREATER(leaf->pages, 1), PAGE_BYTES);
    return (uint32_t)GREATER(pages * PAGE_BYTES / page_bytes, 1);
}

uint64_t mapping_range_bytes(const struct leaf_definition *leaf, uint32_t first_page, uint32_t end_page)
{
    return leaf->bytes / GREATER(leaf->pages, 1) * (end_page - first_page);
}

uint64_t mapping_table_bytes(const struct table_definition *source)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < source->leaf_count; i++)
        bytes += mapping_range_bytes(&source->leaves[i], 0, source->leaves[i].pages);
    return bytes;
}
