"""Fan-in from end to end: boxes dial one subscriber, and share its tables."""

import json

import pytest

from tests.harness import wait_until
from tests.harness.ends import TOKEN

from .peers import QUICK
from .repairs import items
from .steps import words_of
from .tasks import reload


class Fleet:
    """`cloud` has the subscription "all". Each box has the table `item`, with the same three keys."""

    def __init__(self, cloud, new_box):
        self.cloud = cloud
        self.boxes = {}
        self._new_box = new_box

    def admit(self, *names, **subscription):
        keys = {"from": "peer://*/plant", "origin_column": "box", "deletes": "apply", "on_gap": "stop"}
        peers = {name: {"token": name + TOKEN, "offers": ["plant"]} for name in names}
        self.cloud.configure_subscriber(keys | subscription, listen=self.cloud.address, peers=peers)
        if self.cloud.running:
            reload(self.cloud)
        else:
            self.cloud.start()

    def start_box(self, name, source=None):
        box = self.boxes[name] = self._new_box()
        if source is None:
            box.source.sql(items(3), f"update item set v = '{name}'")
        else:
            box.source = source
        offer = {"url": f"http://{self.cloud.address}", "token": name + TOKEN}
        box.configure_publisher(QUICK | {"offer_to": offer})
        box.start()
        return box

    def rows(self, name):
        return self.cloud.target.rows("select id, v from item where box = %s order by id", name)

    def catch_up(self, *names):
        for name in names:
            self.cloud.wait(f"all/{name}")
            assert self.rows(name) == self.boxes[name].source.rows("select id, v from item order by id")

    def change(self, *names):
        for name in names:
            self.boxes[name].source.sql(
                f"insert into item select coalesce(max(id), 0) + 1, 'new of {name}' from item",
                "update item set v = v || '+' where id = 2",
            )

    def states(self):
        return {task["peer"]: task["state"] for task in self.cloud.status()["subscriptions"]}

    def wait_until_blocked(self, name):
        wait_until(lambda: self.states()[name] == "blocked", f"{name} is blocked")
        return self.cloud.subscription(f"all/{name}")["error"]


@pytest.fixture
def fleet(source_server, target, new_database, new_agent):
    """With the boxes one and two, caught up."""
    fleet = Fleet(
        new_agent("", target, name="all"), lambda: new_agent(new_database(source_server), "", name="plant")
    )
    fleet.admit("one", "two")
    for name in "one", "two":
        fleet.start_box(name)
    fleet.catch_up("one", "two")
    return fleet


def test_each_peer_has_its_own_rows_marker_and_state(fleet, target):
    fleet.boxes["one"].source.sql("truncate item", "insert into item values (1, 'again')")
    fleet.change("two")
    fleet.cloud.wait("all")
    assert fleet.rows("one") == [(1, "again")]
    assert fleet.rows("two") == [(1, "two"), (2, "two+"), (3, "two"), (4, "new of two")]
    assert target.column("select name from runnel.subscriptions order by 1") == ["all/one", "all/two"]

    fleet.cloud.command("pause", "all/one")
    fleet.change("one", "two")
    fleet.catch_up("two")
    assert fleet.states() == {"one": "paused", "two": "streaming"}
    assert fleet.rows("one") == [(1, "again")]
    fleet.cloud.command("pause", "all")
    assert set(fleet.states().values()) == {"paused"}
    fleet.cloud.command("resume", "all")
    fleet.catch_up("one", "two")

    fleet.cloud.kill()
    fleet.change("one", "two")
    fleet.cloud.start()
    fleet.catch_up("one", "two")
    shown = json.loads(fleet.cloud.command("status", "all/two", "--json").stdout)["subscriptions"]
    assert [task["name"] for task in shown] == ["all/two"]


def test_repair_of_one_peer_leaves_the_others_rows_alone(fleet, target):
    target.sql("delete from item where id = 1", "insert into item (box, id) values ('one', 9), ('two', 9)")
    damaged = fleet.rows("two")
    assert "all/" in fleet.cloud.command("verify", "all", expect=None).stderr
    fleet.cloud.command("verify", "all/one", "--repair")
    fleet.catch_up("one")
    assert fleet.rows("two") == damaged
    fleet.cloud.command("verify", "all/one")
    fleet.cloud.command("verify", "all/two", expect=3)


def test_peer_is_added_and_revoked_by_a_reload(fleet):
    def is_refused(box):
        offer = box.publication()["offer"]
        return not offer["connected"] and "token" in json.dumps(offer["error"])

    started = fleet.cloud.subscription("all/one")["last_start"]
    three = fleet.start_box("three")
    wait_until(lambda: is_refused(three), "the new box is refused")
    fleet.admit("one", "three")
    wait_until(lambda: is_refused(fleet.boxes["two"]), "the revoked box is refused")
    kept = fleet.rows("two")
    fleet.change("one", "two", "three")
    fleet.catch_up("one", "three")
    assert len(kept) == 3
    assert fleet.rows("two") == kept
    assert fleet.cloud.subscription("all/one")["last_start"] == started

    fleet.admit("one", "two", "three")
    fleet.catch_up("two")


def test_dropped_peer_leaves_its_rows_and_the_others_go_on(fleet, target):
    fleet.boxes["two"].stop()
    fleet.cloud.command("drop", "all/two", "--yes")
    assert target.column("select name from runnel.subscriptions") == ["all/one"]
    assert len(fleet.rows("two")) == 3
    fleet.change("one")
    fleet.catch_up("one")


def test_replaced_box_continues_and_keeps_its_old_rows(fleet):
    fleet.admit("one", "two", on_gap="reconcile")
    fleet.change("one")
    fleet.catch_up("one")
    fleet.boxes["one"].stop()
    new = fleet.start_box("one")
    new.source.sql("delete from item where id < 3", "insert into item values (7, 'of the new box')")
    assert "all/one --new-source" in fleet.wait_until_blocked("one")["fix"]
    fleet.change("two")
    fleet.catch_up("two")

    fleet.cloud.command("resume", "all/one", "--new-source")
    fleet.cloud.wait("all/one")
    new.source.sql("insert into item values (8, 'later')")
    fleet.cloud.wait("all/one")
    old = [(1, "one"), (2, "one+"), (3, "one"), (4, "new of one")]
    assert fleet.rows("one") == [*old, (7, "of the new box"), (8, "later")]
    fleet.catch_up("two")


@pytest.mark.parametrize("when", ["before it connects", "later"])
def test_new_box_that_repeats_a_key_replaces_no_old_row_unasked(fleet, source, when):
    repeat = "insert into item values (2, 'new')"
    source.sql(items(0), *[repeat] * (when != "later"))
    fleet.boxes["one"].stop()
    fleet.start_box("one", source)
    fleet.wait_until_blocked("one")
    fleet.cloud.command("resume", "all/one", "--new-source")
    if when == "later":
        fleet.cloud.wait("all/one")
        fleet.cloud.command("verify", "all/one")
        source.sql(repeat)
    assert "another peer name" in words_of(fleet.wait_until_blocked("one"))
    assert fleet.rows("one") == [(1, "one"), (2, "one"), (3, "one")]
    fleet.admit("one", "two", dedup="override")
    fleet.cloud.wait("all/one")
    assert fleet.rows("one") == [(1, "one"), (2, "new"), (3, "one")]


def test_new_box_keeps_the_rows_of_a_table_that_the_old_one_had_dropped(fleet, source):
    fleet.boxes["one"].source.sql("drop table item")
    wait_until(lambda: not fleet.cloud.subscription("all/one")["tables"], "the table is let go")
    fleet.boxes["one"].stop()
    source.sql(items(0), "insert into item values (9, 'new')")
    fleet.start_box("one", source)
    fleet.wait_until_blocked("one")
    fleet.cloud.command("resume", "all/one", "--new-source")
    fleet.cloud.wait("all/one")
    assert [key for key, _ in fleet.rows("one")] == [1, 2, 3, 9]


@pytest.mark.parametrize("busy", [0, 3000], ids=["behind the old box", "ahead of it"])
def test_new_box_from_the_same_disk_image_is_asked_about(fleet, private_source, cleanup, busy):
    first = private_source()
    first.sql(items(0))
    image = cleanup.enter_context(first.server.standby())
    image.promote()
    first.sql("insert into item values (1, 'old')")
    fleet.admit("one", "two", "three", on_gap="reconcile")
    fleet.start_box("three", first)
    fleet.catch_up("three")
    fleet.cloud.command("pause", "all/three")
    fleet.boxes["three"].stop()
    second = first.on(image)
    fleet.start_box("three", second)
    wait_until(second.slots, "the new box has its slot")
    second.sql(
        "insert into item values (2, 'new')", f"create table noise as select generate_series(1, {busy})"
    )
    fleet.cloud.command("resume", "all/three")
    assert "disk image" in words_of(fleet.wait_until_blocked("three"))
    fleet.cloud.command("resume", "all/three", "--new-source")
    fleet.cloud.wait("all/three")
    assert fleet.rows("three") == [(1, "old"), (2, "new")]


def test_blocked_peer_stalls_no_other(fleet, target):
    target.sql("alter table item add check (v <> 'bad')")
    fleet.boxes["one"].source.sql(
        "insert into item values (9, 'bad')", "insert into item values (10, 'good')"
    )
    error = fleet.wait_until_blocked("one")
    assert "all/one" in error["fix"]
    fleet.change("two")
    fleet.catch_up("two")
    fleet.cloud.command("skip", "all/one", error["id"])
    fleet.cloud.wait("all/one")
    assert [id for id, _ in fleet.rows("one")] == [1, 2, 3, 10]


def test_schema_change_of_one_peer_changes_no_shared_column(fleet, target):
    columns = "select attname, atttypid from pg_attribute where attrelid = 'item'::regclass order by attnum"
    before = target.rows(columns)
    fleet.boxes["one"].source.sql(
        "alter table item drop v, alter id type bigint, add extra int; insert into item values (9, 9)"
    )
    assert "item" in words_of(fleet.wait_until_blocked("one"))
    fleet.change("two")
    fleet.catch_up("two")
    assert target.rows(columns)[:-1] == before


def test_a_peer_adds_a_column_and_its_default_reaches_only_its_own_rows(fleet, target):
    fleet.admit("one", "two", on_gap="reconcile")
    fleet.boxes["one"].source.sql("alter table item add extra int default 5; alter table item rename v to w")
    fleet.cloud.wait("all/one")
    fleet.change("two")
    fleet.catch_up("two")
    assert target.rows("select distinct box, extra, w from item order by 1") == [
        ("one", 5, "one"),
        ("two", None, None),
    ]


def test_offline_peer_stalls_no_other_and_catches_up(fleet):
    fleet.admit("one", "two", "never", max_connections=2)
    fleet.boxes["one"].kill()
    fleet.change("one", "two")
    fleet.catch_up("two")
    assert "all/" in fleet.cloud.command("wait", "all", "--timeout", "200ms", expect=3).stderr
    fleet.boxes["one"].start()
    fleet.catch_up("one", "two")


@pytest.mark.parametrize("missing", ["origin_column", "deletes"])
def test_fan_in_needs_an_origin_column_and_a_word_on_deletes(target, new_agent, missing):
    cloud = new_agent("", target)
    keys = {"from": "peer://*/plant", "origin_column": "box", "deletes": "apply"}
    del keys[missing]
    cloud.configure_subscriber(
        keys, listen=cloud.address, peers={"one": {"token": TOKEN, "offers": ["plant"]}}
    )
    assert missing in cloud.once(expect=2).stderr


def test_peer_that_is_added_to_a_paused_fleet_starts_paused(fleet):
    fleet.cloud.command("pause", "all")
    fleet.admit("one", "two", "three")
    fleet.start_box("three")
    assert set(fleet.states().values()) == {"paused"}
    fleet.cloud.command("resume", "all")
    fleet.admit("one", "two", "three", "four")
    fleet.start_box("four")
    fleet.catch_up("three", "four")


def test_table_of_a_peer_is_copied_or_blocked_beside_its_others(fleet, target):
    fleet.admit("one", "two", on_error="hold_table")
    one = fleet.boxes["one"].source
    target.sql(
        "create function gate() returns bool return pg_advisory_xact_lock_shared(1) is not null",
        "create table slow (box text, id int check (id > 0 and public.gate()), primary key (box, id))",
    )
    with target.session() as gate:
        gate.sql("select pg_advisory_lock(1)")
        one.sql("create table slow (id int primary key); insert into slow values (1)")
        wait_until(
            lambda: target.count(
                "pg_stat_activity where datname = current_database() and wait_event = 'advisory'"
            ),
            "it copies",
        )
        one.sql(
            "insert into slow values (0), (2)",
            "create table added (id int primary key); insert into added values (1)",
        )
        fleet.change("one", "two")
        wait_until(lambda: len(fleet.rows("one")) == 4, "the peer's other table has its changes")
        wait_until(lambda: target.has_table("added") and target.count("added"), "another table is copied")
    assert (
        "public.slow of subscription all/one is blocked"
        in fleet.cloud.command("wait", "all", expect=1).output
    )
    fleet.catch_up("two")
    [error] = [table["error"] for table in fleet.cloud.subscription("all/one")["tables"] if table["error"]]
    assert f"runnel skip all/one {error['id']}" in error["fix"]
    fleet.cloud.command("skip", "all/one", error["id"])
    fleet.catch_up("one")
    assert target.rows("table slow order by id") == [("one", 1), ("one", 2)]
