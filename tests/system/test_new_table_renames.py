"""An archive follows a new table that is renamed before the publisher's watch has seen it."""

import time

from .repairs import EVENTS, ids

# Seconds. They spread the renames over the phases of a heartbeat.
PAUSES = [0, 0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.45, 0.6, 0.08, 0.25, 0.4] * 2


def test_new_table_that_gives_its_name_to_another_at_once_arrives_too(source, target, agent):
    source.sql(EVENTS)
    agent.configure({"heartbeat": "100ms"}, {"write": "history"})
    agent.once()
    agent.start(hold_at="definition_met")
    for n, pause in enumerate(PAUSES):
        source.sql(f"create table a{n} (id int primary key); insert into a{n} values (1)")
        time.sleep(pause)
        source.sql(f"alter table a{n} rename to b{n}")
        time.sleep(0.1 * (n % 3))
        source.sql(f"create table a{n} (id int primary key); insert into a{n} values (2)")
    agent.release()
    agent.wait()
    for n in range(len(PAUSES)):
        assert ids(target, f"a{n} where _valid_to is null") == [2]
        assert ids(target, f"b{n} where _valid_to is null") == [1]
