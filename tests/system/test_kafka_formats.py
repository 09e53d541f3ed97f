"""Today's program reads the topics of every earlier format, and writes on. They are in tests/fixtures."""

import json

import pytest

from tests.fixtures import FORMATS, PUBLICATION, TABLES, kafka
from tests.harness import wait_until

from .steps import resume

pytestmark = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


def accept_new_source(agent):
    agent.start()
    question = agent.wait_until_blocked()
    assert question["message"] == "the source is not the database that was replicated so far"
    resume(agent, "--accept", question["id"])


def test_topic_is_read_whole_and_its_sender_goes_on_from_its_records(folder, source, target, relay):
    """The fixture's source is gone, so the sender goes on as after pg_upgrade."""
    kafka.restore(relay.broker, relay.topic, folder / "kafka.json")
    relay.reader.once()
    assert target.rows("table item order by id") == [
        (0, "copied", "and left alone"),
        (2, "changed", "x" * 3000),
        (4, "new", None),
    ]
    assert target.column("table event") == ["twin", "twin"]
    assert target.column("select day::text from days order by 1") == ["2025-01-10", "2025-02-10"]
    assert relay.reader.subscription()["reconciles"] == 0

    source.sql(
        TABLES,
        "insert into item values (0, 'today', null), (5, 'today', null)",
        "insert into event values ('twin'); insert into days values ('2025-02-10'), ('2025-01-10')",
    )
    relay.configure(PUBLICATION, **kafka.SENDING)
    for agent in relay.sender, relay.reader:
        accept_new_source(agent)
    relay.catch_up()
    relay.replicate("update item set v = 'later'")


def test_sender_of_debezium_events_goes_on_from_its_records(folder, source, broker, new_agent):
    prefix = broker.new_name()
    kafka.restore(broker, prefix, folder / "debezium.json")
    source.sql(TABLES, "insert into item values (5, 'today', null)")
    sender = new_agent(source, broker.url(prefix))
    sender.configure(PUBLICATION, kafka.EVENTS)
    accept_new_source(sender)
    if folder.name != "format-1":  # later records tell that the events, which are not kept, are missing
        wait_until(lambda: "may hold rows" in str(sender.blocking_error()), "it asks about deletes")
        resume(sender, "--accept", sender.blocking_error()["id"])
    sender.wait()
    source.sql("update item set v = 'later'")
    sender.wait()
    assert "sent public.item again" in sender.log
    events = [json.loads(each.value())["payload"] for each in broker.messages(f"{prefix}.public.item")]
    assert [(each["op"], each["after"]["v"]) for each in events if each["after"]] == [
        ("r", "today"),
        ("u", "later"),
    ]
