"""Metric tables as Telegraf and TSBS make them, and a model of the dedup rules.

A reading names its series by a number, which each layout spells as tags of its own. Some tags are NULL.
"""

import dataclasses
import json
import random
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime, timezone
from typing import Any, NamedTuple

from tests.harness import Agent, Database

from .repairs import configure

PAST = 1_577_836_800  # 2020-01-01 00:00 UTC
MAX_SERIES = 100
DATA_COLUMNS = "usage_user float8, usage_system float8, uptime int8"


class Reading(NamedTuple):
    series: int
    time: int  # seconds since 1970
    usage_user: int | None = None
    usage_system: int | None = None
    uptime: int | None = None

    @property
    def key(self) -> tuple[int, int]:
        return self.series, self.time


@dataclasses.dataclass(frozen=True)
class Layout:
    columns: str
    primary_tags: tuple[str, ...]
    tags_of: Callable[[int], tuple[str | None, ...]]  # as PostgreSQL prints them


def _tag_columns(series: int) -> tuple[str | None, str | None]:
    return f"host{series // 3}" if series >= 3 else None, [None, "", "cpu0"][series % 3]


def _tag_document(series: int) -> tuple[str | None]:
    return (json.dumps({"cpu": f"cpu{series % 3}", "host": f"host{series // 3}"}) if series else None,)


TELEGRAF = Layout("time timestamp, host text, cpu text", ("host", "cpu"), _tag_columns)
JSONB = Layout("time timestamp, tags jsonb", ("tags",), _tag_document)
TSBS = Layout(
    "time timestamptz, tags_id int, additional_tags jsonb", ("tags_id",), lambda n: (str(n) if n else None,)
)
KEYED = Layout("time timestamptz, device int, primary key (device, time)", ("device",), lambda n: (str(n),))
KEYLESS_LAYOUTS = {"telegraf": TELEGRAF, "jsonb": JSONB, "tsbs": TSBS}


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    layout: Layout
    rule: str | None = None  # its own, in `overrides`

    @property
    def create(self) -> str:
        return f"create table {self.name} ({self.layout.columns}, {DATA_COLUMNS})"

    @property
    def publish_in_full(self) -> str:
        return f"alter table {self.name} replica identity full"

    @property
    def key_columns(self) -> str:
        return ", ".join([*self.layout.primary_tags, "time"])

    @property
    def entry(self) -> dict[str, Any]:
        """For a publication's `tables`."""
        return {"name": self.name, "time": "time", "primary_tags": list(self.layout.primary_tags)}

    def insert(self, readings: Iterable[Reading]) -> str:
        rows = ((*self.layout.tags_of(series), iso(time), *data) for series, time, *data in readings)
        values = ", ".join(f"({', '.join(map(_literal, row))})" for row in rows)
        return (
            f"insert into {self.name} ({self.key_columns}, usage_user, usage_system, uptime) values {values}"
        )

    def read(self, database: Database, where: str = "true") -> list[Reading]:
        """In physical order."""
        series = {self.layout.tags_of(number): number for number in range(MAX_SERIES)}
        tags = ", ".join(f"{tag}::text" for tag in self.layout.primary_tags)
        rows = database.rows(f"""
            select array[{tags}], extract(epoch from time)::int8, usage_user, usage_system, uptime
            from {self.name} where {where} order by ctid""")
        return [Reading(series[tuple(tags)], *rest) for tags, *rest in rows]

    def assert_holds(self, database: Database, expected: Iterable[Reading]) -> None:
        __tracebackhide__ = True
        wanted, found = Counter(expected), Counter(self.read(database))
        missing, extra = (sorted(rows.elements(), key=_key) for rows in (wanted - found, found - wanted))
        if missing or extra:
            raise AssertionError(
                f"{self.name} lacks {len(missing)} rows, such as {missing[:3]},\n"
                f"and has {len(extra)} that it should not, such as {extra[:3]}"
            )


def _key(reading: Reading) -> tuple[int, int]:
    return reading.key


def _literal(value: str | int | None) -> str:
    return "null" if value is None else f"'{value}'"


def iso(time: int) -> str:
    return datetime.fromtimestamp(time, timezone.utc).isoformat()


def parse_time(text: str) -> datetime:
    """A time of the status."""
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def create(database: Database, tables: Iterable[Table]) -> None:
    database.sql(";".join(table.create for table in tables))


def publish(agent: Agent, tables: list[Table], **subscription: Any) -> None:
    """Configures these tables, with their time, primary tags and own rules."""
    if overrides := [{"name": table.name, "dedup": table.rule} for table in tables if table.rule]:
        subscription["overrides"] = overrides + subscription.get("overrides", [])
    configure(agent, {"tables": [table.entry for table in tables]}, **subscription)


def start(agent: Agent, **points: str) -> None:
    """Waits for the agent, but expects no equal tables."""
    agent.start(**points)
    agent.wait()


def now(database: Database) -> datetime:
    return database.value("select clock_timestamp()")


def regular_readings(count: int, since: int = PAST) -> list[Reading]:
    """Four series, each with one reading a second, in order of time."""
    return [Reading(n % 4, since + n // 4, n, n % 7, 5) for n in range(count)]


def repeating_readings(chance: random.Random, count: int, keys: int) -> list[Reading]:
    """Drawn from that many keys. Values are often NULL, and uptimes often tie."""

    def draw() -> Reading:
        second, series = divmod(chance.randrange(keys), 12)
        usage = (chance.randrange(10**6) if chance.random() < 0.7 else None for _ in range(2))
        return Reading(series, PAST + second, *usage, chance.choice([None, -1, 9, 10, 10]))

    return [draw() for _ in range(count)]


def _merge(old: Reading, new: Reading) -> Reading:
    return Reading(*(before if after is None else after for before, after in zip(old, new, strict=True)))


def _newest(old: Reading, new: Reading) -> Reading:
    is_smaller = old.uptime is not None and (new.uptime is None or new.uptime < old.uptime)
    return old if is_smaller else new


COLLAPSING_RULES: dict[str, Callable[[Reading, Reading], Reading]] = {
    "override": lambda _, new: new,
    "merge": _merge,
    "discard": lambda old, _: old,
    "newest:uptime": _newest,
}


def deduplicated(rule: str, readings: list[Reading]) -> list[Reading]:
    """What the target holds once it has taken these, one by one."""
    if rule == "keep":
        return readings
    held: dict[tuple[int, int], Reading] = {}
    for new in readings:
        held[new.key] = COLLAPSING_RULES[rule](held[new.key], new) if new.key in held else new
    return list(held.values())
