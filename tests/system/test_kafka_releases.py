"""Today's program goes on from each release's topics. See tests/releases/scenes.py."""

import json

from tests.harness import assert_equal, wait_until

from .repairs import ids, reconciles, row_versions
from .steps import resume


def test_reader_and_sender_go_on_where_they_were(released, broker):
    sender, reader = released("topic", broker)
    assert ids(reader.target) == [0, 1, 2]
    before = row_versions(reader.target, "item where id = 0") | row_versions(reader.target, "log")
    sender.source.sql("update days set v = 'today'")
    for agent in sender, reader:
        agent.once()
        assert reconciles(agent) == 0
    assert_equal(sender.source, reader.target)
    assert row_versions(reader.target, "item where id = 0") | row_versions(reader.target, "log") == before
    sender.source.admin.sql("set track_counts = off", "delete from log")
    sender.source.sql("insert into log default values")
    for agent in sender, reader:
        agent.once()
    assert_equal(sender.source, reader.target)


def test_debezium_events_go_on_with_the_next_change(released, broker):
    [sender] = released("events", broker)

    def events():
        return {
            table: [
                json.loads(each.value())["payload"]["op"]
                for each in broker.messages(f"events-of-release.public.{table}")
                if each.value()
            ]
            for table in ("item", "event", "log")
        }

    before = events()
    sender.source.sql("delete from item where id = 0", "update log set v = 'today' where n = 1")
    wait_until(
        lambda: sender.source.count("pg_stat_user_tables where relname = 'log' and n_tup_upd > 0"),
        "it counts",
    )
    sender.once()
    assert events() == {
        "item": [*before["item"], "c", "d"],
        "event": [*before["event"], "c"],
        "log": ["r", "r", "d", "c"],
    }

    sender.source.sql(
        "create table days (id int primary key) partition by list (id)",
        *(
            f"create table day{n} partition of days for values in ({n}); insert into days values ({n})"
            for n in (1, 2)
        ),
    )
    sender.once()
    sender.source.sql("drop table day1")
    sender.start()
    resume(sender, "--accept", sender.wait_until_blocked()["id"])
    sender.wait()
    sender.source.sql("drop table day2")
    sender.wait()
    assert [each.value() for each in broker.messages("events-of-release.public.days")].count(None) == 2
