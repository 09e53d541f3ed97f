#include "subscriber/sinks/postgres/dump/contents.h"

#include "checkpoint/state.h"
#include "core/base/clock.h"
#include "core/pg/stamp.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/dump/large_objects.h"
#include "subscriber/sinks/postgres/dump/roles.h"
#include "subscriber/sinks/postgres/dump/survey.h"
#include "subscriber/sinks/postgres/tables.h"
#include "subscriber/sinks/postgres/target.h"

#include <stdlib.h>

#define CARRIED_FILE "carried.json"
#define LARGE_OBJECTS "large objects"
/* A target that has more rows in a table counts as having some of its own. */
#define MOST_COMPARED 100000

/* clang-format off */
static const char tables_query[] =
    "SELECT coalesce(json_agg(json_build_object('schema', nspname, 'table', relname, 'name', c.oid::regclass,"
    " 'is_extensions', e.oid IS NOT NULL, 'rows', concat_ws(' ', 'ONLY', c.oid::regclass, condition),"
    " 'may_read', has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid),"
    " 'columns', (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FROM pg_attribute"
    "  WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = '')) ORDER BY c.oid), '[]')"
    " FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
    " LEFT JOIN (SELECT unnest(extconfig), unnest(extcondition) FROM pg_extension) e(oid, condition) ON e.oid = c.oid"
    " WHERE relkind = 'r' AND " SQL_IS_USERS_SCHEMA
    " AND (e.oid IS NOT NULL OR relpersistence = 'u' AND " SQL_IS_OF_NO_EXTENSION("pg_class", "c.oid") ")";
/* clang-format on */

struct carrying {
    const struct contents_request *request;
    struct pg *source;
    struct target target;
    json_t *carried;
    struct findings *findings;
    struct arena arena;
};

static bool was_carried(const struct carrying *work, const char *name)
{
    return work->request->were_equal || flag_field(json_object_get(work->carried, "names"), name);
}

static bool note_carried(struct carrying *work, const char *name, struct error *err)
{
    if (was_carried(work, name))
        return true;
    json_object_set_new(json_object_get(work->carried, "names"), name, json_true());
    return state_save(work->request->folder, CARRIED_FILE, work->carried, err);
}

static void refuse_own(struct carrying *work, const char *what)
{
    struct error problem;
    error_set(&problem, ERROR_BLOCKING, "the target has %s of its own, which the source's would replace",
              what);
    error_hint(&problem, "Move them away on the target, or delete them there.");
    findings_add_problem(work->findings, "target", &problem, NULL);
}

/* Sets `may` unless a problem is found. */
static bool check_rights(struct carrying *work, bool *may, struct error *err)
{
    const struct contents_request *request = work->request;
    struct pg *target = work->target.pg;
    struct findings found = {0};
    json_t *roles = large_objects_roles(work->source, err);
    bool ok = roles != NULL && large_objects_check_rights(work->source, &found, err) &&
              large_objects_check_rights(target, &found, err) && pg_exec(target, err, "BEGIN") &&
              roles_bring(work->source, target, request->work == CONTENTS_COPY ? request->config->name : NULL,
                          roles, &found, err) &&
              pg_exec(target, err, request->work == CONTENTS_COPY ? "COMMIT" : "ROLLBACK");
    *may = ok && findings_pass(&found, err);
    findings_add_new(work->findings, &found);
    findings_free(&found);
    json_decref(roles);
    return ok;
}

static bool carry_large_objects(struct carrying *work, struct error *err)
{
    struct pg *target = work->target.pg;
    bool is_due = was_carried(work, LARGE_OBJECTS), has_own = false;
    if (!is_due && !pg_query_bool(work->source, "SELECT EXISTS (TABLE pg_largeobject_metadata)", NO_PARAMS,
                                  &is_due, err))
        return false;
    if (!is_due)
        return true;
    bool may;
    if (!check_rights(work, &may, err))
        return false;
    if (!may)
        return true;
    if (!was_carried(work, LARGE_OBJECTS) && !large_objects_find_own(work->source, target, &has_own, err))
        return false;
    if (has_own)
        refuse_own(work, LARGE_OBJECTS);
    return has_own || work->request->work != CONTENTS_COPY ||
           (note_carried(work, LARGE_OBJECTS, err) &&
            large_objects_carry(work->source, target, work->request->deadline_ms, err));
}

static bool has_own_rows(struct carrying *work, const json_t *table, bool *has, struct error *err)
{
    const char *digests = arena_format(&work->arena, "SELECT md5(ROW(%s)::text) FROM %s",
                                       text_field(table, "columns"), text_field(table, "rows"));
    json_t *present = pg_query_json(
        work->target.pg,
        arena_format(&work->arena, "SELECT to_json(ARRAY(%s LIMIT %d))", digests, MOST_COMPARED), NO_PARAMS,
        err);
    char *text = json_dumps(present, JSON_COMPACT);
    *has = json_array_size(present) > 0;
    bool ok =
        present != NULL &&
        (!*has || json_array_size(present) == MOST_COMPARED ||
         pg_query_bool(work->source,
                       arena_format(&work->arena,
                                    "SELECT EXISTS (SELECT json_array_elements_text($1) EXCEPT %s)", digests),
                       PARAMS(text), has, err));
    free(text);
    json_decref(present);
    return ok;
}

static bool copy_rows(struct carrying *work, const json_t *table, const struct target_table *there,
                      struct error *err)
{
    struct pg *pg = work->target.pg;
    const char *columns = text_field(table, "columns"), *rows = text_field(table, "rows");
    uint64_t count;
    if (!pg_exec(pg, err, "BEGIN; DELETE FROM %s; %sCOPY %s %s FROM STDIN", rows,
                 user_path_enter(&work->arena, there->path), there->quoted,
                 columns[0] != '\0' ? arena_format(&work->arena, "(%s)", columns) : "") ||
        !pg_copy_out(work->source,
                     arena_format(&work->arena, "COPY (SELECT %s FROM %s) TO STDOUT", columns, rows),
                     pg_copy_receiver(pg), err))
        return false;
    bool is_taken = pg_copy_end(pg, &count, err);
    if (!is_taken && !target_refuses_row(err))
        return false;
    if (!is_taken) {
        error_context(err, "the target refuses a row of %s", text_field(table, "name"));
        error_hint(err, "A copied row must pass a constraint that is NOT VALID too. Mend it on the source.");
        findings_add_problem(work->findings, "source", err, NULL);
    }
    return pg_exec(pg, err, is_taken && work->request->work == CONTENTS_COPY ? "COMMIT" : "ROLLBACK");
}

/* On a managed service, nobody may be able to grant a right on an extension's table. */
static void report_lack_of_rights(struct carrying *work, const json_t *table, const struct pg *pg)
{
    struct error found;
    error_set(&found, ERROR_BLOCKING,
              "the rows of %s cannot be carried over, for the role %s lacks a privilege on the %s",
              text_field(table, "name"), PQuser(pg->conn), pg->address.side);
    error_hint(&found, "Let it %s all of that table, past any row-level security.",
               pg == work->source ? "read" : "write");
    (flag_field(table, "is_extensions") ? findings_add_warning : findings_add_problem)(
        work->findings, pg->address.side, &found, NULL);
}

static bool is_selected(const struct contents_request *request, const json_t *table)
{
    const char *schema = text_field(table, "schema"), *name = text_field(table, "table");
    return flag_field(table, "is_extensions") ? !patterns_match(request->excluded, schema, name)
                                              : flag_field(request->unlogged, name_label(schema, name).text);
}

/* Before the first copy the target lacks it, and after a cutover it may be only the new database's. */
static bool carry_table(struct carrying *work, const json_t *table, const struct target_table *there,
                        struct error *err)
{
    const char *name = text_field(table, "name");
    bool is_due = was_carried(work, name) && !flag_field(table, "is_extensions"), has_own = false;
    if (there == NULL || !is_selected(work->request, table))
        return true;
    if (!flag_field(table, "may_read")) {
        report_lack_of_rights(work, table, work->source);
        return true;
    }
    if (!is_due && !pg_query_bool(work->source,
                                  arena_format(&work->arena, "SELECT EXISTS (SELECT FROM %s)",
                                               text_field(table, "rows")),
                                  NO_PARAMS, &is_due, err))
        return false;
    bool may_write = there->lacking_privileges[0] == '\0' && !there->has_row_security;
    if (is_due && !may_write)
        report_lack_of_rights(work, table, work->target.pg);
    if (!may_write || !(is_due || was_carried(work, name)))
        return true;
    if (!was_carried(work, name) && !has_own_rows(work, table, &has_own, err))
        return false;
    if (has_own)
        refuse_own(work, arena_format(&work->arena, "rows in %s", name));
    return has_own || work->request->work == CONTENTS_CHECK ||
           ((work->request->work != CONTENTS_COPY || note_carried(work, name, err)) &&
            copy_rows(work, table, there, err));
}

static bool carry_tables(struct carrying *work, struct error *err)
{
    struct target_tables present = {0};
    json_t *tables = pg_query_json(work->source, tables_query, NO_PARAMS, err);
    json_t *names = json_array();
    size_t i;
    json_t *table;
    json_array_foreach (tables, i, table)
        json_array_append_new(names, tables_name(text_field(table, "name"),
                                                 &(struct placement){.schema = text_field(table, "schema"),
                                                                     .name = text_field(table, "table")}));
    bool ok = tables != NULL &&
              (json_array_size(tables) == 0 ||
               tables_load(work->target.pg, work->request->config, json_incref(names), &present, err));
    for (i = 0; ok && i < json_array_size(tables); i++) {
        table = json_array_get(tables, i);
        if (!(ok = carry_table(work, table, tables_find(&present, text_field(table, "name")), err)))
            error_context(err, "cannot carry the rows of %s over", text_field(table, "name"));
    }
    json_decref(names);
    json_decref(tables);
    tables_free(&present);
    return ok;
}

static bool limit_time(const struct carrying *work, struct pg *pg, struct error *err)
{
    int64_t left_ms = work->request->deadline_ms - clock_steady_ms();
    return left_ms > INT32_MAX ||
           pg_exec(pg, err, "SET statement_timeout = %lld", (long long)GREATER(left_ms, 1));
}

bool contents_carry(const struct contents_request *request, struct findings *findings, struct error *err)
{
    struct carrying work = {request, .findings = findings};
    bool ok = state_load(request->folder, CARRIED_FILE, &work.carried, err) &&
              (work.source = survey_open_source(request->config, request->stop, err)) != NULL &&
              target_open(&work.target, request->config, request->stop, err) &&
              limit_time(&work, work.source, err) && limit_time(&work, work.target.pg, err);
    if (work.carried == NULL)
        work.carried = json_pack("{s{}}", "names");
    if (ok && !(ok = carry_large_objects(&work, err)))
        error_context(err, "cannot carry the large objects over");
    ok = ok && carry_tables(&work, err);
    json_decref(work.carried);
    target_close(&work.target);
    pg_close(work.source);
    arena_free(&work.arena);
    return ok;
}
