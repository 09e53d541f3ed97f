"""A small plant: boxes with the schemas of Telegraf, ThingsBoard and Home Assistant, and an archive."""

import dataclasses
import re

import pytest

from .site import Site
from .steps import words_of

DAY = 86400


@dataclasses.dataclass
class Stack:
    """`write` makes the readings numbered g, of the second s. `expire` is the product's retention."""

    table: str
    schema: str
    rule: dict
    write: str
    expire: str
    number: str


STACKS = {
    "telegraf": Stack(
        "cpu",
        "create table cpu (time timestamp not null, host text, usage_idle float8)",
        {"time": "time"},
        "insert into cpu select to_timestamp(s) at time zone 'UTC', 'host', g",
        "delete from cpu where time < now() at time zone 'UTC' - interval '10 days'",
        "usage_idle",
    ),
    "thingsboard": Stack(
        "ts_kv",
        """create table ts_kv (entity_id uuid, key int, ts bigint, long_v bigint,
                               primary key (entity_id, key, ts)) partition by range (ts);
           create table ts_kv_indefinite partition of ts_kv default""",
        {"time": "ts", "time_unit": "ms"},
        "insert into ts_kv select md5('device')::uuid, 1, s * 1000, g",
        "delete from ts_kv where ts < (extract(epoch from now() - interval '10 days') * 1000)::bigint",
        "long_v",
    ),
    "assistant": Stack(
        "states",
        "create table states (state_id bigserial primary key, state varchar(255), last_updated_ts float8)",
        {"time": "last_updated_ts", "time_unit": "s"},
        "insert into states (state, last_updated_ts) select g, s + 0.25",
        "delete from states where last_updated_ts < extract(epoch from now() - interval '10 days')",
        "state::int",
    ),
}


def write(box, stack, first, last, days_ago):
    seconds = f"lateral (select extract(epoch from now())::bigint - {days_ago * DAY} + g) t(s)"
    box.sql(f"{stack.write} from generate_series({first}, {last}) g, {seconds}")


def test_every_reading_is_archived_once_and_set_points_come_down(
    source, source_server, new_database, new_agent
):
    site = Site(source, new_agent)
    source.sql("create table setpoints (id int primary key, box text, value float8)")
    site.start_cloud([*STACKS], source_retention="7d", on_gap="stop")
    for name, stack in STACKS.items():
        database = new_database(source_server)
        database.sql(
            stack.schema, "create table device (id int primary key); insert into device values (1), (2)"
        )
        write(database, stack, 1, 100, days_ago=30)
        tables = ["public.*", {"name": stack.table} | stack.rule]
        site.start_box(name, database, tables=tables, replica_identity="full")
    site.cloud.wait()

    for number, (name, stack) in enumerate(STACKS.items()):
        box = site.boxes[name]
        box.kill()
        write(box.source, stack, 101, 200, days_ago=20)
        write(box.source, stack, 201, 300, days_ago=1)
        box.source.sql(stack.expire, "delete from device where id = 2")
        source.sql(
            f"update setpoints set box = '{name}'; insert into setpoints values ({number}, '{name}', 1)"
        )
        box.start()
    source.sql("update setpoints set box = 'telegraf', value = 21.5 where id = 0")

    site.cloud.wait()
    site.assert_each_has_its_own()
    for name, stack in STACKS.items():
        assert site.boxes[name].source.count(stack.table) == 100
        assert source.column(f"select {stack.number} from {stack.table} order by 1") == [*range(1, 301)]
        tables = {table["name"]: table for table in site.cloud.subscription(f"fleet/{name}")["tables"]}
        newest = tables[f"public.{stack.table}"]["newest_event_time"]
        assert source.value("select now() - %s::timestamptz between '23 hours' and '25 hours'", newest)
        site.cloud.command("verify", f"fleet/{name}")
    assert source.rows("select box, id from device order by 1") == [(name, 1) for name in sorted(STACKS)]


@pytest.mark.parametrize("is_late", [False, True], ids=["stream", "copy"])
@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        (f"{2**60 + 1}::bigint", "4.5::float8", "numeric"),
        ("0.1::float8", f"{2**60 + 1}::bigint", "numeric"),
        ("true", "1", "text"),
        ("now()", "'fast'::text", "text"),
    ],
)
def test_boxes_that_give_a_field_two_types_get_the_statement_for_both(
    source, source_server, new_database, new_agent, first, second, wanted, is_late
):
    site = Site(source, new_agent)
    source.sql("create table setpoints (box text primary key)")
    site.start_cloud(["one", "two"])
    for name, value in ("one", first), ("two", second):
        database = new_database(source_server)
        database.sql("create table cpu (id int primary key)")
        kind = database.value(f"select pg_typeof({value})::text")
        write = f"alter table cpu add fan {kind}; insert into cpu values (1, {value}), (2, null)"
        if is_late:
            database.sql(write)
        site.start_box(name, database)
        if not is_late:
            site.cloud.wait(f"fleet/{name}")
            database.sql(write)
        if name == "one":
            site.cloud.wait("fleet/one")

    statement = re.search(r"SET lock_timeout.*;", words_of(site.cloud.wait_until_blocked()))[0]
    assert f"TYPE {wanted}" in statement
    source.sql(f"set timezone = 'Europe/Berlin'; {statement}")
    site.cloud.command("resume", "fleet/two")
    site.cloud.wait()
    for name, box in site.boxes.items():
        site.cloud.command("verify", f"fleet/{name}")
        text = "set timezone = 'UTC'; select concat(fan) from cpu"
        assert source.column(f"{text} where box = '{name}' order by id") == box.source.column(
            f"{text} order by id"
        )
