"""A cutover that is killed, or runs out of time, goes on or is undone. No acknowledged commit is lost."""

from tests.harness import assert_equal, wait_until

from .cutovers import WRITE, Writers, access, assert_fenced, held_cutover, move, outcome_of, start_mirror

BEFORE_THE_FENCE = ["cutover_prepared", "cutover_fence_recorded"]
BEHIND_THE_FENCE = ["cutover_fenced", "cutover_drained", "cutover_sequences_set", "cutover_switched"]
AFTER_THE_SWITCH = ["cutover_removed", "cutover_adopted"]


def test_agent_killed_at_each_step_goes_there_and_back_with_every_commit(source, target, agent):
    start_mirror(agent)
    for old, new, command in [
        (source, target, ["cutover", "--keep-rollback"]),
        (target, source, ["rollback"]),
    ]:
        agent.stop()
        with Writers(old) as writers:
            for step in BEFORE_THE_FENCE + BEHIND_THE_FENCE:
                agent.start(crash_at=step)
                assert "was interrupted" in agent.command(*command, "main", "--yes", expect=1).stderr
                agent.wait_for_crash()
                if step in BEHIND_THE_FENCE:
                    assert_fenced(old)
            for step in AFTER_THE_SWITCH:
                agent.start(crash_at=step)
                agent.wait_for_crash()
            agent.start()
            assert move(agent, *command)["outcome"] in ("done", "done_before")
        writers.assert_all_on(new)
        assert new.value(WRITE) > max(writers.acknowledged)
        agent.wait()
        assert_equal(source, target)
        assert old.slots() == []
    assert "reconciled" not in agent.whole_log


def test_rollback_undoes_an_interrupted_cutover_with_or_without_the_agent(source, target, agent):
    start_mirror(agent)
    before = access(source)
    with Writers(source) as writers:
        for has_agent in True, False:
            agent.stop()
            agent.start(crash_at="cutover_sequences_set")
            agent.command("cutover", "main", "--yes", "--keep-rollback", expect=1)
            agent.wait_for_crash()
            assert "is not finished" in agent.command("drop", "main", "--yes", expect=1).stderr
            if has_agent:
                agent.start()
            assert_fenced(source)
            assert move(agent, "rollback")["outcome"] == "undone"
            writers.wait_for_more()
    agent.start()

    wait_until(lambda: target.slots() + target.publications() == [], "the way back is removed")
    agent.wait()
    writers.assert_all_on(target)
    assert access(source) == before


def test_agent_killed_in_an_undo_leaves_writes_on_and_finishes_it_at_its_next_start(source, target, agent):
    start_mirror(agent, crash_at="cutover_fenced")
    agent.command("cutover", "main", "--yes", "--keep-rollback", expect=1)
    agent.wait_for_crash()
    agent.start(crash_at="cutover_lifted")

    assert move(agent, "rollback")["outcome"] == "undone"
    agent.wait_for_crash()
    source.sql(WRITE)

    agent.start()
    wait_until(lambda: target.slots() + target.publications() == [], "the way back is removed")
    agent.wait()
    assert_equal(source, target)


def test_time_limit_lifts_the_fence_and_says_why(source, target, agent):
    start_mirror(agent, hold_at="cutover_fenced")
    with held_cutover(agent, "--timeout", "5s") as cutover, target.session() as blocker:
        blocker.sql("begin; lock runnel.subscriptions")
        output = outcome_of(agent, cutover, expect=1)

    assert "the fence is lifted: timed out waiting for subscription main" in output
    source.sql(WRITE)
    agent.wait()
    assert_equal(source, target)


def test_agent_lifts_the_fence_when_it_is_stopped_and_when_nobody_goes_on_in_time(source, target, agent):
    start_mirror(agent, hold_at="cutover_fenced")
    with held_cutover(agent), target.session() as blocker:
        blocker.sql("begin; lock runnel.subscriptions")
        agent.stop()
    source.sql(WRITE)

    agent.start(crash_at="cutover_fenced")
    agent.wait()
    agent.command("cutover", "main", "--yes", "--timeout", "2s", expect=1)
    agent.wait_for_crash()
    assert_fenced(source)
    agent.start()
    agent.wait_for_log("the fence is lifted")
    source.sql(WRITE)
