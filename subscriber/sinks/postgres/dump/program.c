#include "subscriber/sinks/postgres/dump/program.h"

#include "core/base/child.h"
#include "core/pg/give_way.h"
#include "core/pg/password.h"
#include "core/pg/url.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#define PROGRAM "pg_dump"
/* So that both servers print constants alike. */
#define SETTINGS                                                                                             \
    "-c standard_conforming_strings=on -c TimeZone=UTC -c bytea_output=hex -c lc_monetary=C"                 \
    " -c quote_all_identifiers=off"

static bool run(const char *const *words, const char *const *environment, const struct stop *stop,
                struct buffer *output, struct error *err)
{
    struct launch launch = {
        PROGRAM, PROGRAM, words, .end_signal = SIGKILL, .environment = environment, .has_results = true};
    struct child *child = child_start(&launch, err);
    bool ok = child != NULL && child_finish(child, stop, err) && child_read_results(child, output, err);
    child_close(child);
    return ok;
}

bool program_check(int version, const struct stop *stop, struct error *err)
{
    struct buffer banner = {0};
    bool ok = run(WORDS(PROGRAM, "--version"), NULL, stop, &banner, err);
    const char *text = buffer_text(&banner);
    long major = strtol(text + strcspn(text, "0123456789"), NULL, 10);
    if (ok && major < version / 10000) {
        error_set(err, ERROR_BLOCKING, "the pg_dump on the PATH is of PostgreSQL %ld, which is too old",
                  major);
        ok = false;
    }
    if (!ok && err->kind == ERROR_BLOCKING)
        error_hint(
            err,
            "\"schema: full\" needs the pg_dump of PostgreSQL %d or later. Install it, and start Runnel with its folder first on the PATH.",
            version / 10000);
    buffer_free(&banner);
    return ok;
}

static const char *const *words_for(const struct pg *pg, const char *role, const char *snapshot,
                                    json_t *left_out, struct arena *arena)
{
    static const char *const always[] = {PROGRAM,
                                         "--schema-only",
                                         "--verbose",
                                         "--no-password",
                                         "--encoding=UTF8",
                                         "--no-publications",
                                         "--no-subscriptions",
                                         "--no-tablespaces",
                                         "--exclude-schema=runnel",
                                         "--exclude-schema=_timescaledb_*",
                                         "--exclude-table=*._hyper_[0-9]+_[0-9]+_chunk*",
                                         "--lock-wait-timeout=5000"};
    size_t count = COUNT_OF(always);
    const char **words =
        (const char **)arena_zeroed(arena, (count + json_object_size(left_out) + 4) * sizeof *words);
    memcpy((void *)words, (const void *)always, sizeof always);
    const char *name =
        pg->address.gives_way ? GIVE_WAY_DUMP_NAME : PQparameterStatus(pg->conn, "application_name");
    char *url = url_for_program(pg->address.url, pg->conn, name, SETTINGS);
    words[count++] = arena_format(arena, "--dbname=%s", url);
    words[count++] = arena_format(arena, "--role=%s", role);
    free(url);
    if (snapshot[0] != '\0')
        words[count++] = arena_format(arena, "--snapshot=%s", snapshot);
    const char *table;
    json_t *unused;
    json_object_foreach (left_out, table, unused)
        words[count++] = arena_format(arena, "--exclude-table=%s", table);
    return words;
}

/* Other users can read a process's arguments, but not its environment. */
static const char *const *environment_for(const char *password, struct arena *arena)
{
    size_t count = 0;
    while (environ[count] != NULL)
        count++;
    const char **variables = (const char **)arena_zeroed(arena, (count + 3) * sizeof *variables);
    const char **next = variables;
    *next++ = "LC_ALL=C";
    if (password[0] != '\0')
        *next++ = arena_format(arena, "PGPASSWORD=%s", password);
    for (size_t i = 0; i < count; i++)
        if (!text_starts_with(environ[i], "PGPASSWORD=") && !text_starts_with(environ[i], "LC_ALL="))
            *next++ = environ[i];
    return variables;
}

static void explain(const struct pg *pg, struct error *err)
{
    const char *cause = strstr(err->detail, "error: ");
    if (cause != NULL)
        memmove(err->detail, cause, strlen(cause) + 1);
    error_context(err, "cannot read the %s's schema", pg->address.side);
    err->kind = ERROR_RETRY;
}

bool program_dump(struct pg *pg, const char *snapshot, json_t *left_out, struct script *script,
                  struct error *err)
{
    /* A cutover's fence gives new sessions another. */
    char *role = pg_query_text(pg, "SELECT current_user", NO_PARAMS, err);
    char *password = NULL;
    if (role == NULL || !password_fetch(&pg->address, pg->stop, &password, err)) {
        free(role);
        return false;
    }
    struct arena arena = {0};
    struct buffer output = {0};
    give_way_set_busy(pg, true);
    bool ok =
        run(words_for(pg, role, snapshot, left_out, &arena),
            environment_for(password != NULL ? password : PQpass(pg->conn), &arena), pg->stop, &output, err);
    give_way_set_busy(pg, false);
    free(password);
    free(role);
    if (!ok && err->kind == ERROR_BLOCKING)
        explain(pg, err);
    if (ok && !script_parse(script, buffer_text(&output))) {
        error_set(err, ERROR_BLOCKING, "pg_dump's output for the %s ends within a statement",
                  pg->address.side);
        error_hint(err, "Check that the pg_dump on the PATH is PostgreSQL's own.");
        ok = false;
    }
    buffer_free(&output);
    arena_free(&arena);
    return ok;
}
