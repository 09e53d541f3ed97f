"""A file with a mistake adds nothing, and still takes away what it lacks."""

import json

import pytest

from tests.harness import DIAL_OUT, PULL, REMOTE_CARRIERS
from tests.harness.ends import PEER, TOKEN
from tests.harness.processes import reserve_port

from .console import under_way
from .listener import Listener
from .peers import connect, link_error, wait_for_link_error
from .repairs import ids, items, reconciles
from .steps import catch_up, start_and_catch_up, wait_until_journaled
from .tasks import fan_out, reload, states
from .watchers import get, receiving, scrape

pytestmark = pytest.mark.any_version

NO_YAML = "peers: [unclosed"


def reload_with_mistake(agent, edit=lambda config: None):
    """The mistake comes first, so a reader that stops there sees no more. Returns the sound file's text."""
    sound = agent.config_file.read_text()
    config = json.loads(sound)
    edit(config)
    agent.write_config(json.dumps({"log_format": "neither"} | config))
    reload(agent)
    agent.write_config(sound)
    assert "log_format" in agent.status()["reload_error"]["message"]
    return sound


def test_each_right_that_the_file_lacks_is_gone_and_none_is_added(agent, authority):
    door = Listener(agent, authority)
    box, named = {"token": TOKEN}, {"certificate": authority.issue("named")}

    def rights():
        return [[door.post(path, **who)[0] for path in ("/main", "/theirs/offer")] for who in (box, named)]

    admitted, unknown = [400, 400], [401, 401]
    for change, wanted in [
        (lambda c: None, [admitted, admitted]),
        (lambda c: c["peers"].pop("box"), [unknown, admitted]),
        (lambda c: c["peers"].pop("named"), [admitted, unknown]),
        (lambda c: c["peers"]["box"].update(token=f"new-{TOKEN}"), [unknown, admitted]),
        (
            lambda c: c["peers"].update(box={"token_file": "deleted", "offers": ["theirs"]}),
            [unknown, admitted],
        ),
        (lambda c: c["peers"]["box"].update(publications=["secret"]), [[403, 400], admitted]),
        (lambda c: c["peers"]["named"].pop("offers"), [admitted, [400, 403]]),
        (lambda c: c["tls"].update(client_ca=c["tls"]["cert"]), [admitted, unknown]),
        (lambda c: c.pop("listen"), [unknown, unknown]),
    ]:
        reload_with_mistake(agent, change)
        assert rights() == wanted
        assert door.post("/secret", **box)[0] in (401, 403)
        assert door.post("/main", token=f"new-{TOKEN}")[0] == 401
    assert "box, named, reader" in agent.status()["reload_error"]["detail"]
    reload(agent)
    assert rights() == [admitted, admitted]


def revoke(ends):
    reload_with_mistake(ends.listener, lambda config: config["peers"].pop(PEER))
    return ends.listener


def end_offer(ends):
    reload_with_mistake(ends.publisher, lambda config: config["publications"]["main"].pop("offer_to"))
    return ends.publisher


def garble(ends):
    sound = ends.publisher.config_file.read_text()
    ends.publisher.write_config(NO_YAML)
    reload(ends.publisher)
    ends.publisher.write_config(sound)
    return ends.publisher


@pytest.mark.parametrize(
    ("carrier", "shut"),
    [(DIAL_OUT, end_offer), *((carrier, shut) for carrier in REMOTE_CARRIERS for shut in (revoke, garble))],
)
def test_open_feed_ends_and_loses_nothing(source, target, new_ends, carrier, shut):
    source.sql(items(1))
    ends = new_ends(carrier)
    connect(ends)
    agent = shut(ends)
    source.sql("insert into item values (2)")
    wait_until_journaled(source)
    wait_for_link_error(ends, "token" if ends.listener is agent else "withheld")
    ends.subscriber.command("wait", "main", "--timeout", "500ms", expect=3)
    assert ids(target) == [1]
    reload(agent)
    catch_up(ends.subscriber)
    assert (link_error(ends), reconciles(ends.subscriber)) == ("", 0)


def test_open_query_of_a_revoked_peer_ends(source, new_ends):
    source.sql(items(1))
    ends = new_ends(PULL)
    connect(ends)
    with under_way(ends.subscriber, "query", "select id from journal.item", "--follow") as tail:
        assert b"following" in tail.stderr.readline()
        revoke(ends)
        source.sql("insert into item values (2)")
        assert (tail.communicate(timeout=60)[0], tail.returncode) == (b"", 1)


def test_tasks_stop_only_where_the_file_is_seen_to_lack_them(source, target, agent, new_database):
    source.sql(items(1))
    fan_out(agent, one=target, two=new_database(target.server))
    agent.start()
    agent.wait("plant")
    everything, started = set(states(agent)), agent.publication("plant")["last_start"]
    sound = reload_with_mistake(agent, lambda c: c.update(publicatons=c.pop("publications")))
    for text in NO_YAML, "", json.dumps({"state": str(agent.state)}):
        agent.write_config(text)
        reload(agent)
    agent.write_config(sound)
    assert (set(states(agent)), agent.publication("plant")["last_start"]) == (everything, started)
    reload_with_mistake(agent, lambda c: c["subscriptions"].pop("two"))
    assert set(states(agent)) == everything - {"subscriptions/two"}
    reload_with_mistake(agent, lambda c: c.pop("publications"))
    assert states(agent) == {}
    source.sql("insert into item values (2)")
    reload(agent)
    agent.wait("plant")
    assert (ids(target), agent.subscription("one")["reconciles"]) == ([1, 2], 0)


def test_failure_shows_in_the_metrics_and_the_alerts_until_a_reload_succeeds(source, agent, cleanup):
    receiver = cleanup.enter_context(receiving())
    source.sql(items(1))
    watched = {"metrics_listen": agent.address, "alerts": {"webhook": receiver.url}}
    agent.configure(**watched)
    start_and_catch_up(agent)
    assert scrape(agent.port)["runnel_reload_failed"] == 0
    reload_with_mistake(agent)
    assert scrape(agent.port)["runnel_reload_failed"] == 1
    assert receiver.wait_for("reload_failed", "firing")["kind"] == "agent"
    reload(agent)
    receiver.wait_for("reload_failed", "resolved")
    assert (scrape(agent.port)["runnel_reload_failed"], agent.status()["reload_error"]) == (0, None)

    taken = cleanup.enter_context(reserve_port())
    taken.listen()
    agent.configure(**watched, listen=f"127.0.0.1:{taken.getsockname()[1]}")
    reload(agent)
    assert scrape(agent.port)["runnel_reload_failed"] == 1, "a port that cannot be opened counts too"

    agent.configure(**watched, metrics_token=f"old-{TOKEN}")
    reload(agent)
    reload_with_mistake(agent, lambda config: config.update(metrics_token=f"new-{TOKEN}"))
    answers = [
        get(agent.port, "/metrics", Authorization=f"Bearer {age}-{TOKEN}")[0] for age in ("old", "new")
    ]
    assert answers == [401, 200]


def test_way_back_of_a_cutover_goes_on(released):
    [agent] = released("cutover")
    agent.start()
    reload_with_mistake(agent)
    agent.target.sql("insert into item values (6, 'new', null)")
    agent.wait()
    assert ids(agent.source) == ids(agent.target)
