"""Sensor rows. Each second, every device sends a reading."""

from tests.harness import Database

DEVICES = 1000
START = "timestamptz '2026-01-01 00:00Z'"

TABLE = """
    create table readings (
        ts timestamptz not null, device_id int not null, site text not null,
        temperature float8, humidity float8, voltage float8, status int)"""
KEY = "alter table readings add primary key (device_id, ts)"
# The floats have few digits, as an instrument gives them.
INSERT = f"""
    insert into readings
    select {START} + n / {DEVICES} * interval '1 s', n % {DEVICES}, 'site-' || n % 20,
           round(1500 + random() * 1500) / 100, round(random() * 1000) / 10,
           round(3000 + random() * 600) / 1000, (random() * 4)::int
    from generate_series({{first}} * {DEVICES}, {{end}} * {DEVICES} - 1) n"""
SAME_EVERY_TIME = "select setseed(0.5)"


def create(database: Database) -> None:
    database.sql(TABLE, KEY)


def create_with_history(database: Database, seconds: int) -> None:
    database.sql(TABLE, SAME_EVERY_TIME, INSERT.format(first=0, end=seconds), KEY)


def write(database: Database, seconds: range) -> None:
    """One transaction for each second."""
    inserts = (INSERT.format(first=second, end=second + 1) for second in seconds)
    database.sql("set synchronous_commit = off", SAME_EVERY_TIME, *inserts)
