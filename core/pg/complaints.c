#include "core/pg/complaints.h"

#include "core/base/buffer.h"
#include "core/base/text.h"
#include "core/pg/url.h"

#include <stdlib.h>

#define SQLSTATE_LENGTH 5
#define AFTER_SEVERITY ":  "

void complaints_flatten(char *text)
{
    char *out = text;
    for (const char *at = text; *at != '\0'; at++) {
        bool blank = *at == '\n' || *at == '\t' || *at == ' ';
        if (!blank)
            *out++ = *at;
        else if (out > text && out[-1] != ' ')
            *out++ = ' ';
    }
    out[out > text && out[-1] == ' ' ? -1 : 0] = '\0';
}

/* Adds the line without the SQLSTATE that follows a severity, and keeps that. */
static void add_line(struct buffer *out, const char *line, size_t length, char sqlstate[SQLSTATE_LENGTH + 1])
{
    const char *code = strstr(line, AFTER_SEVERITY);
    code = code != NULL && code < line + length ? code + strlen(AFTER_SEVERITY) : NULL;
    if (code == NULL || strspn(code, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") != SQLSTATE_LENGTH ||
        !text_starts_with(code + SQLSTATE_LENGTH, ": ")) {
        buffer_add(out, (struct bytes){line, length});
        return;
    }
    text_copy(sqlstate, SQLSTATE_LENGTH + 1, code);
    const char *rest = code + SQLSTATE_LENGTH + 1;
    buffer_add(out, (struct bytes){line, (size_t)(code - line)});
    buffer_add(out, (struct bytes){rest, length - (size_t)(rest - line)});
}

static const char *hint_for(const char *sqlstate, const char *message, enum pg_protocol protocol)
{
    /* The words are libpq's own, or names that no translation changes. */
    static const struct {
        const char *sqlstate;
        const char *words;
        const char *hint;
    } hints[] = {
        {"28P01", "",
         "Check the user and the password. It may also come from PGPASSWORD, ~/.pgpass or \"password_command\"."},
        {"", "no password supplied",
         "Give the password in the URL, PGPASSWORD, ~/.pgpass or \"password_command\"."},
        {"28000", "pg_hba.conf",
         "Allow this user and address in the server's pg_hba.conf, then reload the server."},
        {"28000", "",
         "Correct the user in the URL and its credentials, or create it with CREATE ROLE ... LOGIN."},
        {"42501", "CONNECT", "Run GRANT CONNECT ON DATABASE for this user."},
        {TOO_MANY_CONNECTIONS, "max_wal_senders",
         "Raise max_wal_senders, with ALTER SYSTEM or among a managed service's parameters, then restart the server."},
        {TOO_MANY_CONNECTIONS, "",
         "Close some connections, or raise the limit of the server, the database or the role."},
        {"3D000", "", "Correct the database's name in the URL, or create it with CREATE DATABASE."},
        {"", "unsupported startup parameter",
         "That is a connection pooler. Give the URL of a direct connection."},
        {"", "not in hot standby",
         "None of the URL's hosts answers as a standby. Start it, or take target_session_attrs out of the URL."},
        {"", "hot standby",
         "Name the primary in the URL, or list every host: postgresql://db1,db2/database. To read a standby, add target_session_attrs=standby to a source's URL."},
        {"", "translate host name", "Correct the host's name in the URL."},
    };
    for (size_t i = 0; i < COUNT_OF(hints); i++)
        if (text_starts_with(sqlstate, hints[i].sqlstate) && strstr(message, hints[i].words) != NULL)
            return hints[i].hint;
    return protocol == PG_REPLICATION && text_equal(sqlstate, "42501")
               ? "Let this user replicate, as \"runnel check\" says."
               : "Check the host and port in the URL, and that the server is running and accepts connections.";
}

void complaints_explain(const struct pg_address *address, enum pg_protocol protocol, const char *complaints,
                        struct error *err)
{
    char sqlstate[SQLSTATE_LENGTH + 1] = "";
    struct buffer text = {0};
    for (size_t length; *complaints != '\0'; complaints += length) {
        length = strcspn(complaints, "\n");
        length += complaints[length] == '\n';
        if (!text_starts_with(complaints, "LOCATION:"))
            add_line(&text, complaints, length, sqlstate);
    }
    char *label = url_label(address->url);
    error_set(err, ERROR_RETRY, "cannot connect to the %s (%s): %s", address->side, label,
              buffer_text(&text));
    complaints_flatten(err->message);
    error_hint(err, "%s", hint_for(sqlstate, buffer_text(&text), protocol));
    if (text_starts_with(sqlstate, "28") || text_equal(sqlstate, TOO_MANY_CONNECTIONS))
        text_copy(err->sqlstate, sizeof err->sqlstate, sqlstate);
    free(label);
    buffer_free(&text);
}
