"""Rows that leave with a partition leave the target of a topic's reader too."""

import pytest

from .repairs import reconciles

TABLES = """
    create table days (id int primary key) partition by range (id);
    create table early partition of days for values from (0) to (100);
    create table later partition of days for values from (100) to (200);
    create table spread (id int primary key) partition by hash (id);
    create table even partition of spread for values with (modulus 2, remainder 0);
    create table odd partition of spread for values with (modulus 2, remainder 1);
    insert into days select generate_series(0, 199); insert into spread table days"""


@pytest.mark.parametrize("partitions", [1, 3])
def test_reader_deletes_by_the_bound_or_gets_the_table_again(source, relay, partitions):
    source.sql(TABLES)
    relay.configure(partitions=partitions)
    relay.start()
    source.sql("insert into spread values (-1)")
    relay.catch_up()
    relay.replicate("drop table early")
    source.sql("""drop table even, later; create table again partition of days for values from (0) to (200);
                  insert into days values (1), (101)""")
    relay.catch_up()
    assert reconciles(relay.reader) > 0
