"""What the release did in each scene, before it was stopped."""

from tests.harness import Agent
from tests.harness.ends import TOKEN
from tests.system.steps import wait_until_journaled

from .stage import Stage

ITEMS = """
    create table item (id int primary key, v text, body text);
    alter table item alter body set storage external;
    insert into item values (0, 'left alone', null), (1, 'copied', null), (2, 'copied', repeat('x', 3000))"""
EVENTS = (
    "create table event (v text); alter table event replica identity full; insert into event values ('old')"
)
KEYLESS = "create table log (n int, v text); insert into log values (1, 'copied'), (2, 'copied')"
DAYS = """
    create table days (day date primary key, v text) partition by range (day);
    create table january partition of days for values from ('2025-01-01') to ('2025-02-01');
    create table february partition of days for values from ('2025-02-01') to ('2025-03-01');
    create table march partition of days for values from ('2025-03-01') to ('2025-04-01');
    insert into days values ('2025-01-10', 'copied'), ('2025-02-10', 'copied'), ('2025-03-10', 'copied')"""
CHANGES = [
    "insert into item values (3, 'new', null)",
    "update item set v = 'changed' where id = 2",
    "update item set id = 4 where id = 3",
    "delete from item where id = 1",
    "truncate event; insert into event values ('twin'), ('twin')",
]
MORE_CHANGES = ["insert into item values (5, 'later', null)", "insert into event values ('twin')"]


def _catch_up(agent: Agent, *transactions: str) -> None:
    if not agent.running:
        agent.start()
    agent.source.sql(*transactions)
    agent.wait()


def backlog(stage: Stage) -> None:
    """CHANGES are only in the journal, and MORE_CHANGES only in the slot."""
    agent = stage.mirror()
    agent.source.sql(ITEMS, EVENTS, KEYLESS, DAYS)
    agent.configure()
    agent.once()
    admit = f"alter database {agent.target.name} allow_connections %s"
    stage.server.database().rows(admit, False)
    agent.start()
    agent.source.sql(*CHANGES, "insert into log values (3, 'new')", "insert into days values ('2025-02-11')")
    wait_until_journaled(agent.source)
    agent.stop()
    stage.server.database().rows(admit, True)
    agent.source.sql(*MORE_CHANGES)


def copying(stage: Stage) -> None:
    """Killed when a few ranges of `heap` were on the target."""
    agent = stage.mirror()
    agent.source.sql(
        "create table heap (id int primary key, pad text)",
        "insert into heap select g, repeat('x', 500) from generate_series(1, 300) g",
    )
    agent.configure()
    agent.shrink(range_pages=2)
    agent.start(crash_at="range_committed:3")
    agent.wait_for_crash()


def kept(stage: Stage) -> None:
    """The target has the rows of dropped partitions: `january`, which had a plain bound, and `spread_0`."""
    agent = stage.mirror()
    agent.source.sql(
        DAYS,
        """create table spread (id int primary key) partition by hash (id);
           create table spread_0 partition of spread for values with (modulus 2, remainder 0);
           create table spread_1 partition of spread for values with (modulus 2, remainder 1);
           insert into spread select generate_series(1, 10)""",
    )
    agent.configure()
    _catch_up(agent)
    _catch_up(agent, "drop table january, spread_0")
    agent.stop()


def collapsed(stage: Stage) -> None:
    """With no `dedup` stated, two rows of `cpu` became one. `mem` has had no repeat."""
    agent = stage.mirror()
    agent.source.sql(
        "create table cpu (time timestamptz not null, host text, usage int); create table mem (like cpu)",
        "insert into cpu values ('2025-01-01', 'a', 1), ('2025-01-01', 'b', 2); insert into mem table cpu",
    )
    agent.configure({"tables": [{"name": "public.*", "time": "time", "primary_tags": ["host"]}]})
    _catch_up(agent)
    _catch_up(agent, "insert into cpu values ('2025-01-01', 'a', 3)")
    agent.stop()


def withheld(stage: Stage) -> None:
    """A table, a column and rows are not published. Each value that was withheld starts with "secret"."""
    agent = stage.mirror()
    agent.source.sql(
        ITEMS,
        "create table vault (id int primary key, v text); insert into vault values (1, 'secret')",
        "create table person (id int primary key, region text, name text, pin text)",
        "insert into person values (1, 'north', 'Ada', 'secret 1'), (2, 'south', 'secret name', 'secret 2')",
    )
    person = {"name": "public.person", "exclude_columns": ["pin"], "where": "region = 'north'"}
    agent.configure({"tables": ["public.*", person], "exclude_tables": ["public.vault"]})
    _catch_up(agent)
    _catch_up(agent, "insert into person values (3, 'north', 'Bo', 'secret 3')")
    agent.stop()


def whole(stage: Stage) -> None:
    """`schema: full`, with a view, an index and partitions."""
    agent = stage.mirror()
    agent.source.sql(ITEMS, DAYS, "create index item_v on item (v); create view names as select v from item")
    agent.configure(subscription={"schema": "full"})
    agent.once()


def fleet(stage: Stage) -> None:
    """The cloud and two boxes share `item` and `log`, under `deletes: ignore`. Both boxes have deleted the
    item 0, which the cloud keeps. The box two has journaled the item 5 while the cloud was away."""
    cloud = stage.agent("cloud", "", stage.database("cloud"), "all")
    boxes = {name: stage.agent(name, stage.database(name), "", "plant") for name in ("one", "two")}
    cloud.configure_subscriber(
        {"from": "peer://*/plant", "origin_column": "box", "deletes": "ignore"},
        listen=cloud.address,
        peers={name: {"token": name + TOKEN, "offers": ["plant"]} for name in boxes},
    )
    cloud.start()
    for name, box in boxes.items():
        box.source.sql(ITEMS, KEYLESS)
        box.configure_publisher({"offer_to": {"url": f"http://{cloud.address}", "token": name + TOKEN}})
        box.start()
        cloud.wait(f"all/{name}")
        box.source.sql("delete from item where id = 0", f"update item set v = '{name}'")
        cloud.wait(f"all/{name}")
    cloud.stop()
    boxes["two"].source.sql("insert into item values (5, 'two', null)")
    wait_until_journaled(boxes["two"].source)
    for box in boxes.values():
        box.stop()


def cutover(stage: Stage) -> None:
    """Cut over with a way back. The new database has had CHANGES, which went back, and then MORE_CHANGES."""
    agent = stage.mirror()
    agent.source.sql(ITEMS, EVENTS)
    agent.configure(subscription={"schema": "full"})
    _catch_up(agent)
    agent.command("cutover", "main", "--yes", "--keep-rollback")
    agent.target.sql(*CHANGES)
    agent.wait()
    agent.stop()
    agent.target.sql(*MORE_CHANGES)


def topic(stage: Stage) -> None:
    """A sender and a reader. CHANGES are only in the topic, and MORE_CHANGES only in the slot."""
    source, url = stage.database("source"), stage.broker.url("topic-of-release")
    sender, reader = (
        stage.agent("sender", source, url),
        stage.agent("reader", source, stage.database("target")),
    )
    source.sql(ITEMS, EVENTS, KEYLESS, DAYS)
    sender.configure({"heartbeat": "1h"}, {"partitions": 2})
    reader.configure_subscriber({"from": url})
    sender.once()
    reader.once()
    source.sql(*CHANGES)
    sender.once()
    source.sql(*MORE_CHANGES)


def events(stage: Stage) -> None:
    """A sender of Debezium's events has sent CHANGES. MORE_CHANGES are only in the slot."""
    sender = stage.agent("sender", stage.database("source"), stage.broker.url("events-of-release"))
    sender.source.sql(ITEMS, EVENTS, KEYLESS)
    sender.configure({"heartbeat": "1h"}, {"format": "debezium"})
    sender.once()
    sender.source.sql(*CHANGES)
    sender.once()
    sender.source.sql(*MORE_CHANGES)


SCENES = [backlog, copying, kept, collapsed, withheld, whole, fleet, cutover, topic, events]
