"""The tables, and the invariant that every source transaction keeps.

Each writer has tables of its own, so that transactions interleave in the WAL and never wait for each other.
A transaction ends by adding a row to `history` and by writing a digest of all its writer's rows to `tally`.
Whoever sees a part of one, or one twice, finds that the digest does not fit.

Every table has a replica identity, so that the stream alone must bring its changes.
"""

from tests.harness import Database

KEYS = 200
STATES = 6  # values of the column n
HISTORY_ROWS = 100

WRITERS = {"east": ["keyed", "listed", "hashed"], "west": ["keyless", "ranged", "bulk"]}
ALL = ["tally", "history", *(table for tables in WRITERS.values() for table in tables)]

DEFINITIONS = f"""
    create table tally (writer text primary key, serial bigint, digest numeric);
    create table history (writer text, serial bigint);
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


def create(source: Database) -> None:
    source.sql(DEFINITIONS)
    for writer in WRITERS:
        source.sql(f"insert into tally values ('{writer}', 0, 0)")


def digest(writer: str) -> str:
    """SQL for it. A body counts by its length, which takes no TOAST read; comparisons look at the rest."""
    rows = [f"select format('{t} %s %s %s', id, n, octet_length(body)) from {t}" for t in WRITERS[writer]]
    rows.append(f"select serial::text from history where writer = '{writer}'")
    return f"(select coalesce(sum(hashtextextended(line, 0)), 0) from ({' union all '.join(rows)}) r (line))"


def closing_statements(writer: str) -> str:
    mine = f"writer = '{writer}'"
    return f"""
        insert into history select writer, serial + 1 from tally where {mine};
        delete from history where {mine}
            and serial < (select serial - {HISTORY_ROWS} from tally where {mine});
        update tally set serial = serial + 1, digest = {digest(writer)} where {mine}"""


def audit_query() -> str:
    """A row for each writer: its name, its number of commits, and whether the digest fits."""
    return " union all ".join(
        f"select writer, serial, digest = {digest(writer)} from tally where writer = '{writer}'"
        for writer in WRITERS
    )
