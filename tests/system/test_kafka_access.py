"""Reaching the brokers, and what is said when that fails."""

import ctypes
import re

import pytest

from tests.harness import assert_equal

from .guides import DOCS, Guide
from .repairs import items
from .steps import assert_nothing_created, idle_slot


@pytest.fixture(autouse=True)
def table(source):
    source.sql(items(3))


def secured(broker, way):
    from tests.harness.broker import PASSWORD, USER

    if way == "TLS":
        return broker.tls_address, {"security.protocol": "SSL", "ssl.ca.location": broker.ca}
    login = {"sasl.mechanism": "PLAIN", "sasl.username": USER, "sasl.password": PASSWORD}
    return broker.sasl_address, {"security.protocol": "SASL_PLAINTEXT", **login}


@pytest.mark.parametrize("way", ["SASL", "TLS"])
def test_properties_secure_both_sides_and_are_not_stored(source, target, relay, way):
    address, properties = secured(relay.broker, way)
    url = f"kafka://{address}/{relay.topic}"
    relay.configure(target=url, kafka=properties)
    reader = relay.new_reader(target, **{"from": url, "kafka": properties})
    for agent in relay.sender, reader:
        agent.check()
        agent.once()
    assert_equal(source, target)
    for agent in relay.sender, reader:
        files = [path.read_text(errors="replace") for path in agent.state.rglob("*") if path.is_file()]
        assert "password-of" not in agent.whole_log + "".join(files)
    assert "__runnel" in relay.sender.command("drop", "main", "--yes").stdout


def test_scram_works_or_the_old_library_is_named(relay):
    address, properties = secured(relay.broker, "SASL")
    url = f"kafka://{address}/{relay.topic}"
    relay.configure(target=url, kafka=properties | {"sasl.mechanism": "SCRAM-SHA-512"})
    if ctypes.CDLL("librdkafka.so.1").rd_kafka_version() >= 0x020601FF:
        relay.sender.once()
    else:
        assert "Use 2.6.1 or later" in relay.sender.check(expect=3).stdout


@pytest.mark.parametrize("flaw", ["address", "password", "authority", "protocol"])
def test_wrong_way_in_is_named_before_anything_is_created(source, target, relay, authority, flaw):
    address, properties = secured(relay.broker, "SASL" if flaw == "password" else "TLS")
    address, properties, word = {
        "address": (relay.sender.address, {}, "advertised.listeners"),
        "password": (address, properties | {"sasl.password": "hush"}, "credentials"),
        "authority": (address, properties | {"ssl.ca.location": authority.ca}, "ssl.ca.location"),
        "protocol": (address, {}, "security.protocol"),
    }[flaw]
    url = f"kafka://{address}/{relay.topic}"
    relay.configure(target=url, kafka=properties)
    reader = relay.new_reader(target, **{"from": url, "kafka": properties})
    for result in relay.sender.once(expect=1), reader.check(expect=3):
        assert word in result.output
        assert "hush" not in result.output
    assert_nothing_created(source, target)


def test_topic_that_would_lose_changes_or_is_anothers_is_refused(source, relay, new_agent, new_database):
    relay.broker.create(relay.topic, settings={"cleanup.policy": "compact"})
    assert "compacted" in relay.sender.check(expect=3).stdout
    relay.broker.alter(relay.topic, {"cleanup.policy": "delete"})
    relay.configure(partitions=2)
    assert "1 partitions, not 2" in relay.sender.check(expect=3).stdout
    relay.configure()
    relay.sender.once()
    other = new_agent(source, relay.url, name="other")
    assert "written by the subscription main" in other.once(expect=1).stderr
    namesake = new_agent(new_database(source.server), relay.url)
    namesake.once(expect=1)
    assert "__runnel" not in namesake.command("drop", "main", "--yes").stdout


def test_topics_get_a_replica_on_each_of_three_brokers_and_outlive_one(source, broker, relay, new_agent):
    prefix, told = broker.new_name(), broker.new_name()
    events = new_agent(source, broker.url(prefix), name="events")
    events.configure({}, {"format": "debezium"})
    other = new_agent(source, broker.url(told), name="told")
    with broker.joined_by(2) as others:
        other.configure({}, {"replication_factor": 4})
        assert "at most 3" in other.once(expect=1).stderr
        other.configure({}, {"replication_factor": 2})
        for agent in relay.sender, events, other:
            agent.once()
        wanted = {relay.topic: 3, f"__runnel.{relay.topic}": 3, f"{prefix}.public.item": 3}
        wanted |= {told: 2, f"__runnel.{told}": 2}
        assert {topic: len(broker.first_partition(topic).replicas) for topic in wanted} == wanted
        # The first broker is the controller too, so it must stay.
        others.get(broker.first_partition(relay.topic).leader, others[2]).kill()
        broker.wait_for_brokers(2)
        source.sql("delete from item where id = 1")
        relay.start()
        for agent in relay.sender, relay.reader:
            agent.stop()
        broker.delete(*wanted, f"__runnel.{prefix}")


def test_guide(source, target, broker, new_agent, authority):
    guide = Guide("kafka.md", authority)
    sender, reader = new_agent(source, "", name="topic"), new_agent("", target, name="replica")
    guide.install("sender.yaml", sender, source, broker.address)
    guide.install("reader.yaml", reader, target, broker.address)
    for verb, agent in ("check", sender), ("run", sender), ("run", reader):
        guide.run(verb, agent)
    source.sql("delete from item where id = 1")
    guide.run("wait", sender)
    guide.run("wait", reader)
    assert_equal(source, target)
    target.sql("delete from item")
    guide.run("backfill", sender)
    reader.wait()
    assert_equal(source, target)
    assert guide.commands == []


def test_mending_events_asks_for_the_right_to_read_them(source, broker, new_agent):
    address, properties = secured(broker, "SASL")
    prefix = broker.new_name()
    agent = new_agent(source, f"kafka://{address}/{prefix}")
    agent.configure({}, {"format": "debezium", "kafka": properties | {"sasl.username": "Sender"}})
    broker.grant("Sender", "TransactionalId", f"runnel.{prefix}*", "Write")
    for operation in "Create", "DescribeConfigs", "Write":
        broker.grant("Sender", "Topic", f"{prefix}.*", operation)
    for operation in "Create", "DescribeConfigs", "Write", "Read":
        broker.grant("Sender", "Topic", f"__runnel.{prefix}", operation)
    agent.once()
    source.rows("select pg_drop_replication_slot(%s)", idle_slot(source))
    assert "docs/kafka.md" in agent.once(expect=1).stderr
    broker.grant("Sender", "Topic", f"{prefix}.*", "Read")
    agent.once()


def test_rights_that_the_guide_lists_are_asked_for_and_enough(source, target, relay):
    address, properties = secured(relay.broker, "SASL")
    url = f"kafka://{address}/{relay.topic}"
    relay.configure(target=url, kafka=properties | {"sasl.username": "Sender"}, partitions=2)
    reader = relay.new_reader(target, **{"from": url, "kafka": properties | {"sasl.username": "Reader"}})
    assert "docs/kafka.md" in relay.sender.check(expect=3).output
    rights = re.findall(r"\| (Sender|Reader) \| (\w+) \| `(.+)` \| (.+) \|", (DOCS / "kafka.md").read_text())
    for user, resource, name, operations in rights:
        for operation in operations.split(", "):
            relay.broker.grant(user, resource, name.replace("TOPIC", relay.topic), operation)
    for agent in relay.sender, reader:
        agent.once()
    assert_equal(source, target)
    relay.sender.command("drop", "main", "--yes")
