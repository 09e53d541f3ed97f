#include "agent/demo/sensors.h"

#include "core/pg/query.h"

#define HISTORY_MINUTES 500
#define MEASUREMENTS "round((15 + 10 * random())::numeric, 1), round((40 + 20 * random())::numeric, 1)"

const char *const sensors_tables[] = {"public.devices", "public.readings", NULL};

static const char create_sql[] =
    "CREATE TABLE public.devices (id int PRIMARY KEY, site text NOT NULL, calibrated timestamptz);"
    "CREATE TABLE public.readings (ts timestamptz, device_id int, temperature real, humidity real,"
    " PRIMARY KEY (device_id, ts));"
    "INSERT INTO public.devices SELECT id, (ARRAY['north', 'east', 'south', 'west'])[1 + id %% 4]"
    " FROM generate_series(1, %d) id;"
    "INSERT INTO public.readings SELECT now() - age * interval '1 minute', id, " MEASUREMENTS
    " FROM generate_series(%d, 1, -1) age, public.devices;"
    "ANALYZE public.devices, public.readings";

static const char fresh_sql[] = "INSERT INTO public.readings SELECT now(), id, " MEASUREMENTS
                                " FROM public.devices ON CONFLICT DO NOTHING";

/* A device that was out of reach an hour ago hands in what it measured then. */
static const char late_sql[] =
    "INSERT INTO public.readings SELECT now() - interval '1 hour' - age * interval '1 second', $1, " MEASUREMENTS
    " FROM generate_series(1, 30) age ON CONFLICT DO NOTHING";

static const char calibrate_sql[] = "UPDATE public.devices SET calibrated = now() WHERE id = $1";

static const char correct_sql[] = "UPDATE public.readings SET temperature = temperature - 0.5"
                                  " WHERE device_id = $1 AND ts > now() - interval '10 minutes'";

static const char discard_sql[] =
    "DELETE FROM public.readings WHERE device_id = $1 AND ts > now() - interval '15 minutes' AND ts < now()";

static const char look_sql[] =
    "SELECT (SELECT count(*) FROM public.readings), (extract(epoch FROM ts) * 1000000)::bigint,"
    " format('%s  %s C', to_char(ts, 'HH24:MI:SS.FF1'), to_char(temperature, 'FM90.0'))"
    " FROM public.readings WHERE device_id = 1 ORDER BY ts DESC LIMIT 1";

bool sensors_create(struct pg *pg, struct error *err)
{
    return pg_exec(pg, err, create_sql, SENSORS_COUNT, HISTORY_MINUTES);
}

static bool change(struct pg *pg, const char *sql, struct params params, int64_t *rows, struct error *err)
{
    PGresult *result = pg_query(pg, sql, params, err);
    if (result == NULL)
        return false;
    *rows += (int64_t)pg_rows_affected(result);
    PQclear(result);
    return true;
}

static bool write_oddity(struct sensors *sensors, struct pg *pg, struct error *err)
{
    struct short_text device = pg_number(1 + sensors->transactions % SENSORS_COUNT);
    switch (sensors->transactions % 3) {
    case 0:
        return change(pg, late_sql, PARAMS(device.text), &sensors->late, err);
    case 1:
        return change(pg, calibrate_sql, PARAMS(device.text), &sensors->updated, err) &&
               change(pg, correct_sql, PARAMS(device.text), &sensors->updated, err);
    default:
        return change(pg, discard_sql, PARAMS(device.text), &sensors->deleted, err);
    }
}

bool sensors_write(struct sensors *sensors, struct pg *pg, struct error *err)
{
    bool ok = pg_exec(pg, err, "BEGIN") && change(pg, fresh_sql, NO_PARAMS, &sensors->fresh, err) &&
              write_oddity(sensors, pg, err) && pg_exec(pg, err, "COMMIT");
    sensors->transactions += ok;
    return ok;
}

bool sensors_look(struct pg *pg, struct sensors_view *view, struct error *err)
{
    *view = (struct sensors_view){0};
    PGresult *result = pg_query(pg, look_sql, NO_PARAMS, err);
    if (result == NULL)
        return error_is_sqlstate(err, "42P01");
    if (PQntuples(result) > 0) {
        view->rows = pg_integer(result, 0, 0);
        view->newest_us = pg_integer(result, 0, 1);
        text_copy(view->newest, sizeof view->newest, PQgetvalue(result, 0, 2));
    }
    PQclear(result);
    return true;
}
