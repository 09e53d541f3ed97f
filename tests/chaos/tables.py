"""The tables, and the invariant that every source transaction keeps.

Each writer has tables of its own, so that transactions interleave in the WAL and never wait for each other.
A transaction ends by writing its number and a digest of each of its writer's tables to `tally`, and by adding
the same to `history`. Whoever sees a part of one, one twice, or two tables at different commits, finds that a
digest does not fit.

Every table has a replica identity, so that the stream alone must bring its changes.
"""

from collections.abc import Iterable

from tests.harness import Database

KEYS = 200
STATES = 6  # values of the column n
HISTORY_ROWS = 100

WRITERS = {"east": ["keyed", "listed", "hashed"], "west": ["keyless", "ranged", "bulk"]}
WITNESSES = ["tally", "history"]
ALL = [*WITNESSES, *(table for tables in WRITERS.values() for table in tables)]

DEFINITIONS = f"""
    create table tally (writer text primary key, serial bigint, digests jsonb);
    create table history (writer text, serial bigint, digests jsonb);
    alter table history replica identity full;

    create table keyed (id int primary key, n int, body text);
    alter table keyed alter body set storage external;

    create table keyless (id int, n int, body text);
    alter table keyless alter body set storage external, replica identity full;

    create table ranged (id int primary key, n int, body text) partition by range (id);
    create table ranged0 partition of ranged for values from (0) to ({KEYS // 2});
    create table ranged1 partition of ranged for values from ({KEYS // 2}) to ({KEYS});
    alter table ranged alter body set storage external;

    create table listed (id int, n int, body text) partition by list (n);
    create table listed0 partition of listed for values in (0, 1, 2);
    create table listed1 partition of listed for values in (3, 4, 5);
    alter table listed0 replica identity full;
    alter table listed1 replica identity full;

    create table hashed (id int primary key, n int, body text) partition by hash (id);
    create table hashed0 partition of hashed for values with (modulus 2, remainder 0);
    create table hashed1 partition of hashed for values with (modulus 2, remainder 1);

    create table bulk (id int primary key, n int, body text)"""


# Of the tables that are added during a run.
SHAPES = {
    "keyed": "create table {0} (id int primary key, n int, body text)",
    "keyless": "create table {0} (id int, n int, body text); alter table {0} replica identity full",
    "partitioned": """
        create table {0} (id int primary key, n int, body text) partition by range (id);
        create table {0}_low partition of {0} for values from (minvalue) to (50);
        create table {0}_high partition of {0} for values from (50) to (maxvalue)""",
}


def create(source: Database) -> None:
    source.sql(DEFINITIONS)
    for writer, own in WRITERS.items():
        source.sql(f"insert into tally values ('{writer}', 0, '{{}}')", closing_statements(writer, own))


def creation_with_rows(table: str, shape: str) -> str:
    """They take some ten pages, so that a copy can have several ranges."""
    rows = f"select g, g % {STATES}, repeat(md5(g::text), 12) from generate_series(0, {KEYS - 1}) g"
    return f"{SHAPES[shape].format(table)}; insert into {table} {rows}"


def digests(names: Iterable[str]) -> str:
    """SQL for an object of each table's. A body counts by its length, which takes no TOAST read;
    comparisons look at the rest."""
    digest = "coalesce(sum(hashtextextended(format('%s %s %s', id, n, octet_length(body)), 0)), 0)"
    pairs = ", ".join(f"'{table}', (select {digest} from {table})" for table in names)
    return f"jsonb_build_object({pairs})"


def closing_statements(writer: str, written: Iterable[str], dropped: str = "") -> str:
    mine = f"writer = '{writer}'"
    return f"""
        update tally set serial = serial + 1, digests = (digests - '{dropped}') || {digests(written)}
            where {mine};
        insert into history select * from tally where {mine};
        delete from history where {mine}
            and serial <= (select serial - {HISTORY_ROWS} from tally where {mine})"""
