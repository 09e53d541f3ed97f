"""Two agents with a Kafka topic between them."""

from __future__ import annotations

import contextlib

from tests.harness import Agent, Database, Link
from tests.harness.agent import Json

KAFKA = "kafka"

# The library's own timeouts would make a half-open link cost a minute.
SENDER = {"request.timeout.ms": 2000}
READER = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300}


class TopicEnds:
    """Like Ends: `publisher` sends to the topic, and `subscriber` reads it. `link` leads both to the broker.

    The topic has one partition, because only then does a target show whole transactions.
    """

    carrier = KAFKA
    name = "main"

    def __init__(self, source: Database, target: Database, cleanup: contextlib.ExitStack) -> None:
        from tests.harness.broker import PASSWORD, USER, Broker  # no other carrier needs its library

        broker = Broker()
        # The broker talks to itself through its plain listener, so only another can be behind the link.
        self.link = cleanup.enter_context(Link(broker.sasl_port))
        broker.advertise_sasl_at(self.link.port)
        self.broker = cleanup.enter_context(broker)
        self._url = f"kafka://127.0.0.1:{self.link.port}/chaos"
        self._properties = {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": USER,
            "sasl.password": PASSWORD,
            "socket.timeout.ms": 2000,
            "socket.connection.setup.timeout.ms": 2000,
            "reconnect.backoff.ms": 20,
            "reconnect.backoff.max.ms": 200,
        }
        self.agents = [cleanup.enter_context(Agent(source, end)) for end in (self._url, target)]
        self.publisher, self.subscriber = self.listener, self.caller = self.agents

    def configure(self, publication: Json, subscription: Json) -> None:
        self.publisher.configure(publication, subscription | {"kafka": self._properties | SENDER})
        self.subscriber.configure_subscriber(
            subscription | {"from": self._url, "kafka": self._properties | READER}
        )

    def stop(self) -> None:
        for agent in self.caller, self.listener:
            if agent.running:
                agent.stop()
