"""Running a fleet: enrolling a box, rotating its token, secrets in files, and what the cloud knows of it."""

import datetime
import json
import stat

import pytest
import yaml

from tests.harness import wait_until

from .tasks import reload
from .watchers import assert_promtool_accepts, get, receiving, scrape

FLEET = """# The cloud. Größe matters.
state: {state}
listen: {address}
subscriptions:
  fleet: {{from: 'peer://*/plant', target: '${{file:target.url}}', origin_column: box, deletes: apply}}
"""
OLD = "{token: old, offers: [plant]}"
LAYOUTS = {
    "no peers": lambda text: text.rstrip(),
    "empty": lambda text: f"peers:  # none yet\n{text}",
    "block": lambda text: f"{text}peers:\n\n    # the first\n    old: {OLD}\n",
    "windows": lambda text: f"\ufeff{text}peers:\n  old: {OLD}\n".replace("\n", "\r\n"),
    "braces": lambda text: f"{text}peers: {{old: {OLD}}}\n",
    "empty braces": lambda text: f"{text}peers: {{}}\n",
    "json": lambda text: json.dumps(yaml.safe_load(text)),
}


@pytest.fixture
def cloud(target, new_agent):
    cloud = new_agent("", target, name="fleet")
    (cloud.folder / "target.url").write_text(f"\ufeff{target.url}\r\n")
    cloud.write_config(FLEET.format(state=cloud.state, address=cloud.address))
    return cloud


@pytest.fixture
def box(source, new_agent):
    source.sql("create table item (id int primary key)", "insert into item values (1)")
    return new_agent(source, "", name="plant")


def test_peer_is_added_to_a_file_however_it_is_laid_out(cloud):
    plain = cloud.config_file.read_text()
    for number, lay_out in enumerate(LAYOUTS.values()):
        name, before = f"box{number}", lay_out(plain)
        cloud.config_file.write_bytes(before.encode())
        printed = yaml.safe_load(cloud.command("peer", "add", name).stdout)
        after = cloud.config_file.read_bytes().decode()
        wanted = yaml.safe_load(before)
        entry = {"token_file": f"{name}.token", "offers": ["plant"], "publications": []}
        wanted["peers"] = (wanted.get("peers") or {}) | {name: entry}
        assert yaml.safe_load(after) == wanted
        assert after.count("#") == before.count("#")
        token = cloud.folder / f"{name}.token"
        assert printed["publications"]["plant"]["offer_to"]["token"] == token.read_text().strip()
        assert not token.stat().st_mode & stat.S_IRWXO


def test_enrolment_that_is_refused_changes_nothing(cloud):
    cloud.command("peer", "add", "one")
    (cloud.folder / "former.token").write_text("kept")
    before = {path.name: path.read_bytes() for path in cloud.folder.iterdir() if path.is_file()}
    for name, words in ("one", "already"), ("../up", "name"), ("offer_to", "taken"), ("former", "Remove it"):
        result = cloud.command("peer", "add", name, expect=None)
        assert result.returncode != 0
        assert words in result.stderr
    assert {path.name: path.read_bytes() for path in cloud.folder.iterdir() if path.is_file()} == before

    cloud.write_config(cloud.config_file.read_text().partition("peers:")[0] + "peers: ~\n")
    assert "plain map" in cloud.command("peer", "add", "two", expect=2).stderr


def test_enrolled_box_replicates_and_its_token_rotates_with_an_overlap(cloud, box, target):
    cloud.start()
    printed = cloud.command("peer", "add", "one").stdout
    cloud.wait_for_log("reloaded")
    box.environment["DATABASE_URL"] = box.source.url
    box.write_config(f"state: {box.state}\n{printed}")
    box.start()
    cloud.wait()

    def accept(*files):
        config = yaml.safe_load(cloud.config_file.read_text())
        config["peers"]["one"]["token_file"] = files
        cloud.write_config(json.dumps(config))
        reload(cloud)

    def assert_flows():
        box.source.sql("insert into item select max(id) + 1 from item")
        cloud.wait()
        assert target.count("item") == box.source.count("item")

    old = (cloud.folder / "one.token").read_text().strip()
    (cloud.folder / "new.token").write_text("brand-new\n")
    accept("new.token", "one.token")
    assert_flows()
    box.write_config(box.config_file.read_text().replace(old, "brand-new"))
    reload(box)
    assert_flows()
    accept("new.token")
    assert_flows()
    assert "refused a request" not in cloud.log
    box.write_config(box.config_file.read_text().replace("brand-new", old))
    assert "not that of any peer" in box.check(expect=3).stdout


def test_cloud_shows_each_box_and_warns_of_certificates(cloud, box, authority, cleanup):
    receiver = cleanup.enter_context(receiving())
    (cloud.folder / "hook").write_text(receiver.url)
    port = box.port  # which the box does not use
    peers = {name: {"offers": ["plant"]} for name in ("one", "silent")}
    config = yaml.safe_load(cloud.config_file.read_text()) | {
        "peers": peers,
        "tls": authority.for_loopback() | {"client_ca": authority.ca},
        "metrics_listen": box.address,
        "alerts": {"webhook": "${file:hook}"},
    }
    cloud.write_config(json.dumps(config))
    cloud.start()
    offer = {"url": f"https://{cloud.address}", "ca": authority.ca} | authority.issue("one")
    box.configure_publisher({"offer_to": offer, "stall_timeout": "1s"})
    box.start()
    cloud.wait("fleet/one")

    one, silent = cloud.status()["peers"]
    assert f"runnel {one['version']}\n" == box.run("--version").stdout
    heard = datetime.datetime.fromisoformat(one["last_contact"].replace("Z", "+00:00"))
    assert abs(datetime.datetime.now(datetime.UTC) - heard) < datetime.timedelta(minutes=5)
    assert one["certificate_expires"].startswith("2099-12-31")
    assert set(silent.values()) == {"silent", None}
    assert [each["name"] for each in cloud.status()["certificates"]] == ["tls.cert", "tls.client_ca"]
    assert "last contact" in cloud.command("status").stdout

    def backlog():
        return scrape(port).get('runnel_peer_backlog_bytes{kind="peer",name="one"}', -1)

    cloud.command("pause", "fleet")
    box.source.sql("insert into item select distinct -(random() * 1e9)::int from generate_series(1, 20000)")
    wait_until(lambda: backlog() > 10000, "the box reports its backlog")
    cloud.command("resume", "fleet")
    wait_until(lambda: 0 <= backlog() < 1000, "the backlog is gone")
    assert f'runnel_peer_info{{kind="peer",name="one",version="{one["version"]}"}}' in scrape(port)
    assert_promtool_accepts(get(port, "/metrics")[1])

    for tls, status in (authority.issue("server", is_expired=True), "firing"), (config["tls"], "resolved"):
        cloud.write_config(json.dumps(config | {"tls": config["tls"] | tls}))
        reload(cloud)
        assert receiver.wait_for("certificate", status)["name"] == "tls.cert"
