"""A state folder that an agent of one architecture wrote is read and continued by an agent of another.

RUNNEL_OTHER_ARCHITECTURE is the command that runs the other test build. `make test-arm64` sets it.
"""

import os

import pytest

from tests.harness import runnel_binary

from .console import rows
from .repairs import reconciles, row_versions, verify
from .steps import catch_up, noise, replicate, stop_on_gaps, wait_until_journaled

OTHER = os.environ.get("RUNNEL_OTHER_ARCHITECTURE")
pytestmark = pytest.mark.skipif(not OTHER, reason="RUNNEL_OTHER_ARCHITECTURE is not set")

# The table event has no key, so a change that came twice would show. Bytes above 127 are negative in a char
# on amd64, and not on arm64.
TABLES = """
    create table event (v text);
    alter table event replica identity full;
    create table "größe" (id int8 primary key, "名前" text, x float8, raw bytea, at timestamptz);
    insert into event values ('copied');
    insert into "größe" select -g, 'Ünï 🙂', g / 7.0, '\\x00ff80', now() from generate_series(1, 500) g"""


@pytest.fixture(params=["to the other", "from the other"])
def programs(request, tmp_path):
    """The program that makes the state folder, and the one that takes it over."""
    other = tmp_path / "runnel"
    other.write_text(f'#!/bin/sh\nexec {OTHER} "$@"\n')
    other.chmod(0o755)
    pair = [runnel_binary(), other]
    return pair if request.param == "to the other" else pair[::-1]


@pytest.fixture
def use(monkeypatch):
    """use(program) makes it the one for later starts and commands."""
    monkeypatch.delenv("RUNNEL_POLLER", raising=False)
    return lambda program: monkeypatch.setenv("RUNNEL", str(program))


@pytest.fixture
def link(target, new_proxy):
    return new_proxy(target.server)


@pytest.fixture
def agent(source, target, link, new_agent):
    source.sql(TABLES)
    agent = new_agent(source, target.reached_at(link.port))
    agent.shrink(segment_bytes=32768)
    stop_on_gaps(agent, heartbeat="100ms")
    return agent


def change(source, number):
    source.sql(
        f"insert into event select {noise(1024)} from generate_series(1, 100) g",
        f"""insert into "größe" values ({2**62 + number}, '漢', 5e-324, '\\xfe', '0044-03-15 BC')""",
        f"""update "größe" set "名前" = "名前" || 'é', x = -x where id % 10 = -{number}""",
        f'delete from "größe" where id = -{100 + number}',
    )


def journal_without_applying(source, target, number):
    """Leaves changes that only the journal has: the slot has passed them, and the target lacks them."""
    before = target.count("event")
    change(source, number)
    wait_until_journaled(source)
    assert target.count("event") == before


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_journal_is_continued_and_applied(source, target, link, agent, programs, use, end):
    first, second = programs
    use(first)
    agent.start()
    catch_up(agent)
    copied = row_versions(target, "event")
    link.cut()
    journal_without_applying(source, target, 1)
    getattr(agent, end)()

    use(second)
    agent.start()
    journal_without_applying(source, target, 2)
    assert len(list(agent.journal.glob("*.seg"))) > 1
    assert rows(agent, f'select _op, "名前" from journal."größe" where id = {2**62 + 1}') == [
        ("insert", "漢")
    ]
    link.mend()
    catch_up(agent)
    assert reconciles(agent) == 0, "the journal was not enough"
    getattr(agent, end)()

    use(first)
    agent.start()
    catch_up(agent)
    replicate(agent, "insert into event values ('back')")
    verify(agent)
    assert copied < row_versions(target, "event"), "the table was copied again"
    assert "is in doubt" not in agent.whole_log
