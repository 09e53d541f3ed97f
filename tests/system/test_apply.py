"""Changes are folded, sorted and written as sets, and the result is that of applying them in order."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import wait_until

from .steps import apply, catch_up, on_both, replicate, resume, start_and_catch_up, stop_on_gaps, words_of
from .workload import TABLES, run_random_transactions

ITEMS = "create table item (id int primary key, v text)"
TEAMS = """
    create table team (id int primary key, lead int);
    create table member (id int primary key, team int references team on delete cascade);
    alter table team add foreign key (lead) references member"""


def items(first, last, value="a"):
    return f"insert into item select g, '{value}' from generate_series({first}, {last}) g"


def test_plain_changes_need_no_fallback(source, agent, rows):
    source.sql(ITEMS, items(1, rows))
    start_and_catch_up(agent)
    replicate(agent, f"{items(-rows, 0)}; update item set v = 'b'; delete from item where id % 2 = 0")
    status = agent.subscription()
    assert (status["fallbacks"], status["reconciles"]) == (0, 0)


def test_changes_to_one_key_fold_into_its_last_state(source, agent, rows):
    source.sql(ITEMS, items(1, rows))
    start_and_catch_up(agent)
    replicate(agent, f"delete from item; {items(1, rows, 'again')}")
    replicate(agent, f"{items(-rows, 0)}; update item set v = 'b'; delete from item where id <= 0")
    replicate(
        agent, f"update item set v = 'c'; delete from item; {items(1, rows)}; delete from item where id > 2"
    )


def test_many_updates_of_one_row_are_written_once(source, target, agent):
    source.sql("create table counter (id int primary key, n int); insert into counter values (1, 0)")
    start_and_catch_up(agent)
    replicate(agent, "update counter set n = n + 1;" * 2000)
    assert target.value("select pg_relation_size('counter')") == 8192


def test_random_transactions_end_equal(source, agent, chance):
    source.sql(TABLES)
    stop_on_gaps(agent)
    start_and_catch_up(agent)
    run_random_transactions(source, chance, 60)
    catch_up(agent)
    for _ in range(3):
        agent.stop()
        run_random_transactions(source, chance, 60)
        start_and_catch_up(agent)


def test_rolled_back_work_never_arrives(source, target, agent):
    source.sql(ITEMS)
    start_and_catch_up(agent)
    replicate(
        agent,
        f"begin; {items(1, 9)}; rollback",
        f"begin; {items(1, 2)}; savepoint s; delete from item; {items(3, 9)}; rollback to s; commit",
    )
    assert target.count("item") == 2


def test_interleaved_transactions_apply_in_commit_order(source, target, agent):
    source.sql(ITEMS, items(1, 1))
    start_and_catch_up(agent)
    with source.session() as slow:
        slow.sql("begin; insert into item values (2, 'slow')")
        replicate(agent, "update item set v = 'quick' where id = 1")
        slow.sql("update item set v = v || ', then slow' where id = 1; commit")
    replicate(agent)
    assert target.value("select v from item where id = 1") == "quick, then slow"


def test_prepared_transaction_arrives_when_it_commits(private_source, target, new_agent):
    source = private_source(max_prepared_transactions=2)
    source.sql(ITEMS)
    agent = new_agent(source, target)
    start_and_catch_up(agent)
    replicate(agent, *(f"begin; {items(id, id)}; prepare transaction 'p{id}'" for id in (1, 2)))
    replicate(agent, "commit prepared 'p1'", "rollback prepared 'p2'")
    assert target.column("select id from item") == [1]


def test_unique_values_can_be_swapped_and_handed_on(source, agent, rows):
    on_both(agent, "create table locker (id int primary key, label int not null unique)")
    source.sql(f"insert into locker select g, g from generate_series(0, {rows}) g")
    start_and_catch_up(agent)
    replicate(
        agent,
        f"""delete from locker where id = 0;
        insert into locker values (-1, 0);
        update locker set label = -label;
        update locker set label = {rows} + 1 + label where id > 0""",
    )
    assert rows < 100 or agent.subscription()["fallbacks"] > 0


def test_foreign_keys_dictate_no_order_and_cascades_apply_once(source, agent):
    on_both(agent, TEAMS)
    change = """
        insert into team values ({0} + 1, null), ({0} + 2, null);
        insert into member values ({0} + 10, {0} + 1), ({0} + 20, {0} + 2);
        update team set lead = {0} + 10 where id = {0} + 1;
        delete from team where id = {0} + 2"""
    source.sql(change.format(0))
    start_and_catch_up(agent)
    replicate(agent, change.format(100))
    replicate(agent, "delete from team where id = 1")


def test_truncate_is_a_barrier_within_its_transaction(source, agent, rows):
    source.sql(ITEMS, items(1, rows))
    start_and_catch_up(agent)
    replicate(agent, f"{items(-rows, 0)}; update item set v = 'b'; truncate item; {items(1, 2, 'after')}")


def test_tables_joined_by_foreign_keys_are_truncated_together(source, agent):
    on_both(agent, TEAMS)
    source.sql("insert into team values (1, null); insert into member values (10, 1)")
    start_and_catch_up(agent)
    replicate(agent, "truncate team cascade; insert into team values (2, null)")


def test_truncate_never_cascades_into_the_targets_own_tables(source, target, agent):
    source.sql(ITEMS, items(1, 2))
    start_and_catch_up(agent)
    target.sql("create table remark (item int references item); insert into remark values (1)")
    replicate(agent, f"truncate item; {items(1, 1)}")
    assert target.count("remark") == 1


def test_targets_ordinary_triggers_stay_silent(source, target, agent, rows):
    on_both(agent, ITEMS)
    source.sql(items(1, rows))
    target.sql("""
        create function refuse() returns trigger language plpgsql as $$ begin raise 'fired'; end $$;
        create trigger refuse before insert or update or delete on item
            for each row execute function refuse()""")
    start_and_catch_up(agent)
    replicate(agent, items(-rows, 0), "update item set v = 'b'", "delete from item where id > 1")


def test_replica_triggers_see_every_change_in_order(source, target, agent):
    on_both(agent, ITEMS)
    target.sql("""
        create table seen (n serial, what text);
        create function note() returns trigger language plpgsql as $$ begin
            insert into public.seen (what) values (tg_op || ' ' || coalesce(new.v, old.v));
            return null;
        end $$;
        create trigger note after insert or update or delete on item for each row execute function note();
        alter table item enable replica trigger note""")
    start_and_catch_up(agent)
    replicate(agent, f"{items(1, 200)}; update item set v = 'b'; update item set v = 'c'; delete from item")
    expected = [what for what in ("INSERT a", "UPDATE b", "UPDATE c", "DELETE c") for _ in range(200)]
    assert target.column("select what from seen order by n") == expected


def test_rows_and_marker_commit_together(source, target, agent):
    source.sql(ITEMS)
    start_and_catch_up(agent)
    agent.stop()
    source.sql(items(1, 1))
    agent.start(crash_at="apply_committed")
    agent.wait_for_crash()
    while target.count("item") == 0:  # a batch may hold only a heartbeat
        agent.start(crash_at="apply_committed")
        agent.wait_for_crash()
    records = target.column(
        "select format('runnel.%I', tablename) from pg_tables where schemaname = 'runnel'"
    )
    writers = {writer for table in records for writer in target.column(f"select xmin::text from {table}")}
    assert target.value("select xmin::text from item") in writers


def test_deadlock_with_a_user_of_the_target_is_retried(source, target, agent):
    """The server looks for a deadlock only once in a wait, so the agent must be the last to begin one."""
    source.sql(ITEMS, items(1, 3))
    target.set(deadlock_timeout="200ms")
    start_and_catch_up(agent)
    waiting = "pg_locks where not granted"
    with target.session() as user, ThreadPoolExecutor() as pool, target.session() as gate:
        gate.sql("begin; select from item where id = 2 for update")
        user.sql("set deadlock_timeout = '1h'; begin; select from item where id = 3 for update")
        source.sql(";".join(f"update item set v = 'b' where id = {id}" for id in (1, 2, 3)))
        wait_until(lambda: target.count(waiting), "the agent waits for the second row")
        done = pool.submit(user.sql, "select from item where id = 1 for update; rollback")
        wait_until(lambda: target.count(waiting) > 1, "the user waits for the agent")
    done.result()
    catch_up(agent)


@pytest.mark.parametrize("change", ["update item set v = 'b'", "delete from item where id <= 2"])
def test_change_that_finds_no_row_is_reported(source, target, agent, change, rows):
    source.sql(ITEMS, items(1, rows))
    stop_on_gaps(agent)
    start_and_catch_up(agent)
    target.sql("delete from item where id = 2")
    source.sql(change)
    assert "item" in words_of(agent.wait_until_blocked())


def test_new_source_column_blocks_before_its_transaction_until_the_target_has_it(source, target, agent):
    source.sql(
        "create table shape (id int primary key, old text); insert into shape values (1, 'a'), (2, 'b')"
    )
    target.sql("create table shape (id int primary key, old text)")
    agent.configure(subscription={"schema": "none"})
    start_and_catch_up(agent)
    source.sql("""
        update shape set old = 'a2' where id = 1;
        alter table shape add extra int default 5;
        update shape set extra = 6 where id = 1;
        alter table shape drop old;
        insert into shape values (3, 7)""")
    error = agent.wait_until_blocked()
    assert "extra" in words_of(error)
    assert "ALTER TABLE" in error["fix"]
    assert target.rows("select * from shape order by id") == [(1, "a"), (2, "b")]

    target.sql("alter table shape add extra int")
    resume(agent)
    catch_up(agent)
    assert target.column("select extra from shape order by id") == [6, 5, 7]


def test_column_added_to_the_target_first_needs_no_stop(source, target, agent):
    source.sql(ITEMS, items(1, 2))
    start_and_catch_up(agent)
    target.sql("alter table item add extra int")
    source.sql("update item set v = 'b'; alter table item add extra int; insert into item values (3, 'c', 7)")
    catch_up(agent)


def test_dropped_source_column_needs_no_stop(source, agent):
    source.sql(
        "create table item (gone int, id int primary key, v text); insert into item values (0, 1, 'a')"
    )
    start_and_catch_up(agent)
    source.sql("update item set v = 'b'; alter table item drop gone; insert into item values (2, 'c')")
    catch_up(agent)


def test_other_tools_messages_and_origins_do_no_harm(source, target, agent):
    source.sql(ITEMS)
    start_and_catch_up(agent)
    apply(
        agent,
        "select pg_logical_emit_message(true, 'other', 'x'), pg_logical_emit_message(false, 'other', '')",
        f"select pg_replication_origin_create('{source.name}')",
        f"select pg_replication_origin_session_setup('{source.name}')",
        items(1, 1),
    )
    assert target.count("item") == 1
