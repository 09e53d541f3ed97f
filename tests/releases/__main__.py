"""Plays every scene with the program that RUNNEL names, and keeps them in a new folder."""

import argparse
import shutil
import tempfile
from pathlib import Path

from tests.harness import Server, source_bin
from tests.harness.broker import Broker, kafka_jars

from . import FOLDER, cluster
from .scenes import SCENES
from .stage import Stage


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m tests.releases", description=__doc__)
    parser.add_argument("commit", help="that the program was built from, which names the folder")
    folder = FOLDER / parser.parse_args().commit
    if folder.exists():
        parser.error(f"{folder} is there already, and what a release stored never changes")
    if not kafka_jars():
        parser.error("some scenes need a broker: set RUNNEL_KAFKA_JARS=$(scripts/get-kafka broker)")
    with tempfile.TemporaryDirectory() as draft:
        with Server(source_bin(), **cluster.SETTINGS) as server, Broker() as broker:
            for play in SCENES:
                with Stage(play.__name__, server, broker) as stage:
                    play(stage)
                    stage.keep(Path(draft, stage.scene))
                print(f"played {stage.scene}", flush=True)
            cluster.pack(server, Path(draft, "cluster.tar.xz"))
        shutil.copytree(draft, folder)


if __name__ == "__main__":
    main()
