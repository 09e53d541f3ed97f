"""`runnel demo` shows two equal databases, and leaves nothing behind however it ends."""

import contextlib
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from tests.harness import runnel_binary, source_bin, spawn, wait_until
from tests.harness.agent import assert_no_fault
from tests.harness.processes import clean_environment

EQUAL = "Source and target are equal"


class Demo:
    """One run. Its TMPDIR and HOME are `folder`, so whatever it leaves is found there."""

    def __init__(self, folder, log_file):
        self.folder = folder
        self.log_file = log_file
        self.process = None

    def start(self, *options):
        private = dict.fromkeys(["TMPDIR", "HOME", "XDG_STATE_HOME"], str(self.folder))
        environment = clean_environment() | private
        with self.log_file.open("w") as log:
            command = [runnel_binary(), "demo", *options]
            self.process = spawn(command, stdout=log, stderr=log, env=environment, cwd=self.folder)

    @property
    def output(self):
        return self.log_file.read_text()

    def wait_until(self, condition, what):
        def holds():
            assert self.process.poll() is None, f"the demo ended before {what}:\n{self.output}"
            return condition()

        wait_until(holds, what)

    def finish(self):
        status = self.process.wait(timeout=120)
        assert_no_fault(status, self.output)
        return status

    def programs(self):
        """The names of the running programs that were given a path in the folder."""
        names = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                command = path.read_text(errors="replace")
                if f"{self.folder}/" in command:
                    names.append(Path(command.partition("\0")[0]).name)
        return names

    def assert_nothing_is_left(self):
        assert self.programs() == []
        assert list(self.folder.iterdir()) == []


@pytest.fixture
def demo(tmp_path):
    # The demo passes over a TMPDIR that is long, or closed to its servers' user, as pytest's is.
    folder = Path(tempfile.mkdtemp(prefix="runnel-", dir="/tmp"))
    folder.chmod(0o755)
    demo = Demo(folder, tmp_path / "log")
    yield demo
    if demo.process is not None:
        demo.process.kill()
        demo.process.wait()
        print(f"--- output of the demo\n{demo.output}")
    shutil.rmtree(folder, ignore_errors=True)


def test_demo_survives_a_kill_ends_equal_and_cleans_up(demo):
    demo.start("--duration", "2s")
    assert demo.finish() == 0
    assert "SIGKILL" in demo.output
    assert EQUAL in demo.output
    assert f"removed {demo.folder}/" in demo.output
    demo.assert_nothing_is_left()


@pytest.mark.parametrize(
    ("program", "ending"),
    [("initdb", signal.SIGINT), ("runnel", signal.SIGINT), ("runnel", signal.SIGTERM)],
    ids=["SIGINT while starting", "SIGINT while replicating", "SIGTERM while replicating"],
)
def test_interrupted_demo_cleans_up(demo, program, ending):
    demo.start("--duration", "10m", "--postgres", source_bin())
    demo.wait_until(lambda: program in demo.programs(), f"{program} runs")
    demo.process.send_signal(ending)
    assert demo.finish() == 1
    assert "interrupted" in demo.output
    assert EQUAL not in demo.output
    demo.assert_nothing_is_left()


def test_killed_demo_takes_its_servers_and_its_agent_along(demo):
    demo.start("--duration", "10m", "--postgres", source_bin())
    demo.wait_until(lambda: {"postgres", "runnel"} <= set(demo.programs()), "the servers and the agent run")
    demo.process.kill()
    wait_until(lambda: not demo.programs(), "they have ended")


def test_folder_without_server_programs_is_named_with_the_fix(demo, tmp_path):
    demo.start("--postgres", tmp_path)
    assert demo.finish() == 2
    assert f'"{tmp_path}" does not have the programs postgres and initdb' in demo.output
    assert "apt-get install postgresql" in demo.output
    demo.assert_nothing_is_left()
