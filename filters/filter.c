/* The allow-list of conditions. Every builder passes a failure on: given NULL, it returns NULL. */
#include "core/base/memory.h"
#include "core/base/text.h"
#include "filters/grammar.h"
#include "filters/syntax.h"

#include <stdlib.h>

static struct node *new_node(struct parser *parser, const json_t *raw, enum node_kind kind, size_t room)
{
    struct arena *arena = &parser->filter->arena;
    struct node *node = arena_zeroed(arena, sizeof *node);
    node->kind = kind;
    node->offset = grammar_offset(raw);
    node->children = arena_zeroed(arena, room * sizeof *node->children);
    node->operands = arena_zeroed(arena, room * sizeof *node->operands);
    return node;
}

static struct node *over(struct parser *parser, const json_t *raw, enum node_kind kind,
                         const struct node *child)
{
    if (child == NULL)
        return NULL;
    struct node *node = new_node(parser, raw, kind, 2);
    node->children[node->child_count++] = child;
    return node;
}

static const struct node *negate_if(struct parser *parser, const json_t *raw, bool is_negated,
                                    const struct node *node)
{
    return is_negated ? over(parser, raw, NODE_NOT, node) : node;
}

static const struct node *join(struct parser *parser, const json_t *raw, enum node_kind kind,
                               const struct node *first, const struct node *second)
{
    struct node *node = second != NULL ? over(parser, raw, kind, first) : NULL;
    if (node != NULL)
        node->children[node->child_count++] = second;
    return node;
}

static struct node *on(struct parser *parser, const json_t *raw, enum node_kind kind,
                       const struct operand *operand)
{
    if (operand == NULL)
        return NULL;
    struct node *node = new_node(parser, raw, kind, 2);
    node->operands[node->operand_count++] = operand;
    return node;
}

static const struct node *relate(struct parser *parser, const json_t *raw, enum node_kind kind,
                                 unsigned orders, const struct operand *left, const struct operand *right)
{
    struct node *node = right != NULL ? on(parser, raw, kind, left) : NULL;
    if (node != NULL) {
        node->operands[node->operand_count++] = right;
        node->wanted = orders;
    }
    return node;
}

static const struct node *parse_logic(struct parser *parser, const json_t *raw, const json_t *fields)
{
    const char *word = text_field(fields, "boolop");
    enum node_kind kind = text_equal(word, "AND_EXPR")  ? NODE_AND
                          : text_equal(word, "OR_EXPR") ? NODE_OR
                                                        : NODE_NOT;
    const json_t *items = json_object_get(fields, "args");
    struct node *node = new_node(parser, raw, kind, json_array_size(items));
    for (size_t i = 0; i < json_array_size(items); i++) {
        if ((node->children[node->child_count++] =
                 syntax_parse_condition(parser, json_array_get(items, i))) == NULL)
            return NULL;
    }
    return node;
}

static const struct node *parse_truth_test(struct parser *parser, const json_t *raw, const json_t *fields)
{
    const char *test = text_field(fields, "booltesttype");
    struct node *node =
        over(parser, raw, NODE_IS, syntax_parse_condition(parser, json_object_get(fields, "arg")));
    if (node == NULL)
        return NULL;
    node->wanted = strstr(test, "TRUE") != NULL    ? TRUTH_TRUE
                   : strstr(test, "FALSE") != NULL ? TRUTH_FALSE
                                                   : TRUTH_NULL;
    return negate_if(parser, raw, text_starts_with(test, "IS_NOT_"), node);
}

static const struct node *parse_null_test(struct parser *parser, const json_t *raw, const json_t *fields)
{
    const struct node *node =
        on(parser, raw, NODE_IS_NULL, operand_parse(parser, json_object_get(fields, "arg")));
    return negate_if(parser, raw, text_equal(text_field(fields, "nulltesttype"), "IS_NOT_NULL"), node);
}

static const json_t *right_items(const json_t *fields)
{
    return json_object_get(json_object_get(json_object_get(fields, "rexpr"), "List"), "items");
}

/* As in PostgreSQL, the literals form one list with one type, and each column is compared by itself. */
static const struct node *parse_in(struct parser *parser, const json_t *raw, const json_t *fields)
{
    const json_t *items = right_items(fields);
    const struct operand *left = operand_parse(parser, json_object_get(fields, "lexpr"));
    if (left == NULL)
        return NULL;
    struct node *any = new_node(parser, raw, NODE_OR, json_array_size(items));
    struct node *list = new_node(parser, raw, NODE_IN, json_array_size(items) + 1);
    list->operands[list->operand_count++] = left;
    for (size_t i = 0; i < json_array_size(items); i++) {
        const struct operand *item = operand_parse(parser, json_array_get(items, i));
        if (item == NULL)
            return NULL;
        if (item->kind == OPERAND_COLUMN)
            any->children[any->child_count++] = relate(parser, raw, NODE_COMPARE, ORDER_EQUAL, left, item);
        else
            list->operands[list->operand_count++] = item;
    }
    if (list->operand_count > 1)
        any->children[any->child_count++] = list;
    bool is_negated = text_equal(syntax_name(json_object_get(fields, "name")), "<>");
    return negate_if(parser, raw, is_negated, any->child_count == 1 ? any->children[0] : any);
}

static const struct node *within(struct parser *parser, const json_t *raw, const struct operand *value,
                                 const struct operand *low, const struct operand *high)
{
    return join(parser, raw, NODE_AND,
                relate(parser, raw, NODE_COMPARE, ORDER_GREATER | ORDER_EQUAL, value, low),
                relate(parser, raw, NODE_COMPARE, ORDER_LESS | ORDER_EQUAL, value, high));
}

static const struct node *parse_between(struct parser *parser, const json_t *raw, const json_t *fields)
{
    const char *kind = text_field(fields, "kind");
    const json_t *bounds = right_items(fields);
    const struct operand *value = operand_parse(parser, json_object_get(fields, "lexpr"));
    const struct operand *low = value != NULL ? operand_parse(parser, json_array_get(bounds, 0)) : NULL;
    const struct operand *high = low != NULL ? operand_parse(parser, json_array_get(bounds, 1)) : NULL;
    const struct node *node = within(parser, raw, value, low, high);
    if (strstr(kind, "_SYM") != NULL)
        node = join(parser, raw, NODE_OR, node, within(parser, raw, value, high, low));
    return negate_if(parser, raw, strstr(kind, "_NOT_") != NULL, node);
}

static const struct node *parse_pair(struct parser *parser, const json_t *raw, enum node_kind kind,
                                     unsigned orders)
{
    const json_t *fields = json_object_get(raw, "A_Expr");
    const json_t *raw_right = json_object_get(fields, "rexpr");
    const struct operand *left = operand_parse(parser, json_object_get(fields, "lexpr"));
    const struct operand *right = left != NULL ? operand_parse(parser, raw_right) : NULL;
    if (kind == NODE_LIKE && right != NULL && right->kind == OPERAND_COLUMN)
        return syntax_refuse(parser, raw_right, "a column as the pattern of LIKE");
    return relate(parser, raw, kind, orders, left, right);
}

static const struct node *parse_operation(struct parser *parser, const json_t *raw, const json_t *fields)
{
    const char *kind = text_field(fields, "kind");
    const char *symbol =
        text_equal(kind, "AEXPR_LIKE") ? syntax_name(json_object_get(fields, "name")) : syntax_operator(raw);
    if (json_object_get(fields, "lexpr") == NULL)
        return syntax_refuse_node(parser, raw);
    if (text_equal(kind, "AEXPR_IN"))
        return parse_in(parser, raw, fields);
    if (strstr(kind, "_BETWEEN") != NULL)
        return parse_between(parser, raw, fields);
    if (strstr(kind, "_DISTINCT") != NULL)
        return negate_if(parser, raw, strstr(kind, "_NOT_") != NULL,
                         parse_pair(parser, raw, NODE_DISTINCT, 0));
    if (text_equal(symbol, "~~") || text_equal(symbol, "!~~"))
        return negate_if(parser, raw, symbol[0] == '!', parse_pair(parser, raw, NODE_LIKE, 0));
    if (comparison_orders(symbol) != 0)
        return parse_pair(parser, raw, NODE_COMPARE, comparison_orders(symbol));
    return on(parser, raw, NODE_BOOLEAN, operand_parse(parser, raw));
}

static const struct node *parse_by_kind(struct parser *parser, const json_t *raw)
{
    const json_t *fields;
    if ((fields = json_object_get(raw, "BoolExpr")) != NULL)
        return parse_logic(parser, raw, fields);
    if ((fields = json_object_get(raw, "BooleanTest")) != NULL)
        return parse_truth_test(parser, raw, fields);
    if ((fields = json_object_get(raw, "NullTest")) != NULL)
        return parse_null_test(parser, raw, fields);
    if ((fields = json_object_get(raw, "A_Expr")) != NULL)
        return parse_operation(parser, raw, fields);
    return on(parser, raw, NODE_BOOLEAN, operand_parse(parser, raw));
}

const struct node *syntax_parse_condition(struct parser *parser, const json_t *raw)
{
    const struct node *node = syntax_descend(parser, raw) ? parse_by_kind(parser, raw) : NULL;
    parser->depth--;
    return node;
}

struct filter *filter_parse(const char *text, struct error *err)
{
    json_t *raw = grammar_parse(text, err);
    if (raw == NULL)
        return NULL;
    struct filter *filter = memory_new(sizeof *filter);
    filter->text = arena_string(&filter->arena, text);
    filter->root = syntax_parse_condition(&(struct parser){.filter = filter, .err = err}, raw);
    json_decref(raw);
    if (filter->root != NULL)
        return filter;
    filter_free(filter);
    return NULL;
}

void filter_free(struct filter *filter)
{
    if (filter == NULL)
        return;
    free(filter->columns.items);
    arena_free(&filter->arena);
    free(filter);
}

struct names filter_columns(const struct filter *filter)
{
    return filter->columns;
}

void filter_rename_column(struct filter *filter, size_t column, const char *name)
{
    filter->columns.items[column] = arena_string(&filter->arena, name);
}
