"""A fleet writes to Kafka: a topic for each box, and its name on each message."""

import json

from tests.harness import assert_equal
from tests.harness.ends import TOKEN

from .peers import QUICK
from .topics import QUICK_GROUP

NAMES = ["one", "two"]


def test_each_box_has_its_topics_and_its_name_on_each_change(
    broker, source_server, target, new_database, new_agent
):
    cloud = new_agent("", "", name="fleet")
    topics = {"runnel": broker.new_name(), "debezium": broker.new_name()}
    fleet = {"from": "peer://*/plant", "origin_column": "box"}
    config = {
        "state": str(cloud.state),
        "listen": cloud.address,
        "peers": {name: {"token": name + TOKEN, "offers": ["plant"]} for name in NAMES},
        "subscriptions": {
            form: fleet | {"format": form, "target": broker.url(topic)} for form, topic in topics.items()
        },
    }
    cloud.write_config(json.dumps(config))
    cloud.start()
    boxes = {name: new_agent(new_database(source_server), "", name="plant") for name in NAMES}
    for name, box in boxes.items():
        box.source.sql(
            "create table item (id int primary key, v text)", f"insert into item values (1, '{name}')"
        )
        box.configure_publisher(
            QUICK | {"offer_to": {"url": f"http://{cloud.address}", "token": name + TOKEN}}
        )
        box.start()
    for form in topics:
        cloud.wait(form)
    for name, box in boxes.items():
        box.source.sql(f"insert into item values (2, '{name}')")
    for form in topics:
        cloud.wait(form)

    for name in NAMES:
        events = broker.messages(f"{topics['debezium']}.{name}.public.item")
        rows = [json.loads(event.value())["payload"]["after"] for event in events]
        assert rows == [{"id": 1, "v": name}, {"id": 2, "v": name}]
        messages = events + broker.messages(f"{topics['runnel']}.{name}")
        assert {dict(message.headers())["box"] for message in messages} == {name.encode()}
    reader = new_agent("", target)
    reader.configure_subscriber({"from": broker.url(f"{topics['runnel']}.two"), "kafka": QUICK_GROUP})
    reader.start()
    reader.wait()
    assert_equal(boxes["two"].source, target)
