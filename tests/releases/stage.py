"""Keeps a scene in a folder, and brings it back on other ports and paths."""

import base64
import contextlib
import json
import re
import shutil
from pathlib import Path
from typing import Any

from tests.harness import Agent, Database, Server

from . import cluster


class Stage:
    """Where a scene is played. Leaving the `with` block removes its agents, and leaves its databases."""

    def __init__(self, scene: str, server: Server, broker: Any) -> None:
        self.scene, self.server, self.broker = scene, server, broker
        self.agents: dict[str, Agent] = {}
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> "Stage":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def database(self, role: str) -> Database:
        return self.server.create_database(f"{self.scene}_{role}")

    def agent(self, role: str, source: Database | str, target: Database | str, task: str = "main") -> Agent:
        self.agents[role] = self._cleanup.enter_context(Agent(source, target, name=task))
        return self.agents[role]

    def mirror(self) -> Agent:
        return self.agent("agent", self.database("source"), self.database("target"))

    def keep(self, folder: Path) -> None:
        places = _places(self.server, self.broker, self.agents)

        def with_placeholders(text: str) -> str:
            for placeholder, place in places.items():
                text = re.sub(rf"{re.escape(place)}(?!\d)", placeholder, text)
            return re.sub(r'"(created_by|user)": "[^"]*"', r'"\1": "runnel"', text)

        described = {}
        for role, agent in self.agents.items():
            assert not agent.running
            shutil.copytree(
                agent.state, folder / role / "state", ignore=shutil.ignore_patterns("lock", "*.sock")
            )
            shutil.copy(agent.config_file, folder / role)
            for path in _texts(folder / role):
                path.write_text(with_placeholders(path.read_text()))
            ends = [end if isinstance(end, str) else end.name for end in (agent.source, agent.target)]
            described[role] = {"task": agent.name, "ends": ends}
        own = "select oid::int from pg_database where starts_with(datname, %s)"
        scene = {
            "agents": described,
            "databases": self.server.database().column(own, f"{self.scene}_"),
            "topics": {
                topic: {
                    "partitions": count,
                    "messages": [_to_json(each) for each in self.broker.messages(topic)],
                }
                for topic, count in self.broker.topics().items()
                if topic.removeprefix("__runnel.").startswith(self.scene)
            },
        }
        (folder / "scene.json").write_text(with_placeholders(json.dumps(scene, indent=1)) + "\n")


def restore(folder: Path, cleanup: contextlib.ExitStack, new_agent: Any, broker: Any) -> list[Agent]:
    """The scene's agents in the order of scenes.py, not yet started. Only topics need a broker."""
    scene = json.loads((folder / "scene.json").read_text())
    server = cleanup.enter_context(cluster.unpack(folder.with_name("cluster.tar.xz"), scene["databases"]))
    server.database().rows(
        "select pg_drop_replication_slot(slot_name) from pg_replication_slots where datoid::int <> all(%s)",
        scene["databases"],
    )
    for topic, kept in scene["topics"].items():
        is_logbook = topic.startswith("__runnel.")
        broker.create(topic, kept["partitions"], {"cleanup.policy": "compact"} if is_logbook else {})
        cleanup.callback(broker.delete, topic)
        broker.restore(topic, [_from_json(message) for message in kept["messages"]])

    def end(name: str) -> Database | str:
        if name.startswith("kafka:"):
            return name.replace("{broker}", broker.address)
        return name and server.database(name)

    agents = {
        role: new_agent(*map(end, kept["ends"]), name=kept["task"]) for role, kept in scene["agents"].items()
    }
    places = _places(server, broker, agents)
    for role, agent in agents.items():
        shutil.copytree(folder / role, agent.folder, dirs_exist_ok=True)
        agent.state.chmod(0o700)
        for path in _texts(agent.folder):
            path.write_text(
                re.sub(r"\{[\w ]+\}", lambda found: places.get(found[0], found[0]), path.read_text())
            )
    return list(agents.values())


def _places(server: Server, broker: Any, agents: dict[str, Agent]) -> dict[str, str]:
    """What differs from one run to the next, by its placeholder."""
    places = {"{server}": f"127.0.0.1:{server.port}", "{server port}": f"port='{server.port}'"}
    for role, agent in agents.items():
        places |= {f"{{address of {role}}}": agent.address, f"{{folder of {role}}}": str(agent.folder)}
    return places | ({"{broker}": broker.address} if broker else {})


def _texts(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.suffix in (".json", ".yaml", ".log")]


def _to_json(message: Any) -> list:
    parts = [part and base64.b64encode(part).decode() for part in (message.key(), message.value())]
    return [message.partition(), message.offset(), *parts]


def _from_json(message: list) -> tuple:
    return *message[:2], *(part and base64.b64decode(part) for part in message[2:])
