"""The program under test, driven as a user would drive it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from .database import Database
from .processes import clean_environment, reserve_port, spawn
from .waiting import PATIENCE_SECONDS, wait_until

Json = dict[str, Any]

SANITIZER_REPORT = re.compile(r"ERROR: \w+Sanitizer|WARNING: ThreadSanitizer|: runtime error: ")
FATAL_SIGNALS = {signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGPIPE}


def runnel_binary() -> Path:
    return Path(os.environ.get("RUNNEL") or Path(__file__).parents[2] / "build/test/runnel").absolute()


def polling_binary() -> Path:
    """For the commands that tests repeat while they wait, which take long to start under the sanitizers."""
    return Path(os.environ.get("RUNNEL_POLLER") or runnel_binary())


def assert_no_fault(status: int, log: str) -> None:
    assert not SANITIZER_REPORT.search(log), f"a sanitizer reported a fault:\n{log[-8000:]}"
    assert -status not in FATAL_SIGNALS, f"runnel died of {signal.Signals(-status).name}:\n{log[-8000:]}"


@dataclasses.dataclass(frozen=True)
class Result:
    """What a finished command left."""

    returncode: int
    stdout: str
    stderr: str

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


class Agent:
    """One state folder, and the agent that runs on it, as often as it is started.

    It runs `runnel sync` with `options`, or after configure() `runnel run -c`. Leaving the `with` block
    stops it, fails if it did not end cleanly, and removes the folder.
    """

    def __init__(
        self, source: Database | str, target: Database | str, *options: str, name: str = "main"
    ) -> None:
        self.source = source
        self.target = target
        self.options = list(options)
        self.name = name
        self.folder = Path(tempfile.mkdtemp(prefix="runnel-agent-"))
        self.state = self.folder / "state"
        self.journal = self.state / "publications" / name / "journal"
        self.config_file = self.folder / "runnel.yaml"
        self.process: subprocess.Popen | None = None
        # Every default of libpq and of the agent leads into the private folder.
        private = dict.fromkeys(["HOME", "XDG_STATE_HOME", "PGHOST"], str(self.folder))
        self.environment = clean_environment() | private | {"UBSAN_OPTIONS": "print_stacktrace=1"}
        self._reservation = reserve_port()
        self.port: int = self._reservation.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"  # for `listen`
        self._hold_file = self.folder / "hold"
        self.log_file = self.folder / "log"
        self.log_file.touch()
        self._log_start = 0

    def __enter__(self) -> Agent:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            if self.running:
                self.stop(may_refuse=True)
            self._check()
        finally:
            if self.running:
                self.process.kill()
                self.process.wait()
            self._reservation.close()
            shutil.rmtree(self.folder, ignore_errors=True)

    # What to run

    def configure(
        self, publication: Json | None = None, subscription: Json | None = None, **top: Any
    ) -> None:
        """Writes the configuration file: one publication and one subscription, with these further keys."""
        self._configure(self._publications(publication) | self._subscriptions(subscription) | top)

    def configure_publisher(self, publication: Json | None = None, **top: Any) -> None:
        """The same without the subscription."""
        self._configure(self._publications(publication) | top)

    def configure_subscriber(self, subscription: Json | None = None, **top: Any) -> None:
        """The same without the publication."""
        self._configure(self._subscriptions(subscription) | top)

    def _publications(self, keys: Json | None) -> Json:
        return {"publications": {self.name: {"source": _url(self.source), **(keys or {})}}}

    def _subscriptions(self, keys: Json | None) -> Json:
        return {
            "subscriptions": {self.name: {"from": self.name, "target": _url(self.target), **(keys or {})}}
        }

    def _configure(self, top: Json) -> None:
        config = {"state": str(self.state)} | top
        self.write_config(json.dumps(config, indent=2, ensure_ascii=False))  # JSON is YAML

    def write_config(self, text: str) -> None:
        """The text must name `self.state` as its state folder."""
        self.config_file.write_text(text)

    def shrink(self, **sizes: int) -> None:
        """Sets sizes of a test build for later starts, such as range_pages or segment_bytes."""
        self.environment |= {f"RUNNEL_{name.upper()}": str(size) for name, size in sizes.items()}

    def arguments(self) -> list[str | Path]:
        if self.config_file.exists():
            return ["run", "-c", self.config_file]
        named = ["--name", self.name] if self.name != "main" else []
        return ["sync", *self._ends(), *named, *self.options]

    def _ends(self) -> list[str | Path]:
        return ["--source", _url(self.source), "--target", _url(self.target), "--state", self.state]

    # The running agent

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self, *options: str, crash_at: str | None = None, hold_at: str | None = None) -> None:
        """Returns once it takes commands or has exited. A crash point is "name", or "name:N"."""
        assert not self.running, "the agent is already running"
        self._check()
        environment = dict(self.environment)
        if crash_at:
            environment["RUNNEL_CRASH_AT"] = crash_at
        if hold_at:
            environment |= {"RUNNEL_HOLD_AT": hold_at, "RUNNEL_HOLD_FILE": str(self._hold_file)}
            self.hold()
        self._log_start = self.log_file.stat().st_size
        with self.log_file.open("a") as log:
            command = [runnel_binary(), *self.arguments(), *options]
            self.process = spawn(command, stdout=log, stderr=log, env=environment, cwd=self.folder)
        wait_until(lambda: not self.running or self._takes_commands(), "the agent takes commands")
        # Its socket is bound before its ports. A crash point may hold it in between.
        if not hold_at and self.config_file.exists():
            config = self.config_file.read_bytes()
            if count := (b'"listen": "' in config) + (b'"metrics_listen": "' in config):
                wait_until(lambda: not self.running or self._listens(count), "the agent listens")

    def stop(self, *, may_refuse: bool = False) -> None:
        """With `may_refuse`, it may just then be exiting by itself, because its checks refuse the start."""
        self.release()
        self.process.terminate()
        status = self.wait_for_exit()
        if may_refuse and "error: not starting" in self.log:
            return
        assert status == 0, f"the agent exited with {status} when asked to stop:\n{self.log[-4000:]}"

    def kill(self) -> None:
        self.process.kill()
        self.wait_for_exit()

    def wait_for_exit(self, timeout: float = PATIENCE_SECONDS) -> int:
        wait_until(lambda: not self.running, "the agent exits", timeout)
        self._check()
        return self.process.returncode

    def wait_for_crash(self) -> None:
        assert self.wait_for_exit() == -signal.SIGKILL, "the agent ended before its crash point"
        assert "crashing at" in self.log

    def hold(self) -> None:
        """Makes it wait at the `hold_at` point again, after a release()."""
        self._hold_file.touch()

    def release(self) -> None:
        self._hold_file.unlink(missing_ok=True)

    def peak_memory_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024

    def cpu_seconds(self) -> float:
        """Of all its threads since its start, the ended ones too."""
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def listening_ports(self) -> set[int]:
        own = set()
        for descriptor in Path(f"/proc/{self.process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                own.add(str(descriptor.readlink()))
        tables = Path(f"/proc/{self.process.pid}/net").glob("tcp*")
        entries = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
        listening = [entry for entry in entries if entry[3] == "0A" and f"socket:[{entry[9]}]" in own]
        return {int(entry[1].rpartition(":")[2], 16) for entry in listening}

    @property
    def log(self) -> str:
        """What it has written since its last start."""
        return self.log_file.read_bytes()[self._log_start :].decode(errors="replace")

    @property
    def whole_log(self) -> str:
        return self.log_file.read_text(errors="replace")

    # Commands

    def run(
        self, *arguments: str | Path, expect: int | None = 0, timeout: float = 120, stdin: str = ""
    ) -> Result:
        """Runs `runnel` with exactly these arguments, and checks its exit status unless `expect` is None."""
        __tracebackhide__ = True
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        binary = (
            polling_binary() if arguments[:2] == ("status", "--json") and self.running else runnel_binary()
        )
        with spawn([binary, *arguments], env=self.environment, cwd=self.folder, **pipes) as process:
            try:
                streams = process.communicate(stdin.encode(), timeout)
            finally:
                process.kill()
        result = Result(process.returncode, *(stream.decode(errors="replace") for stream in streams))
        assert_no_fault(result.returncode, result.stderr)
        if expect is not None and result.returncode != expect:
            line = " ".join(map(str, arguments))
            raise AssertionError(
                f"runnel {line} exited with {result.returncode}, not {expect}:\n{result.output}"
            )
        return result

    def command(self, *arguments: str, expect: int | None = 0, timeout: float = 120) -> Result:
        """Runs a command on this agent's state folder: agent.command("pause", "main")."""
        __tracebackhide__ = True
        where = ["-c", self.config_file] if self.config_file.exists() else ["--state", self.state]
        return self.run(*arguments, *where, expect=expect, timeout=timeout)

    def once(self, expect: int | None = 0) -> Result:
        """Runs the agent with --once, to its end."""
        self.start("--once")
        result = Result(self.wait_for_exit(), "", self.log)
        assert expect in (None, result.returncode), (
            f"--once exited with {result.returncode}:\n{result.stderr}"
        )
        return result

    def check(self, *options: str, expect: int | None = 0) -> Result:
        what = ["-c", self.config_file] if self.config_file.exists() else self.arguments()[1:]
        return self.run("check", *what, *options, expect=expect)

    def status(self) -> Json:
        return json.loads(self.command("status", "--json").stdout)

    def publication(self, name: str | None = None) -> Json:
        return _named(self.status()["publications"], name or self.name)

    def subscription(self, name: str | None = None) -> Json:
        return _named(self.status()["subscriptions"], name or self.name)

    def table(self, name: str) -> Json:
        """The subscription's status of one table, such as "public.item"."""
        return _named(self.subscription()["tables"], name)

    def blocking_error(self) -> Json | None:
        status = self.status()
        tasks = status["publications"] + status["subscriptions"]
        return next((task["error"] for task in tasks if task["state"] == "blocked"), None)

    # Waiting

    def wait(self, name: str | None = None, timeout: float = PATIENCE_SECONDS) -> None:
        """Returns once all that was committed so far is on the target. Fails early if a task blocks."""
        __tracebackhide__ = True
        self.command("wait", name or self.name, "--timeout", f"{timeout:.0f}s", timeout=timeout + 30)

    def wait_until_blocked(self) -> Json:
        """Returns the error that blocks the publication or the subscription."""
        return wait_until(lambda: self._assert_running() or self.blocking_error(), "a task is blocked")

    def wait_for_log(self, text: str) -> None:
        wait_until(lambda: text in self.log or self._assert_running(), f'the agent logs "{text}"')

    def wait_until_held(self) -> None:
        self.wait_for_log("holding at")

    def _assert_running(self) -> None:
        assert self.running, f"the agent exited with {self.process.returncode}:\n{self.log[-4000:]}"

    def _check(self) -> None:
        if self.process is not None:
            assert_no_fault(self.process.returncode or 0, self.log)

    def _listens(self, count: int) -> bool:
        with contextlib.suppress(OSError):  # it has just exited
            return len(self.listening_ports()) >= count
        return False

    def _takes_commands(self) -> bool:
        for path in filter(Path.is_socket, self.state.glob("*")):
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(path)) == 0:
                    return True
        return False


def _url(end: Database | str) -> str:
    return end if isinstance(end, str) else end.url


def _named(entries: list[Json], name: str) -> Json:
    found = [entry for entry in entries if entry["name"] == name]
    assert found, f"the status has no {name} among {[entry['name'] for entry in entries]}"
    return found[0]
