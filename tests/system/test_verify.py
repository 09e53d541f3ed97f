"""`runnel verify` finds every difference and no false one, and `--repair` writes only what differs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import assert_equal, differences, wait_until

from .bank import auditor, customers, let_customers_work, open_bank
from .repairs import findings, items, reconciles, row_versions, verify
from .steps import catch_up, on_both, replicate, start_and_catch_up, stop_on_gaps
from .workload import TABLES, run_random_transactions

DAMAGE = """
    delete from item where id in (5, 6, 7);
    insert into item values (-1, 'stray'), (-2, 'stray');
    update item set v = 'wrong' where id = 9"""


def repair(agent):
    report = verify(agent, "--repair")
    assert (report["equal"], report["repaired"]) == (False, True)
    assert verify(agent)["equal"]


def test_differences_are_counted_and_named_and_only_a_repair_writes(source, target, agent):
    source.sql(items(3000), "create table empty (id int primary key)")
    start_and_catch_up(agent)
    report = verify(agent)
    assert report["equal"]
    rows = {name: table["rows"] for name, table in report["tables"].items()}
    assert rows == {"public.item": 3000, "public.empty": 0}

    target.sql(DAMAGE)
    before = row_versions(target, "item")
    report = verify(agent, expect=3)
    assert (report["equal"], report["repaired"]) == (False, False)
    assert findings(report, "item") == {"missing": 3, "extra": 2, "changed": 1}
    assert {kind: sorted(keys) for kind, keys in report["tables"]["public.item"]["samples"].items()} == {
        "missing": ["(id)=(5)", "(id)=(6)", "(id)=(7)"],
        "extra": ["(id)=(-1)", "(id)=(-2)"],
        "changed": ["(id)=(9)"],
    }
    assert report["tables"]["public.empty"]["equal"]
    assert row_versions(target, "item") == before

    repair(agent)
    assert_equal(source, target)
    assert len(row_versions(target, "item") - before) == 4
    replicate(agent, "update item set v = 'new' where id < 10")


def test_many_differences_are_counted_exactly_and_only_a_few_are_named(source, target, agent):
    source.sql(items(9000))
    start_and_catch_up(agent)
    target.sql("delete from item where id % 3 = 0", "update item set v = 'wrong' where id % 3 = 1")
    report = verify(agent, expect=3)
    assert findings(report, "item") == {"missing": 3000, "changed": 3000}
    assert 0 < len(report["tables"]["public.item"]["samples"]["missing"]) <= 100
    repair(agent)
    assert_equal(source, target)


def test_patterns_narrow_the_comparison_and_the_repair(source, target, agent):
    source.sql(items(10), "create table other (like item including all); insert into other table item")
    start_and_catch_up(agent)
    target.sql(DAMAGE, "delete from other where id = 1")
    assert list(verify(agent, "--table", "it*", "--repair")["tables"]) == ["public.item"]
    assert_equal(source, target, "item")
    assert target.count("other") == 9
    typo = agent.command("verify", "main", "--table", "itme", expect=None)
    assert typo.returncode in (1, 2), "comparing nothing must not pass for equality"


def test_slightest_differences_are_found(source, target, agent):
    source.sql("""
        create table fine (id int primary key, a text, b text, n numeric, f float8);
        insert into fine values
            (1, null, 'b', 1, 1), (2, null, 'b', 1, 1), (3, 'ab', 'c', 1, 1), (4, 'a', null, 1, 1),
            (5, 'a', 'b', 1.0, 1), (6, 'a', 'b', 1, 0.1), (7, 'a', 'b', 1, 1), (8, 'p', 'b', 1, 1),
            (9, 'q', 'b', 1, 1), (10, repeat('k', 50000) || 'a', 'b', 1, 1), (11, 'same', 'b', 1, 'NaN')""")
    start_and_catch_up(agent)
    target.sql(r"""
        update fine set a = '' where id = 1;
        update fine set a = '\N' where id = 2;
        update fine set a = 'a', b = 'bc' where id = 3;
        update fine set a = b, b = a where id = 4;
        update fine set n = 1.00 where id = 5;
        update fine set f = 0.10000000000000002 where id = 6;
        update fine set a = 'a ' where id = 7;
        update fine set a = translate(a, 'pq', 'qp') where id in (8, 9);
        update fine set a = repeat('k', 50000) || 'b' where id = 10""")
    assert findings(verify(agent, expect=3), "fine") == {"changed": 10}
    repair(agent)
    assert_equal(source, target)


def test_duplicates_in_a_keyless_table_count(source, target, agent):
    source.sql("""
        create table tally (word text, doc json);
        alter table tally replica identity full;
        insert into tally select word, '{}' from unnest(array['fewer', 'more', null]) word,
                                                 generate_series(1, 4)""")
    start_and_catch_up(agent)
    # In pairs, which a hash that cancels out would miss.
    target.sql(
        "delete from tally where ctid in (select ctid from tally where word = 'fewer' limit 2)",
        "insert into tally values ('more', '{}'), ('more', '{}')",
    )
    report = verify(agent, expect=3)
    assert findings(report, "tally") == {"missing": 2, "extra": 2}
    samples = report["tables"]["public.tally"]["samples"]
    assert "fewer" in samples["missing"][0]
    assert "more" in samples["extra"][0]
    repair(agent)
    assert_equal(source, target)


def test_key_that_the_target_has_twice_is_a_difference(source, target, agent):
    source.sql(items(10))
    target.sql("create table item (id int, v text)")
    start_and_catch_up(agent)
    target.sql("insert into item values (1, 'old'), (2, 'wrong')")
    assert findings(verify(agent, expect=3), "item") == {"extra": 2}
    repair(agent)
    assert_equal(source, target)


@pytest.mark.parametrize("key", ["primary key", ""], ids=["keyed", "keyless"])
def test_unequal_column_types_make_no_difference(source, target, agent, key):
    source.sql(f"""
        create table item (id int {key}, price numeric, ok bool, code char(3), host inet, doc json);
        alter table item replica identity {"default" if key else "full"};
        insert into item select g, 1.5, true, 'a', '10.0.0.1', '{{"b":1}}' from generate_series(1, 300) g""")
    target.sql(f"""
        create table item (doc jsonb, host text, code text, ok text, price numeric(8, 2), id bigint {key},
                           mine serial)""")
    agent.start()
    agent.wait()
    assert verify(agent)["equal"]

    published = "select id, price::text, ok, code, host, doc::text from item order by id"
    before = target.rows(published)
    target.sql("update item set price = 1.51 where id = 7")
    expected = {"changed": 1} if key else {"missing": 1, "extra": 1}
    assert findings(verify(agent, expect=3), "item") == expected
    repair(agent)
    assert target.rows(published) == before


def test_unequal_collations_and_encodings_make_no_difference(source, target_server, new_database, new_agent):
    target = new_database(target_server, options="template template0 encoding 'LATIN1' locale 'C'")
    has_icu = source.count("pg_collation where collname = 'en-x-icu'")
    source.sql(f"""
        create table word (k text collate "{"en-x-icu" if has_icu else "POSIX"}" primary key, v text);
        insert into word select k || g, 'Grüße'
            from unnest(array['', 'a', 'A', 'B', 'é', 'Z', '_x']) k, generate_series(1, 100) g""")
    target.sql("create table word (k text primary key, v text)")
    agent = new_agent(source, target)
    start_and_catch_up(agent)
    assert verify(agent)["equal"]
    target.sql("update word set v = 'Grüsse' where k = 'é1'")
    assert verify(agent, expect=3)["tables"]["public.word"]["samples"]["changed"] == ["(k)=(é1)"]
    repair(agent)
    assert_equal(source, target)


def test_values_compare_alike_whatever_the_versions_and_settings(source, target, agent):
    source.sql(r"""
        create type hue as enum ('red', 'pale, blue');
        create type pair as (h hue, s text);
        create table odd (id int primary key, t timestamptz, d date, i interval, b bytea, f float4, n numeric,
                          m money, hs hue[], r numrange, c pair, j jsonb, p point, x xml, bits varbit);
        insert into odd values
            (1, '2030-03-04 05:06:07.000008+02', '2030-03-04', '-1 day -2 hours', '\x005cff', 1.1, 'NaN', 1.5,
             '[0:1]={red,"pale, blue"}', '(,5]', row('red', 'a"b'), '{"k": 1.0}', '(1,2)', '<a/>', '101'),
            (2, 'infinity', '0044-03-15 BC', '1 mon', '', '-0', '-Infinity', -1, '{}', 'empty',
             row(null, null), 'null', '(NaN,0)', 'text', '');
        insert into odd (id) values (3)""")
    source.set(DateStyle="SQL, DMY", IntervalStyle="sql_standard", bytea_output="escape")
    target.set(TimeZone="Asia/Kathmandu", extra_float_digits=-3)
    start_and_catch_up(agent)
    assert verify(agent)["equal"]
    target.sql("update odd set c = null where id = 2", "update odd set i = '-26 hours' where id = 1")
    assert findings(verify(agent, expect=3), "odd") == {"changed": 2}
    repair(agent)
    assert_equal(source, target)


def test_target_that_is_partitioned_another_way_is_repaired(source, target, agent):
    table = "create table item (id int primary key, v text) partition by"
    source.sql(f"""
        {table} range (id);
        create table low partition of item for values from (minvalue) to (50);
        create table high partition of item default;
        insert into item select g, 'old' from generate_series(1, 100) g""")
    target.sql(f"""
        {table} hash (id);
        create table item0 partition of item for values with (modulus 2, remainder 0);
        create table item1 partition of item for values with (modulus 2, remainder 1)""")
    start_and_catch_up(agent)
    target.sql(DAMAGE)
    assert findings(verify(agent, expect=3), "item") == {"missing": 3, "extra": 2, "changed": 1}
    repair(agent)
    assert_equal(source, target)


def test_repair_untangles_unique_values(source, target, agent):
    on_both(agent, "create table locker (id int primary key, label text not null unique)")
    source.sql("insert into locker values (1, 'a'), (2, 'b'), (3, 'z')")
    start_and_catch_up(agent)
    target.sql("truncate locker; insert into locker values (1, 'b'), (2, 'a'), (9, 'z')")
    repair(agent)
    assert_equal(source, target)


def test_load_makes_no_false_difference_and_hides_no_true_one(source, target, agent, chance):
    open_bank(source)
    source.sql("insert into pgbench_accounts values (-1, 1, 0, 'dormant'), (-2, 1, 0, 'dormant')")
    stop_on_gaps(agent)
    start_and_catch_up(agent)
    with auditor(target), customers(source, chance.randrange(2**31)):
        for _ in range(3):
            assert verify(agent)["equal"]
        target.sql("delete from pgbench_accounts where aid = -1")
        target.sql("update pgbench_accounts set filler = 'wrong' where aid = -2")
        for options, status in ([], 3), (["--repair"], 0):
            report = verify(agent, *options, expect=status)
            assert findings(report, "pgbench_accounts") == {"missing": 1, "changed": 1}
            assert sum(not table["equal"] for table in report["tables"].values()) == 1
        let_customers_work(source, 50)
    catch_up(agent)


@pytest.mark.parametrize(
    "loss", ["truncate item", "delete from item; commit; truncate item", "drop table item"]
)
def test_table_emptied_right_after_the_cut_makes_no_false_difference(source, agent, loss):
    source.sql("create table item (id int primary key); insert into item values (1)", "create table other ()")
    agent.once()
    agent.start(hold_at="snapshot_taken")
    with ThreadPoolExecutor(max_workers=1) as thread:
        report = thread.submit(verify, agent)
        agent.wait_until_held()
        source.sql(loss)
        agent.release()
        assert report.result()["equal"]


def test_changes_applied_after_the_snapshot_make_no_false_difference(source, target, agent):
    source.sql(items(10))
    agent.once()
    agent.start(hold_at="verify_at_snapshot")
    with ThreadPoolExecutor(max_workers=1) as thread:
        report = thread.submit(verify, agent)
        agent.wait_until_held()
        source.sql("update item set v = 'new' where id < 5; delete from item where id > 8")
        wait_until(lambda: not differences(source, target), "the changes arrive")
        agent.release()
        assert report.result()["equal"]


def test_key_changes_and_truncates_under_way_make_no_false_difference(source, agent, chance):
    source.sql(TABLES)
    start_and_catch_up(agent)
    with ThreadPoolExecutor(max_workers=1) as thread:
        for _ in range(3):
            load = thread.submit(run_random_transactions, source, chance, 40)
            assert verify(agent)["equal"]
            load.result()
    catch_up(agent)


def test_status_shows_a_comparison_and_changes_flow_meanwhile(source, target, agent):
    source.sql(items(10), "create table other (id int primary key)")
    start_and_catch_up(agent)
    with ThreadPoolExecutor(max_workers=1) as thread, target.session() as user:
        user.sql("begin; lock table item")
        report = thread.submit(verify, agent)
        wait_until(
            lambda: (agent.subscription()["progress"] or {}).get("activity") == "verifying",
            "the status shows the comparison",
        )
        source.sql("insert into other values (1)")
        wait_until(lambda: not differences(source, target, "other"), "the change arrives")
        user.sql("commit")
    assert report.result()["equal"]
    wait_until(lambda: agent.subscription()["progress"] is None, "the status shows its end")
    assert reconciles(agent) == 0


def test_stopped_agent_cannot_vouch_for_the_target(source, agent):
    source.sql(items(1))
    agent.once()
    assert agent.command("verify", "main", "--json", expect=1).stdout == ""


@pytest.mark.heavy
@pytest.mark.parametrize("key", ["primary key", ""], ids=["keyed", "keyless"])
def test_traffic_follows_the_differences_not_the_size(source, target, new_proxy, new_agent, key):
    rows, width = 60_000, 256
    source.sql(
        f"create table item (id int {key}, v text)",
        f"insert into item select g, repeat(md5(g::text), {width // 32}) from generate_series(1, {rows}) g",
    )
    links = new_proxy(source.server), new_proxy(target.server)
    agent = new_agent(source.reached_at(links[0].port), target.reached_at(links[1].port))
    agent.configure(publication={"heartbeat": "1h"})
    agent.start()
    agent.wait()
    target.sql(f"update item set v = 'wrong' where id % {rows // 10} = 0")
    before = [link.bytes_passed for link in links]
    report = verify(agent, "--repair")
    moved = [link.bytes_passed - earlier for link, earlier in zip(links, before, strict=True)]
    assert max(moved) < rows * width / 20
    assert 10 * width <= report["bytes_moved"] < rows * width / 20
    assert_equal(source, target)
