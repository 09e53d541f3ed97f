"""A cloud whose boxes dial it: their rows go up, and set-points come down."""

import json
from collections.abc import Callable
from typing import Any

from tests.harness import Agent, Database
from tests.harness.ends import TOKEN

from .peers import QUICK
from .tasks import reload

SETPOINTS = {"name": "public.setpoints", "peer_column": "box"}


class Site:
    """`cloud` has the subscription "fleet" and the publication "down". A box has "plant" and "down"."""

    def __init__(self, database: Database, new_agent: Callable[..., Agent]) -> None:
        self.database = database
        self.cloud = new_agent(database, database, name="fleet")
        self.boxes: dict[str, Agent] = {}
        self._new_agent = new_agent

    def start_cloud(self, names: list[str], tables: list[Any] | None = None, **fleet: Any) -> None:
        rights = {"offers": ["plant"], "publications": ["down"]}
        down = {"source": self.database.url, "tables": tables or [SETPOINTS]} | QUICK
        up = {"from": "peer://*/plant", "target": self.database.url, "origin_column": "box"}
        config = {
            "state": str(self.cloud.state),
            "listen": self.cloud.address,
            "peers": {name: {"token": name + TOKEN} | rights for name in names},
            "publications": {"down": down},
            "subscriptions": {"fleet": up | {"deletes": "apply"} | fleet},
        }
        self.cloud.write_config(json.dumps(config))
        if self.cloud.running:
            reload(self.cloud)
        else:
            self.cloud.start()

    def start_box(self, name: str, database: Database, keys: dict | None = None, **plant: Any) -> Agent:
        box = self.boxes[name] = self._new_agent(database, database, name="down")
        url, token = f"http://{self.cloud.address}", {"token": name + TOKEN}
        up = {"source": database.url, "offer_to": {"url": url} | token} | QUICK | plant
        down = {"from": f"{url}/down", "target": database.url, "on_gap": "stop"} | token | (keys or {})
        config = {"state": str(box.state), "publications": {"plant": up}, "subscriptions": {"down": down}}
        box.write_config(json.dumps(config))
        box.start()
        return box

    def assert_each_has_its_own(self, table: str = "setpoints", column: str = "box") -> None:
        for name, box in self.boxes.items():
            box.wait()
            own = self.database.column(f"select t::text from {table} t where {column} = %s order by 1", name)
            assert box.target.column(f"select t::text from {table} t order by 1") == own, name

    def reconciles(self) -> int:
        return sum(box.subscription()["reconciles"] for box in self.boxes.values())
