"""Rows that move into a `where` without their large values are fetched alone."""

import pytest

from tests.harness import CARRIERS, wait_until

from .filtering import assert_selected, publish
from .repairs import reconciles
from .steps import AGENT_SESSIONS

ROWS = 20000
DOCS = "create table doc (id int, part text, body text, primary key (id, part))"
LAYOUTS = {
    "plain": DOCS,
    "partitions": f"""{DOCS} partition by hash (id);
        create table even partition of doc for values with (modulus 2, remainder 0);
        create table odd partition of doc for values with (modulus 2, remainder 1)""",
}
EXTERNAL = "alter table doc alter body set storage external"


def drafts(count):
    return (
        rf"insert into doc select -g, E'it''s \\ %s é', repeat('x', 3000) from generate_series(1, {count}) g"
    )


def rows_read(database):
    """A session reports what it has read by the time that it ends."""
    wait_until(lambda: database.count(AGENT_SESSIONS) == 0, "the agent's sessions have ended")
    return database.admin.value(
        "select sum(seq_tup_read + idx_tup_fetch) from pg_stat_user_tables where schemaname = 'public'"
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("carrier", CARRIERS)
def test_rows_that_move_in_are_looked_up_on_both_sides(source, target, new_ends, carrier, layout):
    published = f"insert into doc select g, '', 'x' from generate_series(1, {ROWS}) g"
    source.sql(LAYOUTS[layout], EXTERNAL, published, drafts(3), "analyze")
    ends = new_ends(carrier)
    ends.configure({"tables": [{"name": "doc", "where": "id > 0"}]}, {"on_gap": "stop"})
    ends.start()
    ends.subscriber.wait()
    source.sql(f"update doc set id = {ROWS} - id where id in (-1, -2)")
    ends.subscriber.wait()
    assert target.rows(f"select id, length(body) from doc where id > {ROWS} order by id") == [
        (ROWS + 1, 3000),
        (ROWS + 2, 3000),
    ]
    ends.stop()
    # The copy has read each row once, and so has the building of the target's index.
    assert rows_read(source) < ROWS + 1000
    assert rows_read(target) < ROWS + 1000


def test_more_rows_than_are_looked_up_come_with_a_comparison(source, agent):
    source.sql(DOCS, EXTERNAL, drafts(1100))
    publish(agent, {"name": "doc", "where": "id > 0"})
    agent.start()
    agent.wait()
    source.sql("update doc set id = -id")
    assert_selected(agent, "doc", "id > 0")
    assert reconciles(agent) == 1
