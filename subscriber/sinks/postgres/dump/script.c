#include "subscriber/sinks/postgres/dump/script.h"

#include "core/base/buffer.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#include <ctype.h>
#include <stdlib.h>

#define LATE_TYPES                                                                                           \
    "CONSTRAINT,INDEX,FK CONSTRAINT,CHECK CONSTRAINT,TRIGGER,RULE,POLICY,ROW SECURITY,STATISTICS"

/* Tokens */

static bool is_in_word(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_' || (unsigned char)letter >= 0x80;
}

static const char *skip_quoted(const char *at, bool has_escapes)
{
    for (char quote = *at++; *at != '\0'; at++) {
        if ((has_escapes && at[0] == '\\' && at[1] != '\0') || (at[0] == quote && at[1] == quote))
            at++;
        else if (*at == quote)
            return at + 1;
    }
    return at;
}

static const char *skip_dollars(const char *at)
{
    size_t size = 1;
    while (is_in_word(at[size]))
        size++;
    if (at[size] != '$' || isdigit((unsigned char)at[1]))
        return at + size;
    size++;
    for (const char *end = strchr(at + size, '$'); end != NULL; end = strchr(end + 1, '$'))
        if (strncmp(end, at, size) == 0)
            return end + size;
    return at + strlen(at);
}

static const char *skip_token(const char *at)
{
    if (at[0] == 'E' && at[1] == '\'')
        return skip_quoted(at + 1, true);
    if (*at == '\'' || *at == '"')
        return skip_quoted(at, false);
    if (*at == '$')
        return skip_dollars(at);
    if (!is_in_word(*at))
        return at + 1;
    while (is_in_word(*at) || *at == '$')
        at++;
    return at;
}

/* The first such token of the statement, outside parentheses; or NULL. */
static const char *find_token(const char *at, const char *token)
{
    for (int depth = 0; *at != '\0';) {
        const char *end = skip_token(at);
        if (depth == 0 && (size_t)(end - at) == strlen(token) && text_starts_with(at, token))
            return at;
        if (depth == 0 && *at == ';')
            break;
        depth += (*at == '(') - (*at == ')');
        at = end;
    }
    return NULL;
}

/* Entries */

struct parser {
    struct script *script;
    struct dump_entry entry; /* with no type before the first header */
    struct dump_entry next;  /* what the lines above a header say */
    struct buffer sql;
    const char *settings;
    json_t *keys; /* by pg_dump's number */
    struct short_text number;
    struct short_text next_number;
    bool is_late;
};

void script_add(struct script *script, struct dump_entry entry)
{
    if (script->places == NULL)
        script->places = json_object();
    const char *stem = arena_format(&script->arena, "%s %s%s%s", entry.type, entry.schema,
                                    entry.schema[0] != '\0' ? "." : "", entry.name);
    if (entry_is(&entry, "DEFAULT ACL"))
        stem = arena_format(&script->arena, "%s of %s", stem, entry.owner);
    entry.key = stem;
    for (int n = 2; script_find(script, entry.key) != NULL; n++)
        entry.key = arena_format(&script->arena, "%s (%d)", stem, n);
    json_object_set_new_nocheck(script->places, entry.key, json_integer((json_int_t)script->count));
    *ARRAY_PUSH(script->entries, script->count) = entry;
}

static const char *identify(struct script *script, const struct dump_entry *entry)
{
    const struct dump_entry *subject = script_find(script, entry->subject);
    if (entry->catalog != 0)
        return arena_format(&script->arena, "%s %u %u", entry->type, entry->catalog, entry->oid);
    return subject != NULL && subject->catalog != 0 && !text_starts_with(entry->name, "COLUMN ")
               ? arena_format(&script->arena, "%s of %s", entry->type, subject->identity)
               : "";
}

static void end_entry(struct parser *parser)
{
    struct script *script = parser->script;
    /* The survey has defaults, partitions and valid checks from the catalog. TimescaleDB makes its own
     * triggers. */
    if (parser->entry.type != NULL && !entry_is(&parser->entry, "DEFAULT,TABLE ATTACH") &&
        !(entry_is(&parser->entry, "TRIGGER") &&
          strstr(buffer_text(&parser->sql), " FUNCTION _timescaledb_") != NULL) &&
        (!entry_is(&parser->entry, "CHECK CONSTRAINT") ||
         strstr(buffer_text(&parser->sql), " NOT VALID;") != NULL)) {
        parser->is_late |= entry_is(&parser->entry, LATE_TYPES);
        parser->entry.is_late = parser->is_late || entry_is(&parser->entry, "ACL,COMMENT,SEQUENCE OWNED BY");
        parser->entry.sql = arena_string(&script->arena, buffer_text(&parser->sql));
        parser->entry.identity = identify(script, &parser->entry);
        script_add(script, parser->entry);
        json_object_set_new(parser->keys, parser->number.text,
                            text_to_json(script->entries[script->count - 1].key));
    }
    buffer_reset(&parser->sql);
}

/* Snapshots the line at the last such label, for a name may have one too, and returns what followed. */
static const char *take_field(char *line, const char *label)
{
    char *last = NULL;
    for (char *at = strstr(line, label); at != NULL; at = strstr(at + 1, label))
        last = at;
    if (last == NULL)
        return "";
    *last = '\0';
    return text_equal(last + strlen(label), "-") ? "" : last + strlen(label);
}

static void read_comment(struct parser *parser, struct bytes text)
{
    struct arena *arena = &parser->script->arena;
    char *line = (char *)arena_copy(arena, text).data;
    if (text_starts_with(line, "-- TOC entry ")) {
        parser->next = (struct dump_entry){.subject = ""};
        parser->next.oid = (uint32_t)strtoul(take_field(line, " OID "), NULL, 10);
        parser->next.catalog = (uint32_t)strtoul(take_field(line, " (class "), NULL, 10);
        text_copy(parser->next_number.text, sizeof parser->next_number.text, take_field(line, "entry "));
    } else if (text_starts_with(line, "-- Dependencies: ")) {
        line += strlen("-- Dependencies: ");
        line[strcspn(line, " ")] = '\0';
        parser->next.subject = line;
    } else if (text_starts_with(line, "-- Name: ")) {
        end_entry(parser);
        struct dump_entry *entry = &parser->entry;
        *entry = parser->next;
        parser->number = parser->next_number;
        entry->subject = arena_string(arena, text_field(parser->keys, entry->subject));
        entry->settings = parser->settings;
        entry->owner = take_field(line, "; Owner: ");
        entry->schema = take_field(line, "; Schema: ");
        entry->type = take_field(line, "; Type: ");
        entry->name = line + strlen("-- Name: ");
    }
}

static void read_statement(struct parser *parser, struct bytes text)
{
    if (text_starts_with(text.data, "SET default_table_access_method ")) {
        parser->settings =
            arena_format(&parser->script->arena, "SET LOCAL%.*s", (int)text.size - 3, text.data + 3);
    } else if (!text_starts_with(text.data, "SET default_")) {
        if (parser->sql.size == 0)
            parser->entry.first_size = text.size;
        buffer_separate(&parser->sql, "\n");
        buffer_add(&parser->sql, text);
    }
}

bool script_parse(struct script *script, const char *text)
{
    struct parser parser = {script, .next.subject = "", .settings = "", .keys = json_object()};
    const char *at = text;
    while (at != NULL && *(at += strspn(at, " \r\n")) != '\0') {
        const char *end;
        if (*at == '\\' || text_starts_with(at, "--")) {
            end = at + strcspn(at, "\n");
            read_comment(&parser, (struct bytes){at, (size_t)(end - at)});
        } else if ((end = find_token(at, ";")) != NULL) {
            end++;
            read_statement(&parser, (struct bytes){at, (size_t)(end - at)});
        }
        at = end;
    }
    end_entry(&parser);
    json_decref(parser.keys);
    buffer_free(&parser.sql);
    return at != NULL;
}

void script_free(struct script *script)
{
    arena_free(&script->arena);
    free(script->entries);
    json_decref(script->places);
    *script = (struct script){0};
}

const struct dump_entry *script_find(const struct script *script, const char *key)
{
    const json_t *place = json_object_get(script->places, key);
    return place != NULL ? &script->entries[json_integer_value(place)] : NULL;
}

bool entry_is(const struct dump_entry *entry, const char *types)
{
    for (size_t size; *types != '\0'; types += size + (types[size] == ',')) {
        size = strcspn(types, ",");
        if (strlen(entry->type) == size && strncmp(entry->type, types, size) == 0)
            return true;
    }
    return false;
}

const char *entry_shown(const struct dump_entry *entry)
{
    return entry_is(entry, "USER MAPPING,SERVER,TUNING") ? "(not shown, for it may hold a secret)"
                                                         : entry->sql;
}

bool entry_is_not_null(const struct dump_entry *entry)
{
    return entry_is(entry, "DETAIL") && strstr(entry->identity, " NOT NULL ") != NULL;
}

bool entry_is_of_public(const struct dump_entry *entry)
{
    return entry->schema[0] == '\0' &&
           (text_equal(entry->name, "public") || text_equal(entry->name, "SCHEMA public"));
}

bool entry_view(struct arena *arena, const struct dump_entry *entry, const char **name, const char **query)
{
    const char *view = entry_is(entry, "VIEW,MATERIALIZED VIEW,RULE") ? find_token(entry->sql, "VIEW") : NULL;
    const char *as = view != NULL ? find_token(view, "AS") : NULL;
    if (as == NULL)
        return false;
    const char *start = skip_token(view) + 1;
    *name = arena_format(arena, "%.*s", (int)(skip_token(skip_token(start) + 1) - start), start);
    start = skip_token(as);
    size_t ending = strlen(entry_is(entry, "MATERIALIZED VIEW") ? "WITH NO DATA;" : ";");
    *query = arena_format(arena, "%.*s", (int)(entry->sql + entry->first_size - ending - start), start);
    return true;
}

/* Inverses */

static const char *invert_grant(struct arena *arena, const char *start)
{
    const char *revoke = find_token(start, "REVOKE");
    const char *verb = revoke != NULL ? revoke : find_token(start, "GRANT");
    const char *link = find_token(start, revoke != NULL ? "FROM" : "TO");
    if (verb == NULL || link == NULL)
        return "";
    const char *what = skip_token(verb);
    const char *role = skip_token(link) + 1;
    return arena_format(arena, "%.*s%s%.*s%s %.*s%s;", (int)(verb - start), start,
                        revoke != NULL ? "GRANT" : "REVOKE", (int)(link - what), what,
                        revoke != NULL ? "TO" : "FROM", (int)(skip_token(role) - role), role,
                        revoke != NULL ? "" : " CASCADE");
}

const char *entry_inverse(struct arena *arena, const struct dump_entry *entry)
{
    const char *sql = entry->sql;
    if (entry_is(entry, "ACL,DEFAULT ACL")) {
        const char *inverse = "";
        for (const char *end; (end = find_token(sql, ";")) != NULL; sql = end + 1)
            inverse = arena_format(arena, "%s%s", invert_grant(arena, sql), inverse);
        return inverse;
    }
    bool is_comment = entry_is(entry, "COMMENT");
    const char *end =
        is_comment || entry_is(entry, "ROW SECURITY") ? find_token(sql, is_comment ? "IS" : "ENABLE") : NULL;
    return end != NULL ? arena_format(arena, "%.*s%s;", (int)(end - sql), sql,
                                      is_comment ? "IS NULL" : "DISABLE ROW LEVEL SECURITY")
                       : NULL;
}
