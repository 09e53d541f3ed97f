"""A filter means the same to the evaluator, as rendered SQL, and as the user wrote it."""

import json
import struct
import subprocess

import psycopg2
import pytest

from tests.harness import runnel_binary
from tests.system.random_filters import Writer, create_sample


def evaluate(database, filters):
    done = subprocess.run(
        [runnel_binary().with_name("filter_driver"), database.url, "public.sample"],
        input="".join(json.dumps(text) + "\n" for text in filters),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.rstrip("\n").split("\n")]


def server_verdicts(session, condition):
    return session.value(
        f"select string_agg(case when {condition}\n then 'i' else 'o' end, '' order by id) from sample"
    )


def assert_agreement(database, filters):
    """Returns how many filters were valid. Runnel must refuse just those that PostgreSQL does."""
    valid = 0
    with database.session() as session:
        for text, answer in zip(filters, evaluate(database, filters), strict=True):
            try:
                expected = server_verdicts(session, text)
            except psycopg2.DataError:
                assert "error" in answer, text
                continue
            assert "error" not in answer, text
            assert answer["verdicts"] == expected, text
            assert server_verdicts(session, answer["sql"]) == expected, f"{text} as {answer['sql']}"
            for verdicts in answer["unchanged"]:
                assert all(got in (want, "?") for got, want in zip(verdicts, expected, strict=True)), text
            valid += 1
    return valid


def test_random_filters_agree_with_postgres(source, chance):
    create_sample(source, chance, 120)
    writer = Writer(chance)
    assert assert_agreement(source, [writer.filter() for _ in range(1000)]) > 700


def test_floats_are_read_to_the_last_bit(source, chance):
    source.sql("create table sample (id serial, exact numeric, single real, wide float8)")
    numbers = [f"{chance.randrange(10**19)}e-{chance.randrange(19)}" for _ in range(5000)]
    # Next to the middle between two doubles, rounding twice goes wrong.
    numbers += [f"{2**53 + 2 * n + 1}.{tail}" for n in range(20) for tail in ("000", "001")]
    numbers += [repr(struct.unpack("f", struct.pack("f", chance.random()))[0]) for _ in range(1000)]
    values = ", ".join(f"({number})" for number in numbers)
    source.sql(f"insert into sample (exact, single, wide) select n, n, n from (values {values}) v(n)")
    assert assert_agreement(source, ["exact = wide", "single = wide", "single < wide", "single > exact"]) == 4


def test_postgres_quirks_are_followed(source, chance):
    create_sample(source, chance, 300)
    filters = [
        "single = 0.1",
        "single in (0.1)",
        "single in (0.1, 0.2)",
        "whole = -5 or whole = - /* 1 /* 2 */ 3 */ ( -- 4\n 10) or whole = -(-1) or whole = +2",
        "whole = -0 -- a comment",
        "padded = bounded",
        "padded = words",
        "padded like 'a'",
        "tags -> 'a' ->> 0 = 'a'",
        "words = E'it\\'s' or words = $$a\\$$ or words = U&'\\00e9'",
        "words not in ('a', null)",
        "'a' in (words, 'b', 'c')",
        "1 = 1",
        "null",
        "false",
    ]
    assert assert_agreement(source, filters) == len(filters)


def test_unchanged_value_gives_no_verdict_only_where_it_matters(source):
    source.sql(
        "create table sample (id int, body text)", "insert into sample values (1, 'a'), (2, 'a'), (null, 'a')"
    )
    expected = {
        "body = 'a' or id = 1": "i??",
        "body = 'a' and id = 1": "?oo",
        "body is not null": "???",
        "body is distinct from null": "???",
        "body = null": "ooo",
    }
    assert [answer["unchanged"][0] for answer in evaluate(source, expected)] == list(expected.values())


def test_domain_over_an_enum_and_null_tests_of_any_type(source):
    source.sql(
        "create type mood as enum ('sad', 'ok'); create domain feeling as mood;"
        'create table sample (id int, "How" feeling, place point);'
        "insert into sample values (1, 'ok', null), (2, 'ok', '(1,2)'), (3, 'sad', null)"
    )
    [answer] = evaluate(source, ["\"How\" = 'ok' and place is null"])
    with source.session() as session:
        assert answer["verdicts"] == server_verdicts(session, answer["sql"]) == "ioo"


def test_what_cannot_be_exact_is_refused_with_its_position(source):
    source.sql(
        "create type mood as enum ('ok'); create type pair as (a int, b int);"
        "create table sample (id int, at timestamptz, mood mood, pair pair, tags jsonb, old json,"
        ' wide float8, span interval, bytes text collate "C", posix text collate "POSIX")'
    )
    expected = {
        "bytes = 'é' and gone = 1": 'column "gone" does not exist, at character 17',
        "at > ' Yesterday 10:00'": "'yesterday', which depends on the moment, at character 6",
        "at in ('epoch', 'now')": "'now', which depends on the moment, at character 17",
        "at > 'soon'": '"soon"), at character 6',
        "id = '1.5'": '"1.5"), at character 6',
        "wide < 1e999": "out of range for its comparison, at character 8",
        "id = bytes": "compare integer with text, at character 4",
        "id in (1, true)": "compare integer with boolean, at character 4",
        "mood > 'ok'": "order values of type public.mood, at character 6",
        "mood = 'glad'": "no label 'glad', at character 8",
        "tags < '1'": "order values of type jsonb, at character 6",
        "tags ->> 'a' = 1": "compare text with integer, at character 14",
        "old -> 'a' is null": "json and not jsonb, at character 1",
        "pair is null": "composite type public.pair, at character 6",
        "span > '1 day'": "compare interval with interval, at character 6",
        "at > interval '1 day'": "literal of type interval, at character 15",
        "id": "type integer as a condition, at character 1",
        "id like '1'": "LIKE on type integer, at character 4",
        "bytes like 'a\\'": "end with a backslash, at character 12",
        "bytes = posix": 'collations "C" and "POSIX", at character 7',
        'id collate "C" = 1': "COLLATE on type integer, at character 1",
    }
    for (text, ending), answer in zip(expected.items(), evaluate(source, expected), strict=True):
        assert answer.get("error", "").endswith(ending), (text, answer)


def test_text_is_compared_only_where_bytes_decide(source):
    try:
        source.sql("create collation english (provider = icu, locale = 'en')")
    except psycopg2.NotSupportedError:
        pytest.skip("this PostgreSQL has no ICU")
    source.sql(
        "create collation loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);"
        "create table sample (id int, name text collate english, tag text collate loose);"
        "insert into sample values (1, 'a', 'a'), (2, 'B', 'A')"
    )
    ordered, loose = evaluate(source, ["name < 'b'", "tag = 'a'"])
    assert 'order text in the collation "english"' in ordered["error"]
    assert 'COLLATE "C"' in ordered["hint"]
    assert 'nondeterministic collation "loose"' in loose["error"]
    filters = ["name = 'a'", "name like 'B%'", "name < 'a' collate \"C\"", "tag collate \"C\" in ('a', 'b')"]
    assert assert_agreement(source, filters) == len(filters)


@pytest.mark.parametrize(("encoding", "is_ordered"), [("UTF8", True), ("LATIN1", True), ("WIN1252", False)])
def test_default_collation_orders_text_if_it_is_c(source_server, new_database, encoding, is_ordered):
    database = new_database(source_server, options=f"template template0 encoding '{encoding}' locale 'C'")
    database.sql("create table sample (id int, name text); insert into sample values (1, 'é'), (2, 'Z')")
    answers = evaluate(database, ["name > 'a'", "name like '_'", "name = 'é'"])
    expected = ["io", "ii", "io"] if is_ordered else [None, None, "io"]
    assert [answer.get("verdicts") for answer in answers] == expected
