"""A copy shows its rate and the time left: as a bar on a terminal, and as plain lines elsewhere."""

import contextlib
import os
import pty
import re

import pytest

from tests.harness import runnel_binary, spawn, wait_until

ITEMS = "create table item (id int primary key, pad text)"
FIGURES = r"\d+% of .*B/s, \d.* left"


@pytest.fixture
def slow_copy(source, target, agent):
    """Makes each range take a while, so that the copy is still under way when there is a rate to show."""
    source.sql(ITEMS, "insert into item select g, repeat('x', 500) from generate_series(1, 10000) g")
    target.sql(
        "create function dawdle() returns bool return pg_sleep(0.01) is not null",
        ITEMS,
        "alter table item add check (public.dawdle())",
    )
    agent.shrink(range_pages=1)


@pytest.mark.usefixtures("slow_copy")
def test_log_gets_plain_lines(agent):
    agent.start()
    wait_until(lambda: re.search(f"copying: {FIGURES}", agent.log), "a line has the figures")
    assert "\r" not in agent.log
    assert "\033" not in agent.log


@pytest.mark.usefixtures("slow_copy")
def test_terminal_gets_a_bar_that_is_redrawn(agent, cleanup):
    screen, terminal = pty.openpty()
    for end in screen, terminal:
        cleanup.callback(os.close, end)
    os.set_blocking(screen, False)
    environment = agent.environment | {"TERM": "xterm"}
    agent.process = spawn([runnel_binary(), *agent.arguments()], stderr=terminal, env=environment)
    drawn = bytearray()

    def shows_the_bar():
        with contextlib.suppress(BlockingIOError):
            drawn.extend(os.read(screen, 65536))
        return re.search(rf"\r\033\[Kcopying \[#*-+\] +{FIGURES}", drawn.decode(errors="replace"))

    wait_until(shows_the_bar, "the bar has the figures")
    agent.stop()
    assert b"copying:" not in drawn
