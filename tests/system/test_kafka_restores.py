"""An archive behind a topic is guarded against a restored source's keys, as one without is."""

from .steps import resume
from .topics import Relay


def test_one_answer_serves_all_partitions_and_no_row_is_lost(private_source, target, broker, new_agent):
    source = private_source()
    source.sql("create table item (id serial primary key, day text)")
    relay = Relay(broker, source, target, new_agent)
    relay.configure(partitions=3)
    relay.reader = relay.new_reader(target, deletes="ignore")
    relay.start()
    relay.sender.stop()
    source.server.save_files()
    relay.sender.start()
    source.sql("insert into item (day) select 'tuesday' from generate_series(1, 50)")
    relay.catch_up()
    relay.sender.stop()
    source.server.restore_files()
    relay.sender.start()
    relay.sender.wait()
    source.sql("insert into item (day) select 'wednesday' from generate_series(1, 20)")
    question = relay.reader.wait_until_blocked()
    assert target.count("item where day = 'tuesday'") == 50
    resume(relay.reader, "--accept", question["id"])
    relay.reader.wait()
    assert target.count("item where day = 'wednesday'") == target.count("runnel.displaced") == 20
