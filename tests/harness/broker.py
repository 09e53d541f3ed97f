"""A throw-away Apache Kafka broker in KRaft mode, on loopback. RUNNEL_KAFKA_JARS names its jars' folder."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import socket
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import confluent_kafka as kafka
from confluent_kafka.admin import AdminClient, ConfigResource, NewPartitions, NewTopic

from .certificates import Authority
from .processes import reserve_port, spawn
from .waiting import PATIENCE_SECONDS, wait_until

USER, PASSWORD = "runnel", "password-of-the-tests"
LIMITED_USERS = "Sender", "Reader"  # with the same password, and only the rights that a test grants
CLUSTER_ID = "cnVubmVsLXRlc3RzLTAwMA"
QUICK_JAVA = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"]
SETTINGS = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAIN",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAIN:PLAINTEXT,SASL:SASL_PLAINTEXT,TLS:SSL",
    "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
    "listener.name.sasl.scram-sha-512.sasl.jaas.config": (
        "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    ),
    "listener.name.sasl.plain.sasl.jaas.config": (
        f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}"'
        + "".join(f' user_{name}="{PASSWORD}"' for name in LIMITED_USERS)
        + ";"
    ),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users": f"User:ANONYMOUS;User:{USER}",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.dedupe.buffer.size": 4 * 1024 * 1024,
    "log.retention.check.interval.ms": 250,
    "log.segment.delete.delay.ms": 250,
    "log.initial.task.delay.ms": 250,
    # A broker that was killed must wait out its former life's lease.
    "broker.heartbeat.interval.ms": 250,
    "broker.session.timeout.ms": 3000,
}


RESOURCES = {"Topic": 2, "Group": 3, "TransactionalId": 5}
OPERATIONS = {"Read": 3, "Write": 4, "Create": 5, "Delete": 6, "DescribeConfigs": 10}


def kafka_jars() -> str | None:
    return os.environ.get("RUNNEL_KAFKA_JARS")


class Broker:
    """`address` takes plain connections, `sasl_address` USER and PASSWORD, and `tls_address` TLS by `ca`."""

    def __init__(self, java_options: list[str] = QUICK_JAVA, settings: dict[str, Any] | None = None) -> None:
        self._cleanup = contextlib.ExitStack()
        self.folder = Path(tempfile.mkdtemp(prefix="runnel-kafka-"))
        self._cleanup.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self._java = ["java", *java_options, "-cp", f"{kafka_jars()}/*"]
        self._names = itertools.count(1)
        self.process: subprocess.Popen | None = None
        ports = [self._cleanup.enter_context(reserve_port()).getsockname()[1] for _ in range(4)]
        self.port, self.sasl_port = ports[:2]
        self.address, self.sasl_address, self.tls_address, controller = (f"127.0.0.1:{p}" for p in ports)
        authority = self._cleanup.enter_context(Authority())
        self.ca = authority.ca
        keys = self.folder / "keys.pem"
        keys.write_text("".join(Path(file).read_text() for file in authority.for_loopback().values()))
        listeners = f"PLAIN://{self.address},SASL://{self.sasl_address},TLS://{self.tls_address}"
        own = {
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "controller.quorum.voters": f"1@{controller}",
            "log.dirs": self.folder / "data",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keys,
        }
        self._file = self.folder / "server.properties"
        self._file.write_text("".join(f"{k}={v}\n" for k, v in (SETTINGS | own | (settings or {})).items()))

    def __enter__(self) -> Broker:
        with contextlib.ExitStack() as undo:
            undo.push(self)
            command = [*self._java, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", self._file]
            command += ["--add-scram", f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"]
            result = subprocess.run(command, capture_output=True, text=True)
            assert result.returncode == 0, result.stdout + result.stderr
            self.start()
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._cleanup.close()

    def advertise_sasl_at(self, port: int) -> None:
        """From its next start on, so that clients which came through a link to `sasl_port` stay on that."""
        listeners = f"PLAIN://{self.address},SASL://127.0.0.1:{port},TLS://{self.tls_address}"
        self._file.write_text(f"{self._file.read_text()}advertised.listeners={listeners}\n")

    def start(self) -> None:
        with (self.folder / "log").open("ab") as log:
            self.process = spawn([*self._java, "kafka.Kafka", self._file], stdout=log, stderr=log)
        wait_until(self._is_listening, "the broker listens")
        self.admin = AdminClient(self._client())
        wait_until(lambda: self.admin.list_topics(timeout=PATIENCE_SECONDS).brokers, "the broker is ready")

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    @contextlib.contextmanager
    def joined_by(self, count: int) -> Iterator[dict[int, subprocess.Popen]]:
        """More brokers for a while, by their ids. The topics of transactions and groups stay on the first."""
        producer = kafka.Producer(self._client() | {"transactional.id": "tests"})
        producer.init_transactions(PATIENCE_SECONDS)
        with contextlib.closing(kafka.Consumer(self._client() | {"group.id": "tests"})) as consumer:
            consumer.committed([kafka.TopicPartition("any", 0)], PATIENCE_SECONDS)
        with contextlib.ExitStack() as stack:
            stack.callback(self.wait_for_brokers, 1)
            others = {node: self._start_other(node, stack) for node in range(2, count + 2)}
            self.wait_for_brokers(count + 1)
            yield others

    def _start_other(self, node: int, stack: contextlib.ExitStack) -> subprocess.Popen:
        folder = self.folder / f"node{node}"
        folder.mkdir()
        (folder / "meta.properties").write_text(f"version=1\ncluster.id={CLUSTER_ID}\nnode.id={node}\n")
        listener = f"PLAIN://127.0.0.1:{stack.enter_context(reserve_port()).getsockname()[1]}"
        own = {"process.roles": "broker", "node.id": node, "log.dirs": folder}
        own |= {"listeners": listener, "advertised.listeners": listener}
        file = folder.with_suffix(".properties")
        file.write_text(self._file.read_text() + "".join(f"{k}={v}\n" for k, v in own.items()))
        with folder.with_suffix(".log").open("ab") as log:
            process = spawn([*self._java, "kafka.Kafka", file], stdout=log, stderr=log)
        stack.callback(process.wait)
        stack.callback(process.kill)
        return process

    def wait_for_brokers(self, count: int) -> None:
        def are_up() -> bool:
            # A client that has heard of a broker that is now dead may go on asking only that one.
            self.admin = AdminClient(self._client())
            return len(self.admin.list_topics(timeout=PATIENCE_SECONDS).brokers) == count

        wait_until(are_up, f"{count} brokers are up", 3 * PATIENCE_SECONDS)

    def _is_listening(self) -> bool:
        assert self.process.poll() is None, (self.folder / "log").read_text()[-4000:]
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def _client(self) -> dict[str, Any]:
        return {"bootstrap.servers": self.address, "log_level": 0, "reconnect.backoff.max.ms": 200}

    # Topics

    def new_name(self) -> str:
        return f"topic{next(self._names)}"

    def url(self, topic: str) -> str:
        return f"kafka://{self.address}/{topic}"

    def topics(self) -> dict[str, int]:
        """The number of partitions of each."""
        listed = self.admin.list_topics(timeout=PATIENCE_SECONDS).topics
        return {name: len(topic.partitions) for name, topic in listed.items()}

    def first_partition(self, topic: str) -> Any:
        """With the brokers' ids as `leader`, `replicas` and `isrs`."""
        return self.admin.list_topics(timeout=PATIENCE_SECONDS).topics[topic].partitions[0]

    def create(self, topic: str, partitions: int = 1, settings: dict[str, str] | None = None) -> None:
        self.admin.create_topics([NewTopic(topic, partitions, 1, config=settings or {})])[topic].result()
        wait_until(lambda: topic in self.topics(), "the topic is there")

    def widen(self, topic: str, partitions: int) -> None:
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        wait_until(lambda: self.topics()[topic] == partitions, "the topic has its new partitions")

    def alter(self, topic: str, settings: dict[str, str]) -> None:
        """Replaces all of its own settings."""
        resource = ConfigResource("topic", topic, settings)
        self.admin.alter_configs([resource])[resource].result()

        def is_altered() -> bool:
            now = self.admin.describe_configs([resource])[resource].result()
            return all(now[key].value == value for key, value in settings.items())

        wait_until(is_altered, "the topic has its new settings")

    def delete(self, *topics: str) -> None:
        for deletion in self.admin.delete_topics(list(topics)).values():
            deletion.result()
        wait_until(lambda: self.topics().keys().isdisjoint(topics), "the topics are gone")

    def expire(self, topic: str) -> None:
        """Has every message expire. Nothing may write to the topic meanwhile."""
        self.alter(topic, {"retention.ms": "1"})
        wait_until(lambda: not self.messages(topic), "the messages have expired")
        self.alter(topic, {"retention.ms": "-1"})

    def grant(self, user: str, resource: str, name: str, operation: str) -> None:
        """A final * marks a prefix. Debian's client has no call for CreateAcls."""

        def text(words: str) -> bytes:
            return struct.pack(">h", len(words)) + words.encode()

        literal, prefixed, allow = 3, 4, 3
        request = struct.pack(">hhi", 30, 1, 0) + text("tests") + struct.pack(">ib", 1, RESOURCES[resource])
        request += text(name.rstrip("*")) + bytes([prefixed if name.endswith("*") else literal])
        request += text(f"User:{user}") + text("*") + bytes([OPERATIONS[operation], allow])
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE_SECONDS) as link:
            link.sendall(struct.pack(">i", len(request)) + request)
            *_, count, error = struct.unpack(">iiiih", link.makefile("rb").read(18))
        assert (count, error) == (1, 0)

    # Messages

    def produce(self, topic: str, value: bytes, partition: int = 0) -> None:
        producer = kafka.Producer(self._client())
        producer.produce(topic, value, partition=partition)
        assert producer.flush(PATIENCE_SECONDS) == 0

    def restore(self, topic: str, messages: list[tuple[int, int, str | None, bytes | None]]) -> None:
        """Fills a new topic with (partition, offset, key, value). A commit takes each offset between."""
        producer = kafka.Producer(
            self._client() | {"transactional.id": f"tests-{topic}", "retry.backoff.ms": 5}
        )
        producer.init_transactions(PATIENCE_SECONDS)
        delivered = []
        for _, run in itertools.groupby(enumerate(messages), lambda m: (m[1][0], m[1][1] - m[0])):
            producer.begin_transaction()
            for _, (partition, _, key, value) in run:
                producer.produce(
                    topic, value, key, partition, lambda _, sent: delivered.append(sent.offset())
                )
            producer.commit_transaction(PATIENCE_SECONDS)
        assert delivered == [offset for _, offset, _, _ in messages]

    @contextlib.contextmanager
    def counter(self, topic: str) -> Iterator[Callable[[], int]]:
        """A function that gives the end of its first partition, without reading it."""
        with contextlib.closing(kafka.Consumer(self._client() | {"group.id": "tests"})) as consumer:
            yield lambda: consumer.get_watermark_offsets(kafka.TopicPartition(topic, 0), PATIENCE_SECONDS)[1]

    @contextlib.contextmanager
    def follower(self, topic: str) -> Iterator[kafka.Consumer]:
        """A consumer of what is committed to its first partition from now on."""
        own = {"group.id": "tests", "enable.auto.commit": False, "isolation.level": "read_committed"}
        own |= {"fetch.wait.max.ms": 10, "queued.max.messages.kbytes": 1_000_000}  # a full queue naps 1 s
        with contextlib.closing(kafka.Consumer(self._client() | own)) as consumer:
            consumer.assign([kafka.TopicPartition(topic, 0, kafka.OFFSET_END)])
            yield consumer

    def messages(self, *topics: str) -> list[kafka.Message]:
        """All that are committed, by topic, partition and offset."""
        return sorted(self.read(*topics), key=lambda m: (m.topic(), m.partition(), m.offset()))

    def read(self, *topics: str) -> Iterator[kafka.Message]:
        """The same as they come, for more than would fit in memory."""
        own = {"group.id": "tests", "enable.auto.commit": False, "enable.partition.eof": True}
        own |= {"isolation.level": "read_committed", "fetch.wait.max.ms": 10, "auto.offset.reset": "earliest"}
        own |= {
            "queued.min.messages": 10_000_000,
            "queued.max.messages.kbytes": 1_000_000,
        }  # a full queue naps 1 s
        counts = self.topics()
        open_partitions = {(topic, p) for topic in topics for p in range(counts[topic])}
        with contextlib.closing(kafka.Consumer(self._client() | own)) as consumer:
            consumer.assign([kafka.TopicPartition(t, p, kafka.OFFSET_BEGINNING) for t, p in open_partitions])
            while open_partitions:
                message = consumer.poll(PATIENCE_SECONDS)
                assert message is not None, f"{open_partitions} cannot be read"
                if message.error() is None:
                    yield message
                    continue
                assert message.error().code() == kafka.KafkaError._PARTITION_EOF, message.error()
                partition = kafka.TopicPartition(message.topic(), message.partition())
                # The last commit shows a moment after its producer has heard of it.
                if message.offset() >= consumer.get_watermark_offsets(partition, cached=True)[
                    1
                ] or not _shows_soon(consumer, partition, message.offset()):
                    open_partitions.discard((message.topic(), message.partition()))


def _shows_soon(consumer: kafka.Consumer, partition: kafka.TopicPartition, offset: int) -> bool:
    """False if a transaction stays open there."""
    with contextlib.suppress(AssertionError, TimeoutError):
        return wait_until(lambda: consumer.get_watermark_offsets(partition, 5)[1] > offset, "it commits", 1)
    return False
