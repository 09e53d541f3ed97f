"""Checks of what a subscription says of itself."""

from tests.harness import Agent, wait_until


def assert_stands_still(agent: Agent, state: str, name: str | None = None) -> None:
    """It comes to that state with all its tables, and its lag grows."""

    def lag_in_state() -> float:
        task = agent.subscription(name)
        if task["state"] != state:
            return 0
        assert {table["state"] for table in task["tables"]} <= {state}
        return task["lag_seconds"]

    first = wait_until(lag_in_state, f"the subscription is {state}")
    wait_until(lambda: lag_in_state() > first + 0.5, "its lag grows")


def assert_flows(agent: Agent, name: str | None = None) -> None:
    def flows() -> bool:
        task = agent.subscription(name)
        states = {task["state"], *(table["state"] for table in task["tables"])}
        return states == {"streaming"} and task["lag_seconds"] < 0.5

    wait_until(flows, "the subscription streams with little lag")
