"""Steps for the tests of commands, configuration and signals."""

import json
import signal
from typing import Any

from tests.harness import Agent, Database, wait_until

ITEMS = "create table item (id int primary key, n int)", "insert into item values (1, 1), (2, 2)"


def states(agent: Agent) -> dict[str, str]:
    """{"publications/main": "streaming", ...}"""
    status = agent.status()
    kinds = "publications", "subscriptions"
    return {f"{kind}/{task['name']}": task["state"] for kind in kinds for task in status[kind]}


def wait_for_state(agent: Agent, task: str, state: str) -> None:
    wait_until(lambda: states(agent).get(task) == state, f"{task} is {state}")


def fan_out(agent: Agent, publication: dict[str, Any] | None = None, **targets: Database) -> None:
    """Configures the publication "plant", and a subscription of it for each target."""
    agent.configure(
        publications={"plant": {"source": agent.source.url, **(publication or {})}},
        subscriptions={name: {"from": "plant", "target": target.url} for name, target in targets.items()},
    )


def block_on_a_row(agent: Agent, target: Database) -> dict[str, Any]:
    """Sends a row that this target refuses, and returns the error."""
    agent.wait(next(task["name"] for task in agent.status()["publications"]))
    target.sql("alter table item add constraint small check (n < 100)")
    agent.source.sql("insert into item values (3, 100)")
    return agent.wait_until_blocked()


def reload(agent: Agent) -> None:
    """Returns once the agent has acted on the file, or refused it."""
    before = agent.log.count("reloaded")
    agent.process.send_signal(signal.SIGHUP)
    wait_until(lambda: agent.log.count("reloaded") > before, "the agent has read the file")


def audit_records(agent: Agent) -> list[dict[str, Any]]:
    path = agent.state / "audit.log"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
