"""Every value and every name arrives as it is, whatever either server's settings."""

import pytest

from tests.harness.database import quoted

from .steps import apply, noise, replicate, start_and_catch_up

USER_TYPES = """
    create type hue as enum ('red', 'pale, blue', 'it''s', '');
    create domain pct as numeric(5, 2) check (value between 0 and 100);
    create type pair as (h hue, s text)"""

AWKWARD_TEXTS = [
    "",
    " ",
    "NULL",
    "\\N",
    "\\.",
    "a\tb\nc\rd",
    "back\\slash",
    "'\"{},",
    "\x01\x7f",
    "Ünï 漢 🙂",
]
VALUES = {
    "bool": ["t", "f"],
    "int2": ["-32768", "32767"],
    "int8": ["-9223372036854775808", "9223372036854775807"],
    "float4": ["NaN", "-Infinity", "1.17549435e-38", "0.1"],
    "float8": ["NaN", "Infinity", "-0", "5e-324", "0.30000000000000004"],
    "numeric": ["NaN", "-Infinity", "1.50", "1e-200", "123456789012345678901234567890.1"],
    "money": ["-12.34"],
    "text": AWKWARD_TEXTS,
    "varchar(5)": ["a ", "a"],
    "char(5)": ["a", ""],
    '"char"': ["x"],
    "name": ["some name"],
    "bytea": ["\\x", "\\x005cff0a"],
    "bit(3)": ["101"],
    "varbit": ["", "10"],
    "date": ["2030-03-04", "0044-03-15 BC", "infinity"],
    "time": ["24:00:00", "01:02:03.000004"],
    "timetz": ["01:02:03+05:45"],
    "timestamp": ["2030-03-04 01:02:03.456789", "-infinity"],
    "timestamptz": ["2030-03-04 01:02:03+05:45", "1850-01-01 00:00:00+00"],
    "interval": ["-1 day -2 hours", "1 year -2 mons 3 days -00:00:00.5"],
    "uuid": ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    "inet": ["127.0.0.1", "127.0.0.1/8", "::1"],
    "macaddr": ["08:00:2b:01:02:03"],
    "jsonb": ["null", '{"a": [1.0, "\\n"]}'],
    "tsvector": ["'a b':1A c:2"],
    "pg_lsn": ["1/AB"],
    "int4[]": ["{}", "{{1,2},{3,NULL}}", "[0:1]={1,2}"],
    "text[]": ['{NULL,"NULL","","a,b","\\\\","\\""}'],
    "numrange": ["empty", "(,5]", "[1,2)"],
    "tstzmultirange": ["{}", '{["2030-01-01 00:00+00",)}'],
    "hue": ["pale, blue", "it's", ""],
    "hue[]": ["{}", '{red,"pale, blue"}'],
    "pct": ["9.50", "0"],
    "pair": ["(,)", '(red,"a""b")', '(,"")'],
    "pair[]": ['{"(,)",NULL}'],
}
VALUES_WITHOUT_ORDER = {
    "json": ['{"a":  1, "a": 2}', "null"],
    "xml": ["<a>b</a>", "text <b/> fragment"],
    "point": ["(0.1,2)"],
    "box": ["(1,1),(0,0)", "(3,3),(2,2)"],
    "box[]": ["{(1,1),(0,0);(3,3),(2,2)}"],
}

HOSTILE_SETTINGS = {
    "datestyle": "SQL, DMY",
    "intervalstyle": "sql_standard",
    "timezone": "Asia/Kathmandu",
    "extra_float_digits": -10,
    "bytea_output": "escape",
    "array_nulls": "off",
    "xmloption": "document",
    "standard_conforming_strings": "off",
    "client_encoding": "LATIN1",
    "search_path": "nowhere",
    "quote_all_identifiers": "on",
    "default_transaction_isolation": "serializable",
}


def create_tables(source, values, key):
    """A table for each type, in which `n` tells the rows apart. Returns their names."""
    with source.session() as session:
        session.sql(USER_TYPES)
        for kind in values:
            identity = "default" if key else "full"
            session.sql(f"""
                create table {quoted("of " + kind)} (n int, v {kind}, mark int {key});
                alter table {quoted("of " + kind)} replica identity {identity}""")
    return [quoted("of " + kind) for kind in values]


def fill_tables(source, values, numbers):
    with source.session() as session:
        session.sql("begin")
        for kind, texts in values.items():
            session.sql(
                f"insert into {quoted('of ' + kind)} select n, v::{kind}"
                " from unnest(%s::text[]) v, unnest(%s) n",
                texts,
                list(numbers),
            )
        session.sql("commit")


@pytest.mark.parametrize("copies", [1, 100], ids=["few", "many"])
@pytest.mark.parametrize("keyed", [True, False], ids=["as key", "keyless"])
def test_every_type_is_copied_streamed_and_found_again(source, target, agent, keyed, copies):
    with_nulls = {kind: [*texts, None] for kind, texts in (VALUES | VALUES_WITHOUT_ORDER).items()}
    values = VALUES if keyed else with_nulls
    tables = create_tables(source, values, ", primary key (n, v)" if keyed else "")
    source.set(**HOSTILE_SETTINGS)
    target.set(**HOSTILE_SETTINGS | {"datestyle": "German", "intervalstyle": "iso_8601"})
    fill_tables(source, values, [0])
    agent.start()
    agent.wait()
    fill_tables(source, values, range(1, copies + 1))
    apply(agent)
    apply(agent, ";".join(f"update {table} set mark = 1" for table in tables))
    replicate(agent, ";".join(f"delete from {table} where n % 2 = 1" for table in tables))
    assert agent.subscription()["reconciles"] == 0


def test_updates_can_set_every_type(source, agent):
    values = VALUES | VALUES_WITHOUT_ORDER
    names = [f"c{number}" for number in range(len(values))]
    columns = ", ".join(f"{name} {kind}" for name, kind in zip(names, values, strict=True))
    source.sql(
        USER_TYPES,
        f"create table wide (id int primary key, {columns})",
        "insert into wide select generate_series(1, 300)",
    )
    start_and_catch_up(agent)
    for turn in range(len(AWKWARD_TEXTS)):
        settings = ", ".join(
            f"{name} = $text${texts[turn % len(texts)]}$text$"
            for name, texts in zip(names, values.values(), strict=True)
        )
        replicate(agent, f"update wide set {settings}")


def test_values_that_compare_equal_but_print_differently_stay_apart(source, agent, rows):
    source.sql(f"""
        create table alike (n int, a numeric, f float8, i interval);
        alter table alike replica identity full;
        insert into alike select g, a, f, i from generate_series(1, {rows // 4}) g,
            unnest('{{1.0,1.00}}'::numeric[]) a, unnest('{{0,-0}}'::float8[]) f,
            unnest('{{1 day,24:00}}'::interval[]) i""")
    start_and_catch_up(agent)
    replicate(agent, "delete from alike where a::text = '1.00' and f::text = '-0' and i::text <> '1 day'")


def test_key_may_change_to_an_equal_value_that_prints_differently(source, agent, rows):
    source.sql(
        "create table price (amount numeric primary key, n int)",
        f"insert into price select g, 0 from generate_series(1, {rows}) g",
    )
    start_and_catch_up(agent)
    replicate(agent, "update price set n = 1; update price set amount = amount * 1.0; update price set n = 2")
    replicate(
        agent, f"delete from price; insert into price select g * 1.00 from generate_series(1, {rows}) g"
    )


@pytest.mark.parametrize(("source_encoding", "target_encoding"), [("LATIN1", "UTF8"), ("UTF8", "LATIN1")])
def test_text_crosses_between_encodings(
    source_server, target_server, new_database, new_agent, source_encoding, target_encoding
):
    options = "template template0 locale 'C' encoding "
    source = new_database(source_server, options=options + source_encoding)
    agent = new_agent(source, new_database(target_server, options=options + target_encoding))
    agent.shrink(bulk_decode_bytes=1024)
    source.sql("""create table "café" ("clé" text primary key); insert into "café" values ('été')""")
    start_and_catch_up(agent)
    replicate(agent, """insert into "café" values ('Größe')""", """delete from "café" where "clé" = 'été'""")
    agent.stop()
    source.sql("""insert into "café" select 'ñ' || g from generate_series(1, 5000) g""")
    start_and_catch_up(agent)
    assert agent.publication()["gulps"] > 0


@pytest.mark.parametrize("encodings", [("LATIN1", "UTF8"), ("UTF8", "LATIN1"), ("SQL_ASCII", "LATIN1")])
def test_binary_forms_of_text_cross_between_encodings(
    source_server, target_server, new_database, new_agent, encodings
):
    source, target = (
        new_database(server, options=f"template template0 locale 'C' encoding {encoding}")
        for server, encoding in zip((source_server, target_server), encodings, strict=True)
    )
    insert = (
        """insert into word select 'é' || g, 'é', 'é', '"é"', '{"é": "ß"}' from generate_series(1, 300) g"""
    )
    source.sql("create table word (t text, v varchar(4), b bpchar, j json, k jsonb)", insert)
    agent = new_agent(source, target)
    agent.start()
    agent.wait()
    apply(agent, insert)
    assert target.rows("select * from word order by t") == source.rows("select * from word order by t")
    assert agent.subscription()["reconciles"] == agent.subscription()["fallbacks"] == 0


def test_odd_names_are_quoted_everywhere(source_server, target_server, new_database, new_agent, rows):
    source = new_database(source_server, 'My "Source" d\'été')
    agent = new_agent(source, new_database(target_server, "My 'Target' %s"), name="My-Pub")
    upper, lower, longest = '"a.b"."We""ird %s"', '"a.b"."we""ird %s"', quoted("é" * 31 + "x")
    source.sql(f"""
        create schema "a.b";
        create type "a.b"."my ""type"" %s" as enum ('x');
        create table {upper} ("select" int primary key, "it's" text, "Ü $1" text,
                              "a\\b\n" "a.b"."my ""type"" %s");
        create table {lower} ("select" int primary key);
        create table {longest} ({longest} int primary key);
        insert into {upper} values (0, E'tab\\there', '\\.', 'x');
        insert into {longest} values (1)""")
    start_and_catch_up(agent)
    replicate(agent, f"insert into {upper} select g, '\\N' from generate_series(1, {rows}) g")
    replicate(agent, f'update {upper} set "select" = -"select"', f"insert into {lower} values (9)")
    replicate(agent, f"delete from {upper}", f"truncate {lower}, {longest}")


def test_table_with_the_most_columns_possible_arrives(source, agent):
    columns = ", ".join(f"c{number} int2 default {number}" for number in range(1, 1600))
    source.sql(f"create table wide (id int primary key, {columns}); insert into wide values (0)")
    start_and_catch_up(agent)
    replicate(agent, "insert into wide select generate_series(1, 100)")
    replicate(agent, "update wide set c1599 = null", "update wide set c1 = 7 where id = 1")


def test_value_larger_than_any_block_arrives_whole(source, target, agent):
    large = f"select g, repeat({noise(1_000_000)}, 12) from generate_series"
    source.sql("create table payload (id int primary key, v text)", f"insert into payload {large}(1, 1) g")
    start_and_catch_up(agent)
    replicate(agent, f"insert into payload {large}(2, 2) g", "update payload set v = v || '!' where id = 1")
    assert target.column("select length(v) from payload order by id") == [12_000_001, 12_000_000]


# Of the types that are turned into binary for COPY: random values, and then those at the edges.
ENCODED = {
    "uuid": ("md5(random()::text)::uuid", ["00000000-0000-0000-0000-000000000000"]),
    "bytea": ("substr(sha256(float8send(random())), 1, g % 33)", ["", r"\x00ff"]),
    "int2": ("(random() * 65534 - 32767)::int", ["0", "32767", "-32768"]),
    "int4": ("(random() * 4e9 - 2e9)::int", ["2147483647", "-2147483648"]),
    "int8": ("(random() * 2e17 - 1e17)::int8", ["999999999999999999", "-9223372036854775808"]),
    "float8": (
        "round((random() * 10 ^ (g % 20) - 5)::numeric, g % 13)::float8 * 10 ^ (g % 7 / 6 * (g % 500 - 250))",
        ["-0", "0.1", "999999999999999", "1e+15", "1.7976931348623157e+308", "5e-324", "NaN", "-Infinity"],
    ),
    "timestamptz": (
        "date_trunc((array['second', 'milliseconds', 'microseconds'])[g % 3 + 1],"
        " timestamptz '0001-01-01' + random() * interval '3652000 days')",
        [
            "2000-02-29",
            "1900-03-01",
            "9999-12-31 23:59:59.999999",
            "0044-03-15 BC",
            "10000-01-01",
            "infinity",
        ],
    ),
    "timestamp(2)": ("timestamp '1990-01-01' + random() * interval '9000 days'", ["1999-12-31 23:59:59.99"]),
    "bool": ("nullif(g % 3, 2)::bool", []),
    "char(5)": ("left(md5(g::text), g % 6)", ["é\\\t\n"]),
    "jsonb": ("jsonb_build_object('k', g)", ['"é"', "null"]),
}


def test_values_that_are_copied_in_binary_arrive_unchanged(source, agent, chance):
    tables = {f"t{n}": (kind, *values) for n, (kind, values) in enumerate(ENCODED.items())}
    source.sql(*(f"create table {name} (v {kind})" for name, (kind, _, _) in tables.items()))
    start_and_catch_up(agent)
    fills = [f"select setseed({chance.random()})"]
    for name, (_, random_value, edges) in tables.items():
        fills.append(f"insert into {name} select {random_value} from generate_series(1, 5000) g")
        fills += [f"insert into {name} values ('{edge}')" for edge in edges]
    replicate(agent, ";".join(fills))
    assert agent.subscription()["fallbacks"] == 0


def test_a_created_table_stores_large_values_as_the_source_does(source, target, agent):
    has_lz4 = "select 'lz4' = any (enumvals) from pg_settings where name = 'default_toast_compression'"
    source.sql("create table doc (a text, b text, c text); alter table doc alter a set storage external")
    if source.value(has_lz4):
        source.sql("alter table doc alter b set compression lz4")
    start_and_catch_up(agent)
    storage = (
        "select attstorage, attcompression from pg_attribute where attrelid = 'doc'::regclass order by attnum"
    )
    if source.value(has_lz4) and not target.value(has_lz4):
        source.sql("alter table doc alter b set compression default")
    assert target.rows(storage) == source.rows(storage)
