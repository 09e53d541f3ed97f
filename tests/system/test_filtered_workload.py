"""A filtered table follows a random workload through stops and kills, and nothing rejected gets out."""

import os
import random

import pytest

from .filtering import assert_selected, assert_withheld, publish
from .steps import noise

SMALL = "box = 'mine'"
LARGE = "box = 'mine' and doc like 'y%'"  # many updates leave the value out, and raise doubts
COLUMNS = "n int not null, tag text not null, box text, value int, doc text"
TABLES = {
    "plain": f"create table point ({COLUMNS}, primary key (tag, n))",
    "partitioned": f"""create table point ({COLUMNS}, primary key (tag, n)) partition by hash (n);
        create table even partition of point for values with (modulus 2, remainder 0);
        create table odd partition of point for values with (modulus 2, remainder 1)""",
}


def statement(chance, step, where):
    """The key of a row that has never passed says hush, until the statement that lets the row pass."""
    some = f"n % {chance.randint(2, 9)} = {chance.randint(0, 1)}"
    box = "mine" if where == LARGE else "other"
    doc = chance.choice(["'y'", f"'y' || {noise(4096)}"])
    return chance.choice(
        [
            f"""insert into point select g, (array['open', 'hush'])[g % 3 / 2 + 1] || {step},
                (array['mine', 'other'])[g % 3 / 2 + 1], 0, {doc} from generate_series(1, 24) g""",
            f"""insert into point select g, 'hush{step}', '{box}', 0, 'n' || {noise(4096)}
                from generate_series(1, 6) g""",
            f"update point set value = value + 1 where {some}",
            f"update point set n = n + 1, tag = tag || '-{step}' where {some}",
            f"update point set box = 'gone' where {some}",
            f"update point set box = 'mine' where tag not like 'hush%' and {some}",
            f"update point set box = 'mine', doc = 'y', tag = replace(tag, 'hush', 'in') where {some}",
            f"delete from point where {some} and value % 2 = {step % 2}",
        ]
    )


@pytest.mark.parametrize(("tables", "where"), [("plain", LARGE), ("partitioned", SMALL)], ids=TABLES)
@pytest.mark.parametrize("seed", os.environ.get("RUNNEL_SEED", "1").split())
def test_target_has_what_the_source_selects(source, agent, tables, where, seed):
    chance = random.Random(f"{tables} {seed}")
    source.sql(TABLES[tables])
    publish(agent, {"name": "point", "where": where}, journal={"retain": "1h"})
    agent.start()
    for step in range(1, 81):
        source.sql(statement(chance, step, where))
        if chance.random() < 0.02:
            source.sql(chance.choice(["vacuum full point", f"alter table point add extra{step} int"]))
        if chance.random() < 0.1:
            chance.choice([agent.kill, agent.kill, agent.stop] if agent.running else [agent.start])()
        if step % 20 == 0:
            if not agent.running:
                agent.start()
            assert_selected(agent, "point", where)
    assert_withheld(agent)
