"""Random transactions over few keys, so that changes to one row pile up within a batch."""

import random

import psycopg2

from tests.harness import Database

TABLES = """
    create table keyed (id int primary key, n int, body text);
    alter table keyed alter body set storage external;
    create table keyless (id int, n int, body text);
    alter table keyless replica identity full;
    create table parted (id int primary key, n int, body text) partition by hash (id);
    create table parted0 partition of parted for values with (modulus 2, remainder 0);
    create table parted1 partition of parted for values with (modulus 2, remainder 1)"""
KEYS = 300


def random_statement(chance: random.Random) -> str:
    table = chance.choice(["keyed", "keyless", "parted"])
    first = chance.randrange(KEYS)
    last = first + chance.choice([0, 0, 3, 80])
    some = f"id between {first} and {last}"
    body = chance.choice(["null", "''", "'small'", f"repeat('{chance.randrange(100, 999)}', 800)"])
    step = chance.choice([-100, -1, 1, 100])
    new_rows = f"select g, 0, {body} from generate_series({first}, {last}) g"
    weights = {
        f"insert into {table} {new_rows} on conflict do nothing": 30,
        f"update {table} set n = n + 1 where {some}": 20,
        f"update {table} set body = {body} where {some}": 10,
        f"update {table} set id = id + {step} where {some}": 20,
        f"delete from {table} where {some}": 15,
        f"truncate {table}": 0.5,
    }
    return chance.choices(list(weights), list(weights.values()))[0]


def run_random_transactions(source: Database, chance: random.Random, count: int) -> None:
    with source.session() as session:
        for _ in range(count):
            session.sql("begin")
            for _ in range(chance.choice([1, 2, 10])):
                try:
                    session.sql(f"savepoint step; {random_statement(chance)}")
                    keep = chance.random() < 0.9
                except psycopg2.errors.UniqueViolation:
                    keep = False
                session.sql("release step" if keep else "rollback to step")
            session.sql("commit" if chance.random() < 0.9 else "rollback")
