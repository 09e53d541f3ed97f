#include "publisher/catalog/publications.h"

#include "core/pg/quote.h"
#include "core/pg/user_path.h"
#include "publisher/catalog/batches.h"
#include "publisher/catalog/refusals.h"
#include "publisher/catalog/timescale.h"

#define INSERTS_OPTIONS "publish = 'insert, truncate', publish_via_partition_root = false"
#define UPDATES_OPTIONS "publish = 'update, delete', publish_via_partition_root = false"
/* Keeps writes out while a table is published on a server that is not fixed. */
#define GUARD "SET LOCAL lock_timeout = 200; LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE;"

/* The heartbeat that follows brings it to the disk. */
#define UNTIL_HEARTBEAT "SET LOCAL synchronous_commit = off;"

/* The last column is whether someone has given it a row filter or a column list, which 14 does not have. */
static const char state_query[] =
    "SELECT p.pubname, r.prrelid, n.nspname, c.relname, jsonb_strip_nulls(to_jsonb(r)) ?| '{prqual,prattrs}'"
    " FROM pg_publication p"
    " JOIN pg_publication_rel r ON r.prpubid = p.oid JOIN pg_class c ON c.oid = r.prrelid"
    " JOIN pg_namespace n ON n.oid = c.relnamespace WHERE p.pubname IN ($1, $2) ORDER BY p.pubname DESC";

static const char keyless_query[] =
    "SELECT DISTINCT r.prrelid::regclass FROM pg_class c, unnest(ARRAY[c.oid, pg_partition_root(c.oid)::oid]) named,"
    " pg_publication_rel r WHERE c.relkind = 'r' AND c.relpersistence = 'p' AND c.relreplident <> 'f' AND r.prrelid = named"
    " AND r.prpubid = (SELECT oid FROM pg_publication WHERE pubname = $1)"
    " AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indimmediate"
    "  AND CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)";

static const char schemas_query[] =
    "SELECT n.nspname FROM pg_publication p JOIN pg_publication_namespace e ON e.pnpubid = p.oid"
    " JOIN pg_namespace n ON n.oid = e.pnnspid WHERE p.pubname = $1";

static const char options_query[] =
    "SELECT bool_and(NOT pubviaroot AND pubinsert = (pubname = $1) AND pubtruncate = pubinsert"
    " AND pubupdate <> pubinsert AND pubdelete = pubupdate AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's')"
    " FROM pg_publication p WHERE pubname IN ($1, $2)";

bool publications_server_is_fixed(int version)
{
    static const int first_fixed_minor[] = {18, 13, 9, 5}; /* of 14 to 17 */
    int major = version / 10000;
    return major > 17 || (major >= 14 && version % 10000 >= first_fixed_minor[major - 14]);
}

static const char *generated_option(const struct pg *pg)
{
    return pg->version >= 180000 ? ", publish_generated_columns = stored" : "";
}

bool publications_drop(struct pg *pg, const struct source_names *names, struct error *err)
{
    return pg_define_plainly(pg, err, "DROP PUBLICATION IF EXISTS \"%s\", \"%s\"", names->inserts,
                             names->updates);
}

bool publications_create(struct pg *pg, const struct source_names *names, struct error *err)
{
    return publications_drop(pg, names, err) &&
           pg_define_plainly(pg, err,
                             "CREATE PUBLICATION \"%s\" WITH (" INSERTS_OPTIONS "%s);"
                             "CREATE PUBLICATION \"%s\" WITH (" UPDATES_OPTIONS "%s)",
                             names->inserts, generated_option(pg), names->updates, generated_option(pg));
}

static bool restore_options(struct pg *pg, const struct source_names *names, bool *altered, struct error *err)
{
    bool intact;
    if (!pg_query_bool(pg, options_query, PARAMS(names->inserts, names->updates), &intact, err))
        return false;
    *altered |= !intact;
    return intact ||
           pg_define_plainly(pg, err,
                             "ALTER PUBLICATION \"%s\" SET (" INSERTS_OPTIONS "%s);"
                             "ALTER PUBLICATION \"%s\" SET (" UPDATES_OPTIONS "%s)",
                             names->inserts, generated_option(pg), names->updates, generated_option(pg));
}

/* A new partition inherits a primary key, but not REPLICA IDENTITY FULL. So only a root with such a key may
 * vouch for leaves that do not exist yet. */
static bool root_covers_updates(json_t *members, const json_t *root)
{
    const char *oid;
    json_t *member;
    json_object_foreach (members, oid, member)
        if (member_is_leaf(member) && !flag_field(member, "has_identity"))
            return false;
    return text_equal(text_field(root, "kind"), "p") && flag_field(root, "has_primary_key");
}

/* Adds to the two objects, by oid, the members that each publication should name. */
static void want_table(json_t *table, json_t *inserts, json_t *updates)
{
    if (flag_field(table, "is_held_back"))
        return;
    json_t *members = json_object_get(table, "members");
    json_t *root = table_root(table);
    bool is_partitioned = text_equal(text_field(root, "kind"), "p");
    bool by_root = root_covers_updates(members, root);
    const char *oid;
    json_t *member;
    json_object_foreach (members, oid, member) {
        if (is_partitioned
                ? member == root
                : (member_is_leaf(member) || member_is_batches(member)) && !flag_field(member, "by_schema"))
            json_object_set(inserts, oid, member);
        if (flag_field(table, "only_grows"))
            continue;
        if (by_root ? member == root
                    : (member_is_leaf(member) || flag_field(member, "wants_updates")) &&
                          flag_field(member, "has_identity"))
            json_object_set(updates, oid, member);
    }
}

struct alignment {
    struct pg *pg;
    const struct publishing *publishing;
    json_t *new_tables;
    bool altered;
    struct findings *failures;
    bool is_outdated;
};

/* The name is gone, with its schema perhaps, or has passed to a table that is or is not published already. */
static bool is_of_outdated_name(const struct error *err)
{
    return error_is_sqlstate(err, "42P01") || error_is_sqlstate(err, "3F000") ||
           error_is_sqlstate(err, "42710") || error_is_sqlstate(err, "42704");
}

/* Fails as for an unknown table if the name has passed to another, which only a later catalog can judge. */
#define CHECK_OID                                                                                            \
    "; " SET_OWN_PATH                                                                                        \
    "; SELECT ('taken_by_' || oid)::regclass FROM pg_class WHERE oid = %s::regclass AND oid <> %s"

/* Adds the table that has this oid, or drops the table if that is NULL. */
static bool alter(struct alignment *work, const char *publication, const char *oid, const char *schema,
                  const char *name, struct error *err)
{
    bool add = oid != NULL;
    struct pg *pg = work->pg;
    struct arena arena = {0};
    const char *table = quote_qualified(&arena, schema, name);
    const char *guard =
        add && !publications_server_is_fixed(pg->version) ? arena_format(&arena, GUARD, table) : "";
    const char *check = add ? arena_format(&arena, CHECK_OID, quote_literal(&arena, table), oid) : "";
    const char *statement = arena_format(&arena, "%sALTER PUBLICATION \"%s\" %s TABLE ONLY %s%s", guard,
                                         publication, add ? "ADD" : "DROP", table, check);
    struct label label = name_label(schema, name);
    const json_t *chosen = add && text_equal(publication, work->publishing->names->inserts)
                               ? json_object_get(work->new_tables, label.text)
                               : NULL;
    bool ok = chosen != NULL ? new_tables_publish(pg, work->publishing, chosen, statement, err)
                             : pg_define_plainly(pg, err, UNTIL_HEARTBEAT "%s", statement);
    work->altered |= ok;
    if (!ok && err->sqlstate[0] != '\0' && PQstatus(pg->conn) == CONNECTION_OK) {
        work->is_outdated |= is_of_outdated_name(err);
        error_context(err, "cannot %s %s", add ? "publish" : "stop publishing", label.text);
        error_table(err, label.text);
        if (error_is_sqlstate(err, "42501"))
            error_hint(err, "Make %s a member of the role that owns the table, or exclude the table.",
                       PQuser(pg->conn));
        findings_add_problem(work->failures, "source", err, NULL);
        ok = true;
    }
    arena_free(&arena);
    return ok;
}

/* New tables come last, so that all their parts are published once their first rows are read. */
static bool add_all(struct alignment *work, const char *publication, json_t *members, struct error *err)
{
    const char *oid;
    json_t *member;
    for (int are_new = 0; are_new < 2; are_new++)
        json_object_foreach (members, oid, member)
            if ((json_object_get(work->new_tables, member_label(member).text) != NULL) == are_new &&
                !alter(work, publication, oid, text_field(member, "schema"), text_field(member, "name"), err))
                return false;
    return true;
}

/* `guard` is the statements that must come first in its transaction. */
static bool alter_schema(struct alignment *work, const char *publication, bool add, const char *schema,
                         const char *guard, struct error *err)
{
    struct arena arena = {0};
    bool ok = pg_define_plainly(work->pg, err, "%sALTER PUBLICATION \"%s\" %s TABLES IN SCHEMA %s", guard,
                                publication, add ? "ADD" : "DROP", quote_name(&arena, schema));
    arena_free(&arena);
    work->altered |= ok;
    if (ok || err->sqlstate[0] == '\0' || PQstatus(work->pg->conn) != CONNECTION_OK)
        return ok;
    error_context(err, "cannot %s the chunks in the schema %s", add ? "publish" : "stop publishing", schema);
    findings_add_problem(work->failures, "source", err, NULL);
    return true;
}

/* The chunk schemas that the publication for inserts should name, each with the guard for adding it. */
static json_t *want_schemas(const struct pg *pg, json_t *catalog)
{
    struct arena arena = {0};
    json_t *schemas = json_object();
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(catalog, "tables"), label, table) {
        if (!flag_field(table, "wants_schema"))
            continue;
        const char *schema = text_field(table, "chunk_schema");
        const char *guard = publications_server_is_fixed(pg->version)
                                ? ""
                                : arena_format(&arena, "%s" GUARD, text_field(schemas, schema),
                                               quote_qualified(&arena, text_field(table, "schema"),
                                                               text_field(table, "name")));
        json_object_set_new(schemas, schema, text_to_json(guard));
    }
    arena_free(&arena);
    return schemas;
}

static bool align_schemas(struct alignment *work, const char *publication, json_t *catalog, struct error *err)
{
    if (work->pg->version < 150000)
        return true;
    PGresult *state = pg_query(work->pg, schemas_query, PARAMS(publication), err);
    json_t *wanted = want_schemas(work->pg, catalog);
    bool ok = state != NULL;
    for (int row = 0; ok && row < PQntuples(state); row++)
        if (json_object_del(wanted, PQgetvalue(state, row, 0)) != 0)
            ok = alter_schema(work, publication, false, PQgetvalue(state, row, 0), "", err);
    const char *schema;
    json_t *guard;
    json_object_foreach (wanted, schema, guard)
        ok = ok && alter_schema(work, publication, true, schema, json_string_value(guard), err);
    json_decref(wanted);
    PQclear(state);
    return ok;
}

bool publications_align(struct pg *pg, const struct publishing *publishing, enum alignment_outcome *outcome,
                        struct findings *failures, struct error *err)
{
    const struct source_names *names = publishing->names;
    json_t *catalog = publishing->catalog;
    PGresult *state = pg_query(pg, state_query, PARAMS(names->inserts, names->updates), err);
    if (state == NULL)
        return false;
    struct alignment work = {pg, publishing, new_tables_choose(publishing), .failures = failures};
    json_t *inserts = json_object();
    json_t *updates = json_object();
    const char *label;
    json_t *table;
    json_object_foreach (json_object_get(catalog, "tables"), label, table)
        want_table(table, inserts, updates);
    /* Removals come first: the application's updates may be failing on a table that lost its key. */
    bool ok = true;
    for (int row = 0; ok && row < PQntuples(state); row++) {
        const char *publication = PQgetvalue(state, row, 0);
        if (pg_bool(state, row, 4) ||
            json_object_del(text_equal(publication, names->inserts) ? inserts : updates,
                            PQgetvalue(state, row, 1)) != 0)
            ok = alter(&work, publication, NULL, PQgetvalue(state, row, 2), PQgetvalue(state, row, 3), err);
    }
    ok = ok && restore_options(pg, names, &work.altered, err) &&
         align_schemas(&work, names->inserts, catalog, err) && add_all(&work, names->updates, updates, err) &&
         add_all(&work, names->inserts, inserts, err);
    *outcome = work.is_outdated ? ALIGNMENT_OUTDATED
               : work.altered   ? ALIGNMENT_ALTERED
                                : ALIGNMENT_NOT_NEEDED;
    refusals_report(catalog, failures);
    json_decref(work.new_tables);
    json_decref(updates);
    json_decref(inserts);
    PQclear(state);
    return ok;
}

bool publications_drop_keyless(struct pg *pg, const struct source_names *names, struct error *err)
{
    PGresult *tables = pg_query(pg, keyless_query, PARAMS(names->updates), err);
    bool ok = tables != NULL;
    for (int row = 0; ok && row < PQntuples(tables); row++) {
        const char *table = PQgetvalue(tables, row, 0);
        ok = pg_define_plainly(pg, err,
                               "SET LOCAL lock_timeout = 200; SET LOCAL synchronous_commit = local;"
                               "ALTER PUBLICATION \"%s\" DROP TABLE ONLY %s",
                               names->updates, table);
        if (!ok)
            error_context(err, "%s has lost its key, and its updates fail while they are published", table);
    }
    PQclear(tables);
    return ok;
}

bool publications_warn_insert_only(json_t *table, struct findings *findings)
{
    bool wants_identity = flag_field(table, "wants_identity");
    /* It gets one just before it is first published. */
    if (flag_field(table, "only_grows") ||
        (wants_identity && number_field(table_root(table), "inserts") == 0))
        return false;
    bool any = false;
    const char *oid;
    json_t *member;
    json_object_foreach (json_object_get(table, "members"), oid, member) {
        if (!member_is_leaf(member) || flag_field(member, "has_identity"))
            continue;
        /* The root comes first, and the statement that mends it mends its chunks too. */
        if (any && table_is_hypertable(table))
            break;
        any = true;
        struct label label = member_label(member);
        struct arena arena = {0};
        struct error err;
        error_set(&err, ERROR_BLOCKING,
                  "%s has no usable replica identity, so it is published for inserts only", label.text);
        error_detail(
            &err,
            "Its updates and deletes keep working on the source, but send no event. So the table pays in "
            "scans: it is compared whole from time to time, and for each wait. A deferrable key, or an "
            "identity with a generated column that this server cannot publish, does not count.");
        error_table(&err, label.text);
        const char *fix =
            arena_format(&arena, "ALTER TABLE %s REPLICA IDENTITY FULL;",
                         quote_qualified(&arena, text_field(member, "schema"), text_field(member, "name")));
        if (wants_identity)
            error_hint(&err,
                       "Runnel sets REPLICA IDENTITY FULL on it once no long transaction is "
                       "using the table. Or run on the source: %s",
                       fix);
        else
            error_hint(&err,
                       "Set \"replica_identity: full\" to pay in WAL instead, or \"operations: [insert]\" "
                       "if the table only grows. Or run on the source: %s",
                       fix);
        findings_add_warning(findings, "source", &err, fix);
        arena_free(&arena);
    }
    return any;
}
