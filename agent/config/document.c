#include "agent/config/document.h"

#include "agent/config/value.h"

#include <yaml.h>

#define SYNTAX_HINT                                                                                          \
    "Indent the keys of one map alike, put a space after each colon, and put single quotes around a value "  \
    "that has any of * \" { } [ ] : # in it."

#define NO_BREAK_SPACE "\xC2\xA0"

struct anchor {
    const char *name;
    const struct node *node;
    size_t values;
    struct anchor *next;
};

struct parser {
    yaml_parser_t yaml;
    yaml_event_t event;
    struct bytes text;
    const char *path;
    struct arena *arena;
    struct anchor *anchors;
    size_t anchor_count;
    size_t values;
    struct error *err;
};

static const struct node *parse_node(struct parser *parser, size_t depth);

static size_t current_line(const struct parser *parser)
{
    return parser->event.start_mark.line + 1;
}

static size_t line_at(struct bytes text, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < LESSER(offset, text.size); i++)
        line += text.data[i] == '\n';
    return line;
}

static bool is_indented_with_tab(struct bytes text, size_t line)
{
    size_t at = 0;
    for (; at < text.size && line > 1; at++)
        line -= text.data[at] == '\n';
    while (at < text.size && (text.data[at] == ' ' || text.data[at] == '-'))
        at++;
    return at < text.size && text.data[at] == '\t';
}

static void describe_syntax_error(const struct parser *parser)
{
    const yaml_parser_t *yaml = &parser->yaml;
    const char *problem = yaml->problem != NULL ? yaml->problem : "not valid YAML";
    size_t line = yaml->problem_mark.line + 1;
    if (yaml->error == YAML_READER_ERROR) {
        error_set(parser->err, ERROR_USAGE, "line %zu: %s", line_at(parser->text, yaml->problem_offset),
                  problem);
        error_hint(parser->err, "Save the file as plain text in UTF-8.");
    } else if (is_indented_with_tab(parser->text, line)) {
        error_set(parser->err, ERROR_USAGE, "line %zu: it is indented with a tab", line);
        error_hint(parser->err, "Indent with spaces: YAML allows no tabs there.");
    } else {
        error_set(parser->err, ERROR_USAGE, "line %zu: %s", line, problem);
        if (yaml->context != NULL)
            error_detail(parser->err, "This was %s that starts on line %zu.", yaml->context,
                         yaml->context_mark.line + 1);
        error_hint(parser->err, SYNTAX_HINT);
    }
}

static bool advance(struct parser *parser)
{
    yaml_event_delete(&parser->event);
    if (yaml_parser_parse(&parser->yaml, &parser->event))
        return true;
    describe_syntax_error(parser);
    return false;
}

static bool check_limit(const struct parser *parser, size_t count, size_t limit, const char *what)
{
    if (count > limit)
        error_set(parser->err, ERROR_USAGE, "line %zu: there are more than %zu %s", current_line(parser),
                  limit, what);
    return count <= limit;
}

static bool count_values(struct parser *parser, size_t more)
{
    parser->values += more;
    return check_limit(parser, parser->values, DOCUMENT_MAX_VALUES, "values, counting those of aliases");
}

const struct entry *document_find(const struct node *map, const char *key)
{
    const struct entry *entry = map->kind == NODE_MAP ? map->entries : NULL;
    while (entry != NULL && !text_equal(entry->key, key))
        entry = entry->next;
    return entry;
}

static struct entry **append(struct parser *parser, struct entry **end, struct entry entry)
{
    *end = arena_take(parser->arena, sizeof **end);
    entry.next = NULL;
    **end = entry;
    return &(*end)->next;
}

static const struct node *resolve_alias(struct parser *parser)
{
    const char *name = (const char *)parser->event.data.alias.anchor;
    for (const struct anchor *anchor = parser->anchors; anchor != NULL; anchor = anchor->next)
        if (text_equal(anchor->name, name))
            return count_values(parser, anchor->values) ? anchor->node : NULL;
    error_set(parser->err, ERROR_USAGE, "line %zu: the alias %s has no anchor before it",
              current_line(parser), value_quote(name).text);
    error_hint(parser->err, "Put a pattern that starts with * in quotes.");
    return NULL;
}

static bool parse_scalar(struct parser *parser, struct node *node)
{
    const yaml_event_t *event = &parser->event;
    struct bytes text = {(const char *)event->data.scalar.value, event->data.scalar.length};
    node->text = arena_copy(parser->arena, text).data;
    bool is_null = text.size == 0 || text_equal(node->text, "~") || strcasecmp(node->text, "null") == 0;
    bool is_plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    node->kind = is_null && is_plain ? NODE_NULL : NODE_TEXT;
    node->has_double_quotes = event->data.scalar.style == YAML_DOUBLE_QUOTED_SCALAR_STYLE;
    if (is_plain && strstr(node->text, NO_BREAK_SPACE) != NULL) {
        error_set(parser->err, ERROR_USAGE, "line %zu: it has a no-break space (U+00A0)", node->line);
        error_hint(parser->err,
                   "Type an ordinary space there. If it is meant, put the whole value in quotes.");
        return false;
    }
    if (strlen(node->text) == text.size)
        return true;
    error_set(parser->err, ERROR_USAGE, "line %zu: a value has a NUL character in it", node->line);
    return false;
}

static bool parse_list(struct parser *parser, struct node *list, size_t depth)
{
    list->kind = NODE_LIST;
    for (struct entry **end = &list->entries; advance(parser);) {
        if (parser->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        size_t line = current_line(parser);
        const struct node *item = parse_node(parser, depth + 1);
        if (item == NULL)
            return false;
        end = append(parser, end, (struct entry){.line = line, .value = item});
    }
    return false;
}

static bool check_key(const struct parser *parser, const struct node *map, const struct node *key,
                      size_t line)
{
    if (key->kind == NODE_LIST || key->kind == NODE_MAP) {
        error_set(parser->err, ERROR_USAGE, "line %zu: a key must be a single word", line);
        error_hint(parser->err, SYNTAX_HINT);
        return false;
    }
    const struct entry *twin = document_find(map, key->text);
    if (twin != NULL) {
        error_set(parser->err, ERROR_USAGE, "line %zu: duplicate key %s, first given on line %zu", line,
                  value_quote(key->text).text, twin->line);
        error_hint(parser->err, "Keep one of the two.");
    }
    return twin == NULL;
}

/* Adds the keys of `other` that the map does not have. */
static bool merge_map(struct parser *parser, struct node *map, const struct node *other, size_t line)
{
    if (other->kind != NODE_MAP) {
        error_set(parser->err, ERROR_USAGE, "line %zu: \"<<\" takes a map, or a list of maps", line);
        return false;
    }
    size_t count = 0;
    struct entry **end = &map->entries;
    for (; *end != NULL; end = &(*end)->next)
        count++;
    for (const struct entry *entry = other->entries; entry != NULL; entry = entry->next) {
        if (document_find(map, entry->key) == NULL) {
            end = append(parser, end, *entry);
            count++;
        }
    }
    return check_limit(parser, count, DOCUMENT_MAX_KEYS, "keys in one map");
}

static bool resolve_merge(struct parser *parser, struct node *map)
{
    struct entry **link = &map->entries;
    while (*link != NULL && !text_equal((*link)->key, "<<"))
        link = &(*link)->next;
    const struct entry *merge = *link;
    if (merge == NULL)
        return true;
    *link = merge->next;
    if (merge->value->kind != NODE_LIST)
        return merge_map(parser, map, merge->value, merge->line);
    for (const struct entry *item = merge->value->entries; item != NULL; item = item->next)
        if (!merge_map(parser, map, item->value, item->line))
            return false;
    return true;
}

static bool parse_map(struct parser *parser, struct node *map, size_t depth)
{
    map->kind = NODE_MAP;
    struct entry **end = &map->entries;
    for (size_t count = 1; advance(parser); count++) {
        if (parser->event.type == YAML_MAPPING_END_EVENT)
            return resolve_merge(parser, map);
        size_t line = current_line(parser);
        const struct node *key = parse_node(parser, depth + 1);
        if (key == NULL || !check_key(parser, map, key, line) ||
            !check_limit(parser, count, DOCUMENT_MAX_KEYS, "keys in one map") || !advance(parser))
            return false;
        const struct node *value = parse_node(parser, depth + 1);
        if (value == NULL)
            return false;
        end = append(parser, end, (struct entry){.key = key->text, .line = line, .value = value});
    }
    return false;
}

/* Sets `anchor` to the name that the current event defines, or NULL. */
static bool read_properties(const struct parser *parser, const char **anchor)
{
    const yaml_event_t *event = &parser->event;
    const yaml_char_t *name = event->data.scalar.anchor;
    const yaml_char_t *tag = event->data.scalar.tag;
    if (event->type == YAML_SEQUENCE_START_EVENT) {
        name = event->data.sequence_start.anchor;
        tag = event->data.sequence_start.tag;
    } else if (event->type == YAML_MAPPING_START_EVENT) {
        name = event->data.mapping_start.anchor;
        tag = event->data.mapping_start.tag;
    }
    *anchor = name != NULL ? arena_string(parser->arena, (const char *)name) : NULL;
    if (tag == NULL || text_starts_with((const char *)tag, "tag:yaml.org,2002:"))
        return true;
    error_set(parser->err, ERROR_USAGE, "line %zu: a YAML tag (!name) has no meaning here",
              current_line(parser));
    error_hint(parser->err, "Put a value that starts with ! in quotes. For a variable, write ${NAME}.");
    return false;
}

/* Starts on the node's first event and ends on its last. */
static const struct node *parse_node(struct parser *parser, size_t depth)
{
    yaml_event_type_t type = parser->event.type;
    if (type == YAML_ALIAS_EVENT)
        return resolve_alias(parser);
    const char *name;
    size_t values_before = parser->values;
    if (!check_limit(parser, depth, DOCUMENT_MAX_DEPTH, "levels of nesting") || !count_values(parser, 1) ||
        !read_properties(parser, &name))
        return NULL;
    struct node *node = arena_take(parser->arena, sizeof *node);
    *node = (struct node){.file = parser->path, .line = current_line(parser), .text = ""};
    if (type == YAML_MAPPING_START_EVENT && parser->event.data.mapping_start.style == YAML_FLOW_MAPPING_STYLE)
        node->flow_column = parser->event.end_mark.column;
    bool ok = type == YAML_SCALAR_EVENT           ? parse_scalar(parser, node)
              : type == YAML_SEQUENCE_START_EVENT ? parse_list(parser, node, depth)
                                                  : parse_map(parser, node, depth);
    if (ok && name != NULL) {
        /* Known only from here on, so that no node can contain itself. */
        struct anchor *anchor = arena_take(parser->arena, sizeof *anchor);
        *anchor = (struct anchor){name, node, parser->values - values_before, parser->anchors};
        parser->anchors = anchor;
        ok = check_limit(parser, ++parser->anchor_count, DOCUMENT_MAX_ANCHORS, "anchors");
    }
    return ok ? node : NULL;
}

static const struct node *parse_stream(struct parser *parser)
{
    static const struct node nothing = {.kind = NODE_NULL, .line = 1, .text = ""};
    const struct node *root = &nothing;
    while (advance(parser)) {
        if (parser->event.type == YAML_STREAM_END_EVENT)
            return root;
        if (parser->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        const struct node *node = advance(parser) ? parse_node(parser, 1) : NULL;
        if (node == NULL)
            return NULL;
        if (node->kind == NODE_NULL)
            continue;
        if (root != &nothing) {
            error_set(parser->err, ERROR_USAGE, "line %zu: a second YAML document starts here", node->line);
            error_hint(parser->err, "Remove the \"---\" before it, and join the two.");
            return NULL;
        }
        root = node;
    }
    return NULL;
}

const struct node *document_parse(struct bytes text, const char *path, struct arena *arena, struct error *err)
{
    if (text.size > DOCUMENT_MAX_BYTES) {
        error_set(err, ERROR_USAGE, "it is larger than %s", text_bytes(DOCUMENT_MAX_BYTES).text);
        error_hint(err, "Select many tables with a pattern, such as \"sales.*\".");
        return NULL;
    }
    struct parser parser = {.text = text, .path = path, .arena = arena, .err = err};
    if (!yaml_parser_initialize(&parser.yaml))
        abort();
    yaml_parser_set_input_string(&parser.yaml, (const unsigned char *)text.data, text.size);
    const struct node *root = parse_stream(&parser);
    yaml_event_delete(&parser.event);
    yaml_parser_delete(&parser.yaml);
    return root;
}
