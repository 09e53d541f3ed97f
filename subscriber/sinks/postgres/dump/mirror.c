#include "subscriber/sinks/postgres/dump/mirror.h"

#include "core/base/crash.h"
#include "core/base/log.h"
#include "core/base/thread.h"
#include "core/pg/user_path.h"
#include "subscriber/sinks/postgres/dump/database.h"
#include "subscriber/sinks/postgres/dump/program.h"

#include <stdlib.h>
#include <xxhash.h>

#define LOCK_KEY "(('x' || left(md5('runnel objects ' || $1), 16))::bit(64)::int8)"
#define LOCK_ATTEMPTS 5

static const char save_statement[] =
    "INSERT INTO runnel.objects SELECT $1, key, value ->> 'origin', value ->> 'source_digest', value ->> 'target_digest'"
    " FROM json_each($2) ON CONFLICT (subscription, key) DO UPDATE SET origin = excluded.origin,"
    " source_digest = excluded.source_digest, target_digest = excluded.target_digest";

bool mirror_open(struct mirror *mirror, const struct target *target, struct target_state *state,
                 const struct snapshot *snapshot, struct error *err)
{
    const struct subscription_config *config = state->config;
    struct pg_address source = survey_source_address(config);
    *mirror =
        (struct mirror){target, state, .done = json_object(), .given_up = json_object(), .is_outdated = true};
    return pg_run(target->pg, "SELECT pg_advisory_lock" LOCK_KEY, PARAMS(config->name), err) &&
           (mirror->database = survey_name_database(target->pg, err)) != NULL &&
           (mirror->source_pg =
                (snapshot != NULL ? pg_open_at(&source, &snapshot->place, PG_SQL, target->pg->stop, err)
                                  : pg_open(&source, PG_SQL, target->pg->stop, err))) != NULL;
}

void mirror_close(struct mirror *mirror)
{
    struct error ignored; /* the lock goes with a connection that has failed */
    bool is_in_transaction =
        mirror->target != NULL && (PQtransactionStatus(mirror->target->pg->conn) == PQTRANS_INTRANS ||
                                   PQtransactionStatus(mirror->target->pg->conn) == PQTRANS_INERROR);
    if (is_in_transaction) /* after a failure, and the caller may go on with the connection */
        (void)!pg_exec(mirror->target->pg, &ignored, "ROLLBACK");
    if (mirror->target != NULL && pg_is_idle(mirror->target->pg))
        (void)!pg_run(mirror->target->pg, "SELECT pg_advisory_unlock" LOCK_KEY,
                      PARAMS(mirror->state->config->name), &ignored);
    pg_close(mirror->source_pg);
    free(mirror->database);
    survey_free(&mirror->source);
    survey_free(&mirror->there);
    json_decref(mirror->records);
    json_decref(mirror->done);
    json_decref(mirror->given_up);
    arena_free(&mirror->arena);
}

json_t *mirror_published(const struct target_state *state, const struct schema *schema)
{
    json_t *labels = json_object();
    for (size_t i = 0; schema != NULL && i < schema->table_count; i++)
        json_object_set_new(labels, schema->tables[i].label, json_true());
    if (schema == NULL)
        EACH_RECORD (state, table)
            json_object_set_new(labels, table->base.label, json_true());
    return labels;
}

static bool begin_survey(const struct target *target, struct survey *survey, struct pg *source,
                         const char *export_name, json_t *labels, struct error *err)
{
    bool ok = program_check(GREATER(source->version, target->pg->version), source->stop, err) &&
              survey_begin_source(survey, source, export_name, labels, err);
    json_decref(labels);
    return ok;
}

bool mirror_survey(const struct target *target, const char *database, struct survey *survey,
                   struct pg *source, const char *export_name, json_t *labels, struct error *err)
{
    return begin_survey(target, survey, source, export_name, labels, err) &&
           survey_finish(survey, source, export_name, database, err);
}

struct source_look {
    struct mirror *mirror;
    const char *export_name;
    bool ok;
    struct error err;
};

static void finish_source(void *argument)
{
    struct source_look *look = argument;
    struct mirror *mirror = look->mirror;
    look->ok =
        survey_finish(&mirror->source, mirror->source_pg, look->export_name, mirror->database, &look->err);
}

bool mirror_look_at_both(struct mirror *mirror, const struct snapshot *snapshot, struct error *err)
{
    struct source_look look = {mirror, .export_name = snapshot != NULL ? snapshot->export_name : ""};
    if (!begin_survey(mirror->target, &mirror->source, mirror->source_pg, look.export_name,
                      mirror_published(mirror->state, snapshot != NULL ? snapshot->schema : NULL), err))
        return false;
    pthread_t thread = thread_start("survey", finish_source, &look);
    struct pg *pg = mirror->target->pg;
    mirror->is_outdated = !mirror_look(mirror, err);
    bool ok = !mirror->is_outdated ||
              (err->kind == ERROR_BLOCKING && (pg_is_idle(pg) || pg_exec(pg, err, "ROLLBACK")));
    thread_join(thread);
    if (!look.ok)
        *err = look.err;
    return ok && look.ok;
}

/* The target's tables that the source still has, perhaps under another name, but does not publish. */
static json_t *find_let_go(const struct mirror *mirror, struct error *err)
{
    char *left_out = json_dumps(mirror->source.left_out, JSON_COMPACT);
    json_t *names = pg_query_json(
        mirror->target->pg,
        "SELECT json_object_agg(target_oid::regclass::text, true) FROM runnel.tables WHERE subscription = $1"
        " AND source #>> '{columns,source_id}' = $2 AND source #>> '{columns,oid}' IN (SELECT value FROM json_each_text($3))",
        PARAMS(mirror->state->config->name, pg_number((int64_t)mirror->source.database_id).text, left_out),
        err);
    free(left_out);
    return names;
}

/* The database's own entries have its name in their statements, so they are compared only as texts. */
static struct short_text digest(const struct dump_entry *entry)
{
    struct short_text text = {""};
    const char *form = entry == NULL ? NULL : entry_is(entry, DATABASE_TYPES) ? entry->owner : entry->sql;
    if (form != NULL)
        text_format(text.text, sizeof text.text, "%016llx",
                    (unsigned long long)XXH3_64bits(form, strlen(form)));
    return text;
}

static json_t *record_of(const struct mirror *mirror, const struct dump_entry *entry,
                         const struct dump_entry *there)
{
    json_t *origin = json_sprintf("%llu/%u/%s", (unsigned long long)mirror->source.database_id, entry->oid,
                                  there != NULL ? there->identity : "");
    return json_pack("{ss ss so ss ss}", "subscription", mirror->state->config->name, "key", entry->key,
                     "origin", origin, "source_digest", digest(entry).text, "target_digest",
                     digest(there).text);
}

bool mirror_adopt(struct pg *pg, const char *subscription, json_t *records, struct error *err)
{
    char *text = json_dumps(records, JSON_COMPACT);
    bool ok = pg_run(pg, save_statement, PARAMS(subscription, text), err);
    free(text);
    return ok;
}

/* Takes over the records. */
static bool save(const struct mirror *mirror, struct pg *pg, json_t *records, struct error *err)
{
    bool ok = mirror_adopt(pg, mirror->state->config->name, records, err);
    json_decref(records);
    return ok;
}

json_t *mirror_reverse(const struct mirror *mirror)
{
    json_t *records = json_object();
    SCRIPT_EACH(&mirror->there.script, there)
    {
        const struct dump_entry *entry = script_find(&mirror->source.script, there->key);
        json_t *origin = json_sprintf("%llu/%u/%s", (unsigned long long)mirror->there.database_id, there->oid,
                                      entry != NULL ? entry->identity : "");
        json_object_set_new(records, there->key,
                            json_pack("{so ss ss}", "origin", origin, "source_digest", digest(there).text,
                                      "target_digest", entry != NULL ? digest(entry).text : STAYS_AWAY));
    }
    return records;
}

static bool rests(const struct mirror *mirror, const struct dump_entry *entry)
{
    return (entry_is(entry, "ACCESS") && (mirror->source.is_fenced || mirror->there.is_fenced)) ||
           (entry_is(entry, "CUTOVER") && !mirror->is_cutover);
}

bool mirror_leaves_out(const struct mirror *mirror, const struct dump_entry *entry)
{
    const json_t *record = json_object_get(mirror->records, entry->key);
    return text_equal(text_field(record, "target_digest"), STAYS_AWAY) &&
           text_equal(text_field(record, "source_digest"), digest(entry).text);
}

/* How much of a record's origin is about the source. */
static int source_part(const char *origin)
{
    const char *slash = strchr(origin, '/');
    return slash != NULL ? (int)(slash + 1 - origin) + (int)strcspn(slash + 1, "/") : 0;
}

static const char *identity_in(const json_t *record)
{
    const char *rest = text_field(record, "origin") + source_part(text_field(record, "origin"));
    return rest + (rest[0] == '/');
}

/* A key has the names of its object, and of that one's table and column. When one of them is renamed, the
 * record goes along. */
static bool follow_identities(struct mirror *mirror, struct error *err)
{
    struct pg *pg = mirror->target->pg;
    json_t *by_identity = json_object(), *fresh = json_object(), *left = json_object();
    const char *key;
    json_t *record;
    json_object_foreach (mirror->records, key, record)
        json_object_set_nocheck(by_identity, identity_in(record), record);
    json_object_del(by_identity, "");
    SCRIPT_EACH(&mirror->there.script, there)
    if ((record = json_object_get(by_identity, there->identity)) != NULL &&
        !text_equal(text_field(record, "key"), there->key)) {
        json_object_set_new(left, text_field(record, "key"), json_true());
        json_object_del(mirror->records, text_field(record, "key"));
    }
    SCRIPT_EACH(&mirror->there.script, there)
    {
        record = json_object_get(by_identity, there->identity);
        record = record != NULL ? record : json_object_get(mirror->records, there->key);
        if (record == NULL || (text_equal(identity_in(record), there->identity) &&
                               text_equal(text_field(record, "key"), there->key)))
            continue;
        const char *origin = text_field(record, "origin");
        json_object_set_new(record, "origin",
                            json_sprintf("%.*s/%s", source_part(origin), origin, there->identity));
        json_object_set_new(record, "key", text_to_json(there->key));
        json_object_set(fresh, there->key, record);
    }
    json_object_update(mirror->records, fresh);
    char *keys = json_dumps(left, JSON_COMPACT);
    bool ok = json_object_size(fresh) == 0 ||
              (pg_exec(pg, err, "BEGIN") &&
               pg_run(pg, "DELETE FROM runnel.objects WHERE subscription = $1 AND $2::jsonb ? key",
                      PARAMS(mirror->state->config->name, keys), err) &&
               save(mirror, pg, json_incref(fresh), err) && target_state_commit(pg, mirror->state, err));
    free(keys);
    json_decref(left);
    json_decref(fresh);
    json_decref(by_identity);
    return ok;
}

bool mirror_look(struct mirror *mirror, struct error *err)
{
    struct pg *pg = mirror->target->pg;
    if (!mirror->is_outdated && mirror->definitions == pg->definitions)
        return true;
    mirror->is_outdated = false;
    mirror->definitions = pg->definitions;
    json_object_clear(mirror->done);
    json_decref(mirror->records);
    mirror->records =
        pg_query_json(pg, "SELECT json_object_agg(key, o) FROM runnel.objects o WHERE subscription = $1",
                      PARAMS(mirror->state->config->name), err);
    json_t *let_go = mirror->records != NULL ? find_let_go(mirror, err) : NULL;
    bool ok = let_go != NULL &&
              survey_target(&mirror->there, pg, &mirror->source, let_go, mirror->database, err) &&
              follow_identities(mirror, err);
    json_decref(let_go);
    return ok;
}

bool mirror_take_stock(struct mirror *mirror, struct error *err)
{
    struct pg *pg = mirror->target->pg;
    if (!mirror_look(mirror, err) || !pg_exec(pg, err, "BEGIN"))
        return false;
    json_t *fresh = json_object();
    SCRIPT_EACH(&mirror->source.script, entry)
    {
        if (mirror_standing(mirror, entry) != STANDING_BROUGHT || rests(mirror, entry) ||
            mirror_leaves_out(mirror, entry))
            continue;
        json_t *record = record_of(mirror, entry, script_find(&mirror->there.script, entry->key));
        if (!json_equal(record, json_object_get(mirror->records, entry->key)))
            json_object_set(fresh, entry->key, record);
        json_decref(record);
    }
    char *present = json_dumps(mirror->there.script.places, JSON_COMPACT);
    /* A table is left out for a moment when a snapshot comes between its rename or replacement and the notice
     * of that. */
    bool ok =
        save(mirror, pg, fresh, err) &&
        (json_object_size(mirror->there.left_out) > 0 ||
         pg_run(
             pg,
             "DELETE FROM runnel.objects WHERE subscription = $1 AND NOT $2::jsonb ? key AND target_digest <> '" STAYS_AWAY
             "'",
             PARAMS(mirror->state->config->name, present != NULL ? present : "{}"), err)) &&
        target_state_commit(pg, mirror->state, err);
    free(present);
    return ok;
}

/* No entry says what the database's owner or a superuser may, nor that a superuser owns it. */
static bool goes_without_saying(const struct mirror *mirror, const struct dump_entry *entry)
{
    const json_t *is_owner = json_object_get(mirror->there.holders, entry->owner);
    return text_equal(entry->key, DATABASE_OWNER_KEY)
               ? json_is_true(is_owner)
               : is_owner != NULL && entry_is(entry, DATABASE_TYPES) && text_starts_with(entry->sql, "GRANT");
}

enum standing mirror_standing(const struct mirror *mirror, const struct dump_entry *entry)
{
    const struct dump_entry *there = script_find(&mirror->there.script, entry->key);
    const json_t *record = json_object_get(mirror->records, entry->key);
    const char *as_left = text_field(record, "target_digest");
    bool is_as_run = text_equal(text_field(record, "source_digest"), digest(entry).text);
    if (json_object_get(mirror->done, entry->key) != NULL || rests(mirror, entry) ||
        mirror_leaves_out(mirror, entry) || goes_without_saying(mirror, entry))
        return STANDING_BROUGHT;
    /* What is the default on one version, as for the schema public, is no entry there. */
    if (there == NULL)
        return is_as_run && entry_is_of_public(entry) && as_left[0] == '\0' ? STANDING_BROUGHT
                                                                            : STANDING_MISSING;
    if (entry_is(entry, DATABASE_TYPES))
        return text_equal(entry->sql, there->sql) ? STANDING_BROUGHT : STANDING_CHANGED;
    if (text_equal(entry->sql, there->sql) ||
        (is_as_run && (as_left[0] == '\0' || text_equal(as_left, digest(there).text))))
        return STANDING_BROUGHT;
    if (entry_is(entry, "LAYOUT"))
        return STANDING_FOREIGN;
    return record != NULL ||
                   entry_is(entry,
                            "DETAIL,HYPERTABLE,ACL,DEFAULT ACL,COMMENT,SCHEMA,SEQUENCE," RELATION_TYPES)
               ? STANDING_CHANGED
               : STANDING_FOREIGN;
}

bool mirror_is_obsolete(const struct mirror *mirror, const struct dump_entry *entry)
{
    /* Default privileges give a new object grants which the source's may lack. */
    return script_find(&mirror->source.script, entry->key) == NULL && !rests(mirror, entry) &&
           (json_object_get(mirror->records, entry->key) != NULL ||
            (entry_is(entry, "ACL") && json_object_get(mirror->records, entry->subject) != NULL));
}

uint32_t mirror_origin(const struct mirror *mirror, const struct dump_entry *entry)
{
    char *oid;
    uint64_t database_id =
        strtoull(text_field(json_object_get(mirror->records, entry->key), "origin"), &oid, 10);
    return database_id == mirror->source.database_id && *oid == '/' ? (uint32_t)strtoul(oid + 1, NULL, 10)
                                                                    : 0;
}

/* Only a superuser may give an object to a role that could not create it. So the owner may, for a moment. */
static const char loan_query[] =
    "SELECT format('GRANT CREATE ON SCHEMA %I TO %I;', nspname, rolname), format('REVOKE CREATE ON SCHEMA %I FROM %I;', nspname, rolname)"
    " FROM pg_namespace n, pg_roles r WHERE nspname = $1 AND rolname = $2 AND pg_has_role(nspowner, 'USAGE')"
    " AND NOT has_schema_privilege(r.oid, n.oid, 'CREATE')";

bool mirror_define(struct pg *pg, const struct dump_entry *entry, const char *sql, struct error *err)
{
    bool may_need_loan = entry != NULL && entry->schema[0] != '\0' && strstr(sql, " OWNER TO ") != NULL &&
                         !text_same(PQparameterStatus(pg->conn, "is_superuser"), "on");
    PGresult *loan =
        may_need_loan ? pg_query(pg, loan_query, PARAMS(entry->schema, entry->owner), err) : NULL;
    bool has_loan = PQntuples(loan) > 0;
    bool ok = (!may_need_loan || loan != NULL) &&
              pg_define(pg, err, "%s %s %s; %s " RESTORE_OWN_PATH, entry != NULL ? entry->settings : "",
                        has_loan ? PQgetvalue(loan, 0, 0) : "", sql, has_loan ? PQgetvalue(loan, 0, 1) : "");
    PQclear(loan);
    return ok;
}

static bool attempt(const struct mirror *mirror, struct pg *pg, const struct dump_entry *entry,
                    const char *sql, struct error *err)
{
    /* An entry that a crash takes back goes with its record, and is brought again. */
    return pg_exec(pg, err, "BEGIN; " MIRROR_SETTINGS "%s",
                   entry != NULL ? "; SET LOCAL synchronous_commit = off" : "") &&
           mirror_define(pg, entry, sql, err) &&
           (entry == NULL ||
            save(mirror, pg, json_pack("{so}", entry->key, record_of(mirror, entry, NULL)), err)) &&
           target_state_commit(pg, mirror->state, err);
}

bool mirror_run_on(const struct mirror *mirror, struct pg *pg, const struct dump_entry *entry,
                   const char *sql, struct error *err)
{
    for (int attempts = 1; !attempt(mirror, pg, entry, sql, err); attempts++) {
        bool was_in_the_way = error_is_sqlstate(err, "40P01") || error_is_sqlstate(err, "55P03");
        if ((err->kind != ERROR_BLOCKING && !was_in_the_way) || !pg_exec(pg, err, "ROLLBACK") ||
            !was_in_the_way || attempts == LOCK_ATTEMPTS)
            return false;
    }
    if (entry != NULL)
        log_debug("brought %s", entry->key);
    crash_point("object_brought");
    return true;
}

void mirror_note_done(struct mirror *mirror, const struct dump_entry *entry)
{
    mirror->is_outdated = true;
    if (entry != NULL)
        json_object_set_new(mirror->done, entry->key, json_true());
}

bool mirror_run(struct mirror *mirror, const struct dump_entry *entry, const char *sql, struct error *err)
{
    bool ok = mirror_run_on(mirror, mirror->target->pg, entry, sql, err);
    if (ok)
        mirror_note_done(mirror, entry);
    return ok;
}

bool mirror_explain(const struct mirror *mirror, const struct dump_entry *entry, struct error *err)
{
    if (err->kind != ERROR_BLOCKING)
        return false;
    error_context(err, "cannot bring %s", entry->key);
    error_hint(err, "Give the target what it lacks, then run \"runnel resume %s\". The statement is: %.800s",
               mirror->state->config->name, entry_shown(entry));
    return false;
}
