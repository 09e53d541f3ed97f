"""Today's program goes on from each release's topics. See tests/releases/scenes.py."""

import json

from tests.harness import assert_equal

from .repairs import ids, reconciles, row_versions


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
    sender.source.sql("delete from item where id = 0")
    sender.once()
    assert events() == {
        "item": [*before["item"], "c", "d"],
        "event": [*before["event"], "c"],
        "log": ["r", "r"],
    }
