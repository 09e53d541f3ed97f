"""Steps for the tests of Debezium's events."""

import json
from typing import Any

from tests.harness import Database

from .peers import QUICK

ITEM = "create table item (id int primary key, v text)"
BARE = {"key.converter.schemas.enable": "false", "value.converter.schemas.enable": "false"}


class Sender:
    """An agent that writes the source's events under a prefix of its own."""

    def __init__(self, broker: Any, source: Database, new_agent: Any) -> None:
        self.broker, self.prefix = broker, broker.new_name()
        self.agent = new_agent(source, broker.url(self.prefix))
        self.configure()

    def configure(self, publication: dict | None = None, properties: dict = BARE, **keys: Any) -> None:
        self.agent.configure(
            QUICK | (publication or {}), {"format": "debezium", "debezium": properties} | keys
        )

    def topic(self, table: str = "item") -> str:
        return f"{self.prefix}.public.{table}"

    def events(self, table: str = "item") -> list[dict]:
        """Without the tombstones."""
        return [
            json.loads(m.value()) for m in self.broker.messages(self.topic(table)) if m.value() is not None
        ]

    def changes(self, table: str = "item") -> list[tuple]:
        return [(event["op"], (event["after"] or event["before"])["id"]) for event in self.events(table)]

    def held(self, table: str = "item") -> list[tuple]:
        """The rows of a consumer that keeps each key's last event, and counts the rows that have no key."""
        by_key, keyless = {}, []
        messages = [m for m in self.broker.messages(self.topic(table)) if m.value() is not None]
        events = [(m, json.loads(m.value())) for m in messages]
        events = [(m, event.get("payload", event)) for m, event in events]
        for message, event in sorted(events, key=lambda pair: pair[1]["ts_us"]):
            if message.key() is not None:
                by_key[message.partition(), message.key()] = event["after"]
                continue
            if event["before"]:
                keyless.remove(event["before"])
            keyless.append(event["after"])
        return sorted(tuple(row.values()) for row in [*by_key.values(), *keyless] if row)
