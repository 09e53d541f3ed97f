"""Installations as a release left them, so that every later program proves that it goes on from them.

A scene is a few stopped agents with their databases. Its source is the very database that the release read,
with its slot, oids and statistics, so a needless copy or comparison shows. Each release has a folder:

    cluster.tar.xz        one stopped PostgreSQL cluster, with the databases of all scenes
    SCENE/scene.json      its agents, the oids of its databases, and the messages of its topics
    SCENE/AGENT/          the agent's configuration file and state folder

scenes.py says what happened in each scene, and the fixture `released` brings one back. To keep a release,
build its commit with `make VARIANT=test`, and run this. A folder that is made never changes.

    RUNNEL=PROGRAM RUNNEL_KAFKA_JARS=$(scripts/get-kafka broker) python3 -m tests.releases COMMIT
"""

from pathlib import Path

FOLDER = Path(__file__).parent
RELEASES = sorted(cluster.parent for cluster in FOLDER.glob("*/cluster.tar.xz"))
