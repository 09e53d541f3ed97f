"""Hypertables as common collectors make them, and steps for the tests of those."""

import pytest

from tests.harness import Agent

from .steps import apply, catch_up

TELEGRAF = """
    create table cpu (time timestamptz, host text, cpu text, usage_idle float8, usage_user float8);
    select create_hypertable('cpu', 'time', chunk_time_interval => interval '1 day')"""
TSBS = """
    create table tags (id serial primary key, hostname text, region text);
    insert into tags (hostname, region) values ('host_0', 'eu-west-1'), ('host_1', 'us-east-1');
    create table cpu (
        time timestamptz, tags_id int, usage_idle float8, usage_user float8, additional_tags jsonb);
    create index on cpu (tags_id, time desc);
    select create_hypertable('cpu', 'time', 'tags_id', 2, chunk_time_interval => interval '1 day')"""
KEYED = TELEGRAF.replace("usage_user float8", "usage_user float8, primary key (host, time)")
FULL = TELEGRAF + "; alter table cpu replica identity full"
SHAPES = {"telegraf": TELEGRAF, "tsbs": TSBS, "keyed": KEYED, "full": FULL}

DROP_FIRST_DAY = "select drop_chunks('cpu', older_than => timestamptz '2024-01-02 00:00+00')"


def day(number: int, shape: str = TELEGRAF, table: str = "cpu") -> str:
    """96 rows of four series, on that day of January 2024."""
    column, series = ("tags_id", "s") if shape == TSBS else ("host", "'host_' || s")
    return f"""
        insert into {table} (time, {column}, usage_idle, usage_user)
        select timestamptz '2024-01-{number:02} 00:00+00' + h * interval '1 hour', {series}, h, s
        from generate_series(0, 23) h, generate_series(1, 4) s"""


def shapes(*names: str) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("shape", [SHAPES[name] for name in names], ids=names)


def stream(agent: Agent, *transactions: str) -> None:
    apply(agent, *transactions)
    catch_up(agent, "cpu")


def repair(agent: Agent) -> None:
    agent.command("verify", "main", "--repair", expect=None)
    agent.command("verify", "main")
