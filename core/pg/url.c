#include "core/pg/url.h"

#include "core/base/buffer.h"
#include "core/base/memory.h"
#include "core/base/text.h"

#include <libpq-fe.h>
#include <stdlib.h>

#define URL_HINT                                                                                             \
    "Write postgresql://user:password@host:5432/database, and percent-encode special characters in the "     \
    "password (@ is %%40, / is %%2F, %% is %%25)."

static bool is_uri(const char *url)
{
    return text_starts_with(url, "postgresql://") || text_starts_with(url, "postgres://");
}

/* libpq takes a text that is neither a URI nor keyword=value as a database's name. */
static PQconninfoOption *parse(const char *url, char **complaint)
{
    if (is_uri(url) || strchr(url, '=') != NULL)
        return PQconninfoParse(url, complaint);
    PQconninfoOption *options = PQconninfoParse("", complaint);
    for (PQconninfoOption *option = options; option != NULL && option->keyword != NULL; option++)
        if (text_equal(option->keyword, "dbname"))
            option->val = memory_string(url);
    return options;
}

static const char *option_value(const PQconninfoOption *options, const char *keyword)
{
    for (; options != NULL && options->keyword != NULL; options++)
        if (text_equal(options->keyword, keyword) && options->val != NULL)
            return options->val;
    return "";
}

static bool is_secret(const PQconninfoOption *option)
{
    return option->dispchar[0] == '*' || text_starts_with(option->keyword, "scram_");
}

/* libpq ends the user and password at the first @, if no / comes before it. */
static const char *find_spill_in_uri(const char *url)
{
    const char *start = strstr(url, "://") + 3;
    const char *end = start + strcspn(start, "@/");
    const char *host = *end == '@' ? end + 1 : start;
    const char *query = strchr(start, '?');
    const char *password = query != NULL ? strstr(query, "password=") : NULL;
    if (password != NULL && password < host)
        return "it has an \"@\" among its parameters, and no \"/\" before them";
    if (host[strcspn(host, "@/?")] == '@')
        return "its host contains \"@\"";
    if (host[strcspn(host, "@?")] == '@')
        return "its database name contains \"@\"";
    return NULL;
}

/* An empty value or a wrong separator makes an option swallow the next. */
static bool has_swallowed_password(const PQconninfoOption *option)
{
    return option->val != NULL && !is_secret(option) && !text_equal(option->keyword, "options") &&
           strcasestr(option->val, "password=") != NULL;
}

/* A password with a bare @ or / parses, and spills into the host, port or database, which errors repeat. */
static const char *find_spill(const char *url, const PQconninfoOption *options)
{
    const char *port = option_value(options, "port");
    if (port[strspn(port, "0123456789, ")] != '\0')
        return "its port is not a number";
    if (!is_uri(url) && strchr(url, '=') == NULL && strchr(url, ':') != NULL)
        return "it does not start with postgresql://";
    if (strstr(option_value(options, "host"), "://") != NULL ||
        strstr(option_value(options, "dbname"), "://") != NULL)
        return "its host or database name is itself a URL";
    for (const PQconninfoOption *option = options; option != NULL && option->keyword != NULL; option++)
        if (has_swallowed_password(option))
            return "its password is not set apart from the option before it";
    return is_uri(url) ? find_spill_in_uri(url) : NULL;
}

/* libpq quotes the offending text, which may be a password. Only an option's name is safe to repeat. */
static void trim_complaint(const char *url, char *complaint)
{
    bool names_option = text_starts_with(complaint, "invalid URI query parameter") &&
                        strchr(url, '@') != NULL && strrchr(url, '@') < strchr(url, '?') &&
                        strstr(url, "password=") == NULL;
    size_t length = strcspn(complaint, names_option ? "\n" : "\"\n");
    while (length > 0 && strchr(": ", complaint[length - 1]) != NULL)
        length--;
    complaint[length] = '\0';
}

bool url_check(const char *url, struct error *err)
{
    char *complaint = NULL;
    PQconninfoOption *options = parse(url, &complaint);
    const char *wrong = url[0] == '\0' ? "it is empty" : find_spill(url, options);
    if (options == NULL && complaint != NULL) {
        trim_complaint(url, complaint);
        wrong = text_starts_with(complaint, "missing") ? "it is neither a URL nor keyword=value pairs"
                                                       : complaint;
    }
    bool ok = wrong == NULL;
    if (!ok) {
        error_set(err, ERROR_USAGE, "not a PostgreSQL URL: %s", wrong);
        error_hint(err, URL_HINT);
    }
    PQfreemem(complaint);
    PQconninfoFree(options);
    return ok;
}

char *url_label(const char *url)
{
    PQconninfoOption *options = parse(url, NULL);
    const char *user = option_value(options, "user");
    const char *port = option_value(options, "port");
    const char *service = option_value(options, "service");
    const char *host = option_value(options, "host");
    if (host[0] == '\0')
        host = service[0] != '\0' ? service : option_value(options, "hostaddr");
    char *label = memory_format("%s%s%s%s%s/%s", user, user[0] != '\0' ? "@" : "", host,
                                port[0] != '\0' ? ":" : "", port, option_value(options, "dbname"));
    PQconninfoFree(options);
    return label;
}

static void add_option(struct buffer *out, const char *keyword, const char *value)
{
    buffer_separate(out, " ");
    buffer_format(out, "%s='", keyword);
    for (const char *at = value; *at != '\0'; at++) {
        if (*at == '\'' || *at == '\\')
            buffer_add_byte(out, '\\');
        buffer_add_byte(out, *at);
    }
    buffer_add_byte(out, '\'');
}

char *url_without_password(const char *url)
{
    PQconninfoOption *options = parse(url, NULL);
    struct buffer out = {0};
    for (const PQconninfoOption *option = options; option != NULL && option->keyword != NULL; option++)
        if (option->val != NULL && !is_secret(option))
            add_option(&out, option->keyword, option->val);
    PQconninfoFree(options);
    char *stripped = memory_string(out.size > 0 ? buffer_text(&out) : "postgresql://");
    buffer_free(&out);
    return stripped;
}

/* Of two values for a keyword, the later counts. */
char *url_for_program(const char *url, PGconn *conn, const char *application_name, const char *settings)
{
    char *own = url_without_password(url);
    char *options = memory_format("%s %s", PQoptions(conn), settings);
    struct buffer out = {0};
    buffer_add_text(&out, is_uri(own) ? "" : own);
    add_option(&out, "host", PQhost(conn));
    add_option(&out, "hostaddr", PQhostaddr(conn));
    add_option(&out, "port", PQport(conn));
    add_option(&out, "target_session_attrs", "any");
    add_option(&out, "application_name", application_name);
    add_option(&out, "options", options);
    char *whole = memory_string(buffer_text(&out));
    buffer_free(&out);
    free(options);
    free(own);
    return whole;
}

bool url_has_password(const char *url)
{
    PQconninfoOption *options = parse(url, NULL);
    bool found = option_value(options, "password")[0] != '\0';
    PQconninfoFree(options);
    return found;
}

enum standby_wish url_standby_wish(const char *url)
{
    PQconninfoOption *options = parse(url, NULL);
    const char *attributes = option_value(options, "target_session_attrs");
    enum standby_wish wish = text_equal(attributes, "prefer-standby") ? STANDBY_PREFERRED
                             : text_equal(attributes, "standby") || text_equal(attributes, "read-only")
                                 ? STANDBY_REQUIRED
                                 : STANDBY_UNASKED;
    PQconninfoFree(options);
    return wish;
}

bool url_has_several_hosts(PGconn *conn)
{
    PQconninfoOption *options = PQconninfo(conn);
    bool has = strchr(option_value(options, "host"), ',') != NULL ||
               strchr(option_value(options, "hostaddr"), ',') != NULL;
    PQconninfoFree(options);
    return has;
}

/* Whether the list's first entry is that, or is left to a default. */
static bool may_start_with(const char *list, const char *entry)
{
    size_t length = strcspn(list, ",");
    return length == 0 || (length == strlen(entry) && text_starts_with(list, entry));
}

/* A single entry, such as one port, is for all hosts. */
static const char *without_first(const char *list)
{
    return strchr(list, ',') != NULL ? strchr(list, ',') + 1 : list;
}

bool url_hosts_after(PGconn *conn, struct arena *arena, struct url_hosts *rest)
{
    PQconninfoOption *options = PQconninfo(conn);
    struct url_hosts at = {arena_string(arena, option_value(options, "host")),
                           arena_string(arena, option_value(options, "hostaddr")),
                           arena_string(arena, option_value(options, "port"))};
    PQconninfoFree(options);
    for (;;) {
        const char *names = at.host[0] != '\0' ? at.host : at.hostaddr;
        if (strchr(names, ',') == NULL)
            return false;
        *rest =
            (struct url_hosts){without_first(at.host), without_first(at.hostaddr), without_first(at.port)};
        if (may_start_with(names, PQhost(conn)) && may_start_with(at.port, PQport(conn)))
            return true;
        at = *rest;
    }
}
