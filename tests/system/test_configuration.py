"""Command lines, help, the configuration file, and reloading it."""

import re
from pathlib import Path

import pytest

from tests.harness import assert_equal

from .console import under_way
from .steps import catch_up, start_and_catch_up
from .tasks import ITEMS, fan_out, reload, states

REFERENCE = Path(__file__).parents[2] / "docs/reference.md"
ENDS = "--source", "dbname=a", "--target", "dbname=b"
NOON = "2026-01-31T12:00:00Z"


@pytest.fixture
def program(new_agent):
    """For commands that reach no server."""
    return new_agent("dbname=a", "dbname=b")


def test_reference_page_is_current(program):
    printed = program.run("help", "reference").stdout
    assert printed == REFERENCE.read_text(), "run: build/runnel help reference > docs/reference.md"


def test_every_command_has_help(program):
    assert program.run("--version").stdout == "runnel 0.1.0\n"
    assert program.run(expect=2).stderr == program.run("--help").stdout
    names = re.findall(r"^  (\w+)  +[A-Z]", program.run("help").stdout, re.MULTILINE)
    assert {"sync", "verify", "demo"} <= set(names)
    for name in names:
        text = program.run(name, "--help").stdout
        assert f"runnel {name}" in text
        assert text == program.run("help", name).stdout
        assert not re.search(r"`|\]\(", text), "it shows Markdown"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["stauts"], 'nearest command is "status"'),
        (["sync", "--source", "dbname=a"], "--target is missing"),
        (["sync", "--sorce=postgresql://u:secret@h/d"], "nearest flag of this command is --source"),
        (["sync", "postgresql://u:secret@h/d"], "not expected"),
        (["sync", "--source", "postgresql://u:secret/1@h/d"], "percent-encode"),
        (["sync", "--source", "--target", "dbname=b"], "--source needs a value"),
        (["sync", *ENDS, "--source", "dbname=c"], "given twice"),
        (["sync", *ENDS, "--schema", "full", "--copy", "false"], "does not go together"),
        (["sync", *ENDS, "--interval", "2"], '--interval: "2" is not a duration'),
        (["sync", *ENDS, "--dedup", "newest"], '--dedup: "newest" needs a column'),
        (["check", *ENDS, "--write", "log"], "mirror|soft_delete|history"),
        (["sync", *ENDS, "--name", "../up"], "not a valid name"),
        (["sync", *ENDS, "--once=no"], "takes no value"),
        (["query", "select", "--timeout", "0.0"], "longer than zero"),
        (["run"], "-c FILE is missing"),
        (["run", "-c", "absent.yaml"], "absent.yaml"),
        (["check", "-c", "file", *ENDS], "do not go together"),
        (["status", "--web", "--watch"], "do not go together"),
        (["pause"], "NAME is missing"),
        (["backfill", "main"], "TABLE is missing"),
        (["backfill", "main", "a.b.c"], "a.b.c"),
        (["backfill", "main", "t", "--to", "today"], '--to: "today" is not a time'),
        (["backfill", "main", "t", "--from", NOON, "--to", NOON], "not before --to"),
        (["skip", "main"], "ID is missing"),
        (["resume", "main", "--accept", "1", "--new-source"], "do not go together"),
        (["wait", "main", "--timeout", "soon"], "not a duration"),
    ],
)
def test_bad_usage_is_named(program, arguments, words):
    result = program.run(*arguments, expect=2)
    assert words in result.stderr
    assert "secret" not in result.output
    assert result.stdout == ""
    assert not (program.folder / "runnel").exists()


def test_error_in_a_file_names_the_file_and_the_line(program):
    program.write_config("publications:\n  main:\n    sorce: dbname=a\n")
    error = program.run("run", "-c", program.config_file, expect=2).stderr
    assert f'{program.config_file}: line 3: unknown key "sorce"' in error
    assert '"source"' in error


def test_flags_are_the_files_options(source, target, new_agent):
    source.sql(*ITEMS, "create table scratch (id int primary key)")
    flags = "--exclude-table", "scr*", "--slot=chosen", "--own", "--deletes", "ignore"
    agent = new_agent(source, target, *flags, name="Plant-1")
    agent.once()
    source.sql("delete from item")
    agent.once()
    assert source.slots() == ["chosen"]
    assert target.count("item") == 2
    assert not target.has_table("scratch")


def test_file_takes_variables_and_a_state_folder_beside_it(source, target, agent):
    source.sql(*ITEMS)
    file = agent.folder / "etc/runnel.yaml"
    file.parent.mkdir()
    file.write_text(
        "\ufeffstate: kept\r\npublications:\r\n  plant:\r\n    source: ${SOURCE}\r\n"
        f"subscriptions:\r\n  copy:\r\n    from: plant\r\n    target: ${{TARGET:-{target.url}}}\r\n"
    )
    assert "SOURCE is not set" in agent.run("run", "-c", file, expect=2).stderr
    agent.environment["SOURCE"] = source.url
    agent.run("run", "-c", "etc/runnel.yaml", "--once")
    assert_equal(source, target)
    assert (file.parent / "kept/publications/plant").is_dir()
    del agent.environment["SOURCE"]
    assert "subscription copy: stopped" in agent.run("status", "-c", file).stdout


def test_bad_file_changes_nothing_on_reload(source, agent):
    source.sql(*ITEMS)
    agent.configure()
    start_and_catch_up(agent)
    started = agent.subscription()["last_start"]
    agent.configure(publication={"mode": "fast"})
    reload(agent)
    assert re.search(r"not reloaded: .*line \d+: mode", agent.log)
    source.sql("insert into item values (3, 3)")
    catch_up(agent)
    assert agent.subscription()["last_start"] == started


def test_reload_touches_only_the_tasks_that_changed(source, target, agent, new_database):
    source.sql(*ITEMS)
    second = new_database(target.server)
    fan_out(agent, one=target)
    agent.start()
    agent.wait("one")

    def starts():
        return agent.publication("plant")["last_start"], agent.subscription("one")["last_start"]

    before = starts()
    fan_out(agent, two=second, one=target)
    reload(agent)
    agent.wait("two")
    assert_equal(source, second)
    fan_out(agent, one=target)
    reload(agent)
    assert set(states(agent)) == {"publications/plant", "subscriptions/one"}
    assert starts() == before

    source.sql("insert into item values (3, 3)")
    fan_out(agent, {"heartbeat": "1s"}, one=target, two=second)
    reload(agent)
    agent.wait("plant")
    assert all(now > then for now, then in zip(starts(), before, strict=True))
    assert_equal(source, second)
    assert agent.subscription("two")["reconciles"] == 0


@pytest.mark.parametrize("command", ["verify main", "backfill main item"])
def test_reload_does_not_wait_for_a_command_on_another_task_of_the_same_name(source, target, agent, command):
    def configure(heartbeat):
        publications = {
            "plant": {"source": source.url},
            "main": {"source": source.url, "heartbeat": heartbeat},
        }
        agent.configure({}, {"from": "plant"}, publications=publications)

    source.sql(*ITEMS)
    configure("1s")
    start_and_catch_up(agent)
    agent.stop()
    agent.start(hold_at="snapshot_taken")
    agent.wait()
    with under_way(agent, *command.split()) as process:
        agent.wait_until_held()
        configure("3s")
        reload(agent)
        agent.release()
        assert process.wait(60) == 0


def test_removed_publication_keeps_its_slot(source, target, agent):
    source.sql(*ITEMS)
    agent.configure()
    start_and_catch_up(agent)
    [slot] = source.slots()
    fan_out(agent)
    reload(agent)
    assert f'the slot "{slot}" stays' in agent.log
    assert slot in source.slots()
    agent.command("drop", "main", "--yes")
    assert slot not in source.slots()
    assert agent.running


def test_task_added_with_a_problem_blocks_and_the_agent_goes_on(source, target, agent, new_database):
    source.sql(*ITEMS)
    second = new_database(target.server)
    second.sql("create table item (id int primary key)")
    fan_out(agent, one=target)
    agent.start()
    agent.wait("one")
    fan_out(agent, one=target, two=second)
    reload(agent)
    assert "item" in agent.wait_until_blocked()["message"]
    second.sql("drop table item")
    agent.command("resume", "two")
    agent.wait("plant")
    assert_equal(source, second)
