"""Random statements over few keys, so that changes to one row pile up within a batch."""

import random

from .tables import KEYS, STATES

TRUNCATE_SHARE = 0.003
BULK_ROW_BYTES = 1600

# Each makes its table stale. No stream shows when a rewrite happened, so that keeps the table's digest.
_REWRITE = "alter table {0} alter body type text using reverse(body), alter body set storage external"
UNFOLLOWABLE = [
    ("hashed", "truncate hashed0"),
    ("hashed", "truncate hashed1"),
    *((table, _REWRITE.format(table)) for table in ["keyed", "keyless", "ranged"]),
]


def random_statement(chance: random.Random, table: str, may_cause_doubt: bool) -> str:
    """It may break a primary key."""
    if chance.random() < TRUNCATE_SHARE:
        return _truncate(chance, table, may_cause_doubt)
    first = chance.randrange(KEYS)
    last = min(first + chance.choice([0, 0, 0, 3, 3, 25]), KEYS - 1)
    some = f"id between {first} and {last}"
    toasted = f"repeat('{chance.randrange(100, 1000)}', {chance.randrange(750, 900)})"
    body = chance.choice(["null", "''", "'small'", r"E'tab\t, line\n, \\N, é'", toasted])
    new_rows = f"select g, {chance.randrange(STATES)}, {body} from generate_series({first}, {last}) g"
    step = chance.choice([1, KEYS // 2, KEYS - 1])
    weights = {
        f"insert into {table} {new_rows} on conflict do nothing": 25,
        f"update {table} set n = (n + 1) % {STATES} where {some}": 25,  # leaves TOAST unchanged
        f"update {table} set body = {body} where {some}": 10,
        f"update {table} set id = (id + {step}) % {KEYS} where {some}": 15,
        f"delete from {table} where {some}": 15,
        # One of several equal rows, where there is no key.
        f"delete from {table} where (tableoid, ctid) in"
        f" (select tableoid, ctid from {table} where id >= {first} order by id limit 1)": 5,
    }
    return chance.choices(list(weights), list(weights.values()))[0]


def fill_bulk(chance: random.Random) -> str:
    """A few megabytes, and more rows than the deletion guard lets go unasked."""
    body = f"repeat(md5(g || '{chance.random()}'), {BULK_ROW_BYTES // 32})"
    rows = f"select g, 0, {body} from generate_series(1, {chance.randint(1200, 2500)}) g"
    return f"insert into bulk {rows} on conflict (id) do update set body = excluded.body"


def thin_bulk(chance: random.Random) -> str:
    return f"delete from bulk where id > {chance.randrange(30)}"


def damage(chance: random.Random, table: str) -> str:
    """For the target. The row that it adds has a key which the source never uses."""
    changed, missing = chance.sample(range(20), 2)
    return f"""
        update {table} set body = 'damaged' where id % 20 = {changed};
        delete from {table} where id % 20 = {missing} and {chance.random() < 0.5};
        insert into {table} values ({KEYS}, 0, 'damaged')"""


def _truncate(chance: random.Random, table: str, may_cause_doubt: bool) -> str:
    """A hash bound does not tell the target which rows a partition had, so that takes a reconcile."""
    by_leaf = table in ("ranged", "listed") or (table == "hashed" and may_cause_doubt)
    leaf = chance.choice(["", "0", "1"])
    return f"truncate {table}{leaf if by_leaf else ''}"
